"""The Python API: what the commands after a sweep do, as functions that return DataFrames."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.cluster.fetching import store_with
from uqsweep.orchestrator.comparison import recommendation
from uqsweep.orchestrator.comparison.evidence import HIGHER_IS_BETTER
from uqsweep.orchestrator.export.writing import CARD_FILE, Promises, choose_trial, export_trial
from uqsweep.orchestrator.storage.results_csv import results_table
from uqsweep.orchestrator.storage.run_folder import RunFolder

__all__ = ["InputError", "compare", "export", "predict", "recommend", "results"]
AnyPath = str | Path


def results(run: AnyPath) -> pd.DataFrame:
    """The rows of the run's `results.csv`: one for each trial, test set and threshold."""
    return results_table(RunFolder.existing(Path(run)).index)


def compare(run: AnyPath, priority: str = "accuracy", *, task: str | None = None) -> pd.DataFrame:
    """Each method's test metric, 95% interval and verdict against the leader, who comes first.

    `priority` is "accuracy", "calibration" or "unseen". The leader is chosen on validation images.
    Verdicts are Holm-corrected at 5%, and "tied" means not told apart. With one seed, neither
    intervals nor verdicts cover training variance.
    """
    evidence = recommendation.evidence_for(RunFolder.existing(Path(run)), priority, task)
    metric = recommendation.PRIORITIES[priority]
    among = evidence.records if metric == "nll" else evidence.unscaled
    return pd.DataFrame(
        (
            (*candidate, metric, *evidence.interval(candidate, metric), verdict)
            for candidate, verdict in evidence.verdicts(metric, among).items()
        ),
        columns=["method", "variant", "arch", "metric", "value", "low", "high", "verdict"],
    )


def recommend(
    run: AnyPath,
    priority: str = "accuracy",
    *,
    task: str | None = None,
    max_train_seconds: float | None = None,
    max_predict_ms: float | None = None,
) -> pd.DataFrame:
    """One row: the method to use, its test metrics and costs, and the reason.

    It is the cheapest method within the limits that is within one standard error of the best, on
    validation images. `priority` is as in `compare`.
    """
    evidence = recommendation.evidence_for(RunFolder.existing(Path(run)), priority, task)
    found = recommendation.recommend(evidence, priority, max_train_seconds, max_predict_ms)
    record = evidence.records[found.choice]
    metrics = {
        m: evidence.estimate(found.choice, m).value for m in HIGHER_IS_BETTER if evidence.has(m)
    }
    costs = {"fit_seconds": record.detail("fit_seconds"), "predict_ms": record.predict_ms}
    return pd.DataFrame(
        [
            {
                "task": evidence.task,
                **found.choice._asdict(),
                **metrics,
                **costs,
                "reason": str(found),
            }
        ]
    )


def export(
    run: AnyPath,
    out: AnyPath,
    *,
    method: str | None = None,
    arch: str | None = None,
    variant: str | None = None,
    task: str | None = None,
    seed: int | None = None,
    calibrated: bool = True,
    coverage: float = 0.9,
    per_class: bool = True,
    target_error: float = 0.05,
    include_training_data: bool = False,
) -> Path:
    """Write a trial's model, by default the recommended one. Returns the path of its card.

    `method`, `arch`, `variant`, `task` and `seed` narrow the choice, and `calibrated` applies the
    temperature. Conformal sets aim at `coverage`, within each class if `per_class`, and referral
    aims at an error rate of `target_error`; both assume that new images are like the calibration
    images. A model that holds features of the training images needs `include_training_data`.
    """
    folder, promises = RunFolder.existing(Path(run)), Promises(coverage, per_class, target_error)
    evidence = recommendation.evidence_for(folder, "accuracy", task)
    wanted = {"method": method, "arch": arch, "variant": variant}
    trial = choose_trial(evidence, wanted, seed, calibrated)
    export_trial(
        folder, trial, partial(store_with, folder), Path(out), promises, include_training_data
    )
    return Path(out) / CARD_FILE


def predict(
    model: AnyPath,
    images: AnyPath | Sequence[AnyPath],
    *,
    plugins: Sequence[AnyPath] = (),
    skip_unreadable: bool = False,
) -> pd.DataFrame:
    """A row for each image in these files and folders. `attrs["skipped"]` lists those left out."""
    from uqsweep.methods.core.plugins import PluginFile, load_plugins
    from uqsweep.orchestrator.export.inference import predict_images

    load_plugins([PluginFile.read(Path(file)) for file in plugins])
    paths = [images] if isinstance(images, str | Path) else images
    return predict_images(Path(model), [Path(path) for path in paths], skip_unreadable)
