"""Intervals and tests that cover both the choice of test images and the randomness of training.

A metric's `Replicates` are seeds × (1 + resamples): column 0 is its value on the images as they
are, and the others on bootstrap resamples of their groups. All methods share the resamples, so
subtracting two methods' replicates gives a paired comparison.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from uqsweep.orchestrator.scoring import metrics

RESAMPLES = 500  # gives a standard error to about 3%, which is 1 / sqrt(2 * 500)
LEVEL = 0.05  # of every test; intervals are at 1 - LEVEL
_LEAST_LOG_P = -15.0  # smaller p-values are reported as 1e-15
Replicates = np.ndarray


class Bootstrap:
    """Fixed resamples of groups of images, drawn with replacement.

    It assumes that the groups are independent draws from the population of interest. Each method
    takes arrays in the order of `groups`, and returns the metric on the images as they are,
    followed by its value on each resample.
    """

    def __init__(self, groups: np.ndarray, seed: int = 0) -> None:
        """Images with one value in `groups`, such as a patient's, are resampled together."""
        distinct, group = np.unique(groups, return_inverse=True)
        self.groups = len(distinct)
        shares = np.full(self.groups, 1 / self.groups)
        counts = np.random.default_rng(seed).multinomial(self.groups, shares, RESAMPLES)
        self._weights = np.vstack([np.ones(self.groups), counts])[:, group]
        self._totals = self._weights.sum(1)

    @cached_property
    def _counts(self) -> np.ndarray:
        """The weights as images × resamples, the layout in which `auroc` reads them fastest."""
        return np.ascontiguousarray(self._weights.T, np.int32)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of one value for each image."""
        return self._weights @ values / self._totals

    def ece(self, confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
        """The expected calibration error, as `metrics.ece` defines it."""
        gaps = np.eye(metrics.ECE_BINS)[metrics.confidence_bins(confidence)]
        gaps *= (confidence - correct)[:, None]
        return np.abs(self._weights @ gaps).sum(1) / self._totals

    def auroc(self, scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
        """The AUROC. It is NaN for a resample with no positive or no negative image."""
        order = np.flatnonzero(~positive)[np.argsort(scores[~positive])]
        below = np.zeros((len(order) + 1, len(self._weights)), np.int32)
        self._counts[order].cumsum(0, np.int32, out=below[1:])
        left, right = (
            np.searchsorted(scores[order], scores[positive], s) for s in ("left", "right")
        )
        weights = self._counts[positive]
        wins = np.einsum("ir,ir->r", weights, below[left] + below[right], dtype=np.int64) / 2
        with np.errstate(invalid="ignore"):
            return wins / (weights.sum(0, dtype=np.int64) * below[-1])


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, with its variance from the choice of images and from training.

    Its interval and test are approximate. They assume independent groups of images, independent
    seeds, and a roughly normal mean. They hold the training images fixed, so they do not cover
    another split or another source of images. With one seed they do not cover training either.
    """

    value: float
    image_variance: float
    seed_variance: float  # of the mean over seeds; 0 with one seed, where it is unknown
    groups: int
    seeds: int

    @classmethod
    def of(cls, replicates: Replicates, groups: int) -> "Estimate":
        """Summarise replicates from `groups` groups. With one group, the image variance is NaN."""
        seeds, mean = len(replicates), replicates.mean(0)
        defined = mean[1:][np.isfinite(mean[1:])]
        enough = groups > 1 and len(defined) > 1
        between_images = defined.var(ddof=1) * groups / (groups - 1) if enough else math.nan
        between_seeds = replicates[:, 0].var(ddof=1) / seeds if seeds > 1 else 0.0
        return cls(float(mean[0]), float(between_images), float(between_seeds), groups, seeds)

    @property
    def standard_error(self) -> float:
        """The standard error from both sources of variance."""
        return math.sqrt(self.image_variance + self.seed_variance)

    @property
    def half_width(self) -> float:
        """Half the width of an approximate 95% t interval.

        Its degrees of freedom are the harmonic mean of the two sources', weighted by variance.
        Satterthwaite's formula, with three seeds, covers as little as 92%.
        """
        if not self.standard_error > 0:
            return self.standard_error
        share = self.seed_variance / self.standard_error**2
        freedom = 1 / (share / max(1, self.seeds - 1) + (1 - share) / (self.groups - 1))
        return float(stdtrit(freedom, 1 - LEVEL / 2)) * self.standard_error

    @property
    def p_value(self) -> float:
        """The two-sided p-value against a true value of 0, by Banerjee's test.

        Each source of variance gets its own t quantile. That is conservative for normal data, even
        at the very small levels of Holm's correction, where approximate degrees of freedom fail. It
        is 1 where the variance is unknown.
        """
        from scipy.optimize import brentq  # slow to import, and a repeated sweep tests nothing

        if math.isnan(self.standard_error) or self.value == 0:
            return 1.0
        freedoms = (self.groups - 1, max(1, self.seeds - 1))
        variances = np.array([self.image_variance, self.seed_variance])

        def excess(log_p: float) -> float:
            """Positive if the value is significant at the level 10 ** log_p."""
            return self.value**2 - np.square(stdtrit(freedoms, 10**log_p / 2)) @ variances

        if excess(_LEAST_LOG_P) > 0:
            return 10**_LEAST_LOG_P
        return 10 ** brentq(excess, _LEAST_LOG_P, 0, xtol=1e-6) if excess(0) > 0 else 1.0


def proportion_interval(estimate: Estimate) -> tuple[float, float]:
    """An approximate 95% interval for a proportion such as accuracy.

    It is the t interval, widened to include Wilson's when fewer than 20 groups' worth of images are
    wrong, or right. A bootstrap understates the variance there, and gives 0 if no image is wrong.
    """
    # SciPy's binomtest cannot give this: a mean over seeds and groups is not a whole count.
    p, n, z = estimate.value, estimate.groups, 1.96
    centre = (p + z**2 / (2 * n)) / (1 + z**2 / n)
    reach = z * math.sqrt(max(0, p * (1 - p)) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    low, high = p - estimate.half_width, p + estimate.half_width
    if n * min(p, 1 - p) < 20:
        low, high = min(centre - reach, low), max(centre + reach, high)
    return max(0.0, low), min(1.0, high)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, in the order given.

    Rejecting those at or below a level keeps the chance of any false rejection within that level.
    This holds however the tests depend on each other, provided each p-value is valid.
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
