import itertools

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from support.pictures import picture, save, write_class_folders

from uqsweep.data.dataset import load_dataset
from uqsweep.data.reading.listing import SPLITS
from uqsweep.data.splitting.split import SHARES, split_images

group_sizes = st.lists(st.lists(st.integers(1, 4), min_size=5, max_size=60), min_size=2, max_size=4)


def table_of(sizes_by_class):
    rows = [
        (f"{label}/{group}-{copy}.png", str(label), f"{label}-{group}", "")
        for label, sizes in enumerate(sizes_by_class)
        for group, size in enumerate(sizes)
        for copy in range(size)
    ]
    return pd.DataFrame(rows, columns=["image", "label", "group", "given_split"])


@given(group_sizes)
def test_groups_stay_whole_and_every_class_gets_its_shares(sizes):
    table = table_of(sizes)
    table["split"] = split_images(table)
    assert (table.groupby("group")["split"].nunique() == 1).all()
    counts = pd.crosstab(table["label"], table["split"])[list(SPLITS)]
    assert (counts > 0).all().all()
    expected = np.outer(counts.sum(axis=1), list(SHARES.values()))
    assert np.abs(counts - expected).max().max() <= 2 * 4


@given(group_sizes, st.integers(0, 1000))
def test_listing_order_does_not_matter(sizes, seed):
    table = table_of(sizes)
    shuffled = table.sample(frac=1, random_state=seed)
    assert pd.Series(split_images(shuffled), shuffled.index).sort_index().tolist() == split_images(
        table
    )


def test_the_shares_are_exact_when_they_can_be():
    split = pd.Series(split_images(table_of([[1] * 100, [1] * 200])))
    assert split.value_counts().to_dict() == dict(zip(SPLITS, (195, 30, 30, 45), strict=True))


def test_image_size_does_not_change_the_split(pictures):
    small, large = (load_dataset(str(pictures), size) for size in (8, 48))
    assert small.fingerprint == large.fingerprint


def test_re_encoded_resized_and_brightened_copies_share_a_group(tmp_path):
    write_class_folders(tmp_path, count=20)
    original = Image.open(tmp_path / "ant" / "picture-000.png")
    save(original, tmp_path / "ant" / "jpeg.jpg", quality=60)
    save(original.resize((150, 150)), tmp_path / "ant" / "large.png")
    save(ImageEnhance.Brightness(original).enhance(1.2), tmp_path / "bee" / "bright.png")
    table = load_dataset(str(tmp_path), 16).table
    twins = table[table.duplicated("group", keep=False)]
    assert set(twins["image"]) == {
        "ant/picture-000.png",
        "ant/jpeg.jpg",
        "ant/large.png",
        "bee/bright.png",
    }
    assert twins["group"].nunique() == twins["split"].nunique() == 1


def test_dozens_of_copies_of_one_picture_share_a_group(tmp_path):
    write_class_folders(tmp_path, count=20)
    rng = np.random.default_rng(0)
    for number in range(40):
        copy = ImageEnhance.Brightness(picture(0)).enhance(rng.uniform(0.8, 1.2))
        resized = copy.resize((int(rng.integers(50, 150)),) * 2)
        save(resized, tmp_path / "ant" / f"copy{number}.jpg", quality=int(rng.integers(50, 95)))
    sizes = load_dataset(str(tmp_path), 16).table["group"].value_counts()
    assert sizes.tolist() == [40] + [1] * 60


def test_one_scene_under_a_fixed_camera_is_not_one_picture(tmp_path):
    for number in range(150):
        scene = Image.blend(picture(0), picture([1, number]), 0.1)
        save(scene, tmp_path / str(number % 2) / f"{number}.png")
    assert load_dataset(str(tmp_path), 16).table["group"].value_counts().max() == 12


def test_slices_and_digits_do_not_chain(tmp_path):
    write_class_folders(tmp_path, count=20)
    keyframes = [picture([7, n]) for n in range(11)]
    for number, (before, after) in enumerate(itertools.pairwise(keyframes)):
        for step in range(10):
            save(Image.blend(before, after, step / 10), tmp_path / "ant" / f"s{number}{step}.png")
    assert load_dataset(str(tmp_path), 16).table["group"].value_counts().max() <= 12
    assert load_dataset("digits", 16).table["group"].value_counts().max() <= 2


def test_a_given_test_set_is_kept_and_its_training_twins_are_left_out(tmp_path):
    write_class_folders(tmp_path / "train", count=17)
    write_class_folders(tmp_path / "test", count=3, seed=1)
    save(Image.open(tmp_path / "test/ant/picture-000.png"), tmp_path / "train/ant/twin.jpg")
    dataset = load_dataset(str(tmp_path), 16)
    table = dataset.table
    assert dataset.left_out == 1
    assert "train/ant/twin.jpg" not in set(table["image"])
    assert ((table["split"] == "test") == table["image"].str.startswith("test/")).all()
    assert table["split"].value_counts().to_dict() == dict(zip(SPLITS, (39, 6, 6, 9), strict=True))


def test_the_known_x_ray_twins_are_found_and_kept_together(xrays):
    table = load_dataset(str(xrays / "covid-128"), 16).table
    thumbnails = np.array(
        [
            np.ravel(Image.open(xrays / "covid-128" / name).resize((32, 32), Image.Resampling.BOX))
            for name in table["image"]
        ]
    )
    first, second = np.nonzero(np.triu(np.corrcoef(thumbnails), 1) > 0.995)
    assert len(first) == 13
    for column in ("group", "split"):
        assert table[column].iloc[first].tolist() == table[column].iloc[second].tolist()
    sizes = table["group"].value_counts()
    assert (sizes * (sizes - 1) // 2).sum() <= 23
