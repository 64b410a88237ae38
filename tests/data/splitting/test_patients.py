import pandas as pd
import pytest
from support.pictures import write_pictures, write_table
from support.reading import groups_of, loaded, partition, refusal

from uqsweep.data.reading.names import split_named
from uqsweep.data.splitting.patients import inferred

PEOPLE = ["ann", "bo", "cy", "di", "ed", "flo", "gus", "hal", "ivy", "jo", "kit", "lu"]


def kin(pattern):
    """What is inferred for, and what is true of, 12 patients with 3 images each."""
    rows = [
        (pattern.format(c="ab"[p % 2], p=p + 1, n=n + 1, w=PEOPLE[p], u=3 * p + n), "ab"[p % 2], p)
        for p in range(12)
        for n in range(3)
    ]
    images = pd.DataFrame(rows, columns=["image", "label", "truth"]).assign(given_split="")
    return keys_of(images), partition(dict(zip(images["image"], images["truth"], strict=True)))


def keys_of(images):
    found = inferred(images, images[[]])
    keys = zip(images["image"], found.patients, found.sources, strict=True)
    return partition({name: patient or source or name for name, patient, source in keys})


@pytest.mark.parametrize(
    "pattern",
    [
        *("{c}/{p}/{n}.png", "{c}/{w}/{n}.png", "{c}/case_{p}/study{n}/a.png", "{c}/X{p}Y/{u}.png"),
        *("v2/{c}/P{p:03d}/series{n}/1.png", "files/p10/p10{p:04d}/s{u}/a.png", "{c}/P{p}_{n}.png"),
        *("{c}/sub-{p:02d}_run-{n}.png", "{c}/{u}_Patient {p}.png", "{c}/img{u}_case{p}.png"),
        *("{c}/{p}_{n}.png", "{c}/OAS1_{p:04d}_MR1_{n}.png", "{c}/TCGA-AB-{p}_slice{n}.png"),
        *("{c}/{w}_aug{n}.png", "{c}/aug_{n}_{w}.png", "{c}/{w}_rot{n}0_flipped.png"),
        *(
            "{c}/{w} - Copy ({n}).png",
            "{c}/{c}_original_{w}.jpg_{u:08x}-0000-0000-0000-" + "0" * 12 + ".jpg",
        ),
        *("part_{n}/{c}/subject{p}.png", "{c}/{p}{p}/{n}00X/a.png"),
        *("{c}/{w}_{n}0deg.png", "{c}/{w}.mp4_frame{n}.png", "{c}/20210310_{p}_{n}.png"),
        *("{c}/{p:08x}-0000-0000-0000-" + "0" * 12 + "__leaf_v{n}.png",),
        *("{c}/tile-{w}{w}x{u}-ABCD-EF-{p}-01Z.png", "{c}/{u:04X}_ABC-Prim-HE-{p:02d}_{n}.png"),
    ],
)
def test_one_patients_images_are_found_together(pattern):
    found, truth = kin(pattern)
    assert found == truth


@pytest.mark.parametrize(
    "pattern",
    [
        *("{c}/{c}-{u}.png", "{c}/{c} ({u}).png", "{c}/images_00{n}/{u}.png", "{c}/patch_{u}.png"),
        *("{c}/2020_{u}.png", "{c}/{u}_x.png", "{c}/cam{n}_{u}.png", "{c}/{c}_crop_{u}.png"),
        *("{c}/IMG_202103{p:02d}_1015{u:02d}.jpg", "{c}/IMG-202103{p:02d}-WA{u:04d}.jpg"),
        *("{c}/Photo 2021-{p:02d}-07 at 10.{p:02d}.{u:02d}.jpg", "{c}/{c}_frame_{u}.png"),
    ],
)
def test_counters_and_batches_join_nothing(pattern):
    assert {len(group) for group in kin(pattern)[0]} == {1}


@pytest.mark.parametrize("name", ["{n}.png", "{n}_{c}.png", "case{n}.png", "{c}_{n}.png"])
def test_numbers_that_start_again_in_each_folder_join_nothing(name):
    rows = [
        (f"{part}/{c}/{name.format(c=c, n=n)}", str(c), split_named(part))
        for part in ("train", "test")
        for c in range(6)
        for n in range(8)
    ]
    images = pd.DataFrame(rows, columns=["image", "label", "given_split"])
    assert len(keys_of(images)) == len(rows)


@pytest.mark.parametrize("name", ["{c}/900{p}{side}.png", "{c}/{c}-4821{p}-{side}1.png"])
def test_a_patient_is_found_across_sides_and_classes(name):
    rows = [
        (name.format(c=c, p=p, side=side), c, p)
        for p in range(12)
        for c, side in (("ab"[p % 2], "L"), ("ab"[p % 3 % 2], "R"))
    ]
    images = pd.DataFrame(rows, columns=["image", "label", "truth"]).assign(given_split="")
    assert keys_of(images) == partition({image: p for image, _, p in rows})


def test_one_copy_does_not_turn_a_cameras_counter_into_patients():
    rows = [(f"{c}/IMG_{n:04d}.jpg", c) for c in "ab" for n in range(20)]
    images = pd.DataFrame([*rows, ("a/IMG_0003 (1).jpg", "a")], columns=["image", "label"])
    assert len(keys_of(images.assign(given_split=""))) == 39


def test_a_patient_in_two_classes_or_given_parts_is_one_patient(tmp_path):
    names = [f"train/{c}/patient{p}.png" for c in "ab" for p in range(7)]
    dataset = loaded(write_pictures(tmp_path, [*names, "test/a/patient0.png", "test/b/9.png"]))
    assert dataset.left_out == 2
    assert sorted(map(len, groups_of(dataset))) == [1, 1, *[2] * 6]


def test_a_pattern_overrides_what_is_inferred_and_none_turns_it_off(tmp_path):
    names = {f"{c}/{n}_{c}{w}.png": c + w for c in "ab" for w in PEOPLE[:5] for n in range(6)}
    write_pictures(tmp_path, names)
    assert groups_of(loaded(tmp_path)) != partition(names)
    assert groups_of(loaded(tmp_path, group_pattern=r"_([a-z]+)\.")) == partition(names)
    assert len(groups_of(loaded(tmp_path, group_column="none"))) == 60
    assert "matches no image's path" in refusal(tmp_path, group_pattern="patient")
    assert "not a regular expression" in refusal(tmp_path, group_pattern="(")


def test_too_few_patient_folders_are_refused_with_the_rule_that_found_them(tmp_path):
    write_pictures(tmp_path, [f"{'ab'[p % 2]}/P{p}/{n}.png" for p in range(8) for n in range(3)])
    assert "puts 24 images in 8 groups" in refusal(tmp_path)


@pytest.mark.parametrize(("count", "groups"), [(12, 12), (2, 24)])
def test_a_study_column_groups_images_unless_it_names_a_few_cohorts(tmp_path, count, groups):
    rows = [[f"{n}.png", n % 2, f"s{n % count}"] for n in range(24)]
    write_pictures(tmp_path, [row[0] for row in rows])
    assert (
        len(groups_of(loaded(write_table(tmp_path / "t.csv", "image,label,Study ID", rows))))
        == groups
    )
