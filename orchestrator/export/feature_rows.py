"""Predict with a model that takes features, from tables or arrays of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from uqsweep.data.errors import InputError
from uqsweep.data.reading.features import NO_FEATURES, holds_features, list_features
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.orchestrator.export.inference import Predictions, Readable
from uqsweep.orchestrator.export.model import Model

_CHUNK_VALUES, _MOST_IN_CHUNK = 2**25, 2**14


class FeaturePredictions(Predictions):
    """A row for each row of some files. One with no features is treated as an unreadable image."""

    def __init__(
        self, model: Model, paths: Sequence[Path], skip_unreadable: bool, prefix: str = ""
    ) -> None:
        self.model, self._skip_unreadable, self._prefix = model, skip_unreadable, prefix
        self.set_aside, self.skipped = {}, []
        options = ReadOptions(needs_labels=False, features=model.features)
        self._found: list[tuple[str, Readable | str]] = []
        for path in paths:
            if not holds_features(str(path), options):
                raise InputError(
                    f"This model takes features, and {path} is no table, npz or npy file. Pass one "
                    "with the columns that it was trained on."
                )
            listing = list_features(path.expanduser(), options)
            start = f"{path.as_posix()}/" * (len(paths) > 1)
            rows = zip(listing.entries, listing.values, strict=True)
            self._found += [
                (start + entry.image, NO_FEATURES if np.isnan(values).all() else Readable(values))
                for entry, values in rows
            ]

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        count = min(_MOST_IN_CHUNK, _CHUNK_VALUES // len(self.model.features))
        for start in range(0, len(self), count):
            yield self._rows(self._found[start : start + count])

    def _blanks(self, count: int) -> np.ndarray:
        return np.zeros((count, 1, 1, len(self.model.features)), np.float32)
