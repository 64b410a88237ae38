"""Which method to use. The choice reads validation images only."""

import math
from dataclasses import dataclass

from uqsweep.data.errors import InputError, unknown
from uqsweep.orchestrator.comparison.aggregation import PIXELS
from uqsweep.orchestrator.comparison.evidence import Candidate, CandidateResults, Evidence
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.terminal import duration_text

# The metric that judges each priority.
PRIORITIES = {"accuracy": "accuracy", "calibration": "nll", "unseen": "ood_auroc"}
METRIC_NAMES = {"accuracy": "accuracy", "nll": "NLL", "ece": "ECE", "ood_auroc": "AUROC"}


@dataclass(frozen=True)
class Recommendation:
    """The candidate to use, and the best on validation images. Its text explains the choice."""

    evidence: Evidence
    metric: str
    choice: Candidate
    leader: Candidate
    tied: int  # how many candidates are within one standard error of the leader, itself included

    def __str__(self) -> str:
        evidence, record = self.evidence, self.evidence.records[self.choice]
        name = METRIC_NAMES[self.metric]
        ours, best = (
            evidence.estimate(c, self.metric, "validation").value
            for c in (self.choice, self.leader)
        )
        why = f"It has the best validation {name}, {ours:.3f}"
        if self.choice != self.leader:
            why = (
                f"It is the cheapest of the {self.tied} methods within one standard error of the "
                f"best validation {name} ({ours:.3f} against {best:.3f} for {self.leader})"
            )
        shown = dict.fromkeys(
            [self.metric, *(() if evidence.task == "ood" else ("accuracy", "nll"))]
        )
        scores = "; ".join(
            f"{METRIC_NAMES[m]} {interval_text(evidence, self.choice, m)}" for m in shown
        )
        caveat = " With one seed, the intervals do not cover training variance."
        return (
            f"Use {self.choice} for the {evidence.task} task. {_explained(self.choice, record)} "
            f"{why}. On test images, with 95% intervals: {scores}. It trains in "
            f"{duration_text(record.detail('fit_seconds'))} and predicts an image in "
            f"{record.predict_ms:.2g} ms." + (caveat if len(record.trials) < 2 else "")
        )


def recommend(
    evidence: Evidence,
    priority: str = "accuracy",
    max_train_seconds: float | None = None,
    max_predict_ms: float | None = None,
    among: list[Candidate] | None = None,
) -> Recommendation:
    """The cheapest candidate within the limits and within one standard error of the leader.

    Both the leader and the paired standard error come from validation images, so the choice does
    not bias its test metrics. This is a rule of thumb: it does not guarantee that the choice is as
    good as the best.
    """
    metric, records = PRIORITIES[priority], evidence.records
    # A temperature changes no predicted class, so scaled variants compete only on NLL.
    candidates = among or (list(records) if metric == "nll" else evidence.unscaled)
    allowed = [
        candidate
        for candidate in candidates
        if records[candidate].detail("fit_seconds") <= _limit(max_train_seconds)
        and records[candidate].predict_ms <= _limit(max_predict_ms)
    ]
    if not allowed:
        train = min(records[c].detail("fit_seconds") for c in candidates)
        predict = min(records[c].predict_ms for c in candidates)
        raise InputError(
            f"No method meets those limits. The quickest trains in {train:.3g} s, and the quickest "
            f"predicts in {predict:.3g} ms an image. Raise a limit."
        )
    leader, *others = evidence.ranked(metric, allowed)
    # One standard error, because with few images a significance test would tie far worse methods.
    tied = [leader] + [
        other
        for other in filter(evidence.is_reliable, others)
        if abs((gap := evidence.difference(other, leader, metric, "validation")).value)
        <= gap.standard_error
    ]
    choice = min(tied, key=lambda candidate: records[candidate].seconds)
    return Recommendation(evidence, metric, choice, leader, len(tied))


def evidence_for(run: RunFolder, priority: str, task: str | None) -> Evidence:
    """The evidence that judges `priority`, or an `InputError` if the run cannot judge it.

    Without a `task` it is multiclass, or binary if no multiclass trial has finished. The priority
    "unseen" always uses the ood task.
    """
    if priority not in PRIORITIES:
        raise unknown("priority", priority, PRIORITIES)
    finished = {trial.id.task for trial in run.index.finished}
    usual = "binary" if finished and "multiclass" not in finished else "multiclass"
    if task not in (None, "multiclass", "binary"):
        raise unknown("task", str(task), ["multiclass", "binary"])
    task = "ood" if priority == "unseen" else task or usual
    if task not in finished:
        raise InputError(f"{run.path} has no finished {task} trial. Sweep with --tasks {task}.")
    evidence = Evidence(run, task)
    if not evidence.has(PRIORITIES[priority], "validation"):
        raise InputError(f"The validation images cannot judge {priority}. Add some of each class.")
    return evidence


def interval_text(evidence: Evidence, candidate: Candidate, metric: str) -> str:
    """A test metric and its 95% interval as text, such as "0.840 [0.804, 0.876]"."""
    value, low, high = evidence.interval(candidate, metric)
    return f"{value:.3f}" + ("" if math.isnan(low + high) else f" [{low:.3f}, {high:.3f}]")


def _explained(candidate: Candidate, record: CandidateResults) -> str:
    name = record.trials[0].details["summary"].partition(":")[0].rstrip(".")
    source = f"with the {candidate.arch} network"
    if record.detail("classical"):
        source = (
            "on the pixels"
            if candidate.arch == PIXELS
            else f"on the {candidate.arch} network's features"
        )
    return f"({name}, {source}.)"


def _limit(given: float | None) -> float:
    return math.inf if given is None else given
