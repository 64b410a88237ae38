"""Write one trial's model as a folder that needs neither the run nor its store."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from uqsweep.data.errors import InputError, unknown
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import recommend
from uqsweep.orchestrator.export.card import model_card
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.planning.trial_id import unscaled_variant
from uqsweep.orchestrator.report.advice import which_model
from uqsweep.orchestrator.scoring.calibration import conformal_cutoffs, referral_threshold
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult
from uqsweep.orchestrator.storage.store import Store

CARD_FILE = "MODEL_CARD.md"
# From a job's key to a store that holds its result.
StoreWith = Callable[[str], Store]
Option = TypeVar("Option")


@dataclass(frozen=True)
class Promises:
    """What the user asks of an exported model's conformal sets and referrals.

    `coverage` is the share of images whose set should hold the true class, within each class if
    `per_class`. `target_error` is the error rate allowed among images that are not referred.
    """

    coverage: float
    per_class: bool
    target_error: float

    def __post_init__(self) -> None:
        if not (0 < self.coverage < 1 and 0 < self.target_error < 1):
            raise InputError("--coverage and --target-error are shares between 0 and 1, as in 0.9.")


@dataclass(frozen=True)
class Wanted:
    """Which trial to export. A name that is None is left to the recommendation."""

    method: str | None
    arch: str | None
    variant: str | None
    seed: int | None
    fold: int | None
    calibrated: bool


def choose_trial(evidence: Evidence, wanted: Wanted, priority: str, margin: float) -> TrialResult:
    """The recommended trial among the wanted ones. One that is unfit must be asked for by name."""
    names = {"method": wanted.method, "arch": wanted.arch}
    names["variant"] = wanted.variant and unscaled_variant(wanted.variant)
    # What is exported is what is judged. Only for calibration may an unscaled model win.
    either = wanted.calibrated and priority == "calibration" and not wanted.method
    candidates = evidence.scaled if wanted.calibrated else evidence.unscaled
    candidates = list(evidence.records) if either else candidates
    for field, value in names.items():
        valid = sorted({getattr(candidate.unscaled, field) for candidate in candidates})
        if value is not None and value not in valid:
            raise unknown(f"finished {field}", value, valid)
        candidates = [c for c in candidates if value in (None, getattr(c.unscaled, field))]
    found = recommend(evidence, priority, margin, among=candidates)
    if found.fault and not wanted.method:
        raise InputError(
            f"{which_model(found)} To export it all the same, pass --method {found.choice.method}."
        )
    # The default is the first seed and fold. Picking the best would overstate its test metrics.
    folds = _picked("seed", evidence.records[found.choice].seeds, wanted.seed)
    if wanted.fold is not None and not evidence.run.index.folds:
        raise InputError("This run has no folds. Leave out --fold.")
    return _picked("fold", {trial.id.fold: trial for trial in folds}, wanted.fold)


def _picked(kind: str, options: Mapping[int, Option], number: int | None) -> Option:
    if number is not None and number not in options:
        raise unknown(f"finished {kind}", str(number), map(str, options))
    return options[min(options) if number is None else number]


def export_trial(
    run: RunFolder,
    trial: TrialResult,
    threshold: Threshold,
    store_with: StoreWith,
    out: Path,
    promises: Promises,
    with_training_data: bool,
) -> None:
    """Calibrate the trial's decision rule on calibration images and write its model to `out`.

    The folder appears whole or not at all. A fit that holds features of the training images is
    refused unless `with_training_data` is set.
    """
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} already exists. Pass a new or empty --out.")
    predicted = Predicted.read(run, trial)
    known = predicted.in_split("calibration")
    confidence, correct = known.confidence(threshold), known.hits(threshold)
    cutoffs = conformal_cutoffs(*known, promises.coverage, promises.per_class)
    description = Description(
        decoder=run.index.decoder,
        task=trial.id.task,
        classes=predicted.classes,
        fit=trial.fit,
        temperature=trial.details["temperature"],
        threshold=list(threshold) if isinstance(threshold, Sequence) else threshold,
        conformal_cutoffs=cutoffs.tolist(),
        referral_threshold=referral_threshold(confidence, correct, promises.target_error),
        **vars(promises),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=out.parent, prefix=".export-"))
    try:
        target = Store(str(partial / "store"))
        target.initialise()
        _copy_fit(store_with, target, trial.fit, with_training_data)
        (partial / "model.json").write_text(description.model_dump_json(indent=1), "utf-8")
        card = model_card(run, trial, description, target.record(trial.fit))
        (partial / CARD_FILE).write_text(card, "utf-8")
        partial.replace(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _copy_fit(store_with: StoreWith, target: Store, key: str, with_training_data: bool) -> None:
    if key in target.finished():
        return
    source = store_with(key)
    record = source.record(key)
    if record.embeds_training_data and not with_training_data:
        raise InputError(
            f"A {record.method} model holds features of the training images. Pass "
            "--include-training-data if they may be shared, or choose another --method."
        )
    if (weights := record.encoder_file) and not target.exists(weights):
        target.write(weights, source.read(weights))
    for parent in record.needs:
        _copy_fit(store_with, target, parent, with_training_data)
    files = {part: file for part, file in record.files.items() if not part.startswith("training_")}
    for file in files.values():
        target.write(file, source.read(file))
    target.commit(key, record.model_copy(update={"files": files}))
