"""Labels, and a given split, from the names of folders."""

import re
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, listed
from uqsweep.data.listing import Entry, Listing

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp"),
    *(".gif", ".pgm", ".ppm", ".jp2", ".avif"),
)
MAX_IMAGES = 1_000_000
_PART_SPELLINGS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev",
    "calibration": "cal|calib|calibration",
    "test": "test|testing",
}
_MASK_FOLDERS = {"mask", "masks"}


def list_folder(root: Path) -> Listing:
    names = []
    for name in _image_files(root, "", frozenset()):
        names.append(name)
        if len(names) > MAX_IMAGES:
            raise InputError(f"{root} holds over {MAX_IMAGES:,} images, the limit. Pass a sample.")
    if not names:
        raise InputError(
            f"No images in {root}. Pass a folder with one subfolder for each class, "
            "holding PNG, JPEG, TIFF, BMP or WebP files."
        )
    entries = entries_from_names(names)
    return Listing(
        entries,
        open_image=lambda name: Image.open(root / name),
        stamp=digest([_stamp(root / entry.image) for entry in entries]),
    )


def entries_from_names(names: list[str]) -> list[Entry]:
    """Read `[wrapper/...][part/]class/.../file` paths."""
    paths = _without_masks([name.split("/") for name in names])
    depth = 0
    # Archives often unpack into a folder of their own, as the Kaggle download does.
    while len({path[depth] for path in paths}) == 1 and all(len(p) > depth + 2 for p in paths):
        depth += 1
    folders = sorted({path[depth] for path in paths if len(path) > depth + 1})
    parts = {folder: part_named(folder) for folder in folders}
    # One such name may be a class, as in `car/` and `train/`, unless it holds classes itself.
    has_split = sum(map(bool, parts.values())) > 1 or any(
        parts.get(path[depth]) and len(path) > depth + 2 and path[depth + 1] != "images"
        for path in paths
    )
    if has_split and not all(parts.values()):
        others = ", ".join(folder for folder, part in parts.items() if not part)
        raise InputError(
            f"The data mixes train, validation or test folders with other folders ({others}). "
            "Move those away, or put every class folder inside a part."
        )
    label_depth = depth + has_split
    if unlabelled := ["/".join(path) for path in paths if len(path) < label_depth + 2]:
        raise InputError(
            "These images are in no class folder. Put each in a subfolder named after its class:"
            + listed(sorted(unlabelled))
        )
    return sorted(
        Entry("/".join(path), path[label_depth], parts[path[depth]] if has_split else "")
        for path in paths
        if not _MASK_FOLDERS & {folder.lower() for folder in path[label_depth + 1 : -1]}
    )


def part_named(name: str) -> str:
    """The part that names such as `Training`, `val` or `seg_test` mean, or an empty string."""
    words = re.split(r"[\W_]+", name.lower())
    for part, spellings in _PART_SPELLINGS.items():
        if any(re.fullmatch(spellings, word) for word in words):
            return part
    return ""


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


def _image_files(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return
    for child in folder.iterdir():
        if child.name.startswith(".") or child.name == "__MACOSX":
            continue
        if child.is_dir():
            yield from _image_files(child, f"{prefix}{child.name}/", ancestors | {real})
        elif child.name.lower().endswith(IMAGE_SUFFIXES):
            yield prefix + child.name


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()  # decoding reports it, together with every other unreadable image
    # The change time catches an edit whose modification time was put back.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
