"""Images find their masks in tables, folders, zips and memory."""

import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.outlines import outlined, write_outlines
from support.pictures import save
from support.reading import loaded, refusal

from uqsweep.data.audit.external import load_external
from uqsweep.data.audit.findings import audit
from uqsweep.data.dataset import Dataset
from uqsweep.data.errors import InputError
from uqsweep.data.kinds import label_values
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.data.reading.mask_pairs import paired
from uqsweep.orchestrator import api
from uqsweep.orchestrator.api.memory.saving import saved
from uqsweep.orchestrator.planning.folds import in_folds

SEGMENT = {"kind": "segmentation"}
COUNT = 14


def drawn(count=COUNT, **options):
    images, masks = zip(*(outlined([0, n], **options) for n in range(count)), strict=True)
    return np.array(images), np.array(masks)


def edit(table, change):
    change(pd.read_csv(table)).to_csv(table, index=False)
    return table


def test_a_manifest_gives_each_readers_mask_on_the_masks_own_grid(tmp_path):
    options = {"size": (24, 40), "classes": 2, "readers": 3}
    data = loaded(write_outlines(tmp_path / "a", 24, patients=12, **options))
    masks = drawn(24, **options)[1]
    assert (data.kind, data.classes, data.readers) == ("segmentation", ["1", "2"], 3)
    assert np.array_equal(np.load(data.masks_file), masks)
    shares = label_values(data.kind, data.images["label"], data.classes)
    assert shares[:, 1] == pytest.approx((masks == 2).mean(axis=(1, 2, 3)), rel=1e-3)
    assert data.table.groupby("patient")["split"].nunique().max() == 1
    assert not data.set_aside
    data.export(tmp_path / "sent")
    sent = Dataset.exported(tmp_path / "sent")
    assert (sent.fingerprint, sent.masks_key) == (data.fingerprint, data.masks_key)
    assert (sent.mask_coding, sent.readers) == ([[0], [1], [2]], 3)
    edit(tmp_path / "a/labels.csv", lambda t: t.iloc[:, ::-1])
    assert loaded(tmp_path / "a/labels.csv").fingerprint == data.fingerprint
    chosen = loaded(tmp_path / "a", mask_column="mask_3,mask_1")
    assert np.array_equal(np.load(chosen.masks_file), masks[:, [2, 0]])


def test_an_edited_mask_changes_the_hashes_though_its_area_does_not(tmp_path):
    before = loaded(table := write_outlines(tmp_path, COUNT))
    file = tmp_path / "masks/003.png"
    Image.open(file).rotate(180).save(file)
    after = loaded(table)
    assert after.images["label"].equals(before.images["label"])
    assert after.fingerprint != before.fingerprint
    assert after.masks_key != before.masks_key


def test_labels_win_over_masks_and_a_column_of_yes_and_no_is_no_mask(tmp_path):
    table = edit(write_outlines(tmp_path, COUNT), lambda t: t.assign(label=["a", "b"] * 7))
    classified = loaded(table)
    assert classified.classes == ["a", "b"]
    assert any("--tasks segmentation" in line for line in classified.how_read)
    assert list(loaded(table, **SEGMENT).details) == ["label"]
    assert "Leave out one" in refusal(table, kind="regression", mask_column="mask")
    edit(table, lambda t: t.drop(columns="label").assign(mask=["yes", "no"] * 7))
    assert loaded(table).classes == ["no", "yes"]
    assert "no column of mask files" in refusal(table, **SEGMENT)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.set_axis(["image_path", "mask_path"], axis=1),
        lambda t: t.set_axis(["scan", "Ground Truth"], axis=1),
        lambda t: t.set_axis(["image", "label"], axis=1),
        lambda t: t.map(lambda cell: cell.partition("/")[2]),
        lambda t: t.map(lambda cell: "C:\\data\\" + cell.replace("/", "\\")),
        lambda t: t.assign(label="lesion", has_mask="yes", age=range(COUNT)),
    ],
)
def test_mask_columns_are_found_as_people_write_them(tmp_path, change):
    data = loaded(edit(write_outlines(tmp_path, COUNT), change))
    assert np.array_equal(np.load(data.masks_file), drawn()[1])


def test_a_manifest_that_leaves_a_doubt_is_refused(tmp_path):
    table = write_outlines(tmp_path, COUNT, readers=2)
    assert "Did you mean 'mask_1'" in refusal(table, mask_column="mask1")
    assert "--resize crops" in refusal(table, resizing="bicubic 20")
    edit(table, lambda t: t.set_axis(["image", "liver_mask", "tumour_mask"], axis=1))
    assert "--mask-column liver_mask,tumour_mask" in refusal(table)
    edit(table, lambda t: t.melt("image", value_name="mask").drop(columns="variable"))
    assert "a column for each reader" in refusal(table)
    assert "no image" in refusal(edit(table, lambda t: t.head(0)))


def test_unusable_masks_are_listed_together_and_can_be_skipped(tmp_path):
    table = write_outlines(tmp_path, COUNT + 5)
    (tmp_path / "masks/000.png").unlink()
    (tmp_path / "masks/001.png").write_text("no picture")
    save(Image.new("L", (16, 16)), tmp_path / "masks/002.png")
    edit(table, lambda t: t.replace({"masks/003.png": "", "masks/004.png": "masks/4.nii.gz"}))
    message = refusal(table)
    for cause in ("000.png is missing", "is damaged", "is 16×16", "has no mask", "NIfTI volume"):
        assert cause in message
    data, (images, masks) = loaded(table, skip_unreadable=True), drawn(COUNT + 5)
    assert len(data.skipped) == 5
    assert np.array_equal(np.load(data.masks_file), masks[5:])
    assert np.array_equal(data.thumbnails, images[5:])


def test_masks_that_all_have_another_scale_are_used_with_a_warning(tmp_path):
    table = write_outlines(tmp_path, COUNT)
    for file in (tmp_path / "masks").iterdir():
        Image.open(file).resize((288, 288), Image.Resampling.NEAREST).save(file)
    data = loaded(table)
    assert np.array_equal(np.load(data.masks_file)[..., 4::8, 4::8], drawn()[1])
    assert "another size" in data.cautions[0]


def test_a_mask_must_fit_its_image_as_exif_turns_it(tmp_path):
    table = write_outlines(tmp_path, COUNT, size=(24, 40))
    (exif := Image.Exif())[0x0112] = 6
    image, mask = tmp_path / "images/000.png", tmp_path / "masks/000.png"
    Image.open(image).save(image, exif=exif)
    assert "once turned by its EXIF orientation" in refusal(table)
    Image.open(mask).transpose(Image.Transpose.ROTATE_270).save(mask)
    assert "EXIF" in loaded(table).cautions[0]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{n}.jpg", "masks/{n}.png"),
        ("set/{n}.png", "set/{n}_mask.png"),
        ("{s}/images/{n}.png", "{s}/labels/{n}.tif"),
        ("seg data/images/{s}/{n}.png", "seg data/annotations/{s}/{n}.png"),
        ("{s}_images/img_{n}.png", "{s}_masks/mask_{n}.png"),
        ("{s}/{n}.jpg", "{s}_masks/{n}_mask.gif"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
        ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask.png"),
        ("{c}/{n}.png", "{c}/masks/{n}.png"),
        ("{c}{n}/image.png", "{c}{n}/mask.png"),
        ("Task1-2_Input/{c}_{n}.jpg", "Task1_GroundTruth/{c}_{n}_segmentation.png"),
        ("JPEGImages/{n}.jpg", "SegmentationClass/{n}.png"),
        ("imagesTr/{n}.png", "labelsTr/{n}.png"),
        ("images/label_{n}.png", "masks/label_{n}.png"),
    ],
)
def test_images_are_paired_with_their_masks(image, mask):
    places = [
        {"s": s, "c": c, "n": n} for s, c in (("train", "ant"), ("test", "bee")) for n in "12"
    ]
    expected = {image.format(**own): ((mask.format(**own),),) for own in places}
    pairs = paired([*expected, *(own[0][0] for own in expected.values())])
    assert (pairs.files, pairs.causes, pairs.orphans) == (expected, {}, [])


def test_a_mask_never_goes_to_an_image_of_another_folder():
    names = ["train/images/1.png", "test/masks/1.png", "a/images/2.png", "b/masks/2.png"]
    assert not paired([*names, "b/images/3.png"]).files
    assert not paired(
        ["a/images/1.png", "a/images/2.png", "b/masks/1.png", "a/masks/2.png"]
    ).files.get("a/images/1.png")
    assert (
        "shares" in paired(["images/1.png", "images/1.jpg", "masks/1.png"]).causes["images/1.png"]
    )


def test_several_masks_of_an_image_are_readers_only_if_their_folders_say_so():
    pairs = paired(["images/1.png", "images/2.png", "rater1/1.png", "rater2/1.png", "rater1/2.png"])
    assert pairs.files == {"images/1.png": (("rater1/1.png",), ("rater2/1.png",))}
    assert pairs.causes == {"images/2.png": "has no mask by rater 2"}
    for masks in (["masks/left/1.png", "masks/right/1.png"], ["1_mask_1.png", "1_mask_2.png"]):
        with pytest.raises(InputError, match="mask_1, mask_2"):
            paired(["1.png", *masks])


def test_a_zip_of_folders_needs_the_task_and_joins_a_mask_in_two_files(tmp_path):
    images, masks = drawn()
    for n, (image, mask) in enumerate(zip(images, masks[:, 0] * 255, strict=True)):
        save(Image.fromarray(image), tmp_path / f"set/{n:02d}.png")
        save(Image.fromarray(mask if n else mask * 0), tmp_path / f"set/{n:02d}_mask.png")
    save(Image.fromarray(masks[0, 0] * 255), tmp_path / "set/00_mask_1.png")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    assert "--tasks segmentation" in refusal(archive)
    assert np.array_equal(np.load(loaded(archive, **SEGMENT).masks_file), masks)


def test_folders_keep_their_split_and_a_tables_patients(tmp_path):
    write_outlines(tmp_path / "train", 24, patients=12)
    write_outlines(tmp_path / "test", 4, patients=2, seed=1)
    for table in tmp_path.glob("*/labels.csv"):
        edit(table, lambda t: t.drop(columns="mask"))
    table = loaded(tmp_path, **SEGMENT).table
    assert (table["split"] == "test").equals(table["image"].str.startswith("test/"))
    assert table["group"].nunique() == 14


def test_an_external_set_has_its_own_readers_and_the_datas_classes(tmp_path):
    options = ReadOptions(mask_column="mask_1,mask_2")
    main = loaded(write_outlines(tmp_path / "a", COUNT, classes=2, readers=2))
    other = write_outlines(tmp_path / "b", 3, classes=2, seed=1)
    for file in (tmp_path / "b/masks").iterdir():
        Image.open(file).point(lambda value: 2 * (value > 0)).save(file)
    external = load_external(str(other), main, 16, options)
    assert (external.classes, external.readers) == (["1", "2"], 1)
    assert np.unique(np.load(external.masks_file)).tolist() == [0, 2]
    more = write_outlines(tmp_path / "c", 3, classes=3, seed=2)
    with pytest.raises(InputError, match="has the value 3"):
        load_external(str(more), main, 16, options)


def test_empty_masks_are_spread_over_the_split_and_the_folds(tmp_path):
    data = loaded(write_outlines(tmp_path, 60, empty=15))
    empty = data.table["label"] == "0"
    assert set(data.table["split"][empty]) == {"train", "validation", "calibration", "test"}
    for fold in in_folds(data, "3").folds.values():
        assert (fold.table["split"][empty] == "test").sum() in (4, 5, 6)


def test_the_audit_counts_and_scores_as_by_hand(tmp_path):
    table = write_outlines(tmp_path, 30, readers=2)
    for n in range(30):  # 8×8 and 8×4 in one place, but for every fifth image
        for reader, width in ((1, 8), (2, 4)):
            mask = np.zeros((32, 32), np.uint8)
            mask[:8, :width] = n % 5 > 0
            save(Image.fromarray(mask), tmp_path / f"reader{reader}/{n:03d}.png")
    found = api.audit(table)
    masks, test = found.details.masks, found.split.query("split == 'test'")
    assert (masks.empty, masks.empty_consensus) == (12, 6)
    assert masks.agreement == pytest.approx(2 / 3)
    marked = (test["label"] != "0").mean()
    assert found.results[["dice", "iou"]].to_numpy().tolist() == [[marked, marked]]
    assert sum(found.details.balance["foreground"].values()) == 24


class Pairs:
    def __len__(self):
        return COUNT

    def __getitem__(self, row):
        image, masks = outlined([0, row], classes=2)
        return image, masks.astype(np.int64)


@pytest.mark.slow
def test_masks_in_memory_are_read_as_files_are(tmp_path, monkeypatch):
    images, masks = drawn(classes=2)
    frame = pd.read_csv(write_outlines(tmp_path, COUNT, classes=2))
    monkeypatch.chdir(tmp_path)
    for file in (
        saved(images=images, labels=masks[:, 0].astype(float)),
        saved(images=frame["image"], labels=[Image.fromarray(mask[0]) for mask in masks]),
        saved(images=images, labels=frame["mask"]),
        saved(frame),
        saved(frame.assign(mask=list(masks))),
        saved(Pairs()),
    ):
        assert np.array_equal(np.load(loaded(file).masks_file), masks)
    two = loaded(saved(images=images, labels={"A": masks, "B": masks}, class_names=[*"-xy"]))
    assert (two.classes, two.readers) == (["x", "y"], 2)
    with pytest.raises(InputError, match="pass readers as"):
        saved(images=images, labels=masks.repeat(2, 1))
    with pytest.raises(InputError, match="13 masks"):
        saved(images=images, labels=masks[1:])


@pytest.mark.slow
def test_ten_times_the_images_take_under_twice_the_memory(tmp_path):
    def peak(count):
        table = write_outlines(tmp_path / str(count), count, size=256, readers=2, seed=count)
        tracemalloc.start()
        data = loaded(table)
        audit(data, {"segmentation": data.classes})
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(COUNT)  # imports
    assert peak(400) < 2 * peak(40)
