"""The files below a folder, and what kind each of them is."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

from uqsweep.data.digest import digest
from uqsweep.data.reading.listing import SetAside, check_count, check_file_count, check_file_size

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom"),
    *(".gif", ".pgm", ".ppm", ".jp2", ".avif", ".ima"),
    ".heic",  # cannot be decoded; listed so that it is reported as unreadable
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".parquet")
# Files that stand for many images: archives, arrays and tables.
COLLECTION_SUFFIXES = (".zip", ".npz", *TABLE_SUFFIXES)
DICOM_HEADER_BYTES = 132  # a preamble of 128 bytes, then "DICM" (DICOM PS3.10, section 7.1)
# Pictures that cannot be read. Going on without them would change the data, so they are reported.
_UNSUPPORTED = {
    "is a NIfTI volume; save its slices as images": (".nii", ".nii.gz"),
    "is a volume; save its slices as images": (
        *(".mha", ".mhd", ".nrrd", ".nhdr", ".mgz", ".mgh", ".mnc", ".img", ".img.gz"),
    ),
    "is a slide or a stack; save tiles of it as images": (
        *(".svs", ".ndpi", ".mrxs", ".scn", ".vsi", ".czi", ".nd2", ".lif"),
    ),
    "is a video; save its frames as images": (".mp4", ".avi", ".mov", ".mkv", ".wmv", ".mpg"),
    "is in a format that is not read; save it as PNG": (
        *(".heif", ".jxl", ".exr", ".psd", ".dng", ".cr2", ".nef", ".arw"),
    ),
}
# Files with these suffixes are never images, so they are not opened to find out.
_DOCUMENT_SUFFIXES = (".json", ".xml", ".md", ".pdf", ".html", ".yaml", ".npy", ".mat", "dicomdir")
# Hidden files, and the clutter that macOS, Windows and Synology drives add.
_HIDDEN = re.compile(r"(^|/)(\.(?!\.?/)|(__MACOSX|@eaDir|Thumbs\.db|desktop\.ini)(/|$))")
# How PNG, JPEG and GIF files begin.
_IMAGE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a")
# A DICOM file with no preamble begins with a low tag of group 2 or 8, and its type or length.
_BARE_DICOM_START = re.compile(
    rb"([\x02\x08]\x00[\x00-\x20]\x00|\x00\x08\x00[\x00-\x20])([A-Z]{2}|.\x00\x00\x00)", re.DOTALL
)


@dataclass
class Inventory:
    """Every file of a folder or a zip, in exactly one of four lists."""

    images: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)  # each with its cause
    set_aside: SetAside = field(default_factory=lambda: defaultdict(list))


class FileTree:
    """The files below `path`, named by relative paths with forward slashes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def inventory(self) -> Inventory:
        """All the files, sorted by kind."""
        return self.sorted_by_kind(self.names())

    def sorted_by_kind(self, names: Iterable[str]) -> Inventory:
        """Tell images from other files, by their suffix or else by their first bytes."""
        found = Inventory()
        for count, name in enumerate(names, 1):
            lowered = name.lower()
            if _HIDDEN.search(name):
                found.set_aside["hidden or system files"].append(name)
            elif lowered.endswith(IMAGE_SUFFIXES):
                found.images.append(name)
            elif lowered.endswith(TABLE_SUFFIXES):
                found.tables.append(name)
            elif cause := unsupported(name):
                found.unusable.append(f"{name}: {cause}")
            elif not lowered.endswith(_DOCUMENT_SUFFIXES) and self._starts_as_image(name):
                found.images.append(name)
            else:
                found.set_aside["files that are not images"].append(name)
            check_count(len(found.images))
            check_file_count(count)
        for kind in (found.images, found.tables, found.unusable, *found.set_aside.values()):
            kind.sort()
        return found

    def names(self) -> Iterator[str]:
        """Every file. A hidden folder, or a link back up the tree, is one name."""
        return _walk(self.path, "", frozenset())

    def locate(self, name: str) -> str:
        """The tree's name for a path, which may be absolute. Empty if there is no such file."""
        if not os.path.isfile(self.path / name):  # noqa: PTH113 - Path's raises on a long name
            return ""
        return Path(os.path.relpath(self.path / name, self.path)).as_posix()

    def open(self, name: str) -> IO[bytes]:
        """A file, open for reading bytes."""
        return (self.path / name).open("rb")

    def size(self, name: str) -> int:
        """A file's size in bytes."""
        return (self.path / name).stat().st_size

    def read(self, name: str) -> bytes:
        """An image file's content. Raises ValueError if it is over the size limit."""
        check_file_size(self.size(name))
        with self.open(name) as file:
            return file.read()

    def stamp(self, names: Iterable[str]) -> str:
        """A hash that changes when one of these files is edited."""
        return stamp_of(self.path / name for name in names)

    def _starts_as_image(self, name: str) -> bool:
        if not self.locate(name):  # a broken link, or a pipe, which would block
            return False
        try:
            with self.open(name) as file:
                header = file.read(DICOM_HEADER_BYTES)
        except Exception:  # a damaged zip raises many types
            return True  # decoding then lists it as unreadable, with the cause
        return is_dicom(header) or bool(_IMAGE_START.match(header))


def unsupported(name: str) -> str:
    """Why a volume, a video or the like cannot be read. Empty for any other file."""
    lowered = name.lower()
    return next((cause for cause, ends in _UNSUPPORTED.items() if lowered.endswith(ends)), "")


def is_dicom(header: bytes) -> bool:
    """Whether a file's first bytes are DICOM's, with or without the preamble."""
    return header[128:DICOM_HEADER_BYTES] == b"DICM" or bool(_BARE_DICOM_START.match(header))


def stamp_of(files: Iterable[Path]) -> str:
    """A hash of the files' sizes and times, which changes when one is edited."""

    def stamp(file: Path) -> tuple[int, ...]:
        try:
            status = file.stat()
        except OSError:
            return ()  # decoding reports it, together with every other unreadable image
        # The change time catches an edit whose modification time was put back.
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return digest([stamp(file) for file in files])


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        yield prefix.rstrip("/")
        return
    for child in list(os.scandir(folder)):
        if child.is_dir() and not _HIDDEN.search(child.name):
            yield from _walk(Path(child), f"{prefix}{child.name}/", ancestors | {real})
        else:
            yield prefix + child.name
