"""The decision rule: from probabilities to a predicted class, a conformal set and a referral.

The report, the model card and `predict` all decide through this module, so they agree.
`calibration` fits the cutoffs and thresholds that are applied here.
"""

from collections.abc import Sequence

import numpy as np

BINARY_THRESHOLD = 0.5  # where both classes are equally probable
# Methods such as a decision tree give many images exactly a cutoff's probability, and rounding on
# another machine must not drop them all. The allowance is relative, since a cutoff can be tiny.
_ROUNDING = 1e-12
_RARE = 0.5  # a class is rare if it has under this share of the largest class's images

# For two classes, the probability from which the second is predicted. For more, a number for each
# class that its probability is divided by. None predicts the most probable class.
Threshold = float | Sequence[float] | None


def plain_threshold(task: str) -> float | None:
    """The threshold that predicts the most probable class. A binary tie is positive."""
    return BINARY_THRESHOLD if task == "binary" else None


def balanced_threshold(task: str, class_counts: Sequence[int]) -> Threshold:
    """The default threshold for a model that was trained on this many images of each class.

    If a class is rare, a class is predicted where its probability most exceeds its share of the
    training images. For calibrated probabilities that maximises the expected balanced accuracy.
    It is fitted to no held-out image, and the probabilities stay as they are.
    """
    counts = np.maximum(class_counts, 1)
    if counts.min() >= _RARE * counts.max():
        return plain_threshold(task)
    shares = (counts / counts.sum()).tolist()
    return shares[1] if task == "binary" else shares


def decide(probabilities: np.ndarray, threshold: Threshold) -> np.ndarray:
    """Each image's predicted class number."""
    if threshold is None:
        return probabilities.argmax(1)
    if isinstance(threshold, Sequence):
        return (probabilities / np.asarray(threshold)).argmax(1)
    return (probabilities[:, 1] >= threshold).astype(int)


def confidence_in_decision(probabilities: np.ndarray, threshold: Threshold) -> np.ndarray:
    """The probability of each image's predicted class. A rare class's can be well below 0.5."""
    return probabilities[np.arange(len(probabilities)), decide(probabilities, threshold)]


def threshold_text(threshold: Threshold, classes: Sequence[str]) -> str:
    """What the threshold does, in words that can follow "it"."""
    if threshold is None:
        return "predicts the most probable class"
    if isinstance(threshold, Sequence):
        return "predicts the class whose probability most exceeds its share of the training images"
    return f"predicts {classes[1]} from a probability of {threshold:.3g}"


def conformal_sets(probabilities: np.ndarray, cutoffs: Sequence[float] | np.ndarray) -> np.ndarray:
    """Images × classes: True where the probability reaches the class's cutoff."""
    return _reaches(probabilities, np.asarray(cutoffs))


def referred(confidence: np.ndarray, least: float | None) -> np.ndarray:
    """True for images whose `confidence_in_decision` is below `least`. With None, for all."""
    return ~_reaches(confidence, np.inf if least is None else least)


def _reaches(values: np.ndarray, cutoff: np.ndarray | float) -> np.ndarray:
    return values >= cutoff * (1 - _ROUNDING)
