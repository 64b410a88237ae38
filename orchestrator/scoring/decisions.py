"""The decision rule: from probabilities and novelty to a class, a conformal set and a referral.

The report, the model card, `predict` and ONNX all decide through this module, so they agree. Its
functions take NumPy arrays, or tensors with `xp=torch`. `referral` calibrates the rule.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from uqsweep.orchestrator.scoring.metrics import of_class

Array = Any  # a NumPy array or a tensor
REASONS = ("blank", "unfamiliar", "ambiguous", "unsure")  # to refer; the columns of `failed`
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


class Decisions(NamedTuple):
    """What the rule says of some images."""

    prediction: Array  # the class's number
    sets: Array  # images × classes
    failed: Array  # images × REASONS
    refer: Array


class Rule(BaseModel):
    """A calibrated rule. An image is answered only if it passes every check."""

    threshold: Threshold
    conformal_cutoffs: list[float]
    referral_threshold: float | None  # the least confidence; None refers every image
    novelty_cutoff: float | None  # the most novelty; None if the model has no such score
    refers_by_set: bool = True  # False in models of formats 1 and 2

    def apply(
        self, probabilities: Array, novelty: Array, blank: Array, xp: Any = np, sets: Array = None
    ) -> Decisions:
        """Decide on some images. `sets` replaces their conformal sets."""
        prediction = decide(probabilities, self.threshold, xp)
        if sets is None:
            sets = conformal_sets(probabilities, self.conformal_cutoffs, xp)
        predicted = prediction[:, None] == xp.arange(probabilities.shape[1])
        least = 2.0 if self.referral_threshold is None else self.referral_threshold
        checks = [
            *familiarity_checks(novelty, blank, self.novelty_cutoff),
            (sets ^ predicted).any(1) if self.refers_by_set else blank & ~blank,
            ~_reaches((probabilities * predicted).sum(1), least, xp),
        ]
        failed = xp.stack(checks, 1)
        return Decisions(prediction, sets, failed, failed.any(1))


def familiarity_checks(novelty: Array, blank: Array, cutoff: float | None) -> list[Array]:
    """Which images are blank, and which unfamiliar. A novelty that is not a number is."""
    return [blank, blank & ~blank if cutoff is None else ~(novelty <= cutoff)]


def decide(probabilities: Array, threshold: Threshold, xp: Any = np) -> Array:
    """Each image's predicted class number."""
    if threshold is None:
        return probabilities.argmax(1)
    limit = xp.asarray(threshold, dtype=xp.float64)
    if isinstance(threshold, Sequence):
        return (probabilities / limit).argmax(1)
    return (probabilities[:, 1] >= limit) * 1


def confidence_in_decision(probabilities: np.ndarray, threshold: Threshold) -> np.ndarray:
    """The probability of each image's predicted class. A rare class's can be well below 0.5."""
    return of_class(probabilities, decide(probabilities, threshold))


def threshold_text(threshold: Threshold, classes: Sequence[str]) -> str:
    """What the threshold does, in words that can follow "it"."""
    if threshold is None:
        return "predicts the most probable class"
    if isinstance(threshold, Sequence):
        return "predicts the class whose probability most exceeds its share of the training images"
    return f"predicts {classes[1]} from a probability of {threshold:.3g}"


def conformal_sets(probabilities: Array, cutoffs: Sequence[float] | Array, xp: Any = np) -> Array:
    """Images × classes: True where the probability reaches the class's cutoff."""
    return _reaches(probabilities, cutoffs, xp)


def _reaches(values: Array, cutoff: Any, xp: Any) -> Array:
    return values >= xp.asarray(cutoff, dtype=xp.float64) * (1 - _ROUNDING)
