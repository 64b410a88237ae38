"""The metrics that get intervals, and the images that they are measured on."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from uqsweep.orchestrator.comparison.bootstrap import Bootstrap
from uqsweep.orchestrator.comparison.statistics import (
    Estimate,
    Replicates,
    Size,
    ece_interval,
    log_interval,
    proportion_interval,
)
from uqsweep.orchestrator.scoring import metrics

# With 30 cases a rate near 0.8 is uncertain by ±14 points, and with 10 by ±23.
LEAST_CASES, LEAST_OF_A_CLASS = 30, 10
TOO_SMALL = "too small to judge"


class Outcome(NamedTuple):
    """What one seed's model said of some images. Every array has one entry for each image.

    The fields are named for classes. Each module in `targets/` says what they hold for its kind.
    """

    probabilities: np.ndarray
    labels: np.ndarray  # -1 for a class that the model does not know
    decisions: np.ndarray  # at the default threshold
    most_probable: np.ndarray
    referred: np.ndarray
    novelty: np.ndarray

    @classmethod
    def joined(cls, outcomes: Sequence["Outcome"]) -> "Outcome":
        """The images of several outcomes, one after another."""
        if len(outcomes) == 1:
            return outcomes[0]
        return cls(*map(np.concatenate, zip(*outcomes, strict=True)))

    def among(self, chosen: np.ndarray) -> "Outcome":
        """Only the chosen images."""
        return Outcome(*(values[chosen] for values in self))

    def against_rest(self, label: int) -> "Outcome":
        """As if there were two classes, with this one positive."""
        own = self.probabilities[:, label]
        marks = (values == label for values in (self.labels, self.decisions, self.most_probable))
        return Outcome._make([np.c_[1 - own, own], *(m.astype(int) for m in marks), *self[4:]])

    @property
    def confusion(self) -> np.ndarray:
        """Counts of images, with true classes in rows and `decisions` in columns."""
        return metrics.confusion_matrix(self.labels, self.decisions, self.probabilities.shape[1])


class Interval(NamedTuple):
    """A metric and the ends of its 95% interval. It prints as "0.840 [0.804, 0.876]"."""

    value: float
    low: float
    high: float

    def __format__(self, digits: str) -> str:
        value, low, high = (f"{number:{digits or '.3f'}}" for number in self)
        if math.isnan(self.value):
            return ""
        return value if math.isnan(self.low + self.high) else f"{value} [{low}, {high}]"

    def __str__(self) -> str:
        return format(self)


class Sample:
    """Some images, and metrics on them with intervals. All models share its resamples.

    Their labels are classes. Each other kind has a subclass in `targets/`.
    """

    def __init__(
        self, groups: np.ndarray, labels: np.ndarray, classes: int, overlap: float = 1.0
    ) -> None:
        """`overlap` is the `overlap_factor` of the folds that predicted these images."""
        self.groups, self.labels, self.classes, self._overlap = groups, labels, classes, overlap

    @property
    def measures(self) -> "Mapping[str, Measure]":
        """The metrics of its kind of label, by name."""
        return MEASURES

    @cached_property
    def present(self) -> np.ndarray:
        """The distinct labels."""
        return np.unique(self.labels)

    @cached_property
    def rated(self) -> np.ndarray:
        """As in results.csv: the positive class of two, or else each class against the rest."""
        return np.array([1]) if self.classes == 2 else self.present

    def has(self, metric: str) -> bool:
        """Whether these images allow the metric; `ood_auroc` needs unseen classes."""
        if metric == "ood_auroc":
            return bool((self.present < 0).any() and (self.present >= 0).any())
        least = 2 if metric in ("auroc", "sensitivity_at_specificity") else 1
        return int((self.present >= 0).sum()) >= least

    def form(self, metric: str) -> str:
        """The format in which to show a metric."""
        return ".3f"

    def brief_form(self, metric: str) -> str:
        """The same for a sentence."""
        return ".2f"

    @property
    def caveat(self) -> str:
        """Why figures of these images alone cannot be judged; empty if they can."""
        return TOO_SMALL if self.bootstrap.groups < LEAST_CASES else self.lack

    @property
    def lack(self) -> str:
        """What their labels lack for that."""
        if min(filter(None, self.class_groups)) < LEAST_OF_A_CLASS:
            return TOO_SMALL
        return "" if all(self.class_groups) else "lacks a class"

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The resamples of its groups."""
        return Bootstrap(self.groups)

    @cached_property
    def class_groups(self) -> list[int]:
        """How many groups hold an image of each class."""
        return [self.bootstrap.groups_among(self.labels == c) for c in range(self.classes)]

    def among(self, chosen: np.ndarray, one_fold: bool = False) -> Self:
        """Only the chosen images, with resamples of their own. One fold overlaps with nothing."""
        overlap = 1.0 if one_fold else self._overlap
        return type(self)(self.groups[chosen], self.labels[chosen], self.classes, overlap)

    def against_rest(self, label: int) -> "Sample":
        """As `Outcome.against_rest`."""
        binary = Sample(self.groups, (self.labels == label).astype(int), 2, self._overlap)
        binary.bootstrap = self.bootstrap
        return binary

    def replicates(self, metric: str, seeds: Sequence[Outcome]) -> Replicates:
        """The metric of each seed, on the images as they are and on each resample."""
        return np.array([self.measures[metric].resampled(self, outcome) for outcome in seeds])

    def size(self, metric: str, seeds: Sequence[Outcome] = ()) -> Size:
        """How much evidence the metric rests on. Some need the `seeds` for that."""
        return Size.of(self.measures[metric].counts(self, seeds), self._overlap)

    def interval(
        self, metric: str, seeds: Sequence[Outcome], known: Callable[[], Replicates] | None = None
    ) -> Interval:
        """The mean over seeds with its approximate 95% interval, within the metric's range.

        See `Estimate` for the assumptions. Each interval stands alone, with no correction for how
        many are shown. `known` gives the `replicates` from a cache.
        """
        if metric == "ece":
            gaps = np.array([self.calibration_gaps(outcome) for outcome in seeds])
            found = Estimate.of(np.abs(gaps).sum(2), self.size(metric, seeds))
            return Interval(found.value, *ece_interval(found, np.abs(gaps - gaps[:, :1]).sum(2)))
        replicates = known() if known else self.replicates(metric, seeds)
        found = Estimate.of(replicates, self.size(metric, seeds))
        return Interval(found.value, *self.measures[metric].ends(found))

    def calibration_gaps(self, outcome: Outcome) -> np.ndarray:
        """The terms of the ECE, whose absolute values sum to it, on each resample."""
        top = metrics.top_class(outcome.probabilities, outcome.labels)
        return self.bootstrap.calibration_gaps(*top)


@dataclass(frozen=True)
class Measure:
    """A metric: its name in words, its direction, and how to resample it."""

    name: str
    sign: int  # 1 where a higher value is better, and -1 where a lower one is
    resampled: Callable[[Sample, Outcome], np.ndarray]
    # The metric is a mean of means, and this gives how many groups each of those is over.
    counts: Callable[[Sample, Sequence[Outcome]], Sequence[float]]
    ends: Callable[[Estimate], tuple[float, float]] = proportion_interval  # of its 95% interval
    in_unit: bool = False  # whether it is in the label's own unit


def _right_among(sample: Sample, outcome: Outcome, chosen: np.ndarray) -> np.ndarray:
    """The mean, over the columns of `chosen`, of the share of marked images decided rightly."""
    right = (outcome.decisions == outcome.labels)[:, None]
    return sample.bootstrap.means_among(right, chosen).mean(1)


def _rate(name: str, column: str, label: int) -> Measure:
    """The share of right decisions among the images that have this label in this column."""

    def chosen(outcome: Outcome) -> np.ndarray:
        return getattr(outcome, column) == label

    return Measure(
        name,
        1,
        lambda sample, outcome: _right_among(sample, outcome, chosen(outcome)[:, None]),
        lambda sample, seeds: [fmean(sample.bootstrap.groups_among(chosen(s)) for s in seeds)],
    )


def _errors_if_answered(sample: Sample, outcome: Outcome) -> np.ndarray:
    return 1 - _right_among(sample, outcome, ~outcome.referred[:, None])


def answered_groups(sample: Sample, seeds: Sequence[Outcome]) -> list[float]:
    """The `counts` of a mean over the images that are not referred."""
    return [fmean(sample.bootstrap.groups_among(~seed.referred) for seed in seeds)]


def _from_curves(name: str, read: Callable[[metrics.Curve], np.ndarray]) -> Measure:
    def resampled(sample: Sample, outcome: Outcome) -> np.ndarray:
        values = (
            sample.bootstrap.from_curves(read, outcome.probabilities[:, c], outcome.labels == c)
            for c in sample.rated
        )
        # A resample that lacks the class keeps the observed value.
        return np.mean([np.where(np.isnan(v), v[0], v) for v in values], axis=0)

    return Measure(name, 1, resampled, lambda s, _: [s.class_groups[c] for c in s.rated])


def plain_mean(name: str, sign: int, values: Callable[[Outcome], np.ndarray]) -> Measure:
    """The mean of one value for each image."""
    return Measure(name, sign, lambda s, outcome: s.bootstrap.mean(values(outcome)), all_groups)


def all_groups(sample: Sample, _: Sequence[Outcome]) -> list[int]:
    """The `counts` of a mean over all images."""
    return [sample.bootstrap.groups]


def _each_class(sample: Sample, _: Sequence[Outcome]) -> list[int]:
    return sample.class_groups


def _balanced_accuracy(sample: Sample, outcome: Outcome) -> np.ndarray:
    return _right_among(sample, outcome, outcome.labels[:, None] == sample.present)


def _auroc(sample: Sample, outcome: Outcome) -> np.ndarray:
    positive = outcome.labels[:, None] == sample.rated
    return sample.bootstrap.auroc(outcome.probabilities[:, sample.rated], positive).mean(1)


def _unseen_auroc(sample: Sample, outcome: Outcome) -> np.ndarray:
    return sample.bootstrap.auroc(outcome.novelty[:, None], outcome.labels[:, None] < 0)[:, 0]


def _seen_and_unseen(sample: Sample, _: Sequence[Outcome]) -> list[int]:
    return [sample.bootstrap.groups_among(side) for side in (sample.labels < 0, sample.labels >= 0)]


def _ece(sample: Sample, outcome: Outcome) -> np.ndarray:
    return np.abs(sample.calibration_gaps(outcome)).sum(1)


OF_REFERRAL = {  # the only ones that read `Outcome.referred`
    "referred": plain_mean("share referred", -1, lambda o: o.referred),
    "answered_wrongly": plain_mean(
        "share answered wrongly", -1, lambda o: ~o.referred & (o.decisions != o.labels)
    ),
    "errors_if_answered": Measure(
        "errors among the rest", -1, _errors_if_answered, answered_groups
    ),
}
MEASURES = {
    "balanced_accuracy": Measure("balanced accuracy", 1, _balanced_accuracy, _each_class),
    "accuracy": plain_mean("accuracy", 1, lambda o: o.most_probable == o.labels),
    "auroc": Measure("AUROC", 1, _auroc, _each_class),
    "average_precision": _from_curves("average precision", metrics.Curve.average_precision),
    "sensitivity_at_specificity": _from_curves(
        f"sensitivity at {metrics.FIXED_SPECIFICITY:.0%} specificity",
        metrics.Curve.sensitivity_at_specificity,
    ),
    "nll": replace(plain_mean("NLL", -1, lambda o: metrics.log_losses(*o[:2])), ends=log_interval),
    "ece": Measure("ECE", -1, _ece, all_groups),
    **OF_REFERRAL,
    "ood_auroc": Measure("AUROC for unseen classes", 1, _unseen_auroc, _seen_and_unseen),
    # These four need two classes. For more, use `against_rest`.
    "sensitivity": _rate("sensitivity", "labels", 1),
    "specificity": _rate("specificity", "labels", 0),
    "ppv": _rate("PPV", "decisions", 1),
    "npv": _rate("NPV", "decisions", 0),
}
