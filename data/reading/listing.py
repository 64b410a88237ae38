"""A data set before decoding: which images, with which labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from uqsweep.data.errors import InputError
from uqsweep.data.kinds import CLASSIFICATION, SEGMENTATION

if TYPE_CHECKING:  # the command line imports this module, and must start quickly
    import numpy as np
    import pandas as pd

SPLITS = ("train", "validation", "calibration", "test")
MAX_IMAGES = 1_000_000
MAX_FILES = 5 * MAX_IMAGES  # leaves room for masks and annotations beside each image
MAX_PIXELS = 80_000_000  # just under the size at which Pillow warns of a decompression bomb
MAX_FILE_BYTES = 1_000_000_000
SetAside = dict[str, list[str]]  # a kind of file that is not used, to the files of that kind
# For each number in a row of features, its column and what of it; see `feature_columns`.
Features = tuple[tuple[str, str], ...]
Readers = tuple[tuple[str, ...], ...]  # for each reader, the files that together are one mask
OUTLINED = "outlined"  # the label of an image with masks, until those are decoded


class Entry(NamedTuple):
    """One labelled image."""

    image: str  # path relative to the data, with forward slashes
    label: str
    given_split: str = ""  # the split that the data itself puts the image in
    patient: str = ""
    site: str = ""


@dataclass(frozen=True)
class MaskFiles:
    """The masks of a listing's images, and how to read each by its name."""

    files: dict[str, Readers]  # by image
    read: Callable[[str], bytes]
    stamp: str  # changes whenever a mask's content may have
    readers: int
    class_names: tuple[str, ...] = ()  # of the indices from 0, if the data names them

    @property
    def names(self) -> set[str]:
        """All the files."""
        return {name for readers in self.files.values() for parts in readers for name in parts}


@dataclass(frozen=True)
class Listing:
    """The images of a data set, and how to read each by its name."""

    entries: list[Entry]
    read: "Callable[[str], bytes | np.ndarray]"  # a file's content, or pixels
    stamp: str  # changes whenever an image's content may have
    unusable: list[str] = field(default_factory=list)  # missing and unlabelled images, and why
    how_read: list[str] = field(default_factory=list)  # sentences, which may name files
    set_aside: SetAside = field(default_factory=dict)
    details: "pd.DataFrame | None" = None  # a table's other columns, indexed by image
    has_split_column: bool = False
    label_column: str = ""
    kind: str = CLASSIFICATION
    outputs: tuple[str, ...] = ()  # the labels' names, or the column of numbers; not classes
    masks: MaskFiles | None = None


@dataclass(frozen=True)
class ReadOptions:
    """What is known about how to read the data. An empty column name means: recognise it."""

    image_column: str = ""
    label_column: str = ""  # COLUMN, COLUMN=VALUE, COLUMN=*, one-hot A,B,C, or folderN
    group_column: str = ""  # `none` ignores patients, in paths and DICOM files too
    skip_unreadable: bool = False
    group_pattern: str = ""  # a regular expression that finds the patient in an image's path
    known_classes: tuple[str, ...] = ()  # these show which level of folders holds the classes
    trust_labels: bool = False  # take labels as written, even if they look like ages or lists
    needs_labels: bool = True
    resizing: str = ""  # see `decoding.resizing.resized`
    training_seen: bool = False  # a checkpoint has learnt from the given training images
    feature_columns: tuple[str, ...] = ()  # names, or patterns with `*`
    ignore_columns: tuple[str, ...] = ()
    features: Features = ()  # those of a model, or of the main data
    kind: str = ""  # of label, one of `KINDS`; empty to choose it from the labels
    mask_column: str = ""  # COLUMN, or A,B for several readers
    mask_coding: tuple[tuple[int, ...], ...] = ()  # that of the main data; see `Dataset`

    def __post_init__(self) -> None:
        if self.mask_column and self.kind not in ("", SEGMENTATION):
            raise InputError(
                f"--mask-column is for segmentation, and the tasks are {self.kind}. Leave out one."
            )
        if self.mask_column:
            object.__setattr__(self, "kind", SEGMENTATION)


def counted(set_aside: SetAside) -> str:
    """How many files of each kind were set aside, in words."""
    return "; ".join(f"{len(names):,} {kind}" for kind, names in set_aside.items() if names)


def check_count(count: int) -> None:
    """Refuse data that has more images than the limit."""
    if count > MAX_IMAGES:
        raise InputError(f"The data has over {MAX_IMAGES:,} images, the limit. Pass a sample.")


def check_file_count(count: int) -> None:
    """Refuse a folder that has more files than the limit."""
    if count > MAX_FILES:
        raise InputError(f"The data has over {MAX_FILES:,} files, the limit. Pass a sample.")


def check_file_size(size: int) -> None:
    """Raise ValueError for an image file of more bytes than the limit."""
    if size > MAX_FILE_BYTES:
        raise ValueError(f"is over the limit of {MAX_FILE_BYTES // 10**9} GB a file; shrink it")
