"""Numbers and several findings as labels, and the choice between those and classes."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support.pictures import write_pictures, write_table
from support.reading import groups_of, labels_of, loaded, partition, refusal, remedies

from uqsweep.data.audit.external import load_external
from uqsweep.data.errors import InputError
from uqsweep.data.kinds import KINDS, label_texts, label_values
from uqsweep.data.reading.label_kinds import NONE_KNOWN, read_labels
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.data.reading.sources import list_source
from uqsweep.orchestrator.api.memory.saving import saved

NAMES = [f"{n:02d}.png" for n in range(24)]
AGES = [20.5 + 3 * n for n in range(24)]
MARKS = np.array([[n % 2, n % 3 == 0, n % 4 == 1] for n in range(24)], float)
TEXTS = label_texts("multilabel", MARKS)
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 8, 8), np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("kinds"), NAMES)


@pytest.fixture
def table(folder):
    def write(header, *columns, separator=",", name="t.csv"):
        rows = zip(NAMES, *columns, strict=True)
        return write_table(folder / name, header, rows, separator)

    yield write
    for file in [*folder.glob("*.csv"), *folder.glob("*.jsonl")]:
        file.unlink()


def read(cells, column="label", **options):
    return read_labels(Counter(map(str, cells)), column, ReadOptions(**options))


def described(dataset):
    return dataset.kind, dataset.classes, dataset.images["label"].tolist()


@pytest.mark.parametrize(
    ("kind", "values"),
    [*zip(KINDS, ([2, 0], [-1.5, 1e-7], [[1, np.nan, 0]], [[0.25, 0, 1e-6]]), strict=True)],
)
def test_labels_survive_being_text(kind, values):
    texts = label_texts(kind, np.array(values), "abc")
    np.testing.assert_array_equal(label_values(kind, texts, "abc"), values)


@pytest.mark.parametrize(
    ("cells", "column", "kind"),
    [
        (range(18, 80), "label", "regression"),
        ([20, 30, 40], "Patient Age", "regression"),
        ([f"{n}e-05" for n in range(1, 20)], "target", "regression"),
        (["NA", 1, 5, *(f"{n},5" for n in range(20))], "target", "regression"),
        (["a|b", "c"], "label", "multilabel"),
        (["1.0e+00|1.0e+00", "0.0e+00|1.0e+00"], "label", "multilabel"),
        (["scab", "rust", "scab rust"], "label", "multilabel"),
        (["['a', 'b']", "['c']"], "label", "multilabel"),
        (["0 5", "5", "0", "7"], "target", "multilabel"),
        (["[0, 1]", "[1, 1]"], "label", "multilabel"),
        (["[0. 1.]", "[1. 0.]"], "label", "classification"),
        (range(5), "grade", "classification"),
        (range(43), "label", "classification"),
        (["Pneumonia", "Viral Pneumonia"], "label", "classification"),
    ],
)
def test_the_cells_choose_the_kind(cells, column, kind):
    assert read(cells, column).kind == kind
    assert read(cells, column, label_column=f"{column}=*").kind == "classification"


def test_a_sole_measurement_is_regressed_on_and_the_choice_is_said(table, folder):
    file = table("image,months,sex", AGES, "MF" * 12)
    for dataset in (loaded(file), loaded(folder), loaded(folder, label_column="months")):
        assert described(dataset) == ("regression", ["months"], list(map(repr, AGES)))
        assert "Task: regression on months" in " ".join(dataset.how_read)
        assert dataset.details["sex"].tolist() == [*"MF" * 12]
    assert "usual name" in refusal(table("image,months,outcome", AGES, "ab" * 12))
    assert "one column" in refusal(file, label_column="months,outcome", kind="regression")


def test_grades_are_classes_until_regression_is_asked_for(table, tmp_path):
    grades = [n % 3 for n in range(24)]
    by_name = [f"{grade}/{name}" for grade, name in zip(grades, NAMES, strict=True)]
    for source in (table("image,grade", grades), write_pictures(tmp_path, by_name)):
        dataset = loaded(source)
        assert dataset.classes == ["0", "1", "2"]
        (kind,) = remedies(" ".join(dataset.how_read), "--tasks")
        labels = loaded(source, kind=kind).images["label"]
        assert sorted(labels) == sorted(repr(float(grade)) for grade in grades)


def test_a_measurement_beside_class_folders_leaves_them_classes(tmp_path):
    names = [f"{'ab'[n % 2]}/{name}" for n, name in enumerate(NAMES)]
    rows = zip(names, AGES, "MF" * 12, strict=True)
    write_table(write_pictures(tmp_path, names) / "info.csv", "file,months,sex", rows)
    assert loaded(tmp_path).classes == ["a", "b"]
    assert loaded(tmp_path, kind="regression").classes == ["months"]


@pytest.mark.parametrize(
    "cell", ["", "NaN", ">89", "1,200", "-1", "999", "-999", "1e99", sum(AGES[1:])]
)
def test_what_is_no_measurement_is_listed_with_its_line(table, cell):
    file = table("image;age", [cell, *AGES[1:]], separator=";")
    assert "(line 2)" in refusal(file)
    assert len(loaded(file, skip_unreadable=True).images) == 23


def test_decimal_commas_and_real_negative_numbers_are_numbers():
    assert read(["1,5", "2,250", "-3"], kind="regression").texts["2,250"] == "2.25"
    assert len(read([-2, -1, 0, 1, 2, 99], kind="regression").causes) == 1
    kept = read([-1, *AGES], kind="regression", label_column="label=*")
    assert kept.texts["-1"] == "-1.0"
    with pytest.raises(InputError, match="'1,200'"):
        read(["1,200", "3,400"], kind="regression")
    with pytest.raises(InputError, match="Write numbers as"):
        read(f"1,2{n}.5" for n in range(10, 30))


def test_commas_separate_findings_that_never_occur_alone_only_if_the_task_is_asked_for():
    cells = ["big mass, cyst", "cyst, scar"]
    assert read(cells).kind == "classification"
    assert read(cells, kind="multilabel").outputs == ("big mass", "cyst", "scar")
    found = read(["cyst;scar"], kind="multilabel", known_classes=("scar", "x", "cyst"))
    assert found.texts == {"cyst;scar": "1|?|1"}


def test_overlapping_columns_are_findings_and_the_sex_is_none(table, folder):
    file = table("image,a,b,c,male", *MARKS.T, [0, 1] * 12)
    for dataset in (loaded(file), loaded(folder), loaded(file, label_column="a,b,c")):
        assert described(dataset) == ("multilabel", [*"abc"], TEXTS)
    assert "Not taken as labels: male" in " ".join(loaded(file).how_read)
    assert loaded(file, label_column="c,a").images["label"][1] == "1|1"
    assert loaded(file, label_column="a").classes == ["0.0", "1.0"]


def test_blank_and_uncertain_findings_are_unknown(table):
    a, b = ["", "-1.0", "1.0", *MARKS[3:, 0]], ["NA", "1.0", "", *MARKS[3:, 1]]
    dataset = loaded(table("image,a,b", a, b))
    assert dataset.images["label"].tolist()[:3] == ["?|1", "1|?", "1|1"]
    assert dataset.set_aside == {NONE_KNOWN: ["00.png"]}
    assert "has '2' for a, which is not 1, 0, -1 or blank (line 2)" in refusal(
        table("image,a,b", ["2", *a[1:]], b)
    )


@pytest.mark.parametrize("absent", ["", "-1"])
def test_in_a_table_with_no_zero_a_blank_or_minus_one_is_absent(table, absent):
    cells = np.where(MARKS, "1", absent).astype(object)
    assert loaded(table("image,a,b,c", *cells.T)).images["label"].tolist() == TEXTS
    cells[0, :2] = "", "-1"
    assert "either could mean absent" in refusal(table("image,a,b,c", *cells.T))


def test_one_hot_columns_are_classes_only_if_they_are_so_in_every_table(table, folder):
    a = np.arange(24) % 2
    file = table("image,a,b", a, 1 - a)
    assert described(loaded(file)) == ("classification", ["a", "b"], [*"ba" * 12])
    assert described(loaded(file, kind="multilabel"))[2] == ["0|1", "1|0"] * 12
    file.unlink()
    write_table(folder / "test.csv", "image,b,a", zip(NAMES[:4], a, 1 - a, strict=False))
    write_table(folder / "train.csv", "image,a,b", zip(NAMES[4:], *MARKS[4:, :2].T, strict=True))
    labels = ["0|1", "1|0"] * 2 + [text[2::-1] for text in TEXTS[4:]]
    assert described(loaded(folder)) == ("multilabel", ["b", "a"], labels)


def test_one_slip_among_many_one_hot_rows_does_not_change_the_task(tmp_path):
    names = [f"{n}.png" for n in range(50)]
    rows = [[name, n % 2 or int(n == 8), 1 - n % 2] for n, name in enumerate(names)]
    message = refusal(write_table(write_pictures(tmp_path, names) / "t.csv", "image,a,b", rows))
    assert "line 10" in message
    assert remedies(message, "--tasks") == ["multilabel"]


def test_lists_of_findings(table, folder):
    cells = ["No Finding", "Mass", "Effusion|mass", " Mass | Hernia", "", "Effusion"] * 4
    dataset = loaded(table("image,Finding Labels", cells))
    labels = ["0|0|0", "0|0|1", "1|0|1", "0|1|1", "1|0|0"] * 4
    assert described(dataset) == ("multilabel", ["Effusion", "Hernia", "Mass"], labels)
    assert len(dataset.set_aside[NONE_KNOWN]) == 4
    assert "write No Finding (line 2)" in refusal(table("image,label", ["", "a", "a|b"] * 8))
    rows = [{"image": name, "labels": [*"ab"[: n % 3]]} for n, name in enumerate(NAMES)]
    (folder / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert list(labels_of(folder / "t.jsonl").values()) == ["0|0", "1|0", "1|1"] * 8
    assert "two or more" in refusal(table("image,label", [0, 1] * 12), kind="multilabel")


@pytest.mark.parametrize("key", ["images", "features"])
def test_arrays_of_numbers_and_of_findings(tmp_path, key):
    data = {key: PIXELS if key == "images" else PIXELS[:, 0] / 7}
    np.savez(file := tmp_path / "a.npz", **data, labels=np.float32(AGES)[:, None])
    assert described(loaded(file)) == ("regression", ["labels"], list(map(repr, AGES)))
    np.savez(file, **data, labels=np.vstack([[np.nan, 1, -1], MARKS[1:]]))
    assert described(loaded(file)) == ("multilabel", [*"012"], ["?|1|?", *TEXTS[1:]])
    np.savez(file, **data, labels=MARKS.astype(bool), label_names=[*"xyz"])
    assert described(loaded(file)) == ("multilabel", [*"xyz"], TEXTS)
    np.savez(file, **data, labels=np.eye(2)[np.arange(24) % 2])
    assert described(loaded(file)) == ("classification", ["0", "1"], [*"01" * 12])


def test_images_to_predict_need_no_usable_labels(tmp_path):
    np.savez(tmp_path / "a.npz", images=PIXELS, labels=np.full(24, np.nan))
    assert len(list_source(str(tmp_path / "a.npz"), ReadOptions(needs_labels=False)).entries) == 24


@pytest.mark.parametrize("data", ["images", "embeddings", "paths", "table"])
def test_labels_in_memory(data, folder):
    given = {
        "images": {"images": PIXELS},
        "embeddings": {"embeddings": PIXELS[:, 0] / 7},
        "paths": {"images": [folder / name for name in NAMES]},
        "table": {"data": pd.DataFrame(PIXELS[:, 0, :3] / 7, columns=[*"uvw"])},
    }[data] | ({} if data == "table" else {"metadata": {"smoker": np.arange(24) // 12}})
    assert described(loaded(saved(**given, labels=AGES)))[::2] == ("regression", [*map(repr, AGES)])
    names = ["cysts", "kids", "test result"]
    lists = [[name for name, mark in zip(names, row, strict=True) if mark] for row in MARKS]
    for labels in ({"labels": MARKS, "class_names": names}, {"labels": lists}):
        assert described(loaded(saved(**given, **labels))) == ("multilabel", names, TEXTS)
    frame = pd.DataFrame(MARKS, columns=names).astype("Int64")
    frame.iloc[0, 0] = pd.NA
    assert described(loaded(saved(**given, labels=frame)))[1:] == (names, ["?|1|0", *TEXTS[1:]])


def test_features_that_restate_the_label_are_left_out_and_other_categories_stay(tmp_path):
    rng = np.random.default_rng(0)
    y, (a, b) = rng.normal(60, 10, 80), rng.integers(0, 2, (2, 80))
    others = {"close": y + rng.normal(0, 0.2, 80), "ward": rng.choice([*"pqr"], 80)}
    leaks = {"days": y * 365, "decade": y // 10, "band": np.where(y > 60, "old", "young")}
    pd.DataFrame({"years": y, **others, **leaks}).to_csv(file := tmp_path / "t.csv", index=False)
    dataset = loaded(file, label_column="years")
    assert (dataset.kind, {name for name, _ in dataset.features}) == ("regression", set(others))
    leaks = {"treated": np.where(b, "yes", "no")}
    pd.DataFrame({"a": a, "b": b, **others, **leaks}).to_csv(file, index=False)
    dataset = loaded(file, label_column="a,b")
    assert (dataset.kind, {name for name, _ in dataset.features}) == ("multilabel", set(others))


@pytest.mark.parametrize("form", ["{}/{}.png", "{}_{}.png", "patient{}/{}.png"])
def test_patients_who_each_have_their_own_number_are_still_found(tmp_path, form):
    patients = {form.format(70001 + p, side): p for p in range(12) for side in ("left", "right")}
    rows = [[name, AGES[p]] for name, p in patients.items()]
    file = write_table(write_pictures(tmp_path, patients) / "t.csv", "image,age", rows)
    assert groups_of(loaded(file)) == partition(patients)


def test_folders_that_name_the_grade_are_not_patients(tmp_path):
    grades = {f"grade{n % 6}/{name}": n % 6 for n, name in enumerate(NAMES)}
    file = write_table(write_pictures(tmp_path, grades) / "t.csv", "image,label", grades.items())
    assert len(groups_of(loaded(file, kind="regression"))) == 24


def test_an_external_set_is_read_as_the_data_was(table, tmp_path):
    def external(main, header, *rows):
        names = [f"other-{n}.png" for n in range(len(rows))]
        rows = zip(names, rows, strict=True)
        file = write_table(write_pictures(tmp_path, names) / "t.csv", header, rows)
        return described(load_external(str(file), main, 16, ReadOptions()))

    main = loaded(table("image,a,b,c", *MARKS.T))
    found = external(main, "image,other,C,a", "1,0,1", "0,1,0")
    assert found == ("multilabel", [*"abc"], ["1|?|0", "0|?|1"])
    assert external(main, "image,label", "b", "normal", "c")[2] == ["?|1|0", "?|0|0", "?|0|1"]
    with pytest.raises(InputError, match="none of the data's"):
        external(main, "image,label", "x|y", "x")
    main = loaded(table("image,months", AGES))
    found = external(main, "image,dose,Months", "5,1", "6,2")
    assert found == ("regression", ["months"], ["1.0", "2.0"])
