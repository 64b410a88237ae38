"""One view of arrays, lists and torch Datasets: an image and a label for each row."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import check_count
from uqsweep.orchestrator.api.memory.pictures import Scale, as_array, pixels_of

_SAMPLE = 500  # images of a Dataset that are loaded beforehand, to learn their scale
_REREAD = 16  # a flip of half the images goes unnoticed in these once in 65,536 times
_KEYS = (("image", "img", "pixel_values", "x"), ("label", "labels", "target", "y", "mask"))


class Items:
    """Items that can be indexed. Each is an image, an `(image, label)` pair, or a dict of them."""

    def __init__(self, items: Any) -> None:
        items = items.to_numpy() if isinstance(items, pd.Series | pd.DataFrame) else items
        indexed = hasattr(items, "__getitem__") and not isinstance(items, Mapping | str | bytes)
        if not (indexed and hasattr(items, "__len__") and getattr(items, "shape", None) != ()):
            raise InputError(
                f"A {type(items).__name__} cannot be read row by row. Pass an array, a list, a "
                "DataFrame or a Dataset with a length; for a DataLoader, pass its .dataset."
            )
        if not len(items):
            raise InputError("The data holds no images.")
        check_count(len(items))
        self.items, self._has_labels = items, True
        self._is_lazy = not isinstance(items, Sequence) and not hasattr(items, "shape")

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        """The row's image, and its label or None."""
        item = self.items[row]
        if isinstance(item, Mapping):
            image, label = (next((item[k] for k in keys if k in item), None) for keys in _KEYS)
        else:
            is_pair = isinstance(item, tuple) or (self._is_lazy and isinstance(item, list))
            image, label, *_ = (*item, None) if is_pair else (item, None)
        return image, label if self._has_labels else None

    def drop_labels(self) -> None:
        """Give no more labels, once they have been saved as masks."""
        self._has_labels = False

    @property
    def holds_paths(self) -> bool:
        """Whether the images are named, and not held."""
        return isinstance(self[0][0], str | os.PathLike)

    @property
    def holds_vectors(self) -> bool:
        """Whether the items are embeddings."""
        return not self.holds_paths and as_array(self[0][0]).ndim == 1

    def pixels(self, row: int) -> np.ndarray:
        """The row's image, as `pixels_of` gives it."""
        return pixels_of(self[row][0], row)

    def scale(self) -> Scale:
        """The scale of the pixels. A Dataset that gives other pixels at each reading is refused."""
        if not self._is_lazy:
            return Scale.of(map(self.pixels, range(len(self))))
        for row in self._spread(_REREAD):
            if not np.array_equal(self.pixels(row), self.pixels(row)):
                raise InputError(
                    f"The Dataset gives another image {row} each time, so test images would be "
                    "augmented too. Remove its random transforms; a sweep has its own."
                )
        return Scale.of(map(self.pixels, self._spread(_SAMPLE)))

    def class_names(self) -> Sequence[str] | None:
        """The names that a torchvision data set has for its labels."""
        source, _ = self._source()
        if getattr(source, "target_transform", None):  # it may renumber the labels
            return None
        names = getattr(source, "classes", None)
        return names if isinstance(names, list) else None

    def names(self) -> list[str]:
        """The paths of an `ImageFolder`'s files, which may tell their patients, or else numbers."""
        source, rows = self._source()
        if type(source).__getitem__.__qualname__ != "DatasetFolder.__getitem__":
            return [f"{row:07d}" for row in range(len(self))]
        return [Path(source.samples[row][0]).relative_to(source.root).as_posix() for row in rows]

    def _source(self) -> tuple[Any, Sequence[int]]:
        """The data set inside any `Subset`s, and the rows of it that are these."""
        source, rows = self.items, range(len(self))
        while hasattr(source, "indices") and hasattr(source, "dataset"):
            source, rows = source.dataset, [source.indices[row] for row in rows]  # type: ignore[assignment]
        return source, rows

    def _spread(self, count: int) -> list[int]:
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int)).tolist()
