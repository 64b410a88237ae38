"""What is sent about a trial. Free text, which could hold a path or a class name, never is."""

import re
from typing import Any

from uqsweep.data.digest import digest
from uqsweep.orchestrator.planning.jobs import FitJob, lineage
from uqsweep.orchestrator.planning.plan import Trial
from uqsweep.orchestrator.planning.trial_id import SCALED, TrialId, is_scaled
from uqsweep.orchestrator.storage.run_index import TrialResult

_PLAIN_WORD = re.compile(r"[a-z_]{1,20}")
_PLAIN_VARIANT = re.compile(r"[\w.=,+-]+")


def run_id(sweep_id: str, trial: TrialId) -> str:
    """The id of a trial's W&B run, which all its test sets share."""
    return digest(sweep_id, trial._replace(test_set="").identifying)[:16]


def run_name(trial: TrialId) -> str:
    """The name that W&B shows for a trial's run."""
    variant = [] if trial.variant == "base" else [plain_variant(trial.variant)]
    fold = [f"fold {trial.fold}"] if trial.fold else []
    return " ".join([trial.task, trial.method, *variant, trial.arch, f"seed {trial.seed}", *fold])


def plain_variant(variant: str) -> str:
    """The variant's name, or a hash of it if it has characters that a path could have."""
    return variant if _PLAIN_VARIANT.fullmatch(variant) else f"variant-{digest(variant)[:6]}"


def run_config(trial: Trial) -> dict[str, Any]:
    """A trial's identity and its fits' settings, keeping only numbers and plain words."""
    config: dict[str, Any] = trial.id._asdict() | {"variant": plain_variant(trial.id.variant)}
    del config["test_set"]
    config["image_size"] = trial.fit.problem.image_size
    for fit in lineage(trial.fit):
        config.setdefault("settings", {})[fit.method] = {
            key: value
            for key, value in fit.settings.items()
            if isinstance(value, int | float) or _PLAIN_WORD.fullmatch(str(value))
        }
    return config


def curve_prefix(trial: Trial, fit: FitJob) -> str:
    """The prefix of a fit's curves: none for the trial's own, and such as `sgd/` for a parent's."""
    if fit.key == trial.fit.key:
        return ""
    namesakes = [job.key for job in lineage(trial.fit) if job.method == fit.method]
    position = namesakes.index(fit.key)
    return f"{fit.method}-{position}/" if position else f"{fit.method}/"


def result_metrics(result: TrialResult) -> dict[str, Any]:
    """A result's numbers by their W&B names.

    A binary metric ends in its threshold, as in `accuracy@0.5`. Other test sets and temperature
    scaling add a prefix.
    """
    test_set = result.id.test_set
    # An external set's name is that of the user's folder, so only its hash is sent.
    prefix = "" if test_set == "test" else f"{re.sub('^external.*', _anonymous, test_set)}/"
    prefix += f"{SCALED}/" if is_scaled(result.id.variant) else ""
    metrics: dict[str, Any] = {"status": result.status, "reason": result.error}
    metrics |= {k: v for k, v in result.details.items() if isinstance(v, int | float)}
    for scores in result.scores:
        suffix = f"@{scores['threshold']:g}" if scores.get("threshold") else ""
        metrics |= {k + suffix: v for k, v in scores.items() if v is not None and k != "threshold"}
    return {prefix + name: value for name, value in metrics.items()}


def _anonymous(match: re.Match[str]) -> str:
    return f"external-{digest(match[0])[:6]}"
