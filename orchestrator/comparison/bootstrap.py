"""Metrics on shared resamples of groups of images."""

import numpy as np

from uqsweep.orchestrator.scoring import metrics

RESAMPLES = 500  # gives a standard error to about 3%, which is 1 / sqrt(2 * 500)


class Bootstrap:
    """Fixed resamples of groups of images, drawn with replacement.

    It assumes that the groups are independent draws from the population of interest. Each method
    takes arrays in the order of `groups`, and returns the metric on the images as they are,
    followed by its value on each resample.
    """

    def __init__(self, groups: np.ndarray, seed: int = 0) -> None:
        """Images with one value in `groups`, such as a patient's, are resampled together."""
        distinct, self._group = np.unique(groups, return_inverse=True)
        self.groups = len(distinct)
        shares = np.full(self.groups, 1 / self.groups)
        counts = np.random.default_rng(seed).multinomial(self.groups, shares, RESAMPLES)
        self._weights = np.vstack([np.ones(self.groups), counts])[:, self._group]
        self._totals = self._weights.sum(1)

    def groups_among(self, chosen: np.ndarray) -> int:
        """How many groups hold a chosen image."""
        return int(np.count_nonzero(np.bincount(self._group[chosen], minlength=1)))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of one value for each image."""
        return self._weights @ values / self._totals

    def means_among(self, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """For each column of `chosen`, the mean of the values of the images that it marks.

        `values` has one column, or one for each of `chosen`. A resample that drew none of the
        images keeps the observed mean. With no such image at all, the mean is NaN.
        """
        sums, totals = np.hsplit(self._weights @ np.hstack([values * chosen, chosen]), 2)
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

    def curves(self, scores: np.ndarray, positive: np.ndarray) -> metrics.Curve:
        """The counts that ROC and precision-recall curves are drawn from."""
        return metrics.curve(scores, positive, self._weights)

    def calibration_gaps(self, confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
        """For each ECE bin, its confidence less its accuracy, times its share of the images."""
        gaps = np.eye(metrics.ECE_BINS)[metrics.confidence_bins(confidence)]
        gaps *= (confidence - correct)[:, None]
        return self._weights @ gaps / self._totals[:, None]
