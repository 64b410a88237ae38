"""Which of a run's trials to export."""

from collections.abc import Mapping
from dataclasses import dataclass

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.kinds import MULTILABEL
from uqsweep.orchestrator.comparison.candidates import candidates_in
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.imports import require_weights
from uqsweep.orchestrator.comparison.recommendation import recommend
from uqsweep.orchestrator.export.targets import Exporter
from uqsweep.orchestrator.planning.trial_id import unscaled_variant
from uqsweep.orchestrator.report.advice import which_model
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult

_WITH_POSITIVES = ("binary", MULTILABEL)  # the tasks whose threshold is one probability


@dataclass(frozen=True)
class Wanted:
    """Which trial to export. A name that is None is left to the recommendation."""

    method: str | None
    arch: str | None
    variant: str | None
    seed: int | None
    fold: int | None
    calibrated: bool


def task_with_operating_point(
    run: RunFolder, task: str | None, threshold: float | None, sensitivity: float | None
) -> str | None:
    """The task to export. A threshold or a target sensitivity narrows the choice."""
    if threshold is None and sensitivity is None:
        return task
    if threshold is not None and sensitivity is not None:
        raise InputError("--target-sensitivity chooses the threshold. Pass it or --threshold.")
    if threshold is not None and not 0 < threshold < 1:
        raise InputError("--threshold is a probability between 0 and 1, as in 0.3.")
    finished = [t for t in _WITH_POSITIVES if candidates_in(run.index, t, "test")]
    if not finished or task not in (None, *finished):
        raise InputError(
            "--threshold and --target-sensitivity need a model with one positive class, or with "
            "several labels. For classes, sweep with --tasks binary --binary NEGATIVE,POSITIVE if "
            "you have not, and export that task."
        )
    return task or finished[0]


def require_meaningful(promises: Promises, exporter: Exporter) -> None:
    """Refuse an option that the model's kind of label would ignore."""
    for name in exporter.unused_promises:
        if getattr(promises, name) != getattr(Promises, name):
            flag = "marginal" if name == "per_class" else name.replace("_", "-")
            raise InputError(f"--{flag} means nothing in the {exporter.task} task. Leave it out.")


def choose_trial(
    evidence: Evidence, wanted: Wanted, priority: str | None, margin: float | None
) -> TrialResult:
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
    require_weights(evidence, found.choice)
    if found.fault and not wanted.method:
        raise InputError(
            f"{which_model(found)} To export it all the same, pass --method {found.choice.method}."
        )
    # The default is the first seed and fold. Picking the best would overstate its test metrics.
    folds = _picked("seed", evidence.records[found.choice].seeds, wanted.seed)
    if wanted.fold is not None and not evidence.run.index.folds:
        raise InputError("This run has no folds. Leave out --fold.")
    return _picked("fold", {trial.id.fold: trial for trial in folds}, wanted.fold)


def _picked[Option](kind: str, options: Mapping[int, Option], number: int | None) -> Option:
    if number is not None and number not in options:
        raise unknown(f"finished {kind}", str(number), map(str, options))
    return options[min(options) if number is None else number]
