"""A data set before decoding: which images, with which labels."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from uqsweep.data.errors import InputError

if TYPE_CHECKING:  # the command line imports this module, and must start quickly
    import numpy as np

SPLITS = ("train", "validation", "calibration", "test")
MAX_IMAGES = 1_000_000
MAX_FILE_BYTES = 1_000_000_000
_SPLIT_SPELLINGS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev",
    "calibration": "cal|calib|calibration",
    "test": "test|testing",
}


class Entry(NamedTuple):
    """One labelled image."""

    image: str  # path relative to the data, with forward slashes
    label: str
    given_split: str = ""  # the split that the data itself puts the image in
    patient: str = ""
    site: str = ""


@dataclass(frozen=True)
class Listing:
    """The images of a data set, and how to read each by its name."""

    entries: list[Entry]
    read: "Callable[[str], bytes | np.ndarray]"  # a file's content, or pixels
    stamp: str  # changes whenever an image's content may have
    unusable: list[str] = field(default_factory=list)  # missing and unlabelled images, and why
    how_read: str = ""


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about how to read the data. An empty column name means: recognise it."""

    image_column: str = ""
    label_column: str = ""
    group_column: str = ""  # `none` ignores patients, in DICOM files too
    skip_unreadable: bool = False


@lru_cache(maxsize=1000)
def split_named(name: str) -> str:
    """The split that a name such as `Training`, `val` or `seg_test` means, or an empty string."""
    words = re.split(r"[\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    for split, spellings in _SPLIT_SPELLINGS.items():
        if any(re.fullmatch(f"({spellings})(data)?(set|images|imgs)?", word) for word in words):
            return split
    return ""


def folded_label(name: str) -> str:
    """Equal for labels that differ only in case, spaces, stored accents, or as 1 and 1.0."""
    folded = unicodedata.normalize("NFC", " ".join(name.split())).casefold()
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded)


def check_count(count: int) -> None:
    """Refuse data that has more images than the limit."""
    if count > MAX_IMAGES:
        raise InputError(f"The data has over {MAX_IMAGES:,} images, the limit. Pass a sample.")


def check_file_size(size: int) -> None:
    """Raise ValueError for an image file of more bytes than the limit."""
    if size > MAX_FILE_BYTES:
        raise ValueError(f"is over the limit of {MAX_FILE_BYTES // 10**9} GB a file; shrink it")
