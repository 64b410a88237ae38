"""Metrics of how useful one trial's uncertainty is, on test images."""

from collections.abc import Sequence

import numpy as np

from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.calibration import calibrated_ece
from uqsweep.orchestrator.scoring.predicted import Predicted, Scored

# Round numbers chosen for the report, which states each beside its result.
CONFIDENT = 0.9  # a wrong prediction with at least this probability is a confident miss
REFERRED = 0.2  # the share of images, least confident first, that is left to a person


def uncertainty_metrics(folds: Sequence[Predicted], task: str) -> dict[str, float]:
    """Mean entropies, and how confidence goes with errors, on all folds' test images.

    Metrics that do not apply to the task or the images are left out.
    """
    test = _all_tested(folds)
    found = {
        name: metrics.mean(_on_test_images(folds, [getattr(fold, name) for fold in folds]))
        for name in ("aleatoric", "epistemic")
    }
    if (test.labels < 0).any():
        found |= unseen_metrics(folds)
    probabilities, labels = test.known
    if task == "ood" or not len(labels):
        return found
    confidence, correct = metrics.top_class(probabilities, labels)
    kept = max(1, round((1 - REFERRED) * len(labels)))
    found |= {
        "calibrated_ece": calibrated_ece(confidence),
        "confidence_correct": metrics.mean(confidence[correct]),
        "confidence_incorrect": metrics.mean(confidence[~correct]),
        "confident_misses": float(confident_misses(confidence, correct).sum()),
        "accuracy_after_referral": 1 - metrics.risk_curve(confidence, correct)[kept - 1],
    }
    return found


def unseen_metrics(folds: Sequence[Predicted]) -> dict[str, float]:
    """How well the chosen novelty score, and each of the others, finds unseen test images."""
    test, each = _all_tested(folds), [fold.novelty_scores for fold in folds]
    unseen, chosen = test.labels < 0, _on_test_images(folds, [f.novelty_rank for f in folds])
    return metrics.ood_metrics(test.probabilities, unseen, chosen) | {
        f"ood_auroc_{name}": metrics.auroc(_on_test_images(folds, [s[name] for s in each]), unseen)
        for name in each[0]
        if all(name in scores for scores in each)
    }


def confident_misses(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """True for each image that is given a wrong class with a probability of `CONFIDENT` or more."""
    return ~correct & (confidence >= CONFIDENT)


def _all_tested(folds: Sequence[Predicted]) -> Scored:
    return Scored(*map(np.concatenate, zip(*(f.in_split("test") for f in folds), strict=True)))


def _on_test_images(folds: Sequence[Predicted], values: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([v[fold.rows("test")] for fold, v in zip(folds, values, strict=True)])
