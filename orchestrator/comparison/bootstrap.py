"""Metrics on shared resamples of groups of images."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array

from uqsweep.orchestrator.scoring import metrics

RESAMPLES = 500  # gives a standard error to about 3%, which is 1 / sqrt(2 * 500)
# More groups are merged at random into this many. Those are independent too, so the variance is
# the same, and its estimate gains an error of only 1%, which is 1 / sqrt(2 * 5,000).
_MOST_UNITS = 5000
_MOST_LEVELS = 4000  # of a score, at which the curves of a larger set are resampled


class Bootstrap:
    """Fixed resamples of groups of images, drawn with replacement.

    It assumes that the groups are independent draws from the population of interest. Each method
    takes arrays in the order of `groups`, and returns the metric on the images as they are,
    followed by its value on each resample.
    """

    def __init__(self, groups: np.ndarray, seed: int = 0) -> None:
        """Images with one value in `groups`, such as a patient's, are resampled together."""
        self._group, distinct = pd.factorize(groups, sort=True)
        self.groups, random = len(distinct), np.random.default_rng(seed)
        self._unit, units = self._group, min(self.groups, _MOST_UNITS)
        if units < self.groups:
            self._unit = (random.permutation(self.groups) % units)[self._group]
        counts = random.multinomial(units, np.full(units, 1 / units), RESAMPLES)
        self._weights = np.vstack([np.ones(units), counts])
        images = np.arange(len(groups))
        self._members = csr_array((np.ones(len(groups)), (self._unit, images)))
        self._totals = self._sums(np.ones(len(groups)))

    def among(self, chosen: np.ndarray) -> "Bootstrap":
        """The same resamples, of only the chosen images."""
        part = copy.copy(self)
        part._group, part._unit = self._group[chosen], self._unit[chosen]
        part.groups, part._members = self.groups_among(chosen), self._members[:, chosen]
        if not (drawn := part._sums(np.ones(chosen.sum())) > 0).all():
            # A resample that drew none of them stands in with the images as they are.
            part._weights = np.where(drawn[:, None], self._weights, 1.0)
            for copied in ("_by_unit", "_single_weights"):
                vars(part).pop(copied, None)
        part._totals = part._sums(np.ones(chosen.sum()))
        return part

    def groups_among(self, chosen: np.ndarray) -> int:
        """How many groups hold a chosen image."""
        return int(np.count_nonzero(np.bincount(self._group[chosen], minlength=1)))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of one value for each image."""
        return self._sums(values) / self._totals

    def means_among(self, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """For each column of `chosen`, the mean of the values of the images that it marks.

        `values` has one column, or one for each of `chosen`. A resample that drew none of the
        images keeps the observed mean. With no such image at all, the mean is NaN.
        """
        sums, totals = np.hsplit(self._sums(np.hstack([values * chosen, chosen])), 2)
        with np.errstate(invalid="ignore"):
            return np.where(totals > 0, sums / totals, sums[0] / totals[0])

    def auroc(self, scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
        """The AUROC of each column of `scores` for that of `positive`.

        Resamples reweight each image's share of pairs won, and do not rank again. That gives
        DeLong's variance, extended to groups, at the price of a matrix product.
        """
        won = np.column_stack(list(map(metrics.placements, scores.T, positive.T)))
        sides = self.means_among(np.hstack([won, won]), np.hstack([positive, ~positive]))
        of_positives, of_negatives = np.hsplit(sides, 2)
        return of_positives + of_negatives - of_negatives[0]

    def from_curves(
        self, read: Callable[[metrics.Curve], np.ndarray], scores: np.ndarray, positive: np.ndarray
    ) -> np.ndarray:
        """The metric that `read` takes from the counts behind ROC and precision-recall curves.

        The observed value is exact. In a large set, the resamples' departures from it are measured
        on curves with fewer points.
        """
        levels = np.unique(-scores)
        if coarse := len(levels) > _MOST_LEVELS:
            # Half are among the positives' scores, however rare those are.
            shares = np.linspace(0, 1, _MOST_LEVELS // 2)
            sets = (-scores[positive], -scores) if positive.any() else (-scores,)
            levels = np.unique([np.quantile(own, shares, method="lower") for own in sets])
        level = np.searchsorted(levels, -scores)
        counts = (self._binned(side, level, len(levels)) for side in (positive, ~positive))
        values = read(metrics.Curve(*(own.cumsum(1) for own in counts)))
        return values - values[0] + read(metrics.curve(scores, positive)) if coarse else values

    def calibration_gaps(self, confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
        """For each ECE bin, its confidence less its accuracy, times its share of the images."""
        bins = metrics.confidence_bins(confidence)
        return self._binned(confidence - correct, bins, metrics.ECE_BINS) / self._totals[:, None]

    def by_level(self, scores: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
        """Resamples × rising levels of `scores`: the sums of each array of values.

        In a large set, neighbouring scores share a level.
        """
        levels, level = np.unique(scores, return_inverse=True)
        count = min(len(levels), _MOST_LEVELS)
        return [self._binned(own, level * count // len(levels), count) for own in values]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        sums = self._members @ values
        if values.dtype == bool:  # counts are exact in float32, which halves the memory to read
            return (self._single_weights @ sums.astype(np.float32)).astype(float)
        return self._weights @ sums

    @cached_property
    def _single_weights(self) -> np.ndarray:
        return self._weights.astype(np.float32)

    def _binned(self, values: np.ndarray, bins: np.ndarray, count: int) -> np.ndarray:
        """Resamples × bins: the sum of the values of the images in each."""
        shape = count, self._weights.shape[1]
        return (coo_array((values.astype(float), (bins, self._unit)), shape) @ self._by_unit).T

    @cached_property
    def _by_unit(self) -> np.ndarray:
        """The weights in the layout that SciPy would otherwise copy them to for each product."""
        return np.ascontiguousarray(self._weights.T)
