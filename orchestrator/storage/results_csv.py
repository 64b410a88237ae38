"""The rows and columns of `results.csv`."""

import numpy as np
import pandas as pd

from uqsweep.orchestrator.storage.run_index import RunIndex

# Below this mean epistemic entropy, in nats, the draws are one model in all but name.
COLLAPSED_BELOW = 1e-4
IDENTITY = ["task", "method", "variant", "arch", "seed", "threshold", "test_set"]
METRICS = [
    *("accuracy", "balanced_accuracy", "mcc", "sensitivity", "specificity", "auroc"),
    *("average_precision", "nll"),
    *("brier", "ece", "confidence_correct", "confidence_incorrect", "aurc"),
    *("ood_auroc", "ood_fpr95", "ood_confidence"),
    *("ood_auroc_mahalanobis", "ood_auroc_combined", "ood_auroc_knn", "ood_auroc_energy"),
    *("ood_auroc_entropy", "ood_auroc_mutual_information"),
]
IN_LABEL_UNIT = ("mae", "rmse", "crps", "interval_width")
# Only a run whose trials give one of these has its column.
OPTIONAL = [
    *("mae", "rmse", "r2", "crps", "interval_coverage", "interval_width"),
    *("validation_mae", "validation_auroc"),
    *("dice", "iou", "ged", "dice_after_referral", "outer_missed", "validation_dice"),
]
COLUMNS = [
    *IDENTITY,
    *("status", "reason", "predictions"),
    *METRICS,
    *("fit_seconds", "predict_seconds", "encoder_seconds", "search_seconds", "predicted_images"),
    "work",
    *("validation_accuracy", "validation_nll", "validation_ece", "validation_ood_auroc"),
    "ood_score",
    *("temperature", "draws", "epistemic", "collapsed", "ess", "rhat", "notes"),
    *("posterior_temperature", "prior_precision", "epochs", "warm_start", "control"),
]


def results_table(index: RunIndex) -> pd.DataFrame:
    """A row for each trial, and in the binary task for each of its thresholds.

    A run with folds has a `fold` column, and a trial for each fold.
    """
    rows = []
    for trial in index.trials.values():
        head = trial.id._asdict() | trial.model_dump(include={"status", "reason", "predictions"})
        unscored = (
            [{"threshold": t} for t in index.thresholds] if trial.id.task == "binary" else [{}]
        )
        rows += [head | trial.details | scores for scores in trial.scores or unscored]
    identity = IDENTITY + ["fold"] * bool(index.folds)
    columns, given = COLUMNS[len(IDENTITY) :], set().union(*rows)
    first = columns.index(METRICS[0])
    columns[first:first] = [name for name in OPTIONAL if name in given]
    columns += ["aggregation"] * ("aggregation" in given)
    table = pd.DataFrame(rows, columns=[*identity, *columns])
    # A temperature for each label does not fit in a cell.
    table["temperature"] = [
        np.median(t) if isinstance(t, list) else t for t in table["temperature"]
    ]
    table = table.sort_values(identity, ignore_index=True)
    texts = {"task", "method", "variant", "arch", "test_set", "status", "reason", "predictions"}
    others = texts | {"notes", "ood_score", "seed", "fold", "control", "aggregation"}
    table = table.astype({column: float for column in table if column not in others})
    table = table.astype({"draws": "Int64", "predicted_images": "Int64"})
    table = table.astype({"epochs": "Int64", "warm_start": "boolean"})
    # A trial whose `epistemic` is not in nats says itself whether it has collapsed.
    in_nats = table["epistemic"].astype("Float64") < COLLAPSED_BELOW
    table["collapsed"] = table["collapsed"].astype("boolean").fillna(in_nats)
    return table
