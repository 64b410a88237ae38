"""The metrics, which docs/run-folder.md defines. One that is undefined is NaN, never 0."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr

ECE_BINS = 15  # equal-width bins, the usual number since Guo et al. (2017)
_BIN_EDGES = np.arange(1, ECE_BINS) / ECE_BINS
PROBABILITY_FLOOR = 1e-12  # keeps the log of a zero probability finite
FIXED_SPECIFICITY = 0.9  # a round number, which the report states beside the sensitivity there


class Curve(NamedTuple):
    """How many positives and negatives score at least each distinct score, highest first.

    Each row is one weighting of the images. A metric is NaN for a row that lacks a class it needs.
    """

    positives: np.ndarray
    negatives: np.ndarray

    @property
    def sensitivity(self) -> np.ndarray:
        """The share of positives that each threshold flags, which is also the recall."""
        with np.errstate(invalid="ignore"):
            return self.positives / self.positives[:, -1:]

    @property
    def false_positive_rate(self) -> np.ndarray:
        """The share of negatives that each threshold flags."""
        with np.errstate(invalid="ignore"):
            return self.negatives / self.negatives[:, -1:]

    @property
    def precision(self) -> np.ndarray:
        """The share of flagged images that are positive; 0 where none is flagged."""
        return self.positives / np.maximum(self.positives + self.negatives, 1)

    def average_precision(self) -> np.ndarray:
        """The mean of the precision at each positive image, with no interpolation."""
        return (np.diff(self.sensitivity, prepend=0) * self.precision).sum(1)

    def sensitivity_at_specificity(self) -> np.ndarray:
        """The best sensitivity of a threshold with at least `FIXED_SPECIFICITY`."""
        room = np.heaviside(1 - FIXED_SPECIFICITY + 1e-9 - self.false_positive_rate, 1)
        return (self.sensitivity * room).max(1)


def confusion_matrix(labels: np.ndarray, decisions: np.ndarray, classes: int) -> np.ndarray:
    """Counts of images, with true classes in rows and decisions in columns."""
    return np.bincount(labels * classes + decisions, minlength=classes**2).reshape(classes, classes)


def decision_metrics(confusion: np.ndarray) -> dict[str, float]:
    """Accuracy, balanced accuracy, MCC, sensitivity and specificity from a confusion matrix.

    With two classes the second is positive. With more, sensitivity and specificity are means over
    the classes that have images.
    """
    confusion = confusion.astype(float)
    total, right = confusion.sum(), confusion.trace()
    actual, decided = confusion.sum(1), confusion.sum(0)
    sensitivity, specificity = class_rates(confusion)
    rated = [1] if len(confusion) == 2 else actual > 0
    spread = (total**2 - decided @ decided) * (total**2 - actual @ actual)
    return {
        "accuracy": _ratio(right, total),
        "balanced_accuracy": mean(sensitivity[actual > 0]),
        "mcc": _ratio(right * total - actual @ decided, math.sqrt(spread)),
        "sensitivity": mean(sensitivity[rated]),
        "specificity": mean(specificity[rated]),
    }


def class_rates(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's sensitivity and specificity against all the others."""
    actual, hits = confusion.sum(1), confusion.diagonal()
    with np.errstate(divide="ignore", invalid="ignore"):
        return hits / actual, 1 - (confusion.sum(0) - hits) / (confusion.sum() - actual)


def probability_metrics(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """The metrics that need no threshold. Over two classes, curves give one-vs-rest means."""
    classes = probabilities.shape[1]
    confidence, correct = top_class(probabilities, labels)
    rated = [1] if classes == 2 else _present(labels)
    return {
        "auroc": mean(np.array([auroc(probabilities[:, c], labels == c) for c in rated])),
        "average_precision": mean(
            np.array([average_precision(probabilities[:, c], labels == c) for c in rated])
        ),
        "nll": mean(log_losses(probabilities, labels)),
        "brier": _ratio(
            np.square(probabilities - np.eye(classes).take(labels, 0)).sum(), len(labels)
        ),
        "ece": ece(confidence, correct),
        "confidence_correct": mean(confidence[correct]),
        "confidence_incorrect": mean(confidence[~correct]),
        "aurc": mean(risk_curve(confidence, correct)),
    }


def ood_metrics(
    probabilities: np.ndarray, unseen: np.ndarray, scores: np.ndarray
) -> dict[str, float]:
    """How well the novelty `scores` tell the images marked `unseen` from the others."""
    return {
        "ood_auroc": auroc(scores, unseen),
        "ood_fpr95": fpr_at_95_tpr(scores, unseen),
        "ood_confidence": mean(probabilities[unseen].max(1)),
    }


def set_metrics(sets: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """How often the sets hold the true class, overall and in the worst class, and their size."""
    covered = of_class(sets, labels)
    return {
        "coverage": mean(covered),
        "worst_class_coverage": min(mean(covered[labels == c]) for c in _present(labels)),
        "set_size": _ratio(sets.sum(), len(sets)),
    }


def top_class(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's confidence (its largest probability), and whether that class is right."""
    top = probabilities.argmax(1)
    return of_class(probabilities, top), top == labels


def of_class(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """From images × classes, each image's value in the given class."""
    return values[np.arange(len(classes)), classes]


def log_losses(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's negative log probability of its true class, in nats. Their mean is the NLL."""
    likelihood = of_class(probabilities, labels).astype(np.float64)
    return -np.log(np.maximum(likelihood, PROBABILITY_FLOOR))


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """Each image's predictive entropy, in nats."""
    return entr(probabilities).sum(1)


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Each confidence's ECE bin. A value on an edge belongs to the upper bin."""
    return _BIN_EDGES.searchsorted(confidence, "right")


def ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy over the bins.

    It is biased upwards, more so on few images. `calibration.calibrated_ece` shows by how much.
    """
    gaps = np.bincount(confidence_bins(confidence), confidence - correct, ECE_BINS)
    return _ratio(np.abs(gaps).sum(), len(correct))


def risk_curve(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Error rate among the k most confident images, for each k, averaged over the order of ties."""
    order = (-confidence).argsort()
    ranked, errors = confidence[order], ~correct[order]
    if not (differs := ranked[1:] != ranked[:-1]).all():
        tie = np.append(0, differs.cumsum())
        errors = (np.bincount(tie, errors) / np.bincount(tie))[tie]
    return errors.cumsum() / np.arange(1, len(errors) + 1)


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive image scores above a negative one, with a tie counting half."""
    positives, negatives = (np.sort(scores.compress(side)) for side in (positive, ~positive))
    return _ratio(beaten(negatives, positives).sum(), len(negatives) * len(positives))


def beaten(rivals: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How many of the sorted `rivals` lie below each score, with a tie counting half.

    It is several times quicker if the scores are sorted too.
    """
    return (rivals.searchsorted(scores) + rivals.searchsorted(scores, "right")) / 2


def placements(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Each image's share of its pairs with the other class that are ranked rightly.

    A tie counts half. The mean over either class is the AUROC.
    """
    shares = np.full(len(scores), np.nan)
    if positive.any() and not positive.all():
        order = scores.argsort()
        ups, downs = order.compress(marks := positive[order]), order.compress(~marks)
        shares[ups] = beaten(scores[downs], scores[ups]) / len(downs)
        shares[downs] = (len(ups) - beaten(scores[ups], scores[downs])) / len(ups)
    return shares


def curve(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray | None = None) -> Curve:
    """The counts behind ROC and precision-recall curves, for each row of whole `weights`."""
    order = np.argsort(-scores)
    last_of_tie = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    weights = np.ones((1, len(scores))) if weights is None else weights[:, order]
    positives = (weights * positive[order]).cumsum(1)[:, last_of_tie]
    return Curve(positives, weights.cumsum(1)[:, last_of_tie] - positives)


def average_precision(scores: np.ndarray, positive: np.ndarray) -> float:
    """The area under the precision-recall curve. Guessing scores the share of positives."""
    positives = np.sort(scores.compress(positive))
    found, flagged = (
        len(own) - own.searchsorted(positives) for own in (positives, np.sort(scores))
    )
    return mean(found / flagged)


def fpr_at_95_tpr(scores: np.ndarray, positive: np.ndarray) -> float:
    """The share of negatives flagged by the highest threshold that flags 95% of positives."""
    if not positive.any():
        return math.nan
    needed = -(-95 * positive.sum() // 100)
    return mean(scores[~positive] >= np.sort(scores[positive])[-needed])


def mean(values: np.ndarray) -> float:
    """The mean, or NaN without a warning if there are no values."""
    return _ratio(values.sum(), len(values))


def _present(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels).nonzero()[0]


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
