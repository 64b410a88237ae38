"""What is fitted on top of stored probabilities: a temperature, conformal sets, and referral."""

import math

import numpy as np
from scipy.special import softmax

from uqsweep.orchestrator.scoring import metrics

_TEMPERATURE_RANGE = (0.05, 50.0)  # bounds the search where the NLL has no minimum
_SIMULATIONS = 100


def with_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    return softmax(_logits(probabilities) / temperature, axis=1)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The temperature of least NLL on these images.

    As in Platt scaling, one image's worth of doubt is spread over the labels. Without it, a small
    validation set with no error would drive every probability to 0 or 1.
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
    """The ECE that a perfectly calibrated model with these confidences scores on average."""
    correct = np.random.default_rng(0).random((_SIMULATIONS, len(confidence))) < confidence
    bins = np.eye(metrics.ECE_BINS)[metrics.confidence_bins(confidence)]
    return float(np.abs((confidence - correct) @ bins).sum(1).mean() / len(confidence))


def conformal_cutoffs(
    probabilities: np.ndarray, labels: np.ndarray, coverage: float, per_class: bool = True
) -> np.ndarray:
    """A class enters an image's set when its probability is at least the class's cutoff.

    Too few calibration images give the cutoff 0: the class is then in every set, which is the only
    way to keep the promise.
    """
    own = probabilities[np.arange(len(labels)), labels]
    cutoffs = []
    for label in range(probabilities.shape[1]):
        scores = np.sort(own[labels == label] if per_class else own)
        may_miss = math.floor((len(scores) + 1) * (1 - coverage) + 1e-9)
        cutoffs.append(scores[may_miss - 1] if may_miss else 0.0)
    return np.array(cutoffs)


def least_calibration_images(coverage: float) -> int:
    return math.ceil(1 / (1 - coverage) - 1 - 1e-9)


def referral_threshold(confidence: np.ndarray, correct: np.ndarray, error: float) -> float | None:
    """The lowest confidence to accept so that the accepted images' error rate is at most `error`.

    One more error than was seen is counted, since the threshold is picked where the images were
    kind. None if no threshold reaches the target.
    """
    levels, position, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    rates = (np.bincount(position, ~correct).cumsum() + 1) / (counts.cumsum() + 1)
    reached = np.flatnonzero(rates <= error)
    return float(-levels[reached[-1]]) if len(reached) else None


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, metrics.PROBABILITY_FLOOR))
