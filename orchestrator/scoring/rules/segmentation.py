"""The rule for masks: an outer mask, and a referral of doubtful outlines and novel images."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from uqsweep.orchestrator.scoring import guarantees
from uqsweep.orchestrator.scoring.decisions import Array, familiarity_checks
from uqsweep.orchestrator.scoring.outlines.figures import CUTOFFS, Figures
from uqsweep.orchestrator.scoring.referral import MARGIN, Cases, Promises, novelty_cutoff

REASONS = ("blank", "unfamiliar", "unsure")
_USUAL = 0.95  # an uncertainty above this share of the held-out images' is always referred


class Referrals(NamedTuple):
    """What the rule says of some images."""

    failed: Array  # images × REASONS
    refer: Array
    outer_cutoffs: list[float]

    def at_cutoffs(self, curves: np.ndarray) -> np.ndarray:
        """From one of `Figures`' images × classes × cutoffs, each class at its own cutoff."""
        positions = np.searchsorted(CUTOFFS, np.array(self.outer_cutoffs, CUTOFFS.dtype))
        return curves[:, np.arange(len(positions)), positions]


class OutlineRule(BaseModel):
    """A calibrated rule. An image is answered only if it passes every check."""

    # By class, the probability from which a pixel is in the outer mask. 0 takes every pixel.
    outer_cutoffs: list[float]
    most_uncertainty: float  # below 0 it refers every image
    novelty_cutoff: float | None

    def apply(self, values: Array, novelty: Array, blank: Array, xp: Any = np) -> Referrals:
        """Decide on some images. The first column of `values` is their uncertainty."""
        unsure = ~(values[:, 0] <= self.most_uncertainty)
        failed = xp.stack([*familiarity_checks(novelty, blank, self.novelty_cutoff), unsure], 1)
        return Referrals(failed, failed.any(1), self.outer_cutoffs)


def calibrated_outlines(calibration: Cases, validation: Cases, promises: Promises) -> OutlineRule:
    """The rule whose outer masks hold `promises.coverage` of each class's true pixels.

    That is a mean over the new images that have the class, and over calibration sets; see
    `guarantees.controlled_level`. The referral has no guarantee: it takes an uncertainty at which
    held-out images had a Dice under `promises.min_dice`.
    """
    cutoffs = []
    for missed in Figures.of(calibration.probabilities).missed.swapaxes(0, 1):
        has = ~np.isnan(missed[:, 0])
        level = guarantees.controlled_level(
            missed[has], calibration.groups[has], 1 - promises.coverage
        )
        cutoffs.append(float(CUTOFFS[level or 0]))
    held_out = Figures.of(np.vstack([calibration.probabilities, validation.probabilities]))
    return OutlineRule(
        outer_cutoffs=cutoffs,
        most_uncertainty=_most_uncertainty(held_out, promises.min_dice),
        novelty_cutoff=novelty_cutoff(calibration.novelty[~calibration.blank], promises.familiar),
    )


def _most_uncertainty(figures: Figures, min_dice: float) -> float:
    from scipy.optimize import isotonic_regression

    levels, level, counts = np.unique(figures.uncertainty, return_inverse=True, return_counts=True)
    means = np.bincount(level, figures.image_dice) / counts
    good = levels[isotonic_regression(means, weights=counts, increasing=False).x >= min_dice]
    usual = np.quantile(figures.uncertainty, _USUAL, method="higher")
    return float(min(good.max(), usual) * (1 + MARGIN)) if len(good) else -1.0
