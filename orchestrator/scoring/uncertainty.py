"""Metrics of how useful one trial's uncertainty is, on test images."""

from collections.abc import Sequence

import numpy as np

from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.calibration import calibrated_ece, conformal_cutoffs
from uqsweep.orchestrator.scoring.decisions import conformal_sets
from uqsweep.orchestrator.scoring.predicted import Predicted, Scored

# Round numbers chosen for the report, which states each beside its result.
CONFIDENT = 0.9  # a wrong prediction with at least this probability is a confident miss
COVERAGE = 0.9  # the share of each class that conformal sets aim to cover
REFERRED = 0.2  # the share of images, least confident first, that is left to a person


def uncertainty_metrics(folds: Sequence[Predicted], task: str) -> dict[str, float]:
    """Mean entropies, and the results of referral and conformal sets, on all folds' test images.

    Each fold's sets are calibrated on its own calibration images. Metrics that do not apply to the
    task or the images are left out.
    """
    test = Scored(*map(np.concatenate, zip(*(f.in_split("test") for f in folds), strict=True)))
    found = {
        name: metrics.mean(np.concatenate([getattr(f, name)[f.split == "test"] for f in folds]))
        for name in ("aleatoric", "epistemic")
    }
    if (test.labels < 0).any():
        found |= metrics.ood_metrics(test.probabilities, test.labels < 0)
    probabilities, labels = known = test.known
    if task == "ood" or not len(labels):
        return found
    confidence, correct = metrics.top_class(probabilities, labels)
    kept = max(1, round((1 - REFERRED) * len(labels)))
    found |= {
        "calibrated_ece": calibrated_ece(confidence),
        "confidence_correct": metrics.mean(confidence[correct]),
        "confidence_incorrect": metrics.mean(confidence[~correct]),
        "confident_misses": float(confident_misses(known).sum()),
        "accuracy_after_referral": 1 - metrics.risk_curve(confidence, correct)[kept - 1],
    }
    if all((fold.split == "calibration").any() for fold in folds):
        found |= metrics.set_metrics(np.concatenate([*map(_test_sets, folds)]), labels)
    return found


def confident_misses(scored: Scored) -> np.ndarray:
    """True for each image that is given a wrong class with a probability of `CONFIDENT` or more."""
    confidence, correct = metrics.top_class(*scored)
    return ~correct & (confidence >= CONFIDENT)


def _test_sets(predicted: Predicted) -> np.ndarray:
    cutoffs = conformal_cutoffs(*predicted.in_split("calibration"), COVERAGE)
    return conformal_sets(predicted.in_split("test").known.probabilities, cutoffs)
