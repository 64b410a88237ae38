"""What is fitted on top of stored probabilities: a temperature, conformal sets, and referral."""

import math

import numpy as np
from scipy.special import softmax

from uqsweep.orchestrator.scoring import metrics

_TEMPERATURE_RANGE = (0.05, 50.0)  # bounds the search where the NLL has no minimum
_SIMULATIONS = 100
TARGET_ERROR = 0.05  # the default for `referral_threshold`, in the report and in an export


def with_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Divide the log probabilities by `temperature` and normalise. Above 1 it lowers confidence."""
    return softmax(_logits(probabilities) / temperature, axis=1)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The temperature that minimises the NLL on these images, which should be validation images.

    As in Platt scaling, the labels are smoothed by the weight of one image. Otherwise a small set
    with no error would drive every probability to 0 or 1. Nothing guarantees that the result is
    calibrated, least of all on images of another kind.
    """
    from scipy.optimize import brentq  # slow to import, and a repeated sweep fits nothing

    count, classes = probabilities.shape
    targets = (count * np.eye(classes)[labels] + 1 / classes) / (count + 1)
    logits = _logits(probabilities)

    def slope(temperature: float) -> float:
        """Of the NLL against 1 / T. The NLL is convex in 1 / T, so this falls as T rises."""
        return ((softmax(logits / temperature, axis=1) - targets) * logits).sum()

    low, high = _TEMPERATURE_RANGE
    if slope(low) <= 0:
        return low
    return high if slope(high) >= 0 else brentq(slope, low, high)


def calibrated_ece(confidence: np.ndarray) -> float:
    """The mean ECE of a perfectly calibrated model with these confidences, by simulation.

    It assumes that images are right or wrong independently, so it is too low where a patient's
    images err together.
    """
    correct = np.random.default_rng(0).random((_SIMULATIONS, len(confidence))) < confidence
    bins = np.eye(metrics.ECE_BINS)[metrics.confidence_bins(confidence)]
    return float(np.abs((confidence - correct) @ bins).sum(1).mean() / len(confidence))


def conformal_cutoffs(
    probabilities: np.ndarray, labels: np.ndarray, coverage: float, per_class: bool = True
) -> np.ndarray:
    """Each class's cutoff for `decisions.conformal_sets`, by split conformal prediction.

    Guarantee: a new image's set holds its true class with probability at least `coverage`, within
    each class if `per_class` and otherwise over all images. That probability is an average over
    calibration sets; one given set can fall short.

    It assumes that new images are exchangeable with these, and that these were not used to fit or
    choose the model. Images from another source, or several from one patient, break that.

    With too few images the cutoff is 0, which keeps the guarantee by putting the class in every
    set.
    """
    own = probabilities[np.arange(len(labels)), labels]
    cutoffs = []
    for label in range(probabilities.shape[1]):
        scores = np.sort(own[labels == label] if per_class else own)
        may_miss = math.floor((len(scores) + 1) * (1 - coverage) + 1e-9)
        cutoffs.append(scores[may_miss - 1] if may_miss else 0.0)
    return np.array(cutoffs)


def least_calibration_images(coverage: float) -> int:
    """The fewest calibration images with which a conformal cutoff can be above 0."""
    return math.ceil(1 / (1 - coverage) - 1 - 1e-9)


def referral_threshold(confidence: np.ndarray, correct: np.ndarray, error: float) -> float | None:
    """The lowest confidence at which the accepted images' error rate is at most `error`.

    None if no threshold reaches it. This is an estimate with no guarantee: the threshold is chosen
    on the images that measure it, which is optimistic. One extra error is counted to offset that.
    It assumes that new images are like these.
    """
    levels, position, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    rates = (np.bincount(position, ~correct).cumsum() + 1) / (counts.cumsum() + 1)
    reached = np.flatnonzero(rates <= error)
    return float(-levels[reached[-1]]) if len(reached) else None


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, metrics.PROBABILITY_FLOOR))
