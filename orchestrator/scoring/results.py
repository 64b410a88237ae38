"""Classification's prediction tables and their scores."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.calibration import with_temperature
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.uncertainty import unseen_metrics


def prediction_table(
    images: pd.DataFrame,
    classes: Sequence[str],
    probabilities: np.ndarray,
    aleatoric: np.ndarray,
    draws: int,
    temperature: float | None = None,
) -> pd.DataFrame:
    """The table that a prediction file holds, after applying `temperature` if there is one.

    `aleatoric` is the mean entropy of the draws, and `epistemic` is the rest of the entropy of
    their average. With one draw, `epistemic` is undefined.
    """
    entropy = metrics.entropy(probabilities)
    if temperature:
        # The draws are not rescaled, only their average, so aleatoric keeps its share of entropy.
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
    test, validation = predicted.in_split("test"), predicted.in_split("validation")
    common = {"epistemic": metrics.mean(predicted.epistemic[predicted.rows("validation")])}
    if task == "ood" or (test.labels < 0).any():  # an external set may bring unknown classes
        scores = predicted.novelty[predicted.rows("validation")]
        common["validation_ood_auroc"] = metrics.auroc(scores, validation.labels < 0)
        common |= unseen_metrics([predicted])
    if task == "ood":
        return [defined(common)]
    test = test.known
    common["validation_nll"] = metrics.mean(metrics.log_losses(*validation))
    common["validation_ece"] = metrics.ece(*metrics.top_class(*validation))
    common |= metrics.probability_metrics(*test)
    rows = []
    for threshold in thresholds if task == "binary" else [None]:
        accuracy = metrics.mean(validation.hits(threshold))
        own = {"threshold": threshold or math.nan, "validation_accuracy": accuracy}
        rows.append(defined(common | own | metrics.decision_metrics(test.confusion(threshold))))
    return rows


def defined(values: dict[str, float]) -> dict[str, float | None]:
    """The metrics as `run.json` holds them, with None for one that is not a finite number."""
    return {name: float(value) if math.isfinite(value) else None for name, value in values.items()}
