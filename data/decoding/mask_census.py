"""Count how each value is used in a set's masks: in areas, on edges, or at the border."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from uqsweep.data.decoding.mask_values import DEEP, GREY, MaskValues, channels

# `flat` pixels equal their eight neighbours, and those `between` have a lower and a higher one.
# `whole` counts the files that hold nothing else.
COUNTS = ("pixels", "flat", "between", "border", "files", "whole")
_JPEG_NOISE = 24  # grey levels by which neighbours differ within an area, at quality 75
_MOST_VALUES = 256  # of one file that are counted exactly; its rarer colours are rounded
_LEAST_FLAT = 0.1  # of a mask's pixels
Counts = dict[int, np.ndarray]  # by code


@dataclass
class Census:
    """The counts of all files. Those that hold only 0 and 1 are kept apart."""

    counts: Counts = field(default_factory=dict)
    zero_one: Counts = field(default_factory=dict)
    examples: dict[int, str] = field(default_factory=dict)  # a file with each value
    lossy: bool = False
    has_gaps: bool = False  # some file's values are not 0, 1, 2 and so on

    def add(self, name: str, counts: Counts, lossy: bool) -> None:
        """Count one file."""
        into = self.zero_one if max(counts) == GREY and not lossy else self.counts
        for code, own in counts.items():
            into[code] = into.get(code, 0) + own
            self.examples.setdefault(code, name)
        self.lossy |= lossy
        self.has_gaps |= max(counts) > len(counts.keys() - {0}) * GREY

    def example(self, code: int) -> str:
        """A file that has this value, or the nearest one."""
        return self.examples[min(self.examples, key=lambda own: abs(own - code))]

    def table(self, one: int = GREY) -> pd.DataFrame:
        """A row for each code, in order. `one` is the code that the 1 of a 0/1 file stands for."""
        rows = [*self.counts.items(), *((c and one, own) for c, own in self.zero_one.items())]
        table = pd.DataFrame([own for _, own in rows], [c for c, _ in rows], list(COUNTS))
        return table.groupby(level=0).sum()


def counts_of(mask: MaskValues) -> Counts:
    """The `COUNTS` of each value in one file. Raises ValueError if it is no mask."""
    codes = mask.codes
    low, high = _extremes(codes)
    flat = low == high
    if mask.lossy:
        darkest, brightest = _extremes(channels(codes))
        flat = (brightest - darkest).max(axis=2) <= _JPEG_NOISE
    border = np.pad(np.zeros(np.maximum(0, np.array(codes.shape) - 2), bool), 1, constant_values=1)
    border = border[: codes.shape[0], : codes.shape[1]]
    places, values = pd.factorize(codes.ravel())
    if len(values) > _MOST_VALUES:
        merged, values = pd.factorize(_rounded(values, np.bincount(places)))
        places = merged[places]
    marks = (np.ones_like(flat), flat, (low < codes) & (codes < high) & ~flat, border)
    counts = [np.bincount(places[own.ravel()], minlength=len(values)) for own in marks]
    if len(values) > _MOST_VALUES / 4 and flat.mean() < _LEAST_FLAT:
        raise ValueError("looks like a photograph, and not like areas of a few values")
    files = np.ones(len(values), int)
    rows = np.column_stack([*counts, files, files * (len(values) == 1)])
    return dict(zip(values.tolist(), rows, strict=True))


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest of each pixel and its eight neighbours."""
    padded = np.pad(values, [(1, 1), (1, 1), (0, 0)][: values.ndim], "edge")

    def extreme(pick: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        rows = pick(pick(padded[:-2], padded[1:-1]), padded[2:])
        return pick(pick(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])

    return extreme(np.minimum), extreme(np.maximum)


def _rounded(codes: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """All but the commonest colours on a grid of 16 levels a channel, which bounds the census."""
    rounded = np.where(codes >= DEEP, codes, (channels(codes) + 8) // 17 * 17 @ [1 << 16, 256, 1])
    common = np.argsort(-pixels, kind="stable")[:16]
    rounded[common] = codes[common]
    return rounded
