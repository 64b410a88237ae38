"""What a set's masks hold, how well their readers agree, and what a blind guess scores."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from pydantic import BaseModel

from uqsweep.data.cache import cached_value
from uqsweep.data.dataset import Dataset
from uqsweep.data.digest import digest
from uqsweep.data.errors import some
from uqsweep.data.kinds import SEGMENTATION, label_values
from uqsweep.data.masks import areas, consensus, dice, rows_of

_THRESHOLDS = np.arange(1, 51) / 51  # as shares of a class's highest mean


class MaskAudit(BaseModel):
    """The masks of the images in use."""

    images: int
    readers: int
    empty: int  # masks, counting each reader's
    empty_consensus: int  # images
    shares: dict[str, float]  # class to its share of all pixels
    agreement: float | None  # the mean Dice between two readers

    def findings(self) -> Iterator[str]:
        """Sentences that name no image."""
        shares = some([f"{name} {100 * share:.3g}%" for name, share in self.shares.items()])
        yield (
            f"{self.empty:,} of {self.images * self.readers:,} masks are empty. Share of the "
            f"pixels: {shares}."
        )
        if self.agreement is not None:
            yield (
                f"Two of the {self.readers} readers agree with a Dice of {self.agreement:.3f}. The "
                f"truth is what at least half of them mark, which is nothing in "
                f"{self.empty_consensus:,} images."
            )


def audit_masks(dataset: Dataset) -> MaskAudit:
    """Count empty masks, and compare each pair of readers."""
    key = digest("mask audit 1", dataset.fingerprint, dataset.masks_key)
    return MaskAudit(**cached_value(key, lambda: _audited(dataset).model_dump()))


def _audited(dataset: Dataset) -> MaskAudit:
    table, classes = dataset.table, len(dataset.classes)
    empty, empty_consensus, sums, counts = 0, 0, np.zeros(classes), np.zeros(classes)
    for masks in rows_of(dataset.masks_file, table.index):
        empty += int((~masks.any(axis=(1, 2))).sum())
        empty_consensus += not consensus(masks, classes).any()
        for one, other in combinations(masks, 2):
            scores = _dice_of(one, other, classes)
            sums, counts = sums + np.nan_to_num(scores), counts + ~np.isnan(scores)
    shares = label_values(SEGMENTATION, table["label"].tolist(), dataset.classes).mean(axis=0)
    return MaskAudit(
        images=len(table),
        readers=dataset.readers,
        empty=empty,
        empty_consensus=empty_consensus,
        shares=dict(zip(dataset.classes, shares.tolist(), strict=True)),
        agreement=(sums[counts > 0] / counts[counts > 0]).mean() if counts.any() else None,
    )


def mean_mask_scores(folds: Sequence[Dataset]) -> dict[str, float]:
    """The Dice and IoU, over all folds' test images, of one mask that is the same for every image.

    Each is a mean over the images in which truth or guess has a class, and then over the classes.
    """
    scores = []
    for fold in folds:
        guess = _mean_mask(fold)
        scores += [_dice_of(truth, guess, len(fold.classes)) for truth in _truths(fold, "test")]
    table = pd.DataFrame(scores)
    found = {"dice": table.mean().mean(), "iou": (table / (2 - table)).mean().mean()}
    return found if table.notna().any(axis=None) else {}


def _mean_mask(fold: Dataset) -> np.ndarray:
    """Each class where training images have it most often, down to a threshold.

    The threshold is the best on validation images. Rarer classes are drawn over commoner ones.
    """
    classes, shape = len(fold.classes), np.load(fold.masks_file, mmap_mode="r").shape[2:]
    often = np.zeros((classes + 1, *shape), np.int32)
    for truth in _truths(fold, "train"):
        often[truth, *np.indices(shape, sparse=True)] += 1
    # A pixel's level is the number of thresholds that it reaches.
    levels = [np.searchsorted(_THRESHOLDS, own / max(1, own.max()), "right") for own in often[1:]]
    guessed, sums = list(map(_reaching, levels)), np.zeros((classes, len(_THRESHOLDS)))
    for truth in _truths(fold, "validation"):
        for at in np.flatnonzero(sizes := areas(truth, classes)):
            sums[at] += dice(_reaching(levels[at][truth == at + 1]), guessed[at] + sizes[at])
    guess = np.zeros(shape, np.uint8)
    for at in np.argsort(-often[1:].sum(axis=(1, 2)), kind="stable"):
        if sums[at].any():
            guess[levels[at] > sums[at].argmax()] = at + 1
    return guess


def _reaching(levels: np.ndarray) -> np.ndarray:
    """How many of these pixels reach each threshold."""
    return np.bincount(levels.ravel(), minlength=len(_THRESHOLDS) + 1)[:0:-1].cumsum()[::-1]


def _truths(fold: Dataset, split: str) -> Iterator[np.ndarray]:
    rows = rows_of(fold.masks_file, fold.select([], [split]).index)
    return (consensus(masks, len(fold.classes)) for masks in rows)


def _dice_of(one: np.ndarray, other: np.ndarray, classes: int) -> np.ndarray:
    return dice(areas(one[one == other], classes), areas(one, classes) + areas(other, classes))
