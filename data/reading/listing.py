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
    image: str  # path relative to the data, with forward slashes
    label: str
    part: str = ""  # of a split that came with the data
    patient: str = ""
    site: str = ""


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    read: "Callable[[str], bytes | np.ndarray]"  # a file's content, or pixels
    stamp: str  # changes whenever an image's content may have
    unusable: list[str] = field(default_factory=list)  # missing and unlabelled images, and why
    how_read: str = ""


@dataclass(frozen=True)
class ReadOptions:
    image_column: str = ""
    label_column: str = ""
    group_column: str = ""  # `none` ignores patients, in DICOM files too
    skip_unreadable: bool = False


@lru_cache(maxsize=1000)
def split_named(name: str) -> str:
    """The part that names such as `Training`, `val` or `seg_test` mean, or an empty string."""
    words = re.split(r"[\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    for part, spellings in _SPLIT_SPELLINGS.items():
        if any(re.fullmatch(f"({spellings})(data)?(set|images|imgs)?", word) for word in words):
            return part
    return ""


def folded_label(name: str) -> str:
    """Equal for labels that differ only in case, spaces, stored accents, or as 1 and 1.0."""
    folded = unicodedata.normalize("NFC", " ".join(name.split())).casefold()
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded)


def check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"The data has over {MAX_IMAGES:,} images, the limit. Pass a sample.")


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"is over the limit of {MAX_FILE_BYTES // 10**9} GB a file; shrink it")
