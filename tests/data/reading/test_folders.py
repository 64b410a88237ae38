import sys
from types import SimpleNamespace

import pytest
from support.pictures import picture, save, write_class_folders
from support.reading import remedies

from uqsweep.data.dataset import load_dataset
from uqsweep.data.errors import InputError
from uqsweep.data.reading.levels import Levels
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.data.reading.sources import KAGGLE_HANDLE, list_source


def entries_from_names(names, **options):
    levels = Levels(names)
    return levels.entries(levels.class_level(ReadOptions(**options)))


def labelled(*names, **options):
    return [entry[:3] for entry in entries_from_names(names, **options)[0]]


def paths(pattern, classes=("cat", "dog")):
    names = {pattern.format(c=c, p=p, h=p % 2 + 1): c for c in classes for p in range(11, 17)}
    return dict(sorted(names.items()))


def test_the_kaggle_download_is_read_as_it_unpacks_without_its_masks(tmp_path):
    root = tmp_path / "COVID-19_Radiography_Dataset"
    for name in ("COVID", "Viral Pneumonia"):
        save(picture(1), root / name / "images" / "a.png")
        save(picture(2), root / name / "masks" / "a.png")
        (root / f"{name}.metadata.xlsx").write_text("")
    (root / "README.md.txt").write_text("")
    assert [(e.image, e.label) for e in list_source(str(tmp_path)).entries] == [
        (f"{root.name}/COVID/images/a.png", "COVID"),
        (f"{root.name}/Viral Pneumonia/images/a.png", "Viral Pneumonia"),
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        *("v1/data/{c}/{p}.png", "patient{p}/{c}/1.png", "{p}00/{c}/1.png", "{c}/{c}/{p}.png"),
        *(
            "{c}/{p}00/1.png",
            "set_part_{h}/{c}/{p}.png",
            "{h}00X/{c}/{p}.png",
            "{c}/{h}00X/{p}.png",
        ),
        *("hospital_{h}/{c}/{p}.png", "train/P{p}/{c}/1.png", "batch{h}/images/{c}/{p}.png"),
    ],
)
def test_the_level_of_the_classes_is_found(pattern):
    assert {name: label for name, label, _ in labelled(*paths(pattern))} == paths(pattern)


@pytest.mark.parametrize(
    "classes",
    [
        [str(n) for n in range(43)],
        [f"grade {n}" for n in range(20, 26)],
        list("13578"),
        ["c0", "c1"],
        [f"n0{1440764 + 977 * n}" for n in range(6)],
        ["0_normal", "1_mild", "2_moderate", "3_severe", "4_proliferative"],
    ],
)
def test_numbered_classes_are_not_taken_for_patients(classes):
    assert {label for _, label, _ in labelled(*paths("{c}/1.png", classes))} == set(classes)


@pytest.mark.parametrize(
    "pattern",
    ["{p}00/{c}.png", "patient{h}/{c}.png", "{p}00/visit{p}/{c}.png", "images_{h}/{c}.png"],
)
def test_patients_and_halves_are_classes_only_when_asked(pattern):
    with pytest.raises(InputError, match="not classes") as error:
        labelled(*paths(pattern))
    found = labelled(*paths(pattern), label_column=remedies(str(error.value))[0])
    assert [label for _, label, _ in found] == [name.split("/")[0] for name, *_ in found]


def test_two_levels_that_could_be_the_classes_need_a_choice_or_known_classes():
    names = [f"set/train/{a}/{b}/1.png" for a in ("north", "south") for b in ("cat", "dog")]
    with pytest.raises(InputError, match="could be the classes") as error:
        labelled(*names)
    found = [labelled(*names, label_column=flag)[0][1] for flag in remedies(str(error.value))]
    assert found == ["north", "cat"]
    assert labelled(*names, known_classes=("Cat", "Dog"))[0][1] == "cat"


@pytest.mark.parametrize("pattern", ["hand/patient{p}/study1_{c}/1.png", "P{p}_{c}/1.png"])
def test_the_ending_of_a_patients_folder_may_be_the_class(pattern):
    expected = paths(pattern, ("negative", "positive"))
    assert {name: label for name, label, _ in labelled(*expected)} == expected
    with pytest.raises(InputError, match="folders that end in cat, dog") as error:
        labelled(*paths(pattern))
    found = labelled(*paths(pattern), label_column=remedies(str(error.value))[0])
    assert {name: label for name, label, _ in found} == paths(pattern)


@pytest.mark.parametrize(
    ("pattern", "classes"),
    [
        ("train/{o}/patient{p}/study1_{c}/1.png", ["negative", "positive"]),
        ("{o}_treated/{c}/{p}.png", ["dead", "healthy"]),
        ("{o}_image_sets/{o}_{c}/{p}.png", ["arm_x", "arm_y", "leg_x", "leg_y"]),
    ],
)
def test_outer_folders_do_not_become_classes_unasked_above_likelier_ones(pattern, classes):
    endings = {name.rpartition("_")[2] for name in classes}
    names = [pattern.format(o=o, p=p, c=c) for o in ("arm", "leg") for p in (1, 2) for c in endings]
    with pytest.raises(InputError, match="could be the classes") as error:
        labelled(*names)
    found = labelled(*names, label_column=remedies(str(error.value))[1])
    assert sorted({label for _, label, _ in found}) == classes
    assert labelled(*names, trust_labels=True)[0][1].startswith("arm")


def test_codes_of_one_length_are_patients_even_if_their_letters_differ():
    with pytest.raises(InputError, match="look like patients"):
        labelled(*(f"AB_{site}_49{n}0/1.png" for n, site in enumerate("CDEFG")))


@pytest.mark.parametrize(("part", "folder"), [("", "unlabeled"), ("seg_train/", "seg_pred")])
def test_a_folder_of_images_to_predict_is_no_class(tmp_path, part, folder):
    write_class_folders(tmp_path / "Tumour prediction" / part, "ab", count=1)
    save(picture(1), tmp_path / "Tumour prediction" / folder / "1.png")
    listing = list_source(str(tmp_path))
    assert [entry.label for entry in listing.entries] == ["a", "b"]
    assert [f"{folder}/1.png: has no label" in line for line in listing.unusable] == [True]


def test_a_data_set_that_unpacks_once_more_inside_itself_is_read_once(tmp_path):
    for root in (tmp_path / "set", tmp_path / "set" / "set"):
        write_class_folders(root / "train", count=2)
        write_class_folders(root / "test", count=1, seed=1)
    listing = list_source(str(tmp_path))
    assert len(listing.entries) == len(listing.set_aside["second copies of a folder"]) == 9


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("Training", "TESTING"),
        ("trainingset", "testingset"),
        ("traindata", "TESTIMAGES"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/train", "test"),
        ("train/images", "test/images"),
    ],
)
def test_given_parts_are_not_classes(train, test):
    assert labelled(f"all/{train}/a/1.png", f"all/{test}/b/1.png") == sorted(
        [(f"all/{train}/a/1.png", "a", "train"), (f"all/{test}/b/1.png", "b", "test")]
    )


@pytest.mark.parametrize("classes", [["car", "train"], ["negative_test", "positive_test"]])
@pytest.mark.parametrize("part", ["", "train/", "test/"])
def test_a_class_named_like_a_part_stays_a_class(classes, part):
    names = [f"{folder}{name}/1.png" for name in classes for folder in {part, part and "val/"}]
    assert sorted({label for _, label, _ in labelled(*names)}) == classes


def test_a_folder_beside_the_parts_is_refused():
    with pytest.raises(InputError, match=r"\(train\) with other folders \(eval\)"):
        labelled("train/a/1.png", "eval/a/1.png")


def test_a_split_inside_the_classes_is_honoured():
    def parts(*names):
        return [part for *_, part in labelled(*names)]

    assert parts("a/Val/1.png", "b/train/1.png") == ["validation", "train"]
    assert parts("a/test/1.png", "b/stray.png", "b/train/1.png") == ["test", "", "train"]
    assert parts("a/1.png", "a/test/2.png", "b/1.png", "b/test/2.png") == ["", "test", "", "test"]
    assert parts("a/dev1/1.png", "a/ward/1.png", "b/ward/1.png") == ["", "", ""]


def test_images_outside_a_class_are_named():
    names = ["all/a/1.png", "all/b/1.png", "loose.png"]
    entries, unlabelled = entries_from_names(names)
    assert [entry.label for entry in entries] == ["a", "b"]
    assert unlabelled == ["loose.png: is in no class folder"]


def test_system_files_and_looping_links_are_ignored(tmp_path):
    write_class_folders(tmp_path, count=1)
    for junk in (".DS_Store", "ant/._a.png", "__MACOSX/ant/a.png", ".cache/a.png", "Thumbs.db"):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("junk")
    (tmp_path / "ant" / "loop").symlink_to(tmp_path)
    assert [e.label for e in list_source(str(tmp_path)).entries] == ["ant", "bee", "cat"]


def test_covid_is_fetched_once_and_a_failure_says_how_to_pass_a_folder(
    pictures, tmp_path, monkeypatch
):
    calls = []

    def dataset_download(handle):
        calls.append(handle)
        if len(calls) == 1:
            raise ConnectionError
        return str(pictures)

    monkeypatch.setenv("UQSWEEP_CACHE", str(tmp_path))
    monkeypatch.setitem(
        sys.modules, "kagglehub", SimpleNamespace(dataset_download=dataset_download)
    )
    with pytest.raises(InputError, match="--data FOLDER"):
        list_source("covid")
    assert len(list_source("covid").entries) == len(list_source("covid").entries) == 120
    assert calls == [KAGGLE_HANDLE] * 2


@pytest.mark.parametrize(
    ("classes", "count", "message"),
    [
        (["only"], 9, "one class"),
        (["a", "b"], 4, "at least 5 distinct images"),
        (["Cat", "cat "], 9, "differ only in case, spaces"),
        (["0", "1", "1.0"], 9, "'1' and '1.0' differ only"),
    ],
)
def test_unusable_classes_are_refused(tmp_path, classes, count, message):
    with pytest.raises(InputError, match=message):
        load_dataset(str(write_class_folders(tmp_path, classes, count)), 16)
