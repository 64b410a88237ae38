"""The metrics, which docs/run-folder.md defines. One that is undefined is NaN, never 0."""

import math

import numpy as np
from scipy.special import entr

ECE_BINS = 15  # equal-width bins, the usual number since Guo et al. (2017)
PROBABILITY_FLOOR = 1e-12  # keeps the log of a zero probability finite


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
    """The metrics that need no threshold. With over two classes, AUROC is a one-vs-rest mean."""
    classes = probabilities.shape[1]
    confidence, correct = top_class(probabilities, labels)
    rated = [1] if classes == 2 else np.unique(labels)
    return {
        "auroc": mean(np.array([auroc(probabilities[:, c], labels == c) for c in rated])),
        "nll": mean(log_losses(probabilities, labels)),
        "brier": mean(np.square(probabilities - np.eye(classes)[labels]).sum(1)),
        "ece": ece(confidence, correct),
        "confidence_correct": mean(confidence[correct]),
        "confidence_incorrect": mean(confidence[~correct]),
        "aurc": mean(risk_curve(confidence, correct)),
    }


def ood_metrics(probabilities: np.ndarray, unseen: np.ndarray) -> dict[str, float]:
    """How well predictive entropy tells the images marked `unseen` from the others."""
    scores = entropy(probabilities)
    return {
        "ood_auroc": auroc(scores, unseen),
        "ood_fpr95": fpr_at_95_tpr(scores, unseen),
        "ood_confidence": mean(probabilities[unseen].max(1)),
    }


def set_metrics(sets: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """How often the sets hold the true class, overall and in the worst class, and their size."""
    covered = sets[np.arange(len(labels)), labels]
    return {
        "coverage": mean(covered),
        "worst_class_coverage": min(mean(covered[labels == c]) for c in np.unique(labels)),
        "set_size": mean(sets.sum(1)),
    }


def top_class(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's confidence (its largest probability), and whether that class is right."""
    return probabilities.max(1), probabilities.argmax(1) == labels


def log_losses(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's negative log probability of its true class, in nats. Their mean is the NLL."""
    likelihood = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    return -np.log(np.maximum(likelihood, PROBABILITY_FLOOR))


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """Each image's predictive entropy, in nats."""
    return entr(probabilities).sum(1)


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Each confidence's ECE bin. A value on an edge belongs to the upper bin."""
    edges = np.arange(1, ECE_BINS) / ECE_BINS
    return np.searchsorted(edges, confidence, side="right")


def ece(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy over the bins.

    It is biased upwards, more so on few images. `calibration.calibrated_ece` shows by how much.
    """
    gaps = np.bincount(confidence_bins(confidence), confidence - correct, ECE_BINS)
    return _ratio(np.abs(gaps).sum(), len(correct))


def risk_curve(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Error rate among the k most confident images, for each k, averaged over the order of ties."""
    _, level, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(level, ~correct) / counts, counts)
    return errors.cumsum() / np.arange(1, len(errors) + 1)


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive image scores above a negative one, with a tie counting half."""
    negatives = np.sort(scores[~positive])
    below, not_above = (np.searchsorted(negatives, scores[positive], s) for s in ("left", "right"))
    return _ratio((below + not_above).sum() / 2, len(negatives) * positive.sum())


def fpr_at_95_tpr(scores: np.ndarray, positive: np.ndarray) -> float:
    """The share of negatives flagged by the highest threshold that flags 95% of positives."""
    if not positive.any():
        return math.nan
    needed = -(-95 * positive.sum() // 100)
    return mean(scores[~positive] >= np.sort(scores[positive])[-needed])


def mean(values: np.ndarray) -> float:
    """The mean, or NaN without a warning if there are no values."""
    return _ratio(values.sum(), len(values))


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan
