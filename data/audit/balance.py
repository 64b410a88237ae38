"""How labels that are not classes lie in the parts of the split, and where copies disagree."""

from typing import Any

import numpy as np
import pandas as pd

from uqsweep.data.dataset import Dataset
from uqsweep.data.kinds import ABSENT, MULTILABEL, PRESENT, REGRESSION, SEGMENTATION, label_values
from uqsweep.data.reading.listing import SPLITS
from uqsweep.data.splitting.ranges import ranges_of
from uqsweep.data.splitting.strata import RANGES

FEW_POSITIVES = 20  # patients; with fewer, a label has at most two in validation
EMPTY = "(empty)"  # images in which no reader marks anything


def balance_of(dataset: Dataset) -> dict[str, Any]:
    """The fields of `Audit` that count labels, in the first fold."""
    table = next(iter(dataset.folds.values())).table
    sizes = table["split"].value_counts().reindex(SPLITS, fill_value=0).to_dict()
    if dataset.kind == REGRESSION:
        ranges = _ranges(label_values(REGRESSION, table["label"].tolist(), []))
        return {"balance": _counted(ranges, table), "sizes": sizes}
    if dataset.kind == MULTILABEL:
        values = label_values(MULTILABEL, table["label"].tolist(), dataset.outputs)
        marks = pd.DataFrame(values, columns=dataset.outputs)
        groups = table["group"].to_numpy()
        patients = np.minimum(*((marks == side).groupby(groups).any().sum() for side in (0, 1)))
        return {
            "balance": _counted(marks == 1, table),
            "sizes": sizes,
            "unknown_labels": {n: count for n, count in marks.isna().sum().items() if count},
            "rare_labels": list(marks.columns[patients < FEW_POSITIVES]),
        }
    if dataset.kind == SEGMENTATION:
        shares = label_values(SEGMENTATION, table["label"].tolist(), dataset.outputs)
        present = pd.DataFrame(shares > 0, columns=dataset.outputs)
        patients = present.groupby(table["group"].to_numpy()).any().sum()
        empty = {EMPTY: ~present.any(axis=1)} if not present.any(axis=1).all() else {}
        return {
            "balance": _counted(present.assign(**empty), table),
            "sizes": sizes,
            "rare_labels": list(present.columns[patients < FEW_POSITIVES]),
        }
    counts = pd.crosstab(table["label"], table["split"]).reindex(columns=list(SPLITS), fill_value=0)
    return {"balance": counts.to_dict("index")}


def in_conflict(kind: str, labels: list[str]) -> bool:
    """Whether copies of one image disagree. An unknown label agrees with both others."""
    if kind == MULTILABEL:
        return any({PRESENT, ABSENT} <= set(marks) for marks in zip(*labels, strict=True))
    return len(set(labels)) > 1


def _ranges(numbers: np.ndarray) -> pd.DataFrame:
    """Whether each number is in each quintile. Equal numbers are in one, so some may merge."""
    # Numbers such as years need more digits to differ.
    digits = np.log10(np.abs(numbers).max() / numbers.std()) + 2.5 if numbers.std() else 3
    places, names = ranges_of(numbers, RANGES, max(3, int(digits)))
    return pd.DataFrame({names[place]: places == place for place in np.unique(places)})


def _counted(members: pd.DataFrame, table: pd.DataFrame) -> dict[str, dict[str, int]]:
    counts = members.groupby(table["split"].to_numpy()).sum()
    return counts.reindex(SPLITS, fill_value=0).to_dict()
