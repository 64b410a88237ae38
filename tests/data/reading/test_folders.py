import sys
from types import SimpleNamespace

import pytest
from support.pictures import picture, save, write_class_folders

from uqsweep.data.dataset import load_dataset
from uqsweep.data.errors import InputError
from uqsweep.data.reading.folders import entries_from_names
from uqsweep.data.reading.sources import KAGGLE_HANDLE, list_source


def labelled(*names):
    return [(e.image, e.label, e.given_split) for e in entries_from_names(list(names))[0]]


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


def test_masks_is_a_class_only_where_no_images_folder_lies_beside_it():
    assert [label for _, label, _ in labelled("masks/a.png", "bare/a.png")] == ["bare", "masks"]
    assert labelled("images/a.png", "masks/a.png") == [("images/a.png", "images", "")]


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
