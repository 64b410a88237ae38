"""Decode a listing once, into a memory map that every worker shares."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
from filelock import FileLock

from uqsweep.data.copies import copy_groups
from uqsweep.data.decode import Decoded, decode
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, listed
from uqsweep.data.listing import Entry, Listing

# Part of the cache's and every job's key: raise it when decoding gives other pixels.
DECODER_VERSION = 1
PIXELS_FILE, TABLE_FILE = "pixels.npy", "images.parquet"
_CHUNK = 256


def cache_folder() -> Path:
    folder = Path(os.environ.get("UQSWEEP_CACHE") or platformdirs.user_cache_dir("uqsweep"))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder.resolve()


def decoded_folder(listing: Listing, size: int) -> Path:
    """The cache folder that holds this listing's pixels and table, made if it is missing."""
    key = digest(DECODER_VERSION, size, listing.stamp, [astuple(e) for e in listing.entries])
    folder = cache_folder() / f"images-{key}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            partial.mkdir(exist_ok=True)
            try:
                _write(listing, size, partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def _write(listing: Listing, size: int, folder: Path) -> None:
    needed = 2 * len(listing.entries) * size * size
    if needed > shutil.disk_usage(folder).free:
        raise InputError(
            f"Decoding needs at least {needed / 1e9:.1f} GB in {folder.parent}. Free some space, "
            "or set UQSWEEP_CACHE to a larger disk."
        )
    thumbnails, contents, channels, sides, unreadable = [], [], [], [], []
    # Whether the set is grey is known only after the last image, so spool the pixels first.
    with tempfile.TemporaryFile(dir=folder) as spool:
        for result in _decode_all(listing, size):
            if isinstance(result, str):
                unreadable.append(result)
                continue
            spool.write(result.pixels.tobytes())
            thumbnails.append(result.thumbnail)
            contents.append(result.content)
            sides.append(min(result.width, result.height))
            channels.append(result.pixels.shape[2])
        if unreadable:
            raise InputError("Repair or remove these unreadable images:" + listed(unreadable))
        spool.seek(0)
        shape = (size, size, max(channels))
        with (folder / PIXELS_FILE).open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(channels), *shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for count in channels:
                pixels = np.frombuffer(spool.read(size * size * count), np.uint8)
                file.write(np.broadcast_to(pixels.reshape(size, size, count), shape).tobytes())
    table = pd.DataFrame([vars(entry) for entry in listing.entries]).assign(
        content=contents,
        channels=channels,
        copy_group=copy_groups(np.stack(thumbnails), np.array(sides)),
    )
    table.to_parquet(folder / TABLE_FILE)


def _decode_all(listing: Listing, size: int) -> Iterator[Decoded | str]:
    def decode_or_explain(entry: Entry) -> Decoded | str:
        try:
            with listing.open_image(entry.image) as image:
                return decode(image, size)
        except Exception as error:  # decoders raise many types on a damaged file
            return f"{entry.image}: {error}"

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        for start in range(0, len(listing.entries), _CHUNK):
            yield from threads.map(decode_or_explain, listing.entries[start : start + _CHUNK])
