"""Labels, and a given split, from the names of folders."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from uqsweep.data.errors import InputError
from uqsweep.data.reading.files import image_files, read_file, stamp_of
from uqsweep.data.reading.listing import Entry, Listing, split_named

_MASK_FOLDERS = {"mask", "masks"}


def list_folder(root: Path) -> Listing:
    """List the images below `root`, labelled by their folders."""
    entries, unlabelled = entries_from_names(image_files(root))
    stamp = stamp_of(root / entry.image for entry in entries)
    return Listing(entries, lambda name: read_file(root / name), stamp, unlabelled)


def entries_from_names(names: list[str]) -> tuple[list[Entry], list[str]]:
    """Read `[wrapper/...][split/]class/.../file` paths. Also lists the images with no class."""
    if not any("/" in name for name in names):
        raise InputError(
            "The data holds no images in class folders. Give each class a subfolder of PNG, JPEG, "
            "TIFF, BMP, WebP or DICOM files, or pass a manifest that labels the images."
        )
    paths = _without_masks([name.split("/") for name in names])
    depth = 0
    # Archives often unpack into a folder of their own, as the Kaggle download does.
    while len({path[depth] for path in paths if len(path) > depth + 1}) == 1 and any(
        len(path) > depth + 2 for path in paths
    ):
        depth += 1
    folders = sorted({path[depth] for path in paths if len(path) > depth + 1})
    splits = {folder: split_named(folder) for folder in folders}
    # A lone folder named like a split may be a class, as `train/` is beside `car/`. It is a split
    # only if it holds class folders.
    has_split = len(set(splits.values()) - {""}) > 1 or any(
        len(path) > depth + 2 and splits[path[depth]] and path[depth + 1] != "images"
        for path in paths
    )
    if has_split and not all(splits.values()):
        named = ", ".join(folder for folder, split in splits.items() if split)
        others = [folder for folder, split in splits.items() if not split]
        raise InputError(
            f"The data mixes folders named like parts of a split ({named}) with other folders "
            f"({', '.join(others[:10])}). Move those away, or name them train, validation or test. "
            "If all are classes, rename the first kind, or pass a manifest."
        )
    wrapped = _wrapped_splits(paths, depth) if has_split else set()
    entries, unlabelled, inner_folders = [], [], []
    for path in sorted(paths, key="/".join):
        name, below = "/".join(path), path[depth + has_split : -1]
        below = below[1:] if below and path[depth] in wrapped else below
        if not below:
            unlabelled.append(f"{name}: is in no class folder")
        elif not _MASK_FOLDERS & {folder.lower() for folder in below[1:]}:
            label = unicodedata.normalize("NFC", below[0])  # macOS stores accents apart
            entries.append(Entry(name, label, splits[path[depth]] if has_split else ""))
            inner_folders.append("".join(below[1:2]))
    return entries if has_split else _with_inner_splits(entries, inner_folders), unlabelled


def _wrapped_splits(paths: list[list[str]], depth: int) -> set[str]:
    """Splits that hold their classes one folder down, as in `train/train/` or `train/images/`."""
    inside, deep = defaultdict(set), set()
    for path in paths:
        if len(path) > depth + 2:
            inside[path[depth]].add(path[depth + 1])
        if len(path) > depth + 3:
            deep.add(path[depth])
    return {
        folder
        for folder, (only, *more) in inside.items()
        if folder in deep and not more and (split_named(only) or only.lower() == "images")
    }


def _with_inner_splits(entries: list[Entry], folders: list[str]) -> list[Entry]:
    """Honour a split that is laid out as `class/split/file`. Images outside it are for training."""
    split = [
        e._replace(given_split=split_named(name)) for e, name in zip(entries, folders, strict=True)
    ]
    in_splits = [entry.label for entry in split if entry.given_split]
    every_class = set(in_splits) == {entry.label for entry in entries}
    return split if every_class or len(in_splits) > len(entries) / 2 else entries


def _without_masks(paths: list[list[str]]) -> list[list[str]]:
    """Drop a `masks` folder that lies beside `images`; on its own it may be a class."""
    beside_images = {
        tuple(path[:at]) for path in paths for at, name in enumerate(path) if name == "images"
    }
    return [
        path
        for path in paths
        if not any(
            name.lower() in _MASK_FOLDERS and tuple(path[:at]) in beside_images
            for at, name in enumerate(path)
        )
    ]
