"""MedMNIST-style `.npz` files: `<split>_images` and `<split>_labels`, or `images` and `labels`."""

import threading
from collections import Counter
from functools import lru_cache
from pathlib import Path

import numpy as np

from uqsweep.data.errors import InputError
from uqsweep.data.reading.archives import open_archive, refusing_damage
from uqsweep.data.reading.columns import chosen_value
from uqsweep.data.reading.files import stamp_of
from uqsweep.data.reading.labels import AS_WRITTEN, UNCERTAIN, classes_of
from uqsweep.data.reading.listing import Entry, Listing, ReadOptions, check_count
from uqsweep.data.reading.names import split_named

# Lower than for a zip, because an array is unpacked whole into memory.
MAX_UNPACKED_BYTES = 20 * 10**9


def list_npz(file: Path, options: ReadOptions) -> Listing:
    """List an npz's images, each named after its array and its row."""
    open_archive(file, MAX_UNPACKED_BYTES).close()
    arrays, lock = np.load(file), threading.Lock()

    def load(key: str) -> np.ndarray:
        with refusing_damage(file):
            try:
                return arrays[key]
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"Cannot read {key} in {file} ({error}). Save a plain array."
                ) from None

    keys = sorted(key for key in arrays if key.endswith("images"))
    labels = {key: _labels(load(key.removesuffix("images") + "labels"), file) for key in keys}
    if not keys or (len(keys) > 1 and not all(map(split_named, keys))):
        raise InputError(
            f"{file} holds {', '.join(arrays.files[:20])}. It needs images and labels, or "
            "train_images, train_labels and likewise for val and test."
        )
    check_count(sum(map(len, labels.values())))

    @lru_cache(maxsize=1)
    def images(key: str) -> np.ndarray:
        return _checked_images(load(key), len(labels[key]), f"{key} in {file}")

    def read(name: str) -> np.ndarray:
        key, _, row = name.rpartition("/")
        with lock:
            return images(key)[int(row)]

    as_written = options.trust_labels or not options.needs_labels
    choice = chosen_value("labels", options.label_column) or (AS_WRITTEN if as_written else "")
    classes, notes = classes_of(Counter(n for key in keys for n in labels[key]), "labels", choice)
    entries = [
        Entry(f"{key}/{row:06d}", classes.get(label, ""), split_named(key))
        for key in keys
        for row, label in enumerate(labels[key])
    ]
    uncertain = [
        f"{entry.image}: {UNCERTAIN}, or has no label" for entry in entries if not entry.label
    ]
    used = {*keys, *(key.removesuffix("images") + "labels" for key in keys)}
    set_aside = {"other arrays": sorted(set(arrays.files) - used)}
    entries = [entry for entry in entries if entry.label]
    return Listing(entries, read, stamp_of([file]), uncertain, notes, set_aside)


def _labels(array: np.ndarray, file: Path) -> list[str]:
    if array.ndim == 0 or array.size != len(array):
        raise InputError(
            f"The labels in {file} have the shape {array.shape}. Give each image one label."
        )
    if array.dtype.kind == "f":
        if not (np.isfinite(array) & (array == array.round())).all():
            raise InputError(
                f"The labels in {file} are not whole numbers. Give each image a class."
            )
        array = array.astype(int)
    return array.ravel().astype(str).tolist()


def _checked_images(array: np.ndarray, count: int, name: str) -> np.ndarray:
    flat = array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (1, 3))
    if not flat or len(array) != count or array.dtype.kind not in "uif":
        raise InputError(
            f"{name} is {array.dtype} of shape {array.shape}. It needs numbers in the shape "
            f"({count}, height, width), with a last axis of 3 for colour. Volumes are not "
            "supported."
        )
    if array.dtype != np.uint8 and array.min() >= 0 and array.max() <= 255:
        unit_range = array.dtype.kind == "f" and array.max() <= 1
        return np.round(array * 255 if unit_range else array).astype(np.uint8)
    return array
