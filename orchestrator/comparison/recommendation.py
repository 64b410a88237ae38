"""Which method to use. The choice reads validation images only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqsweep.data.errors import InputError, unknown
from uqsweep.orchestrator.comparison.candidates import Candidate, candidates_in
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.measures import Interval, Outcome
from uqsweep.orchestrator.comparison.statistics import Estimate
from uqsweep.orchestrator.comparison.targets import PRIORITIES, criteria_for
from uqsweep.orchestrator.config.settings import TASKS
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult

MARGIN = 0.01  # one point of accuracy
RELATIVE_MARGIN = 0.02  # of the leader's error, for a metric in the label's unit
CHEAPER = 0.5  # a smaller saving than this share of the work is not worth any loss
_LEAST_TO_MISS = 3  # a sensitivity of 0.8 misses three cases in a row under 1% of the time


@dataclass(frozen=True)
class Recommendation:
    """The candidate to use, and what the validation images say of the others."""

    evidence: Evidence
    metric: str
    margin: float
    choice: Candidate
    considered: list[Candidate]  # all within the limits
    ranked: list[Candidate]  # those that could be chosen, the leader first

    @property
    def leader(self) -> Candidate:
        """The best on validation images of those that could be chosen."""
        return self.ranked[0]

    @property
    def passed_over(self) -> Candidate | None:
        """One that beat the leader on validation images, but could not be chosen."""

        def score(candidate: Candidate) -> float:
            value = self.evidence.value(candidate, self.metric, "validation")
            return round(self.evidence.measures[self.metric].sign * value, 12)

        best = max(self.considered, key=score)
        return best if score(best) > score(self.leader) else None

    @cached_property
    def fault(self) -> str:
        """Why even the choice is unfit for use, as words that follow its name. Usually empty."""
        return _fault(self.evidence, self.evidence.records[self.choice].first, self.metric)

    @cached_property
    def open_gaps(self) -> list[Estimate]:
        """The leader's validation leads over those shown neither worse nor within the margin."""
        gaps = (_shortfall(self.evidence, c, self.leader, self.metric) for c in self.ranked[1:])
        return [
            gap
            for gap in gaps
            if gap.value - gap.one_sided_reach <= 0
            and gap.value + gap.one_sided_reach > self.margin
        ]

    @property
    def growth_needed(self) -> float:
        """About how many times the validation cases would settle half of `open_gaps`.

        It assumes that the observed leads are the true ones, and that the uncertainty shrinks with
        the root of the number of cases. Noise between seeds does not, so it may need seeds too.
        """
        return float(
            np.median(
                [
                    (
                        gap.one_sided_reach
                        / max(gap.value, self.margin - gap.value, gap.size.unit / 1e3)
                    )
                    ** 2
                    for gap in self.open_gaps
                ]
            )
        )

    def chosen_within_folds(self) -> Interval:
        """The test metric if each fold takes the leader on its own validation images alone.

        One fold's validation images are other folds' test images, so the choice on all of them
        flatters the chosen method. This figure is free of that.
        """
        evidence, unseen = self.evidence, self.metric == "ood_auroc"
        measure = evidence.measures[self.metric]
        rows, seeds = (
            evidence.images("validation", unseen),
            len(evidence.records[self.leader].seeds),
        )
        # Sorted by name, so that the other folds do not break ties.
        rivals = sorted(c for c in self.considered if len(evidence.records[c].seeds) == seeds)
        said = {c: evidence.outcomes(c, "validation", unseen) for c in rivals}
        pieces = []
        for position, fold in enumerate(evidence.paired):
            own = (rows["fold"] == fold).to_numpy()
            sample = evidence.sample("validation", unseen).among(own)
            scores = {
                c: measure.sign
                * sample.replicates(self.metric, [o.among(own) for o in said[c]])[:, 0].mean()
                for c in _eligible(evidence, rivals, self.metric, position)
            }
            tested = (evidence.images("test", unseen)["fold"] == fold).to_numpy()
            best = max(scores, key=scores.__getitem__)
            pieces.append([o.among(tested) for o in evidence.outcomes(best, "test", unseen)])
        joined = [Outcome.joined(folds) for folds in zip(*pieces, strict=True)]
        return evidence.sample("test", unseen).interval(self.metric, joined)


def recommend(
    evidence: Evidence,
    priority: str | None = None,
    margin: float | None = None,
    max_train_seconds: float | None = None,
    max_predict_ms: float | None = None,
    among: Sequence[Candidate] | None = None,
) -> Recommendation:
    """The leader on validation images, unless a much cheaper candidate is shown to be as good.

    "As good" is non-inferiority: the one-sided 95% bound on its shortfall is within `margin`. So
    each candidate that is worse by more than the margin passes at most about 5% of the time, under
    the assumptions of `Estimate`. Nothing guarantees that the leader is truly the best.

    Candidates that miss a whole class, or hold training data, are chosen only if all do. The
    default `priority` is the kind's first, and the default `margin` is `MARGIN`, or
    for an error `RELATIVE_MARGIN`.
    """
    metric, records = evidence.criteria.metric_for(priority), evidence.records
    if (in_unit := evidence.measures[metric].in_unit) and not 0 <= (margin or 0) < math.inf:
        raise InputError("--margin is a rise in the error, in the label's own unit, from 0 up.")
    if not in_unit and not 0 <= (margin or 0) < 1:
        raise InputError("--margin is a loss in the priority's metric, from 0 to 1, as in 0.01.")
    allowed = _within_limits(
        evidence, among or competing(evidence, priority), max_train_seconds, max_predict_ms
    )
    ranked = _eligible(evidence, evidence.ranked(metric, allowed), metric)
    leader = ranked[0]
    if margin is None:
        error = evidence.value(leader, metric, "validation")
        margin = float(f"{RELATIVE_MARGIN * error:.2g}") if in_unit else MARGIN
    as_good = [
        candidate
        for candidate in ranked[1:]
        if records[candidate].work <= CHEAPER * records[leader].work
        and (gap := _shortfall(evidence, candidate, leader, metric)).value + gap.one_sided_reach
        <= margin
    ]
    choice = min(as_good, key=lambda candidate: records[candidate].work, default=leader)
    return Recommendation(evidence, metric, margin, choice, allowed, ranked)


def competing(evidence: Evidence, priority: str | None) -> list[Candidate]:
    """The variants that a priority compares.

    A temperature moves images across a threshold other than 0.5, so priorities that use one judge
    the scaled models, which are the ones exported.
    """
    if priority == "calibration":
        return list(evidence.records)
    return evidence.unscaled if priority in ("accuracy", "unseen") else evidence.scaled


def threshold_for(evidence: Evidence, metric: str, trial: TrialResult) -> Threshold:
    """The threshold at which a trial is judged by this metric, and then exported."""
    if metric == "accuracy":
        return evidence.target.plain_threshold(evidence.classes)
    return evidence.threshold_of(trial)


def evidence_for(run: RunFolder, priority: str | None = None, task: str | None = None) -> Evidence:
    """The evidence that judges `priority`, or an `InputError` if the run cannot judge it.

    Without a `task` it is the first that has a finished trial: multiclass before binary. The
    priority "unseen" always uses the ood task.
    """
    if priority is not None and priority not in PRIORITIES:
        raise unknown("priority", priority, PRIORITIES)
    choices = [name for name in TASKS if not target_for(name).only_detects]
    if task is not None and task not in choices:
        raise unknown("task", str(task), choices)
    finished = [name for name in TASKS if candidates_in(run.index, name, "test")]
    planned = [trial.id.task for trial in run.index.trials.values()]
    usual = next(name for name in [*finished, *planned, *choices] if name in choices)
    if task and criteria_for(task) is not criteria_for(usual) and planned:
        raise InputError(f"{run.path} is a {criteria_for(usual).kind} run. Leave out --task.")
    metric = criteria_for(task or usual).metric_for(priority)
    task = "ood" if priority == "unseen" else task or usual
    if task not in finished:
        raise InputError(f"{run.path} has no finished {task} trial. Sweep with --tasks {task}.")
    evidence = Evidence(run, task)
    if not evidence.has(metric, "validation"):
        name = priority or next(iter(evidence.criteria.priorities))
        raise InputError(f"The validation images cannot judge {name}. Add some of each class.")
    return evidence


def _within_limits(
    evidence: Evidence, candidates: Sequence[Candidate], seconds: float | None, ms: float | None
) -> list[Candidate]:
    train = {c: evidence.records[c].detail("fit_seconds") for c in candidates}
    predict = {c: evidence.records[c].predict_ms for c in candidates}
    if seconds is None and ms is None:  # imported predictions have no costs, and meet no limit
        return list(candidates)
    if all(evidence.records[c].first.is_imported for c in candidates):
        raise InputError("The costs of imported predictions are not known. Drop the limits.")
    seconds, ms = (math.inf if limit is None else limit for limit in (seconds, ms))
    if not (allowed := [c for c in candidates if train[c] <= seconds and predict[c] <= ms]):
        quickest = np.nanmin([[*train.values()], [*predict.values()]], axis=1)
        raise InputError(
            f"No method meets those limits. The quickest trains in {quickest[0]:.3g} s, "
            f"and the quickest predicts in {quickest[1]:.3g} ms an image. Raise a limit."
        )
    return allowed


def _shortfall(evidence: Evidence, other: Candidate, leader: Candidate, metric: str) -> Estimate:
    """How much worse than the leader it is on validation images."""
    pair = (leader, other) if evidence.measures[metric].sign > 0 else (other, leader)
    return evidence.difference(*pair, metric, "validation")


def _eligible(
    evidence: Evidence, candidates: list[Candidate], metric: str, position: int = 0
) -> list[Candidate]:
    """Those that are fit to choose, judged by their first seed's fold at this position."""
    records = evidence.records
    trials = {c: next(iter(records[c].seeds.values()))[position] for c in candidates}
    # Each condition narrows the field, unless it would leave nobody.
    for condition in (
        lambda c: not _is_flat(evidence, trials[c], metric),
        lambda c: not _fault(evidence, trials[c], metric),
        lambda c: records[c].is_reliable,
        lambda c: not records[c].embeds_training_data,
        lambda c: not _missed(evidence, trials[c], metric, least=1),
    ):
        candidates = [*filter(condition, candidates)] or candidates
    return candidates


def _fault(evidence: Evidence, trial: TrialResult, metric: str) -> str:
    if missed := _missed(evidence, trial, metric, _LEAST_TO_MISS):
        return f"finds no validation image of {', '.join(missed[:5])}"
    if _is_flat(evidence, trial, metric):
        return "gives all validation images nearly the same answer"
    return ""


def _as_exported(evidence: Evidence, trial: TrialResult, metric: str) -> tuple[Outcome, Threshold]:
    """What the trial's export would say of its validation images, and its threshold."""
    return evidence.outcome(trial, "validation"), threshold_for(evidence, metric, trial)


def _missed(evidence: Evidence, trial: TrialResult, metric: str, least: int) -> list[str]:
    if evidence.target.only_detects:
        return []
    said = _as_exported(evidence, trial, metric)
    return evidence.criteria.missed(*said, evidence.classes, least)


def _is_flat(evidence: Evidence, trial: TrialResult, metric: str) -> bool:
    if evidence.target.only_detects:
        return False
    return evidence.criteria.is_flat(*_as_exported(evidence, trial, metric))
