"""Export a model, and predict with it."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.api.sources import AnyPath, image_paths
from uqsweep.orchestrator.cluster.fetching import store_with
from uqsweep.orchestrator.comparison import recommendation
from uqsweep.orchestrator.export.choosing import (
    Wanted,
    choose_trial,
    require_meaningful,
    task_with_operating_point,
)
from uqsweep.orchestrator.export.targets import exporter_for
from uqsweep.orchestrator.export.writing import CARD_FILE, Export, Novelty
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.storage.outputs import require_new_folder
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult

if TYPE_CHECKING:  # it imports torch, which the rest of the API does without
    from uqsweep.orchestrator.export.inference import Predictions


def export(
    run: AnyPath,
    out: AnyPath,
    *,
    method: str | None = None,
    arch: str | None = None,
    variant: str | None = None,
    task: str | None = None,
    seed: int | None = None,
    fold: int | None = None,
    priority: str | None = None,
    margin: float | None = None,
    calibrated: bool = True,
    coverage: float = Promises.coverage,
    per_class: bool = Promises.per_class,
    target_error: float = Promises.target_error,
    assurance: float = Promises.assurance,
    familiar: float = Promises.familiar,
    target_sensitivity: float | None = None,
    threshold: float | None = None,
    max_width: float | None = None,
    min_dice: float = Promises.min_dice,
    onnx: bool = False,
    include_training_data: bool = False,
    store: AnyPath = "",
) -> Path:
    """Write a trial's model, by default the recommended one. Returns the path of its card.

    `method`, `arch`, `variant`, `task`, `seed` and `fold` narrow the choice, and `calibrated`
    applies the temperature. Its threshold favours a rare class, unless `priority` is "accuracy".
    A binary or multi-label model takes a `threshold`, or a `target_sensitivity` to reach.

    Conformal sets hold the true class for `coverage` of each class, or without `per_class` of all
    images. With probability `assurance`, at most `target_error` of the answered images are wrong.
    Images beyond the `familiar` quantile of novelty are referred. All this assumes that new images
    are like the calibration images.

    A regression's intervals hold the label for `coverage` of images, and one that is `max_width`
    wide, in the label's unit, is referred. A segmentation's outer masks hold `coverage` of the true
    pixels on average, and an outline whose Dice is expected to be under `min_dice` is referred.

    `onnx` adds `model.onnx`. A model that holds features of the training images needs
    `include_training_data`. `store` says where the run's fits are, if they have moved.
    """
    folder = RunFolder.existing(Path(run))
    promises = Promises(
        *(coverage, per_class, target_error, assurance, familiar, target_sensitivity),
        *(max_width, min_dice),
    )
    require_new_folder(Path(out))
    if priority == "unseen":
        raise InputError(
            "`orchestrate recommend RUN --priority unseen` prints the command that exports its "
            "choice. Run that."
        )
    task = task_with_operating_point(folder, task, threshold, target_sensitivity)
    evidence = recommendation.evidence_for(folder, priority, task)
    exporter = exporter_for(evidence.task, evidence.classes)
    require_meaningful(promises, exporter)
    trial = choose_trial(
        evidence, Wanted(method, arch, variant, seed, fold, calibrated), priority, margin
    )
    usual = recommendation.threshold_for(evidence, evidence.criteria.metric_for(priority), trial)
    chosen = exporter.threshold(threshold) if threshold else usual
    stores = partial(store_with, folder, url=str(store))
    novelty = _novelty_of(folder, trial, stores(trial.fit).url)
    asked = Export(folder, trial, novelty, chosen, promises, include_training_data, onnx)
    asked.write(stores, Path(out))
    return Path(out) / CARD_FILE


def _novelty_of(run: RunFolder, trial: TrialResult, store_url: str) -> Novelty:
    if key := trial.details.get("novelty_fit"):
        return Novelty(key)
    from uqsweep.orchestrator.sweep.late_novelty import late_novelty

    try:
        return Novelty(*late_novelty(run, trial, store_url))
    except InputError:
        return Novelty(
            "",
            why_none="It does not notice unfamiliar images. Its run has no novelty scores, and "
            "they could not be added without the run's images, plugins and store as they were. "
            "Export it again where `orchestrate sweep --config RUN/config.yaml --out RUN` works.",
        )


def predict(
    model: AnyPath,
    images: Any,
    *,
    plugins: Sequence[AnyPath] = (),
    skip_unreadable: bool = False,
) -> pd.DataFrame:
    """A row for each image, with whether and why to refer it.

    `images` are files and folders, or are in memory, in any form that `sweep` takes.
    An unreadable file gets a row too, or with `skip_unreadable` a line in `attrs["skipped"]`.
    `attrs["caveats"]` lists what the model cannot promise, and each is also a warning.
    For masks, each `outline` has `mask`, `outer`, `aleatoric` and `epistemic`, at the image's size.
    """
    chunks = predictions(model, images, plugins=plugins, skip_unreadable=skip_unreadable)
    for caveat in chunks.model.caveats:
        warnings.warn(caveat, stacklevel=2)
    table = pd.concat(iter(chunks), ignore_index=True)
    table.attrs = {
        "skipped": chunks.skipped,
        "set_aside": chunks.set_aside,
        "caveats": chunks.model.caveats,
    }
    return table


def predictions(
    model: AnyPath,
    images: Any,
    *,
    plugins: Sequence[AnyPath] = (),
    skip_unreadable: bool = False,
) -> "Predictions":
    """As `predict`, in bounded memory: iterate over it for a DataFrame a chunk of images."""
    from uqsweep.methods.core.plugins import PluginFile, load_plugins
    from uqsweep.orchestrator.export.feature_rows import FeaturePredictions
    from uqsweep.orchestrator.export.inference import Predictions
    from uqsweep.orchestrator.export.model import Model

    load_plugins([PluginFile.read(Path(file)) for file in plugins])
    opened, (paths, prefix) = Model.open(Path(model)), image_paths(images)
    kind = FeaturePredictions if opened.features else Predictions
    return kind(opened, paths, skip_unreadable, prefix)
