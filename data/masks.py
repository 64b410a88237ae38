"""Masks of class indices: the readers' consensus, overlap, and reading them row by row."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np


def consensus(masks: np.ndarray, classes: int) -> np.ndarray:
    """One uint8 mask [..., H, W] from several readers' [..., readers, H, W].

    A pixel gets the foreground class with most votes if at least half of the readers give it, and
    else 0. Of two classes with half each, the first wins. `classes` counts the foreground classes;
    a larger number gives the same result.
    """
    masks = np.asarray(masks)
    agreed = np.zeros((*masks.shape[:-3], *masks.shape[-2:]), np.uint8)
    for index in range(min(classes, int(masks.max(initial=0))), 0, -1):
        agreed[2 * (masks == index).sum(-3) >= masks.shape[-3]] = index
    return agreed


def areas(mask: np.ndarray, classes: int) -> np.ndarray:
    """The pixels of each of the foreground classes."""
    return np.bincount(mask.ravel(), minlength=classes + 1)[1:]


def dice(shared: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Dice from the pixels that two masks share and the sum of their areas. NaN if that is 0."""
    return 2 * shared / np.where(total > 0, total, np.nan)


def rows_of(file: Path, rows: Iterable[int]) -> Iterator[np.ndarray]:
    """Rows of a uint8 .npy file. Unlike a memory map, this keeps none of them resident."""
    array = np.load(file, mmap_mode="r")
    with file.open("rb") as stream:
        for row in rows:
            stream.seek(array.offset + row * array[0].size)
            yield np.frombuffer(stream.read(array[0].size), np.uint8).reshape(array.shape[1:])


def write_rows(file: Path, shape: tuple[int, ...], rows: Iterable[np.ndarray]) -> None:
    """Write a uint8 .npy file of this shape, one row at a time."""
    with file.open("wb") as stream:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for row in rows:
            stream.write(row.tobytes())
