"""Decode a listing's masks once, into a folder that also holds their images' pixels."""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqsweep.data.cache import cached_path, require_whole
from uqsweep.data.decoding.copies import find_copies
from uqsweep.data.decoding.mask_census import Census, Counts, counts_of
from uqsweep.data.decoding.mask_coding import Coding, coding_like, coding_of
from uqsweep.data.decoding.mask_values import is_turned, read_mask
from uqsweep.data.decoding.pixel_cache import (
    PIXELS_FILE,
    TABLE_FILE,
    THUMBNAILS_FILE,
    cause_of,
    decoded_folder,
    in_threads,
    require_space,
    require_usable,
)
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError
from uqsweep.data.kinds import SEGMENTATION, label_texts
from uqsweep.data.masks import areas, rows_of, write_rows
from uqsweep.data.reading.listing import Listing, MaskFiles, ReadOptions

MASKS_FILE, _FACTS_FILE = "masks.npy", "masks.json"
MASKS_VERSION = 2  # raise this when unchanged files give other masks
_GRID_SIDE = 256  # the most pixels along an axis, unless the model's images have more
_SAME_SHAPE = 0.01  # by which the ratios of width to height may differ, from rounding
_CHUNK = 32
Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class MaskFacts:
    """What decoding found out about a set's masks."""

    unusable: list[str]
    classes: list[str]
    coding: list[list[int]]
    key: str
    how_read: list[str]
    cautions: list[str]


def masked_folder(
    listing: Listing, masks: MaskFiles, size: int, options: ReadOptions, decoder: int
) -> tuple[Path, MaskFacts]:
    """The cache folder of the images that have usable masks, with those masks."""
    if options.resizing.partition(" ")[2] not in ("", f"{size}x{size}"):
        raise InputError(
            "--resize crops the images, so their masks could not be predicted whole. Leave it out."
        )
    decoded, skipped = decoded_folder(listing, size, True, decoder, options.resizing)
    files = [masks.files[entry.image] for entry in listing.entries]
    asked = masks.stamp, files, masks.class_names, options.mask_coding
    key = digest(MASKS_VERSION, decoded.name, *asked)
    folder = cached_path(
        f"images-{key}", lambda to: _build(decoded, skipped, listing, masks, size, options, to)
    )
    facts = MaskFacts(**json.loads((folder / _FACTS_FILE).read_bytes()))
    unusable = sorted([*skipped, *facts.unusable])
    require_usable(unusable, 1, options.skip_unreadable, listing.how_read)
    return folder, replace(facts, unusable=unusable)


def on_grid(mask: np.ndarray, grid: Size) -> np.ndarray:
    """The mask at another size: each new pixel takes the old one that its centre lies in."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(mask.shape, grid, strict=True)
    )
    return mask[np.ix_(rows, columns)]


class _Look(NamedTuple):
    """A first look at the files of one image."""

    cause: str = ""  # why they cannot be used
    size: Size = (0, 0)
    files: Sequence[tuple[str, Counts, bool]] = ()  # as `Census.add` takes them
    may_be_turned: bool = False


@dataclass
class _Survey:
    """The images whose masks can be used, and what those hold."""

    rows: list[int] = field(default_factory=list)
    sizes: list[Size] = field(default_factory=list)
    census: Census = field(default_factory=Census)
    unusable: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def _build(
    decoded: Path,
    skipped: list[str],
    listing: Listing,
    masks: MaskFiles,
    size: int,
    options: ReadOptions,
    folder: Path,
) -> None:
    table = pd.read_parquet(decoded / TABLE_FILE)
    survey = _surveyed(table, listing, masks)
    unusable = sorted([*skipped, *survey.unusable])
    require_usable(unusable, len(survey.rows), options.skip_unreadable, listing.how_read)
    folder.mkdir()
    known = options.mask_coding
    coding = coding_like(survey.census, known) if known else coding_of(survey.census)
    classes = _named(coding, masks.class_names)
    height, width = (
        min(int(np.median(sides)), max(_GRID_SIDE, size))
        for sides in zip(*survey.sizes, strict=True)
    )
    require_space(len(survey.rows) * (masks.readers * height * width + size * size), folder)
    table = _copied(decoded, table, survey.rows, folder)
    key, lost = _write_masks(table, masks, coding, (height, width), folder / MASKS_FILE)
    table.to_parquet(folder / TABLE_FILE)
    how_read = [f"{_described(coding, classes)} They are scored at {width}×{height}."]
    how_read += coding.notes
    cautions = [*survey.cautions, *coding.cautions]
    if lost:
        cautions.append(
            f"{lost:,} masks lose a class at {width}×{height}, since its areas are so small. "
            "Raise --image-size, or cut the images into tiles."
        )
    facts = MaskFacts(survey.unusable, classes, coding.values, key, how_read, cautions)
    (folder / _FACTS_FILE).write_text(json.dumps(asdict(facts)))


def _surveyed(table: pd.DataFrame, listing: Listing, masks: MaskFiles) -> _Survey:
    """Masks need their images' size, unless the whole set has them at another scale."""
    images = [(name, (h, w)) for name, h, w in table[["image", "height", "width"]].to_numpy()]

    def look(image: tuple[str, Size], rescaled: bool) -> _Look:
        return _look(*image, listing, masks, rescaled)

    sample = images[:: max(1, len(images) // _CHUNK)]
    rescaled = all(look(image, False).cause for image in sample)
    survey, doubts = _Survey(), Counter[str]()
    for row, found in enumerate(in_threads(lambda image: look(image, rescaled), images, _CHUNK)):
        if found.cause:
            survey.unusable.append(f"{images[row][0]}: {found.cause}")
            continue
        survey.rows.append(row)
        survey.sizes.append(found.size)
        for file in found.files:
            survey.census.add(*file)
        doubts.update(turned=found.may_be_turned, rescaled=found.size != images[row][1])
    if doubts["rescaled"]:
        survey.cautions.append(
            f"{doubts['rescaled']:,} masks have their image's proportions but another size. Each "
            "is taken to cover its whole image."
        )
    if doubts["turned"]:
        survey.cautions.append(
            f"{doubts['turned']:,} images are turned by their EXIF orientation, and their masks "
            "are taken to be drawn on the turned images. If they were not, remove that tag."
        )
    return survey


def _look(image: str, size: Size, listing: Listing, masks: MaskFiles, rescaled: bool) -> _Look:
    files, sizes, upright = [], set(), False
    for name in (name for reader in masks.files[image] for name in reader):
        try:
            mask = read_mask(masks.read(name))
            files.append((name, counts_of(mask), mask.lossy))
        except InputError:
            raise
        except Exception as error:  # decoders raise many types on a damaged file
            return _Look(f"its mask {name} {cause_of(error)}")
        height, width = mask.codes.shape
        sizes.add((height, width))
        alike = abs(height * size[1] / (width * size[0]) - 1) <= _SAME_SHAPE
        if (height, width) != size and not (rescaled and alike and len(sizes) == 1):
            by_exif = (width, height) == size and is_turned(listing.read(image))
            return _Look(
                f"is {size[1]}×{size[0]}{' once turned by its EXIF orientation' * by_exif}, and "
                f"its mask {name} is {width}×{height}; give both one shape"
            )
        upright |= not mask.turned
    if len(sizes) > 1:
        return _Look("has masks of several sizes; give them one shape")
    return _Look("", sizes.pop(), files, upright and is_turned(listing.read(image)))


def _named(coding: Coding, names: tuple[str, ...]) -> list[str]:
    """The foreground classes, by the `names` of the indices if there are any."""
    if not names:
        return coding.names
    if len(names) == len(coding.codes) == 2:
        return [names[1]]
    if any(value[1:] or value[0] >= len(names) for value in coding.values):
        raise InputError(
            f"The masks hold {', '.join(coding.spellings)}, and the class names are for 0 to "
            f"{len(names) - 1}. Name every index, the background first, or pass no names."
        )
    return [names[value[0]] for value in coding.values[1:]]


def _described(coding: Coding, classes: list[str]) -> str:
    background, *values = coding.spellings
    named = [v if v == name else f"{v} ({name})" for v, name in zip(values, classes, strict=True)]
    return (
        f"Masks: the background is {background}, and the "
        f"{'classes are' if named[1:] else 'one class is'} {', '.join(named)}."
    )


def _copied(decoded: Path, table: pd.DataFrame, rows: list[int], folder: Path) -> pd.DataFrame:
    """Copy these rows of the pixels and thumbnails, and return their table."""
    require_whole(decoded / PIXELS_FILE)
    for name in (PIXELS_FILE, THUMBNAILS_FILE):
        if len(rows) == len(table):
            shutil.copyfile(decoded / name, folder / name)
        else:
            shape = np.load(decoded / name, mmap_mode="r").shape[1:]
            write_rows(folder / name, (len(rows), *shape), rows_of(decoded / name, rows))
    if len(rows) < len(table):
        table = table.iloc[rows].reset_index(drop=True)
        sides = table[["width", "height"]].min(axis=1).to_numpy()
        copies = find_copies(np.load(folder / THUMBNAILS_FILE), sides)
        table["copy_group"], table["look_alike"] = copies
    return table


def _write_masks(
    table: pd.DataFrame, masks: MaskFiles, coding: Coding, grid: Size, file: Path
) -> tuple[str, int]:
    """Write the array, and put `label` and `mask_content` in the table.

    Returns the array's hash, and how many masks lose a class on the grid.
    """
    classes, shape = len(coding.codes) - 1, (len(table), masks.readers, *grid)
    whole, facts = hashlib.sha256(repr(shape).encode()), list[tuple[Any, ...]]()

    def decoded(image: str) -> tuple[np.ndarray, tuple[str, str, int]]:
        content, resized, shares, lost = hashlib.sha256(), [], [], 0
        for names in masks.files[image]:
            parts = (coding.indices(read_mask(masks.read(name)).codes) for name in names)
            mask = reduce(np.maximum, parts)
            content.update(repr(mask.shape).encode() + mask.tobytes())
            resized.append(on_grid(mask, grid))
            shares.append(areas(mask, classes) / mask.size)
            lost += bool(((shares[-1] > 0) & (areas(resized[-1], classes) == 0)).any())
        label = label_texts(SEGMENTATION, np.mean(shares, axis=0, keepdims=True))[0]
        return np.stack(resized), (label, content.hexdigest()[:32], lost)

    def rows() -> Iterator[np.ndarray]:
        for row, own in in_threads(decoded, table["image"].tolist(), _CHUNK):
            whole.update(row.tobytes())
            facts.append(own)
            yield row

    write_rows(file, shape, rows())
    table["label"], table["mask_content"], lost = map(list, zip(*facts, strict=True))
    return whole.hexdigest()[:32], sum(lost)
