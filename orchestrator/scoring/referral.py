"""Calibrate a model's decision rule, so that it keeps what the user asks of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.scoring import guarantees
from uqsweep.orchestrator.scoring.decisions import (
    Rule,
    Threshold,
    confidence_in_decision,
    conformal_sets,
)
from uqsweep.orchestrator.scoring.metrics import of_class
from uqsweep.orchestrator.scoring.novelty import FOR_REFERRAL, PREFIX
from uqsweep.orchestrator.scoring.predicted import Predicted

# Each cutoff is moved this share away from the image that set it, so that float32 rounding on
# another machine, or in ONNX, does not move that image and its equals across.
MARGIN = 1e-4
_LEVELS = 20  # confidence thresholds to test; each further one is another chance to stop early


@dataclass(frozen=True)
class Promises:
    """What the user asks of a model. The report uses the defaults."""

    coverage: float = 0.9  # of the conformal sets, intervals or outer masks
    per_class: bool = True  # or else on average over all images
    target_error: float = 0.05  # among the images that are answered
    assurance: float = 0.9  # the probability that the error and sensitivity targets hold
    familiar: float = 0.98  # the quantile of the calibration images' novelty that is let through
    target_sensitivity: float | None = None
    max_width: float | None = None  # of a regression's interval, in the label's unit
    min_dice: float = 0.7  # an outline that is expected to fall short of it is referred

    def __post_init__(self) -> None:
        if self.max_width is not None and not 0 < self.max_width < np.inf:
            raise InputError("--max-width is a positive width, in the label's own unit.")
        for name, value in vars(self).items():
            if name not in ("per_class", "max_width") and value is not None and not 0 < value < 1:
                flag = f"--{name.replace('_', '-')}"
                raise InputError(f"{flag} is a share between 0 and 1, as in 0.9, but is {value}.")


class Cases(NamedTuple):
    """What the rule reads of some images, with their true classes and their patients."""

    probabilities: np.ndarray  # or a regression's values
    novelty: np.ndarray  # NaN where the predictions have none
    blank: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, predicted: Predicted, groups: np.ndarray, split: str) -> "Cases":
        """One split's images. `groups` has a patient for each of the predicted images."""
        columns, count = predicted.familiarity, len(groups)
        novelty = columns.get(PREFIX + FOR_REFERRAL, columns.get("novelty", np.full(count, np.nan)))
        blank = columns.get("blank", np.zeros(count, bool))
        everything = predicted.scored.probabilities, novelty, blank, predicted.scored.labels, groups
        return cls(*(values.take(predicted.rows(split), 0) for values in everything))

    def among(self, chosen: np.ndarray) -> "Cases":
        """Only the chosen images."""
        return Cases(*(values.compress(chosen, 0) for values in self))

    @property
    def usable(self) -> "Cases":
        """Only those of known classes that are not blank, with numbers for their patients."""
        kept = self.among((self.labels >= 0) & ~self.blank)
        return kept._replace(groups=pd.factorize(kept.groups)[0])


def calibrated_rule(
    calibration: Cases,
    validation: Cases,
    threshold: Threshold,
    promises: Promises,
    most_novelty: float | None = None,
) -> Rule:
    """The rule that keeps the promises on new images; see `guarantees` for what they assume.

    A promise that the calibration images cannot support is kept by referring more. A target
    sensitivity replaces `threshold`. The validation images only choose what is tested.
    `most_novelty` is for rules that share one cutoff.
    """
    cases = calibration.usable
    cutoffs = _cutoffs(cases, promises)
    at_cutoff = of_class(cases.probabilities, cases.labels)
    at_cutoff = np.flatnonzero(at_cutoff == cutoffs[cases.labels])
    if promises.target_sensitivity:
        threshold, is_shown = _for_sensitivity(cases, promises.target_sensitivity, promises)
        cutoffs[1] *= is_shown  # else no image is cleared
    rule = Rule(
        threshold=threshold,
        conformal_cutoffs=(cutoffs * (1 - MARGIN)).tolist(),
        novelty_cutoff=most_novelty or novelty_cutoff(cases.novelty, promises.familiar),
        referral_threshold=0.0,
    )
    # The image that set a class's cutoff is in its set by construction, which would flatter the
    # test below. So it counts as left out.
    sets = conformal_sets(cases.probabilities, rule.conformal_cutoffs)
    labels, first = np.unique(cases.labels[at_cutoff], return_index=True)
    sets[at_cutoff[first], labels] = False
    least = guarantees.learn_then_test(
        _levels(rule, validation.usable, promises),
        *_passing(rule, cases, sets),
        promises.target_error,
        promises.assurance,
    )
    return rule.model_copy(update={"referral_threshold": least})


def default_sets(calibration: Cases, probabilities: np.ndarray) -> np.ndarray:
    """The conformal sets of the default `calibrated_rule`, in a fifth of its time."""
    return conformal_sets(probabilities, _cutoffs(calibration.usable, Promises()) * (1 - MARGIN))


def _cutoffs(cases: Cases, promises: Promises) -> np.ndarray:
    return guarantees.conformal_cutoffs(
        cases.probabilities, cases.labels, cases.groups, promises.coverage, promises.per_class
    )


def _for_sensitivity(cases: Cases, sensitivity: float, promises: Promises) -> tuple[float, bool]:
    """A threshold, and whether it is shown to reach the sensitivity."""
    positives = cases.among(cases.labels == 1)
    scores = positives.probabilities[:, 1]
    shown = guarantees.sensitivity_threshold(
        scores, positives.groups, sensitivity, promises.assurance
    )
    threshold = scores.min(initial=0.5) if shown is None else shown
    return float(threshold * (1 - MARGIN)), shown is not None


def novelty_cutoff(novelty: np.ndarray, quantile: float) -> float | None:
    """The most novelty that is let through. None if the predictions have no such score."""
    if not len(known := novelty[~np.isnan(novelty)]):
        return None
    # Rounded down, so that even among few images one stray does not set it.
    return float(_lower_quantiles(known, np.array(quantile)) * (1 + MARGIN))


def _lower_quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """NumPy's quantiles with `method="lower"`, in a tenth of the time."""
    return np.sort(values)[((len(values) - 1) * shares).astype(int)]


def _passing(
    rule: Rule, cases: Cases, sets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the images that pass the other checks: confidence, whether it is wrong, and patient."""
    decided = rule.apply(cases.probabilities, cases.novelty, cases.blank, sets=sets)
    confidence, kept = confidence_in_decision(cases.probabilities, rule.threshold), ~decided.refer
    return confidence[kept], (decided.prediction != cases.labels)[kept], cases.groups[kept]


def _levels(rule: Rule, validation: Cases, promises: Promises) -> np.ndarray:
    """Thresholds in falling order, from the one that is likeliest to pass."""
    confidence, wrong, groups = _passing(rule, validation)
    if not len(confidence):
        return np.zeros(1)
    shares = np.arange(1, _LEVELS) / _LEVELS
    levels = np.unique(np.append(0, _lower_quantiles(confidence, shares) * (1 - MARGIN)))
    # Observed errors are few and noisy, so they are averaged with those that the model expects.
    expected = (wrong + 1 - confidence) / 2
    kept = confidence >= levels[:, None]
    p_values = guarantees.rate_p_values(expected, groups, promises.target_error, kept)
    return levels[np.argmin(p_values) :: -1]
