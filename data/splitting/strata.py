"""What a split spreads evenly over its parts: classes, ranges of a number, findings or areas."""

from collections import Counter
from functools import cache

import numpy as np
import pandas as pd

from uqsweep.data.digest import digest
from uqsweep.data.kinds import (
    ABSENT,
    JOINER,
    MULTILABEL,
    PRESENT,
    REGRESSION,
    SEGMENTATION,
    label_texts,
    label_values,
)

EVERY = "every image"  # the last stratum of each image, where the labels are not classes
RANGES = (
    5  # fixed, since another number would move images. Quintiles hold 90% of a normal's variance
)
RANGE = "range "
Strata = tuple[str, ...]


def strata_of(table: pd.DataFrame, kind: str) -> list[Strata]:
    """The strata that each row of `identity, label, group` is in."""
    if kind == REGRESSION:
        return _quantiles(table, label_values(kind, table["label"].tolist(), []))
    if kind == SEGMENTATION:
        return _areas(table)
    if kind == MULTILABEL:
        return _findings(table["label"].tolist())
    return [(label,) for label in table["label"].tolist()]


def _areas(table: pd.DataFrame) -> list[Strata]:
    """The range of the foreground's area, and the rarer side of each class that some masks lack."""
    labels = table["label"].tolist()
    shares = label_values(SEGMENTATION, labels, labels[0].split(JOINER))
    present = _findings(label_texts(MULTILABEL, (shares > 0).astype(int)))
    ranges = _quantiles(table, shares.sum(axis=1))
    return [(*own[:-1], *more) for own, more in zip(present, ranges, strict=True)]


def _quantiles(table: pd.DataFrame, values: np.ndarray) -> list[Strata]:
    """A group's images share the range of their mean."""
    groups = (
        table.assign(value=values)
        .groupby("group")
        .agg(value=("value", "mean"), size=("value", "size"), identity=("identity", "min"))
    )
    # A hash orders equal values. Otherwise one new image could move them all to the next range.
    groups = groups.assign(tie=[digest("tie", identity) for identity in groups["identity"]])
    sizes = groups.sort_values(["value", "tie"])["size"]
    ranges = (RANGES * (sizes.cumsum() - sizes / 2) / len(table)).astype(int)
    strata = [(f"{RANGE}{number}", EVERY) for number in range(RANGES)]
    return [strata[number] for number in table["group"].map(ranges).to_numpy(np.int64)]


def _findings(labels: list[str]) -> list[Strata]:
    """For each label, the stratum is its rarer side, which is usually the positive images."""
    counts: Counter[tuple[int, str]] = Counter()
    for label, count in Counter(labels).items():
        counts.update(dict.fromkeys(enumerate(label[::2]), count))
    width = len(labels[0][::2])
    rarer = [
        ABSENT if counts[n, ABSENT] < counts[n, PRESENT] / 2 else PRESENT for n in range(width)
    ]

    @cache
    def strata(label: str) -> Strata:
        return *(f"label {n}" for n, mark in enumerate(label[::2]) if mark == rarer[n]), EVERY

    return list(map(strata, labels))
