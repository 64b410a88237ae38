"""Labels, and a given split, from the names of folders."""

from pathlib import Path

from uqsweep.data.errors import InputError
from uqsweep.data.files import image_files, read_file, stamp_of
from uqsweep.data.listing import Entry, Listing, part_named

_MASK_FOLDERS = {"mask", "masks"}


def list_folder(root: Path) -> Listing:
    entries, unlabelled = entries_from_names(image_files(root))
    stamp = stamp_of(root / entry.image for entry in entries)
    return Listing(entries, lambda name: read_file(root / name), stamp, unlabelled)


def entries_from_names(names: list[str]) -> tuple[list[Entry], list[str]]:
    """Read `[wrapper/...][part/]class/.../file` paths. Also lists the images that have no class."""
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
    parts = {folder: part_named(folder) for folder in folders}
    # One such name may be a class, as in `car/` and `train/`, unless it holds classes itself.
    has_split = sum(map(bool, parts.values())) > 1 or any(
        len(path) > depth + 2 and parts[path[depth]] and path[depth + 1] != "images"
        for path in paths
    )
    if has_split and not all(parts.values()):
        others = ", ".join(folder for folder, part in parts.items() if not part)
        raise InputError(
            f"The data mixes train, validation or test folders with other folders ({others}). "
            "Move those away, or put every class folder inside a part."
        )
    label_depth = depth + has_split
    entries = sorted(
        Entry("/".join(path), path[label_depth], parts[path[depth]] if has_split else "")
        for path in paths
        if len(path) > label_depth + 1
        and not _MASK_FOLDERS & {folder.lower() for folder in path[label_depth + 1 : -1]}
    )
    unlabelled = sorted("/".join(path) for path in paths if len(path) <= label_depth + 1)
    return _with_inner_parts(entries, label_depth), [
        f"{n}: is in no class folder" for n in unlabelled
    ]


def _with_inner_parts(entries: list[Entry], label_depth: int) -> list[Entry]:
    """Honour a split that is laid out as `class/part/file`."""
    inner = [entry.image.split("/")[label_depth + 1 : -1][:1] for entry in entries]
    parts = {folder[0]: part_named(folder[0]) for folder in inner if folder}
    if not all(inner) or not all(parts.values()) or any(entry.part for entry in entries):
        return entries
    return [e._replace(part=parts[folder[0]]) for e, folder in zip(entries, inner, strict=True)]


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
