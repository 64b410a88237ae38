"""Temperature scaling, and what a perfectly calibrated model would score."""

from functools import lru_cache

import numpy as np
from scipy.special import softmax

from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import Array

_TEMPERATURE_RANGE = (0.05, 50.0)  # bounds the search where the NLL has no minimum
_SIMULATIONS = 100
_MOST_KEPT_IMAGES = 20_000  # whose random numbers, 16 MB, stay in memory for the next model


def with_temperature(probabilities: Array, temperature: float) -> Array:
    """Divide the log probabilities by `temperature` and normalise. Above 1 it lowers confidence."""
    powers = probabilities.clip(min=metrics.PROBABILITY_FLOOR) ** (1 / temperature)
    return powers / powers.sum(1)[:, None]


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The temperature that minimises the NLL on these images, which should be validation images.

    As in Platt scaling, the labels are smoothed by the weight of one image. Otherwise a small set
    with no error would drive every probability to 0 or 1. Nothing guarantees that the result is
    calibrated, least of all on images of another kind.
    """
    from scipy.optimize import brentq  # slow to import, and a repeated sweep fits nothing

    count, classes = probabilities.shape
    targets = (count * np.eye(classes)[labels] + 1 / classes) / (count + 1)
    logits = np.log(np.maximum(probabilities, metrics.PROBABILITY_FLOOR))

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
    bins = metrics.confidence_bins(confidence)
    draw = _uniforms if len(confidence) <= _MOST_KEPT_IMAGES else _uniforms.__wrapped__
    # Counts are exact in float32.
    members = np.eye(metrics.ECE_BINS, dtype=np.float32).take(bins, 0)
    right = (draw(len(confidence)) < confidence).astype(np.float32) @ members
    gaps = np.bincount(bins, confidence, metrics.ECE_BINS) - right
    return float(np.abs(gaps).sum() / _SIMULATIONS / len(confidence))


@lru_cache(maxsize=1)
def _uniforms(images: int) -> np.ndarray:
    return np.random.default_rng(0).random((_SIMULATIONS, images))
