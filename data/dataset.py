"""A decoded and split data set."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from uqsweep.data.decoding.decode import RESIZE_VERSION
from uqsweep.data.decoding.pixel_cache import (
    PIXELS_FILE,
    TABLE_FILE,
    THUMBNAILS_FILE,
    decoded_folder,
)
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import ReadOptions, folded_label
from uqsweep.data.reading.sources import list_source
from uqsweep.data.splitting.split import LEFT_OUT, split_images

MAX_CLASSES = 1000
# What people type when the patient is not known.
_NO_PATIENT = {"", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "anonymous", "-", "?"}


@dataclass(frozen=True)
class Dataset:
    """Decoded images with their labels, groups and splits.

    `images` has one row for each row of the pixel array. Its columns are the fields of `Entry` and
    `Facts`, `group` and `split`. `folder` holds the pixels and thumbnails.
    """

    images: pd.DataFrame
    folder: Path
    skipped: list[str] = field(default_factory=list)  # unusable images, each with its cause
    how_read: str = ""

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows of `images` that are in use, which are all but those left out."""
        return self.images[self.images["split"] != LEFT_OUT]

    @property
    def left_out(self) -> int:
        """How many images were left out to keep their group in one split."""
        return len(self.images) - len(self.table)

    @property
    def pixels_file(self) -> Path:
        """A uint8 .npy of images × size × size × channels."""
        return self.folder / PIXELS_FILE

    @cached_property
    def pixels_key(self) -> str:
        """A hash of the pixel array, by which a worker finds it."""
        shape = np.load(self.pixels_file, mmap_mode="r").shape
        return digest(RESIZE_VERSION, shape, self.images["content"].tolist())

    @property
    def thumbnails(self) -> np.ndarray:
        """Grey 32×32 versions of the originals, one for each row of `images`."""
        return np.load(self.folder / THUMBNAILS_FILE, mmap_mode="r")

    @property
    def classes(self) -> list[str]:
        """The labels in use, sorted."""
        return sorted(self.table["label"].unique())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of names, labels, groups, splits and pixels, equal at every image size."""
        columns = ["image", "label", "group", "split", "content"]
        return digest([self.table[column].tolist() for column in columns])

    def select(self, classes: Sequence[str], splits: Sequence[str]) -> pd.DataFrame:
        """The rows of `table` that are in one of `classes` and in one of `splits`."""
        return self.table[self.table["label"].isin(classes) & self.table["split"].isin(splits)]

    def export(self, folder: Path) -> None:
        """Write all that another machine needs, without the original files."""
        folder.mkdir(parents=True)
        for name in (PIXELS_FILE, THUMBNAILS_FILE):
            shutil.copy2(self.folder / name, folder)
        self.images.to_parquet(folder / TABLE_FILE)
        (folder / "notes.json").write_text(json.dumps([self.skipped, self.how_read]))

    @classmethod
    def exported(cls, folder: Path) -> "Dataset":
        """Read a folder that `export` wrote."""
        skipped, how_read = json.loads((folder / "notes.json").read_bytes())
        return cls(pd.read_parquet(folder / TABLE_FILE), folder, skipped, how_read)


def load_dataset(source: str, size: int, options: ReadOptions = ReadOptions()) -> Dataset:  # noqa: B008
    """Read `source`, decode its images to `size` × `size` pixels, and split them."""
    dataset = load_unsplit(source, size, options, least_classes=2)
    dataset.images["split"] = split_images(dataset.images)
    return dataset


def load_unsplit(source: str, size: int, options: ReadOptions, least_classes: int) -> Dataset:
    """Read, decode and group the images of `source`, which needs `least_classes` classes."""
    listing = list_source(source, options)
    if not listing.unusable:  # no skipped image can be the cause, so refuse before decoding
        _check_classes({entry.label for entry in listing.entries}, least_classes)
    folder, skipped = decoded_folder(listing, size, options.skip_unreadable)
    images = pd.read_parquet(folder / TABLE_FILE)
    _check_classes(set(images["label"].unique()), least_classes)
    patients = images["patient"].where(images["patient"] != "", images["dicom_patient"])
    patients = patients.str.casefold()
    ignored = patients.isin(_NO_PATIENT) | (options.group_column == "none")
    images["patient"] = patients.mask(ignored, "")
    images["group"] = images.groupby(_joined_groups(images))["image"].transform("first")
    return Dataset(images.drop(columns="dicom_patient"), folder, skipped, listing.how_read)


def _joined_groups(images: pd.DataFrame) -> np.ndarray:
    """Images are one group when a chain of copies and shared patients links them."""
    copies, known = images["copy_group"].to_numpy(), (images["patient"] != "").to_numpy()
    if not known.any():
        return copies
    from scipy.sparse import coo_array, csgraph

    patients = len(images) + pd.factorize(images["patient"][known])[0]
    links = coo_array((np.ones(len(patients)), (copies[known], patients)), (2 * len(images),) * 2)
    return csgraph.connected_components(links, directed=False)[1][copies]


def _check_classes(classes: set[str], least: int) -> None:
    if not classes:
        raise InputError("The data lists no images. Check that it is the right file.")
    if len(classes) < least:
        raise InputError(
            f"The data has one class, '{min(classes)}'. It needs two or more: pass the folder "
            "above the class folders, or check the label column."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The data has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}. Check "
            "that its subfolders are classes and not patients."
        )
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings[folded_label(name)].append(f"'{name}'")
    for names in spellings.values():
        if len(names) > 1:
            raise InputError(
                f"The classes {' and '.join(names)} differ only in case, spaces or notation. Give "
                "one class one spelling."
            )
