import io

import pytest
from support.pictures import outline, picture, write_pictures, write_table
from support.reading import labels_of

from uqsweep.data.reading.masks import MASKS, annotations
from uqsweep.data.reading.unlabelled import list_unlabelled


def expanded(patterns):
    classes = ("benign", "malignant")
    return sorted(
        {
            pattern.format(c=c, n=n, u=100 * at + n)
            for pattern in patterns.split()
            for at, c in enumerate(classes)
            for n in range(4)
        }
    )


def set_aside(photos, flat=()):
    def read(name):
        image = (outline if name in flat else picture)(list(name.encode()))
        image.save(content := io.BytesIO(), "JPEG" if name.endswith("jpg") else "PNG")
        return content.getvalue()

    return sorted(annotations([*photos, *flat], read))


@pytest.mark.parametrize(
    ("images", "overlays"),
    [
        ("{c}/{n}.png", "{c}/{n}_mask.png {c}/{n}_mask_1.png"),
        ("{c}/{n}.jpg", "{c}/{n}-overlay.jpg {c}/{n}_Annotation.png"),
        ("{c}/img_{n}.png", "{c}/mask_{n}.png"),
        ("{c}/{n}_image.png", "{c}/{n}_seg.png"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.png {c}/overlays/{n}.png"),
        ("train/{c}/images/{n}.png", "train/{c}/lung_masks/{n}.png"),
        ("{c}/{n}.png", "{c}/masks/other{n}.png"),
        ("{c}/{n}.png", "{c}_mask/{n}.png"),
        ("{c}/{u}.png", "Annotations/{u}.png"),
        ("{c}/{n}.png", "overlays/{c}/{n}.png"),
        ("Images/{c}/{n}.png", "GroundTruth/{c}/{n}_segmentation.png"),
    ],
)
def test_annotations_are_known_by_their_names(images, overlays):
    assert set_aside(expanded(f"{images} {overlays}")) == expanded(overlays)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{c}/{n}.png", "{c}/{n}-d.png"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/{n}_training.png", "{c}/{n}_manual1.png"),
        ("{c}/{n}.png", "ground_truth/x{u}.jpg"),
        ("{c}/{u}.png", "lungs/{u}.png"),
        ("images/{u}.png", "reader1/{u}.png reader2/{u}.png"),
    ],
)
def test_masks_under_other_names_are_known_by_their_few_colours(images, masks):
    assert set_aside(expanded(images), expanded(masks)) == expanded(masks)


@pytest.mark.parametrize(
    ("photos", "flat"),
    [
        ("with_mask/{n}_mask.png without_mask/{n}.png", ""),
        ("train/Mask/{n}.png train/NoMask/{n}.png test/Mask/{n}.png test/NoMask/{n}.png", ""),
        ("mask/{n}.png bare/{n}.png", ""),
        ("face/{n}.png face_mask/{n}.png", ""),
        ("mask/{n}.png helmet/{n}.png gloves/{n}.png", ""),
        ("label_0/{n}.png label_1/{n}.png label_2/{n}.png", ""),
        ("{c}/roi_{n}.png", ""),
        ("{c}/{n}.png {c}/{n}_left.png", ""),
        ("{c}/{n}.png", "blank/{n}.png"),
        ("photo/{n}.png", "sketch/{n}.png"),
        ("", "{c}/{n}.png {c}/{n}_b.png square/{u}.png"),
    ],
)
def test_classes_and_drawings_are_not_taken_for_masks(photos, flat):
    assert set_aside(expanded(photos), expanded(flat)) == []


def test_a_table_finds_the_image_and_not_its_mask_and_a_listed_mask_is_set_aside(tmp_path):
    write_pictures(tmp_path, [f"scans/{n}.png" for n in range(3)])
    write_pictures(tmp_path, [f"truth/{n}.png" for n in range(3)] + ["scans/0_mask.png"], outline)
    rows = [[0, "a"], [1, "a"], [2, "b"], ["scans/0_mask.png", "a"]]
    assert labels_of(write_table(tmp_path / "list.csv", "image,label", rows)) == {
        "scans/0.png": "a",
        "scans/1.png": "a",
        "scans/2.png": "b",
    }


def test_naming_the_level_of_the_classes_keeps_a_class_that_looks_like_overlays(tmp_path):
    write_pictures(tmp_path, ["original/1.png", "overlay/1.png"])
    assert set(labels_of(tmp_path, label_column="folder1").values()) == {"original", "overlay"}


def test_images_to_predict_need_no_classes_and_every_other_file_is_accounted_for(tmp_path):
    write_pictures(tmp_path, ["a.png", "a_mask.png", "deep/b.png"])
    for name in ("scan.nii", "notes.pdf"):
        (tmp_path / name).write_text("")
    listing = list_unlabelled([tmp_path])
    assert [e.image for e in listing.entries] == [f"{tmp_path}/a.png", f"{tmp_path}/deep/b.png"]
    assert listing.unusable == [
        f"{tmp_path}/scan.nii: is a NIfTI volume; save its slices as images"
    ]
    assert listing.set_aside == {
        MASKS: [f"{tmp_path}/a_mask.png"],
        "files that are not images": [f"{tmp_path}/notes.pdf"],
    }
    assert len(list_unlabelled([tmp_path / "a.png", tmp_path / "a_mask.png"]).entries) == 2
