"""Decode a listing once, into a memory map that every worker shares."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from uqsweep.data.cache import cached_path
from uqsweep.data.decoding.copies import find_copies
from uqsweep.data.decoding.decode import (
    DECODER_VERSION,
    RESIZE_VERSION,
    THUMBNAIL_SIZE,
    Decoded,
    Facts,
    decode,
)
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, listed
from uqsweep.data.masks import write_rows
from uqsweep.data.reading.listing import Entry, Listing

PIXELS_FILE, THUMBNAILS_FILE, TABLE_FILE = "pixels.npy", "thumbnails.npy", "images.parquet"
_UNREADABLE_FILE = "unreadable.json"
_CHUNK = 256


def decoded_folder(
    listing: Listing, size: int, skip_unusable: bool, version: int, resizing: str = ""
) -> tuple[Path, list[str]]:
    """The cache folder with the readable images' pixels and table, and the unusable images.

    Unusable images are an error, unless `skip_unusable` is set.
    """
    versions = version, RESIZE_VERSION, *filter(None, [resizing])
    key = digest(versions, Entry._fields, Facts._fields, size, listing.stamp, listing.entries)
    unreadable: dict[str, str] = {}
    while True:
        folder = cached_path(
            f"images-{key}", lambda to: _build(listing, size, version, resizing, to)
        )
        before, unreadable = unreadable, json.loads((folder / _UNREADABLE_FILE).read_bytes())
        # Try the unreadable images again: a new codec or a remounted drive changes no file's stamp.
        if before == unreadable or all(
            isinstance(_decode(listing, n, size, version, resizing), str) for n in unreadable
        ):
            break
        key = digest(key)
    unusable = sorted([*listing.unusable, *(f"{n}: {cause}" for n, cause in unreadable.items())])
    usable = len(listing.entries) - len(unreadable)
    require_usable(unusable, usable, skip_unusable, listing.how_read)
    return folder, unusable


def require_usable(unusable: list[str], usable: int, skip: bool, notes: list[str]) -> None:
    """Refuse data with no `usable` image, or with `unusable` ones that are not to be skipped."""
    if not usable:
        raise InputError("The data has no image that can be used." + listed(unusable))
    if unusable and not skip:
        raise InputError(
            "Repair or remove these images, or go on without them with --skip-unreadable:"
            + listed(unusable, 200)
            + "".join(f"\n{note}" for note in notes)
        )


def require_space(needed: int, folder: Path) -> None:
    """Refuse to fill a folder of the cache with more bytes than its disk has free."""
    if needed > shutil.disk_usage(folder.parent).free:
        raise InputError(
            f"Decoding needs at least {needed / 1e9:.1f} GB in {folder.parent}. Free some space, "
            "or set UQSWEEP_CACHE to a larger disk."
        )


def _build(listing: Listing, size: int, version: int, resizing: str, folder: Path) -> None:
    require_space(len(listing.entries) * (2 * size * size + 2000), folder)
    folder.mkdir()
    _write(listing, size, version, resizing, folder)


def _write(listing: Listing, size: int, version: int, resizing: str, folder: Path) -> None:
    rows: list[tuple[Any, ...]] = []
    unreadable = {}
    # Copied into one array: each of Pillow's own small buffers would pin 64 kB of the heap.
    thumbnails = np.empty((len(listing.entries), THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
    # Whether the set is grey is known only after the last image, so spool the pixels first.
    with tempfile.TemporaryFile(dir=folder) as spool:
        for entry, result in zip(
            listing.entries, decode_all(listing, size, version, resizing), strict=True
        ):
            if isinstance(result, str):
                unreadable[entry.image] = result
                continue
            spool.write(result.pixels.tobytes())
            thumbnails[len(rows)] = result.thumbnail
            rows.append((*entry, *result.facts))
        (folder / _UNREADABLE_FILE).write_text(json.dumps(unreadable))
        if not rows:
            return
        table = pd.DataFrame(rows, columns=[*Entry._fields, *Facts._fields])
        _write_pixels(spool, table["channels"].tolist(), size, folder / PIXELS_FILE)
    stacked = thumbnails[: len(rows)]
    del rows
    np.save(folder / THUMBNAILS_FILE, stacked)
    sides = table[["width", "height"]].min(axis=1).to_numpy()
    table["copy_group"], table["look_alike"] = find_copies(stacked, sides)
    table.to_parquet(folder / TABLE_FILE)


def _write_pixels(spool: IO[bytes], channels: list[int], size: int, target: Path) -> None:
    spool.seek(0)
    shape = (size, size, max(channels))
    rows = (np.frombuffer(spool.read(size * size * count), np.uint8) for count in channels)
    pixels = (np.broadcast_to(row.reshape(size, size, -1), shape) for row in rows)
    write_rows(target, (len(channels), *shape), pixels)


def decode_all(
    listing: Listing, size: int, version: int = DECODER_VERSION, resizing: str = ""
) -> Iterator[Decoded | str]:
    """Decode in threads. Yields, in the listing's order, each image or why it is unreadable."""
    return in_threads(
        lambda entry: _decode(listing, entry.image, size, version, resizing), listing.entries
    )


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], chunk: int = _CHUNK
) -> Iterator[Result]:
    """Each item's result, in order. At most `chunk` of them wait in memory."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        for start in range(0, len(items), chunk):
            yield from threads.map(work, items[start : start + chunk])


def cause_of(error: Exception) -> str:
    """Why a file could not be read, on one line."""
    return " ".join(str(getattr(error, "strerror", None) or error).split())


def _decode(listing: Listing, name: str, size: int, version: int, resizing: str) -> Decoded | str:
    try:
        name.encode()
    except UnicodeEncodeError:
        return "has a name that is not UTF-8; rename it"
    try:
        return decode(listing.read(name), size, version, resizing)
    except InputError:
        raise
    except Exception as error:  # decoders raise many types on a damaged file
        return cause_of(error)
