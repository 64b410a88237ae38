"""Comparing models of masks. Images, or their patients, are resampled, and pixels never are.

In their `Outcome`, `probabilities` holds the `Figures`, `decisions` each class's missed share and
then its outer area, and `most_probable` the image's Dice.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from uqsweep.data.kinds import SEGMENTATION
from uqsweep.orchestrator.comparison.measures import (
    LEAST_OF_A_CLASS,
    MEASURES,
    TOO_SMALL,
    Measure,
    Outcome,
    Sample,
    all_groups,
    plain_mean,
)
from uqsweep.orchestrator.comparison.statistics import log_interval, t_interval
from uqsweep.orchestrator.comparison.targets.base import Criteria, referrals
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.outlines.figures import (
    AGGREGATIONS,
    Figures,
    defined_mean,
    most_certain,
    risk_area,
)
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.uncertainty import REFERRED

ByClass = Callable[[Outcome], np.ndarray]  # images × classes, with NaN where it is undefined


def outcome_of(values: np.ndarray, labels: np.ndarray, decided: Any = None) -> Outcome:
    """What a model said. Without its rule's `Referrals`, it has no outer masks."""
    figures = Figures.of(values)
    outer = np.full((len(values), 2, labels.shape[1]), math.nan)
    if decided is not None:
        outer = np.stack([decided.at_cutoffs(c) for c in (figures.missed, figures.outer_area)], 1)
    referred = referrals((len(values),), decided)
    return Outcome(values, labels, outer, figures.image_dice, referred, np.zeros(len(values)))


def figures_of(outcome: Outcome) -> Figures:
    """Its images' figures."""
    return Figures.of(outcome.probabilities)


def of_class(outcome: Outcome, label: int) -> Outcome:
    """The outcome as if this were the only foreground class."""
    figures = figures_of(outcome)
    own = Figures._make([*figures[:5], *(values[:, [label]] for values in figures[5:])])
    return outcome._replace(
        probabilities=own.as_matrix(), decisions=outcome.decisions[..., [label]]
    )


def _over_classes(name: str, sign: int, values: ByClass) -> Measure:
    """Each class's mean over the images where it is defined, and then the mean of those."""

    def resampled(sample: Sample, outcome: Outcome) -> np.ndarray:
        own = values(outcome)
        return defined_mean(sample.bootstrap.means_among(np.nan_to_num(own), ~np.isnan(own)), 1)

    def counts(sample: Sample, seeds: Sequence[Outcome]) -> list[float]:
        defined = [~np.isnan(values(seed)) for seed in seeds] or [sample.labels > 0]
        each = zip(*(map(sample.bootstrap.groups_among, own.T) for own in defined), strict=True)
        return [*filter(None, map(fmean, each))] or [0]

    return Measure(name, sign, resampled, counts)


def _dice_among(chosen: Callable[[Outcome], np.ndarray]) -> ByClass:
    return lambda outcome: np.where(chosen(outcome)[:, None], figures_of(outcome).dice, math.nan)


def _ratio(sample: Sample, above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Of two sums. A resample with nothing `below` keeps the observed ratio."""
    tops, bottoms = sample.bootstrap.mean(above), sample.bootstrap.mean(below)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(bottoms > 0, tops / bottoms, tops[0] / bottoms[0] if bottoms[0] else np.nan)


def _nll(sample: Sample, outcome: Outcome) -> np.ndarray:
    return _ratio(sample, figures_of(outcome).loss, figures_of(outcome).foreground)


def _outer_size(sample: Sample, outcome: Outcome) -> np.ndarray:
    return _ratio(sample, outcome.decisions[:, 1].sum(1), figures_of(outcome).true_area.sum(1))


def _aurc(name: str, scores: Callable[[Figures], np.ndarray]) -> Measure:
    def resampled(sample: Sample, outcome: Outcome) -> np.ndarray:
        risks = np.ones(len(outcome.labels)), 1 - outcome.most_probable
        return risk_area(*sample.bootstrap.by_level(scores(figures_of(outcome)), *risks))

    return Measure(name, -1, resampled, all_groups)


def _with_foreground(sample: Sample, _: Sequence[Outcome]) -> list[int]:
    return [sample.bootstrap.groups_among(sample.labels.sum(1) > 0)]


def _aggregated(position: int) -> Callable[[Figures], np.ndarray]:
    return lambda figures: figures.aggregations[:, position]


def _kept(outcome: Outcome) -> np.ndarray:
    return most_certain(figures_of(outcome).uncertainty, REFERRED)


_DICE = _over_classes("Dice", 1, lambda outcome: figures_of(outcome).dice)
_AFTER = _over_classes(f"Dice after referring {REFERRED:.0%}", 1, _dice_among(_kept))
_MEASURES = {
    "dice": _DICE,
    "iou": _over_classes("IoU", 1, lambda outcome: figures_of(outcome).iou),
    "nll": Measure("NLL", -1, _nll, _with_foreground, log_interval),
    "ece": replace(MEASURES["ece"], counts=_with_foreground),
    "ged": replace(plain_mean("energy distance", -1, lambda o: figures_of(o).ged), ends=t_interval),
    "aurc": _aurc("AURC", lambda figures: figures.uncertainty),
    **{f"aurc_{n}": _aurc(n.replace("_", " "), _aggregated(i)) for i, n in enumerate(AGGREGATIONS)},
    "dice_after_referral": _AFTER,
    "referral_gain": Measure(
        "gain",
        1,
        lambda sample, o: _AFTER.resampled(sample, o) - _DICE.resampled(sample, o),
        _DICE.counts,
        t_interval,
    ),
    "outer_missed": _over_classes("missed by the outer mask", -1, lambda o: o.decisions[:, 0]),
    "outer_size": Measure("outer area over true", -1, _outer_size, _with_foreground, log_interval),
    "referred": MEASURES["referred"],
    "dice_if_answered": _over_classes("Dice of the rest", 1, _dice_among(lambda o: ~o.referred)),
}


class OutlineSample(Sample):
    """Images whose labels are masks. `labels` has the share that each foreground class covers."""

    @property
    def measures(self) -> Mapping[str, Measure]:
        """The metrics of masks."""
        return _MEASURES

    def has(self, metric: str) -> bool:
        """All but the share referred need some foreground."""
        return metric == "referred" or (metric in _MEASURES and bool(self.labels.any()))

    @property
    def lack(self) -> str:
        """They need enough cases with some foreground."""
        return TOO_SMALL if _with_foreground(self, ())[0] < LEAST_OF_A_CLASS else ""

    def calibration_gaps(self, outcome: Outcome) -> np.ndarray:
        """For each class that the truth has, and each bin."""
        figures = figures_of(outcome)
        present = np.flatnonzero(figures.true_area.any(0))
        terms = [
            _ratio(self, gap, figures.soft_union[:, label]) / len(present)
            for label in present
            for gap in figures.gaps[:, label].T
        ]
        return np.column_stack(terms or [self.bootstrap.mean(figures.loss) * math.nan])


class OutlineCriteria(Criteria):
    """For a mask an image."""

    kind = SEGMENTATION
    sample = OutlineSample
    priorities: ClassVar[Mapping[str, str]] = {"dice": "dice", "calibration": "nll", "aurc": "aurc"}
    quoted = ("dice", "iou", "aurc", "outer_missed")
    tabled = ("dice", "iou", "nll", "ece", "aurc", "outer_missed")

    def outcome(
        self, predicted: Predicted, split: str, threshold: Threshold, plain: Threshold, decided: Any
    ) -> Outcome:
        """See `outcome_of`."""
        return outcome_of(*predicted.in_split(split), decided)

    def missed(
        self, outcome: Outcome, threshold: Threshold, classes: Sequence[str], least: int
    ) -> list[str]:
        """The classes of which it finds no pixel."""
        figures = figures_of(outcome)
        never = ((figures.true_area > 0).sum(0) >= least) & ~(figures.dice > 0).any(0)
        return [name for name, lost in zip(classes, never, strict=True) if lost]

    def is_flat(self, outcome: Outcome, threshold: Threshold) -> bool:
        """Whether it finds nothing at all, though there is something to find."""
        figures = figures_of(outcome)
        return bool(figures.true_area.any() and not (figures.dice > 0).any())
