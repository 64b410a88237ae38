"""Prediction tables, their scores, and the rows of `results.csv`."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from uqsweep.orchestrator.manifest import Manifest
from uqsweep.orchestrator.reporting import metrics
from uqsweep.orchestrator.reporting.calibration import with_temperature
from uqsweep.orchestrator.reporting.predicted import Predicted

# Below this mean epistemic entropy, in nats, the draws are one model in all but name.
COLLAPSED_BELOW = 1e-4
IDENTITY = ["task", "method", "variant", "arch", "seed", "threshold", "test_set"]
METRICS = [
    *("accuracy", "balanced_accuracy", "mcc", "sensitivity", "specificity", "auroc", "nll"),
    *("brier", "ece", "confidence_correct", "confidence_incorrect", "aurc"),
    *("ood_auroc", "ood_fpr95", "ood_confidence"),
]
COLUMNS = [
    *IDENTITY,
    *("status", "reason", "predictions"),
    *METRICS,
    *("fit_seconds", "predict_seconds", "search_seconds", "predicted_images"),
    *("validation_accuracy", "validation_nll", "validation_ece", "validation_ood_auroc"),
    *("temperature", "draws", "epistemic", "collapsed", "ess", "rhat", "notes"),
]


def prediction_table(
    images: pd.DataFrame,
    classes: Sequence[str],
    probabilities: np.ndarray,
    aleatoric: np.ndarray,
    draws: int,
    temperature: float | None = None,
) -> pd.DataFrame:
    entropy = metrics.entropy(probabilities)
    if temperature:
        # A temperature acts on the average and not on the draws, so the parts keep their shares.
        share = np.divide(aleatoric, entropy, out=np.ones_like(entropy), where=entropy > 0)
        probabilities = with_temperature(probabilities, temperature)
        entropy = metrics.entropy(probabilities)
        aleatoric = entropy * np.minimum(share, 1)
    return pd.DataFrame(
        {
            **{column: images[column].to_numpy() for column in ("image", "label", "split")},
            **{f"p:{name}": probabilities[:, index] for index, name in enumerate(classes)},
            "entropy": entropy,
            "aleatoric": aleatoric,
            "epistemic": np.maximum(entropy - aleatoric, 0) if draws > 1 else np.nan,
        }
    )


def score(
    task: str, predicted: Predicted, thresholds: Sequence[float]
) -> list[dict[str, float | None]]:
    """A trial's metrics: one entry, or in the binary task one for each threshold."""
    test, validation = predicted.part("test"), predicted.part("validation")
    common = {"epistemic": metrics.mean(predicted.epistemic[predicted.split == "validation"])}
    if task == "ood" or (test.labels < 0).any():  # an external set may bring unknown classes
        scores = metrics.entropy(validation.probabilities)
        common["validation_ood_auroc"] = metrics.auroc(scores, validation.labels < 0)
        common |= metrics.ood_metrics(test.probabilities, test.labels < 0)
    if task == "ood":
        return [_defined(common)]
    test = test.known
    on_validation = metrics.probability_metrics(*validation)
    common |= {f"validation_{name}": on_validation[name] for name in ("nll", "ece")}
    common |= metrics.probability_metrics(*test)
    rows = []
    for threshold in thresholds if task == "binary" else [None]:
        decisions = metrics.decide(test.probabilities, threshold)
        confusion = metrics.confusion_matrix(test.labels, decisions, test.probabilities.shape[1])
        right = metrics.decide(validation.probabilities, threshold) == validation.labels
        own = {"threshold": threshold or math.nan, "validation_accuracy": metrics.mean(right)}
        rows.append(_defined(common | own | metrics.decision_metrics(confusion)))
    return rows


def results_table(manifest: Manifest) -> pd.DataFrame:
    rows = []
    for trial in manifest.trials.values():
        head = trial.id._asdict() | trial.model_dump(include={"status", "reason", "predictions"})
        unscored = (
            [{"threshold": t} for t in manifest.thresholds] if trial.id.task == "binary" else [{}]
        )
        rows += [head | trial.details | scores for scores in trial.scores or unscored]
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values(IDENTITY, ignore_index=True)
    texts = {"task", "method", "variant", "arch", "test_set", "status", "reason", "predictions"}
    table = table.astype({c: float for c in COLUMNS if c not in texts | {"notes", "seed"}})
    table = table.astype({"draws": "Int64", "predicted_images": "Int64"})
    table["collapsed"] = table["epistemic"].astype("Float64") < COLLAPSED_BELOW
    return table


def _defined(values: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else float(value) for name, value in values.items()}
