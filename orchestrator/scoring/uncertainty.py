"""What one trial's uncertainty is good for, on test images."""

import numpy as np

from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.calibration import calibrated_ece, conformal_cutoffs
from uqsweep.orchestrator.scoring.predicted import Predicted

CONFIDENT, COVERAGE, REFERRED = 0.9, 0.9, 0.2


def uncertainty_metrics(predicted: Predicted, task: str) -> dict[str, float]:
    test, rows = predicted.in_split("test"), predicted.split == "test"
    figures = {
        "aleatoric": metrics.mean(predicted.aleatoric[rows]),
        "epistemic": metrics.mean(predicted.epistemic[rows]),
    }
    if (test.labels < 0).any():
        figures |= metrics.ood_metrics(test.probabilities, test.labels < 0)
    probabilities, labels = test.known
    if task == "ood" or not len(labels):
        return figures
    confidence, correct = probabilities.max(1), probabilities.argmax(1) == labels
    kept = max(1, round((1 - REFERRED) * len(labels)))
    figures |= {
        "calibrated_ece": calibrated_ece(confidence),
        "confidence_correct": metrics.mean(confidence[correct]),
        "confidence_incorrect": metrics.mean(confidence[~correct]),
        "confident_misses": float((~correct & (confidence >= CONFIDENT)).sum()),
        "accuracy_after_referral": 1 - metrics.risk_curve(confidence, correct)[kept - 1],
    }
    calibration = predicted.in_split("calibration")
    if len(calibration.labels):
        sets = probabilities >= conformal_cutoffs(*calibration, COVERAGE)
        covered = sets[np.arange(len(labels)), labels]
        figures["coverage"] = covered.mean()
        figures["worst_class_coverage"] = min(
            covered[labels == c].mean() for c in np.unique(labels)
        )
        figures["set_size"] = sets.sum(1).mean()
    return figures
