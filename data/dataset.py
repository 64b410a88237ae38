"""A decoded and split data set."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from uqsweep.data.decoding.decode import DECODER_VERSION, RESIZE_VERSION
from uqsweep.data.decoding.feature_cache import FEATURES_FILE, feature_folder
from uqsweep.data.decoding.mask_cache import MASKS_FILE, masked_folder
from uqsweep.data.decoding.pixel_cache import (
    PIXELS_FILE,
    TABLE_FILE,
    THUMBNAILS_FILE,
    decoded_folder,
)
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, some
from uqsweep.data.kinds import CLASSIFICATION, SEGMENTATION
from uqsweep.data.reading.features import FeatureListing, holds_features, list_features
from uqsweep.data.reading.label_kinds import NONE_KNOWN, as_asked, if_ordered
from uqsweep.data.reading.listing import (
    OUTLINED,
    Features,
    Listing,
    MaskFiles,
    ReadOptions,
    SetAside,
)
from uqsweep.data.reading.masks import MASKS, TO_SEGMENT
from uqsweep.data.reading.names import folded_label
from uqsweep.data.reading.sources import list_source
from uqsweep.data.splitting.earlier import EarlierSplit
from uqsweep.data.splitting.groups import grouped
from uqsweep.data.splitting.held_out import with_all_held_out_parts
from uqsweep.data.splitting.patients import by_pattern
from uqsweep.data.splitting.split import LEFT_OUT, split_images

MAX_CLASSES = 1000
_DETAILS_FILE, _NOTES_FILE = "details.parquet", "notes.json"
_NOTES = (
    "skipped",
    "how_read",
    "set_aside",
    "cautions",
    "decoder",
    "fold_names",
    "resizing",
    "features",
    "kind",
    "outputs",
    "mask_coding",
    "masks_key",
)


@dataclass(frozen=True)
class Dataset:
    """Decoded images with their labels, groups and splits.

    `images` has one row for each row of the pixel array. Its columns are the fields of `Entry` and
    `Facts`, `group` and `split`. `folder` holds the pixels and thumbnails.
    """

    images: pd.DataFrame
    folder: Path
    details: pd.DataFrame = field(default_factory=pd.DataFrame)  # a manifest's other columns
    skipped: list[str] = field(default_factory=list)  # unusable images, each with its cause
    how_read: list[str] = field(default_factory=list)  # sentences, which may name images
    set_aside: SetAside = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)  # warnings, which name no image
    decoder: int = DECODER_VERSION
    fold_names: list[str] = field(default_factory=list)  # see `with_folds`
    resizing: str = ""  # see `decoding.resizing.resized`
    features: Features = ()  # if any, each image is a row of these, and has no pixels
    kind: str = CLASSIFICATION  # of label; see `kinds`
    outputs: list[str] = field(default_factory=list)  # see `classes`; empty for classification
    # For the background and each class, the grey value or the colour that the user's masks have.
    mask_coding: list[list[int]] = field(default_factory=list)
    masks_key: str = ""  # a hash of the array in `masks_file`

    def with_folds(self, splits: Sequence[Sequence[str]], names: Sequence[str]) -> "Dataset":
        """The data with a split for each fold. A name says what its fold leaves out, or is empty.

        Every image is tested in some fold, so that is its own `split`.
        """
        columns = {_fold_column(fold): own for fold, own in enumerate(splits, 1)}
        images = self.images.assign(split="test", given_split="", **columns)
        return replace(self, images=images, fold_names=list(names))

    @cached_property
    def folds(self) -> dict[int, "Dataset"]:
        """The data as each fold splits it, from 1. Without folds, only itself as number 0."""
        numbers = range(1, len(self.fold_names) + 1)
        splits = {fold: self.images[_fold_column(fold)] for fold in numbers}
        return {
            fold: replace(self, images=self.images.assign(split=split), fold_names=[])
            for fold, split in splits.items()
        } or {0: self}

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
        """A uint8 .npy of images × size × size × channels, or features as float32 channels."""
        return self.folder / (FEATURES_FILE if self.features else PIXELS_FILE)

    @cached_property
    def pixels_key(self) -> str:
        """A hash of the pixel array, by which a worker finds it."""
        shape = np.load(self.pixels_file, mmap_mode="r").shape
        return self.keyed(digest(RESIZE_VERSION, shape, self.images["content"].tolist()))

    @property
    def masks_file(self) -> Path:
        """For segmentation, a uint8 .npy of class indices: images × readers × height × width."""
        return self.folder / MASKS_FILE

    @cached_property
    def readers(self) -> int:
        """How many masks each image has."""
        return np.load(self.masks_file, mmap_mode="r").shape[1] if self.masks_key else 0

    def keyed(self, key: str) -> str:
        """A hash of some of its images, changed if they are resized in an unusual way."""
        return digest(key, self.resizing) if self.resizing else key

    @property
    def thumbnails(self) -> np.ndarray:
        """Grey 32×32 versions of the originals, one for each row of `images`."""
        return np.load(self.folder / THUMBNAILS_FILE, mmap_mode="r")

    @property
    def classes(self) -> list[str]:
        """The outputs' names: the classes in use, sorted; the labels; or the column of numbers.

        For segmentation they are the foreground classes, whose indices count from 1.
        """
        return list(self.outputs) or sorted(self.table["label"].unique())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of names, labels, groups, splits and pixels, equal at every image size."""
        columns = ["image", "label", "group", "split", "content"]
        columns += ["mask_content"] * (self.kind == SEGMENTATION)
        columns += [_fold_column(fold) for fold in self.folds if fold]
        named = [[self.kind, *self.outputs]] if self.outputs else []
        return digest([*(self.table[column].tolist() for column in columns), *named])

    def select(self, classes: Sequence[str], splits: Sequence[str]) -> pd.DataFrame:
        """The rows of `table` in one of `splits`, and for classification in one of `classes`."""
        wanted = self.kind != CLASSIFICATION or self.table["label"].isin(classes)
        return self.table[self.table["split"].isin(splits) & wanted]

    @property
    def split_table(self) -> pd.DataFrame:
        """`image, label, group, split` and a manifest's other columns, for the images in use.

        With folds it has `fold` too, and a row for each image in each fold.
        """
        columns = ["image", "label", "group", "split", *["fold"] * bool(self.fold_names)]
        own = pd.concat(data.table.assign(fold=k)[columns] for k, data in self.folds.items())
        details = self.details.reindex(own.index).rename(
            columns={n: f"{n} (manifest)" for n in own}
        )
        return pd.concat([own, details], axis=1)

    def export(self, folder: Path) -> None:
        """Write all that another machine needs, without the original files."""
        folder.mkdir(parents=True)
        arrays = [FEATURES_FILE] if self.features else [PIXELS_FILE, THUMBNAILS_FILE]
        for name in arrays + [MASKS_FILE] * bool(self.masks_key):
            shutil.copy2(self.folder / name, folder)
        self.images.to_parquet(folder / TABLE_FILE)
        self.details.to_parquet(folder / _DETAILS_FILE)
        (folder / _NOTES_FILE).write_text(
            json.dumps({name: getattr(self, name) for name in _NOTES})
        )

    @classmethod
    def exported(cls, folder: Path) -> "Dataset":
        """Read a folder that `export` wrote."""
        images, details = (pd.read_parquet(folder / name) for name in (TABLE_FILE, _DETAILS_FILE))
        notes = json.loads((folder / _NOTES_FILE).read_bytes())
        notes["features"] = tuple(map(tuple, notes["features"]))
        return cls(images, folder, details, **notes)


def load_dataset(
    source: str,
    size: int,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    split_from: EarlierSplit | None = None,
) -> Dataset:
    """Read `source`, decode its images to `size` × `size` pixels, and split them."""
    dataset = load_unsplit(source, size, options, least_classes=2)
    names = dataset.images["image"].tolist()
    if options.group_pattern and not any(by_pattern(names, options.group_pattern).patients):
        raise InputError(
            f"--group-pattern matches no image's path, such as {names[0]}. "
            "Put brackets round the patient's ID, as in '(patient[0-9]+)_'."
        )
    kept, notes, has_classes = None, dataset.how_read, dataset.kind == CLASSIFICATION
    if has_classes and source != "digits":
        notes = [*notes, *if_ordered(dataset.images["label"].unique().tolist(), options)]
    if options.training_seen:
        images = dataset.images if has_classes else dataset.images.assign(label="the data")
        dataset.images["given_split"], more = with_all_held_out_parts(images)
        notes = [*notes, *more]
    if split_from:
        kept, note = split_from.carried_over(dataset.images)
        notes = [*notes, note]
    try:
        dataset.images["split"] = split_images(dataset.images, kept, dataset.kind)
    except InputError as error:  # what was inferred may be the cause
        raise InputError("\n".join([str(error), *notes])) from None
    return replace(dataset, how_read=notes)


def load_unsplit(
    source: str, size: int, options: ReadOptions, least_classes: int, decoder: int = DECODER_VERSION
) -> Dataset:
    """Read, decode and group the images of `source`, which needs `least_classes` classes."""
    by_pattern([], options.group_pattern)  # refuse a bad pattern before decoding
    if holds_features(source, options):
        return _load_features(Path(source).expanduser(), options, least_classes)
    listing = as_asked(list_source(source, options), options)
    if listing.masks:
        return _load_masked(listing, listing.masks, size, options, decoder)
    if not listing.unusable:  # no skipped image can be the cause, so refuse before decoding
        _check_labels({entry.label for entry in listing.entries}, least_classes, listing)
    folder, skipped = decoded_folder(
        listing, size, options.skip_unreadable, decoder, options.resizing
    )
    images = pd.read_parquet(folder / TABLE_FILE)
    _check_labels(set(images["label"].unique()), least_classes, listing)
    return _grouped(listing, images, folder, skipped, options, decoder)


def _load_masked(
    listing: Listing, masks: MaskFiles, size: int, options: ReadOptions, decoder: int
) -> Dataset:
    folder, facts = masked_folder(listing, masks, size, options, decoder)
    images = pd.read_parquet(folder / TABLE_FILE)
    # Grouping compares labels, and the shares of two views of one patient always differ.
    found = _grouped(
        listing, images.assign(label=OUTLINED), folder, facts.unusable, options, decoder
    )
    return replace(
        found,
        images=found.images.assign(label=images["label"]),
        how_read=[*found.how_read, *facts.how_read],
        cautions=[*found.cautions, *facts.cautions],
        outputs=facts.classes,
        mask_coding=facts.coding,
        masks_key=facts.key,
    )


def _grouped(
    listing: Listing,
    images: pd.DataFrame,
    folder: Path,
    skipped: list[str],
    options: ReadOptions,
    decoder: int,
) -> Dataset:
    details = pd.DataFrame() if listing.details is None else listing.details
    details = details.reindex(images["image"], fill_value="").set_axis(images.index)
    images, kinship = grouped(images, details, replace(options, kind=listing.kind))
    return Dataset(
        images.assign(stated_split=images["given_split"] if listing.has_split_column else ""),
        folder,
        details,
        skipped,
        [*listing.how_read, *kinship.how_read],
        {kind: names for kind, names in listing.set_aside.items() if names},
        kinship.cautions,
        decoder,
        resizing=options.resizing,
        kind=listing.kind,
        outputs=list(listing.outputs),
    )


def _load_features(file: Path, options: ReadOptions, least_classes: int) -> Dataset:
    listing = list_features(file, options)
    folder = feature_folder(listing, options.skip_unreadable)
    images = pd.read_parquet(folder / TABLE_FILE)
    _check_labels(set(images["label"].unique()), least_classes, listing)
    details = listing.details.set_axis(images.index)
    images, kinship = grouped(images, details, replace(options, kind=listing.kind))
    return Dataset(
        images.assign(stated_split=images["given_split"] if listing.has_split_column else ""),
        folder,
        details,
        listing.unusable,
        [*listing.how_read, *kinship.how_read],
        listing.set_aside,
        cautions=[*listing.cautions, *kinship.cautions],
        features=listing.features,
        kind=listing.kind,
        outputs=list(listing.outputs),
    )


def _fold_column(fold: int) -> str:
    return f"split in fold {fold}"


def _check_labels(labels: set[str], least: int, listing: Listing | FeatureListing) -> None:
    if not labels and NONE_KNOWN in listing.set_aside and listing.kind != CLASSIFICATION:
        raise InputError("No image has a label that is known. Check the label columns.")
    if listing.kind == CLASSIFICATION or not labels:
        _check_classes(labels, least, listing.set_aside)
    elif len(labels) < least:
        raise InputError(
            f"Every image has the same value of {some(listing.outputs)}, so there is nothing to "
            "learn. Check the label column."
        )


def _check_classes(classes: set[str], least: int, set_aside: SetAside) -> None:
    if not classes:
        raise InputError("The data lists no images. Check that it is the right file.")
    if len(classes) < least:
        masks = set_aside.get(MASKS)
        raise InputError(
            f"The data has one class, '{min(classes)}'. It needs two or more: pass the folder "
            "above the class folders, or check the label column."
            + (f" If {masks[0]} is no mask, pass --label-column folder1." if masks else "")
            + (f"\n{TO_SEGMENT}" if masks else "")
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
