import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from support.pictures import picture, save, write_class_folders

from uqsweep.data.dataset import load_dataset
from uqsweep.data.reading.listing import SPLITS
from uqsweep.data.splitting.split import LEFT_OUT, SHARES, split_images

group_sizes = st.lists(st.lists(st.integers(1, 4), min_size=5, max_size=60), min_size=2, max_size=4)


def table_of(sizes_by_class):
    rows = [
        (f"{label}/{group}-{copy}.png", str(label), f"{label}-{group}", "")
        for label, sizes in enumerate(sizes_by_class)
        for group, size in enumerate(sizes)
        for copy in range(size)
    ]
    return pd.DataFrame(rows, columns=["image", "label", "group", "given_split"]).assign(
        identity=lambda t: t.group
    )


def random_table(seed, count, shares, images_a_patient=1):
    rng = np.random.default_rng(seed)
    patients = np.arange(count) // images_a_patient
    labels = rng.choice(len(shares), count, p=shares)[patients].astype(str)
    names = [f"{seed}-{patient}" for patient in patients]
    return pd.DataFrame({"identity": names, "label": labels, "group": names, "given_split": ""})


def test_one_percent_more_images_move_at_most_two_percent_and_no_test_image_into_training():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        count, shares = int(rng.integers(200, 900)), rng.dirichlet([9] * int(rng.integers(2, 5)))
        table = random_table(seed, count + count // 100, shares)
        before, after = np.array(split_images(table[:count])), np.array(split_images(table))[:count]
        assert (before != after).mean() <= 0.02
        assert "train" not in after[before == "test"]


@pytest.mark.parametrize("images_a_patient", [1, 4])
def test_no_test_image_reaches_training_when_the_data_doubles(images_a_patient):
    for seed in range(20):
        table = random_table(seed, 800 * images_a_patient, [0.7, 0.3], images_a_patient)
        before = np.array(split_images(table[: len(table) // 2]))
        assert "train" not in np.array(split_images(table))[: len(before)][before == "test"]


def test_a_copy_of_a_test_image_does_not_take_it_into_training():
    table = random_table(0, 1000, [0.5, 0.5])
    before = np.array(split_images(table))
    copies = table[before == "test"].assign(identity=lambda t: t.group + "b")
    for start in range(0, len(copies), 10):
        after = np.array(split_images(pd.concat([table, copies[start : start + 10]])))
        assert "train" not in after[:1000][before == "test"]


def test_with_200_images_even_a_rare_class_is_near_its_shares():
    for seed in range(100):
        table = random_table(seed, 200, [1.0]).assign(label=["rare"] * 20 + ["usual"] * 180)
        counts = pd.crosstab(table["label"], np.array(split_images(table)))[list(SPLITS)]
        assert (counts > 0).all().all()
        assert np.abs(counts.loc["rare"] - 20 * np.array([*SHARES.values()])).max() <= 3
        assert np.abs(counts.sum() / 200 - [*SHARES.values()]).max() <= 0.035


def test_patients_with_several_classes_stay_whole_and_every_class_is_in_every_split():
    for seed in range(30):
        table = random_table(seed, 60, [1.0], images_a_patient=4)
        table["label"] = np.random.default_rng(seed).permutation(np.arange(60) % 3).astype(str)
        table["split"] = split_images(table)
        assert table.groupby("group")["split"].nunique().tolist() == [1] * 15
        assert table.groupby("label")["split"].nunique().tolist() == [4] * 3


def test_a_group_that_holds_much_of_its_class_is_trained_on():
    for seed in range(20):
        table = random_table(seed, 100, [1.0])
        table.loc[:49, ["identity", "group"]] = f"bulk {seed}"
        assert split_images(table)[0] == "train"


def test_kept_images_stay_and_new_ones_join_their_patient_or_are_left_out():
    table = random_table(0, 60, [1.0])
    kept = [*SPLITS * 10, *[""] * 20]
    table.loc[40, "group"] = table["group"][3]  # another image of a test patient
    table.loc[[0, 41], "group"] = table["group"][7]  # it links a training and a test image
    table.loc[50:, "label"] = "new"
    split = split_images(table, kept)
    assert split[:42] == [*kept[:40], "test", LEFT_OUT]
    assert set(split[50:]) == set(SPLITS)


def test_editing_converting_or_wrapping_the_images_changes_no_split(pictures, tmp_path):
    for file in pictures.glob("*/*"):
        edited = picture(list(str(file).encode()))
        save(edited, tmp_path / "set" / file.parent.name / "images" / f"{file.stem}.jpg")
    before, after = (load_dataset(str(root), 16).table["split"] for root in (pictures, tmp_path))
    assert after.tolist() == before.tolist()


@given(group_sizes)
def test_groups_stay_whole_and_every_class_gets_its_shares(sizes):
    table = table_of(sizes)
    table["split"] = split_images(table)
    assert (table.groupby("group")["split"].nunique() == 1).all()
    counts = pd.crosstab(table["label"], table["split"])[list(SPLITS)]
    assert (counts > 0).all().all()
    expected = np.outer(counts.sum(axis=1), list(SHARES.values()))
    assert np.abs(counts - expected).max().max() <= 3 * 4


@given(group_sizes, st.integers(0, 1000))
def test_listing_order_does_not_matter(sizes, seed):
    table = table_of(sizes)
    shuffled = table.sample(frac=1, random_state=seed)
    assert pd.Series(split_images(shuffled), shuffled.index).sort_index().tolist() == split_images(
        table
    )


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
    assert table["split"].value_counts().to_dict() == pytest.approx(
        dict(zip(SPLITS, (39, 6, 6, 9), strict=True)), abs=3
    )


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
