"""A decoded and split data set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from uqsweep.data.cache import PIXELS_FILE, TABLE_FILE, decoded_folder
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError
from uqsweep.data.sources import list_source
from uqsweep.data.split import LEFT_OUT, split_images

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Dataset:
    """`table` has `image, label, group, split, content, channels`, indexed by row of the pixels."""

    table: pd.DataFrame
    pixels_file: Path  # uint8 .npy of images × size × size × channels
    left_out: int  # twins of images that a given split holds out

    @property
    def classes(self) -> list[str]:
        return sorted(self.table["label"].unique())

    @property
    def fingerprint(self) -> str:
        return digest(self.table[["image", "label", "split", "content"]].to_numpy().tolist())

    def select(self, classes: Sequence[str], parts: Sequence[str]) -> pd.DataFrame:
        return self.table[self.table["label"].isin(classes) & self.table["split"].isin(parts)]


def load_dataset(source: str, size: int) -> Dataset:
    listing = list_source(source)
    _check_classes({entry.label for entry in listing.entries})
    folder = decoded_folder(listing, size)
    table = pd.read_parquet(folder / TABLE_FILE)
    table["group"] = table.groupby("copy_group")["image"].transform("first")
    table["split"] = split_images(table)
    kept = table[table["split"] != LEFT_OUT]
    return Dataset(kept, folder / PIXELS_FILE, left_out=len(table) - len(kept))


def _check_classes(classes: set[str]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"The data has one class, '{min(classes)}'. Pass the folder that holds one subfolder "
            "for each class."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The data has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}. Check "
            "that its subfolders are classes and not patients."
        )
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings[name.strip().casefold()].append(f"'{name}'")
    for names in spellings.values():
        if len(names) > 1:
            raise InputError(
                f"The classes {' and '.join(names)} differ only in case or spaces. Give one class "
                "one spelling."
            )
