"""Image files on disk."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from uqsweep.data.digest import digest
from uqsweep.data.reading.listing import check_count, check_file_size

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom"),
    *(".gif", ".pgm", ".ppm", ".jp2", ".avif", ".ima"),
    ".heic",  # cannot be decoded; listed so that it is reported as unreadable
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
# Files that stand for many images: archives, arrays and tables.
COLLECTION_SUFFIXES = (".zip", ".npz", *TABLE_SUFFIXES)
DICOM_HEADER_BYTES = 132  # a preamble of 128 bytes, then "DICM" (DICOM PS3.10, section 7.1)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or is clutter that macOS or a Synology drive adds."""
    return (name.startswith(".") and name not in (".", "..")) or name in ("__MACOSX", "@eaDir")


def is_dicom(header: bytes) -> bool:
    """Whether a file's first bytes hold the DICOM marker."""
    return header[128:DICOM_HEADER_BYTES] == b"DICM"


def may_be_dicom(name: str) -> bool:
    """Whether a name is like a scanner's, which has no suffix or ends in a dotted number."""
    _, dot, suffix = name.rpartition(".")
    return (not dot or suffix.isdigit()) and name != "DICOMDIR"


def image_files(root: Path) -> list[str]:
    """The images below `root`, as relative paths with forward slashes."""
    names: list[str] = []
    for name in _walk(root, "", frozenset()):
        names.append(name)
        check_count(len(names))
    return names


def read_file(file: Path) -> bytes:
    """An image file's content. Raises ValueError if it is over the size limit."""
    check_file_size(file.stat().st_size)
    return file.read_bytes()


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
        return
    for child in list(os.scandir(folder)):
        if is_hidden(child.name):
            continue
        if child.is_dir():
            yield from _walk(Path(child), f"{prefix}{child.name}/", ancestors | {real})
        elif child.name.lower().endswith(IMAGE_SUFFIXES):
            yield prefix + child.name
        elif may_be_dicom(child.name) and child.is_file():
            with Path(child).open("rb") as file:
                if is_dicom(file.read(DICOM_HEADER_BYTES)):
                    yield prefix + child.name
