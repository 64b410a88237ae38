"""Predict any number of images with an exported model, a chunk at a time."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqsweep.data.decoding.pixel_cache import decode_all
from uqsweep.data.errors import InputError
from uqsweep.data.reading.unlabelled import list_unlabelled
from uqsweep.methods.networks.targets import target_of
from uqsweep.orchestrator.export.model import Model, Outputs
from uqsweep.orchestrator.export.targets.base import Said

UNREADABLE = "unreadable"
# A chunk loads every draw again, so it is as large as this much memory allows.
_CHUNK_BYTES, _MOST_IN_CHUNK = 2**27, 1024
_FIRST_CHUNK = 256  # smaller, so that the time left is known soon


class Readable(NamedTuple):
    """A model's input, with the height and width of the image that it was made from."""

    pixels: np.ndarray
    shape: tuple[int, int] = (1, 1)


class Predictions:
    """The rows for the images under some paths. Iterating computes them, as one table a chunk.

    An unreadable file gets a row that refers it, or with `skip_unreadable` a line in `skipped`.
    """

    def __init__(
        self, model: Model, paths: Sequence[Path], skip_unreadable: bool, prefix: str = ""
    ) -> None:
        """`prefix` is left out of the images' names."""
        if missing := [path for path in paths if not path.exists() and not path.suffix]:
            raise InputError(f"{missing[0]} does not exist. Pass image files, or folders of them.")
        self.model, self._skip_unreadable, self._prefix = model, skip_unreadable, prefix
        self._listing = list_unlabelled(paths)
        self.set_aside = self._listing.set_aside  # masks and the like, by kind
        self.skipped: list[str] = []
        if not len(self):
            raise InputError("Found no images. Pass image files, or folders that hold some.")

    def __len__(self) -> int:
        """The number of files, readable or not."""
        return len(self._listing.entries) + len(self._listing.unusable)

    @property
    def names(self) -> list[str]:
        """Those of the readable files, as the `image` column has them."""
        return [self._shown(entry.image) for entry in self._listing.entries]

    def __iter__(self) -> Iterator[pd.DataFrame]:
        model, encoder = self.model, self.model.state.problem.encoder
        each = max(3 * model.size**2, 4 * encoder.width if encoder else 0)
        if target_of(model.state.problem).per_pixel:  # several float maps of each class
            each += 32 * (len(model.description.classes) + 2) * model.size**2
        count = int(np.clip(_CHUNK_BYTES // each, 1, _MOST_IN_CHUNK))
        resizing = model.state.problem.resizing
        decoded = decode_all(self._listing, model.size, model.description.decoder, resizing)
        readable = (
            one
            if isinstance(one, str)
            else Readable(one.pixels, (one.facts.height, one.facts.width))
            for one in decoded
        )
        results = itertools.chain(
            zip((entry.image for entry in self._listing.entries), readable, strict=True),
            map(name_and_cause, self._listing.unusable),
        )
        sizes = itertools.chain([min(count, _FIRST_CHUNK)], itertools.repeat(count))
        while chunk := list(itertools.islice(results, next(sizes))):
            yield self._rows(chunk)

    def _rows(self, chunk: Sequence[tuple[str, Readable | str]]) -> pd.DataFrame:
        """From each file's name with its pixels, or with why it has none."""
        causes = {row: found for row, (_, found) in enumerate(chunk) if isinstance(found, str)}
        # A blank stands in for an unreadable file, so that every chunk has the same columns.
        pixels = self._blanks(len(chunk))
        shapes = [(1, 1)] * len(chunk)
        for row, (_, found) in enumerate(chunk):
            if not isinstance(found, str):
                pixels[row], shapes[row] = found
        names = [self._shown(name) for name, _ in chunk]
        table = decision_table(self.model, names, self.model.outputs(pixels), shapes)
        if self._skip_unreadable:
            self.skipped += [f"{names[row]}: {cause}" for row, cause in causes.items()]
            return table.drop(list(causes))
        referrals = ["image", "reason", *table.select_dtypes(bool)]
        table.loc[list(causes), table.columns.drop(referrals)] = np.nan
        table.loc[list(causes), "reason"] = [f"{UNREADABLE}: {cause}" for cause in causes.values()]
        return table

    def _shown(self, name: str) -> str:
        return name.encode(errors="replace").decode().removeprefix(self._prefix)

    def _blanks(self, count: int) -> np.ndarray:
        return np.zeros((count, self.model.size, self.model.size, 3), np.uint8)


def decision_table(
    model: Model, names: Sequence[str], outputs: Outputs, shapes: Sequence[tuple[int, int]] = ()
) -> pd.DataFrame:
    """The columns that `predict` writes, after the model's temperature and rule."""
    description, (average, novelty, blank) = model.description, outputs
    said = Said(average.arrays, novelty, blank)
    columns, decided = description.exporter.rows(description.fitted, said, average.draws, shapes)
    last = {"refer": decided.refer, "reason": description.exporter.reason_texts(decided)}
    return pd.DataFrame({"image": names, **columns, **last, "novelty": novelty})


def name_and_cause(line: str) -> tuple[str, str]:
    """Split a listing's "name: cause", where the name may hold a colon too."""
    end = re.search(r"\.\w+: ", line)
    name = line[: end.end() - 2] if end else line.partition(": ")[0]
    return name, line[len(name) + 2 :]
