"""The metrics of every candidate in one task, with intervals and paired comparisons."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.orchestrator.comparison.candidates import Candidate, candidates_in
from uqsweep.orchestrator.comparison.measures import Interval, Measure, Outcome, Sample
from uqsweep.orchestrator.comparison.pairing import PairedPredictions
from uqsweep.orchestrator.comparison.statistics import (
    Estimate,
    Replicates,
    SeedNoise,
    overlap_factor,
    significant,
)
from uqsweep.orchestrator.comparison.targets import criteria_for
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.metrics import set_metrics
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.referral import Cases, Promises, default_sets
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.scoring.uncertainty import uncertainty_metrics
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult

UNDECIDED = "not shown to differ"
_KEPT_BYTES = 250_000_000  # predictions beyond this are read again when they are needed


class Evidence:
    """Every finished candidate of one task and test set, scored on shared bootstrap resamples.

    Predictions are paired by image, and a seed's folds are scored as one set of images. Trials
    whose images differ raise an `InputError`.
    """

    def __init__(self, run: RunFolder, task: str, test_set: str = "test") -> None:
        self.run, self.task, self.test_set = run, task, test_set
        self.target, self.criteria = target_for(task), criteria_for(task)
        self.records = candidates_in(run.index, task, test_set)
        reference = next(folds for r in self.records.values() for folds in r.seeds.values())
        # By fold, the reader that gives every trial's predictions in one order of images.
        self.paired = {trial.id.fold: PairedPredictions(run, trial) for trial in reference}
        self._rules: dict[str, Any] = {}
        self._kept: dict[str, Predicted] = {}
        self._outcomes: dict[tuple[str, str, bool], Outcome] = {}
        # Each result is computed when it is first asked for, and lives as long as this object.
        for name in ("images", "sample", "threshold", "replicates", "means", "_seed_noise"):
            setattr(self, name, cache(getattr(self, name)))

    @cached_property
    def classes(self) -> list[str]:
        """The outputs' names, in the order of their columns."""
        return next(iter(self.paired.values())).classes

    @cached_property
    def _main(self) -> "Evidence":
        return Evidence(self.run, self.task)

    @property
    def unscaled(self) -> list[Candidate]:
        """The candidates without temperature scaling."""
        return [candidate for candidate in self.records if not candidate.is_scaled]

    @property
    def scaled(self) -> list[Candidate]:
        """The candidates with temperature scaling, which is how they are exported."""
        return [candidate for candidate in self.records if candidate.is_scaled]

    def threshold(self, fold: int) -> Threshold:
        """The default threshold of a fold's models."""
        counts = self.run.training_counts(fold) or self.target.counts(
            self.paired[fold].images_in("validation")["label"], self.classes
        )
        return self.target.threshold(counts, self.classes)

    def threshold_of(self, trial: TrialResult) -> Threshold:
        """A trial's default threshold. A model trained with class weights needs no correction."""
        if trial.details.get("class_weighted"):
            return self.target.plain_threshold(self.classes)
        return self.threshold(trial.id.fold)

    def images(self, split: str, unseen: bool = False) -> pd.DataFrame:
        """All folds' images in a split, in the order of `outcomes`, with a `fold` column.

        Those of classes that the models do not know are left out unless `unseen` is set.
        """
        rows = pd.concat(p.images_in(split).assign(fold=fold) for fold, p in self.paired.items())
        return rows if unseen else rows[~self.target.is_unseen(rows["label"], self.classes)]

    def sample(self, split: str, unseen: bool = False) -> Sample:
        """The same images, ready for resampling."""
        rows, folds = self.images(split, unseen), len(self.paired)
        labels = self.target.labels(rows["label"], self.classes)
        overlap = 1.0 if self.test_set.startswith("external:") else overlap_factor(folds)
        return self.criteria.sample(rows["group"].to_numpy(), labels, len(self.classes), overlap)

    def outcomes(
        self, candidate: Candidate, split: str = "test", unseen: bool = False, metric: str = ""
    ) -> list[Outcome]:
        """What each of the candidate's seeds said of `images`, or only what a `metric` reads."""
        ruled = not metric or self.criteria.needs_rule(metric)
        seeds = (
            Outcome.joined([self.outcome(trial, split, ruled) for trial in folds])
            for folds in self.records[candidate].seeds.values()
        )
        return [outcome if unseen else self.criteria.known(outcome) for outcome in seeds]

    def outcome(self, trial: TrialResult, split: str, ruled: bool = True) -> Outcome:
        """What one trial said of its fold's images, deciding and referring as its export would."""
        # Referrals are only ever judged on test images, and calibrating a rule takes time.
        ruled = split == "test" and ruled
        if kept := self._outcomes.get((trial.predictions, split, ruled)):
            return kept
        decided = self.decisions(trial) if ruled else None
        thresholds = self.threshold_of(trial), self.target.plain_threshold(self.classes)
        outcome = self.criteria.outcome(self.predicted(trial), split, *thresholds, decided)
        if trial.predictions in self._kept:
            self._outcomes[trial.predictions, split, ruled] = outcome
        return outcome

    def cases(self, trial: TrialResult, split: str) -> Cases:
        """What the decision rule reads of one trial's images in a split."""
        return Cases.of(self.predicted(trial), self.paired[trial.id.fold].group_numbers, split)

    def rule(self, trial: TrialResult) -> Any:
        """The rule of the trial's default export."""
        if self.test_set != "test":  # only the main test set has calibration images
            twin = self.run.index.trials[trial.id._replace(test_set="test").slug]
            return self._main.rule(twin)
        if trial.predictions not in self._rules:
            calibration, validation = (self.cases(trial, s) for s in ("calibration", "validation"))
            self._rules[trial.predictions] = self.target.rule(
                calibration, validation, self.threshold_of(trial), Promises()
            )
        return self._rules[trial.predictions]

    def decisions(self, trial: TrialResult) -> Any:
        """What the trial's default export would decide on its test images."""
        return self.rule(trial).apply(*self.cases(trial, "test")[:3])

    def has(self, metric: str, split: str = "test") -> bool:
        """Whether this split's images allow the metric; `ood_auroc` needs unseen classes."""
        is_scored = not self.target.only_detects or metric == "ood_auroc"
        return is_scored and self.sample(split, True).has(metric)

    @property
    def measures(self) -> Mapping[str, Measure]:
        """The metrics of the task's kind of label, by name."""
        return self.sample("test").measures

    def text(self, candidate: Candidate, metric: str) -> str:
        """The `interval` as a table shows it."""
        return format(self.interval(candidate, metric), self.sample("test").form(metric))

    def replicates(self, candidate: Candidate, metric: str, split: str) -> Replicates:
        """The candidate's metric for each seed and resample."""
        unseen = metric == "ood_auroc"
        return self.sample(split, unseen).replicates(
            metric, self.outcomes(candidate, split, unseen, metric)
        )

    def value(self, candidate: Candidate, metric: str, split: str = "test") -> float:
        """The candidate's metric as a mean over its seeds."""
        return float(self.replicates(candidate, metric, split)[:, 0].mean())

    def interval(self, candidate: Candidate, metric: str) -> Interval:
        """The test metric with its approximate 95% interval; see `Sample.interval`."""
        unseen = metric == "ood_auroc"
        seeds = self.outcomes(candidate, "test", unseen, metric)
        replicates = partial(self.replicates, candidate, metric, "test")
        return self.sample("test", unseen).interval(metric, seeds, replicates)

    def means(self, candidate: Candidate) -> dict[str, float]:
        """A classifier's `uncertainty_metrics` and those of its sets, as means over its seeds."""
        seeds = [
            uncertainty_metrics([self.predicted(trial) for trial in folds], self.task)
            | self._set_metrics(folds)
            for folds in self.records[candidate].seeds.values()
        ]
        return {name: float(np.mean([seed[name] for seed in seeds])) for name in seeds[0]}

    def spread_parts(self, candidate: Candidate) -> dict[str, np.ndarray]:
        """The `aleatoric` and `epistemic` columns of its predictions, as seeds × test images."""
        seeds = [
            list(map(self.predicted, folds)) for folds in self.records[candidate].seeds.values()
        ]
        return {
            part: np.array(
                [np.hstack([getattr(f, part)[f.rows("test")] for f in folds]) for folds in seeds]
            )
            for part in ("aleatoric", "epistemic")
        }

    def difference(self, a: Candidate, b: Candidate, metric: str, split: str = "test") -> Estimate:
        """The metric of `a` minus that of `b`, paired by image and by seed.

        Only seeds that both have are used. If they share none, their means are subtracted, and the
        result does not cover training variance.
        """
        shared = self.records[a].seeds.keys() & self.records[b].seeds.keys()
        first, second = (
            self.replicates(c, metric, split)[[s in shared for s in self.records[c].seeds]]
            if shared
            else self.replicates(c, metric, split).mean(0, keepdims=True)
            for c in (a, b)
        )
        size = self.sample(split, metric == "ood_auroc").size(metric)
        if self.measures[metric].in_unit:
            size = size._replace(unit=float(first[:, 0].mean() + second[:, 0].mean()) / 2)
        return self._seed_noise(metric, split, b.is_scaled).difference(first, second, size)

    def ranked(self, metric: str, among: Iterable[Candidate] | None = None) -> list[Candidate]:
        """Candidates from best to worst on validation images, the lower NLL first in a tie.

        One that failed on some seed comes after all that did not.
        """

        def standing(candidate: Candidate) -> tuple[bool, float, float]:
            # Rounded, so that equal means tie whatever order they were summed in.
            value = round(
                self.measures[metric].sign * self.value(candidate, metric, "validation"), 12
            )
            nll = 0.0 if self.target.only_detects else self.value(candidate, "nll", "validation")
            failed = not self.records[candidate].is_reliable
            return failed, math.inf if math.isnan(value) else -value, nll

        return sorted(self.records if among is None else among, key=standing)

    def verdicts(self, metric: str, among: Iterable[Candidate]) -> dict[Candidate, str]:
        """Call each candidate "leader", or on test images "better", "worse" or `UNDECIDED`.

        The leader is chosen on validation images, since choosing it on test images would bias the
        tests. The chance of any false "better" or "worse" in one call is as `significant` states.
        `UNDECIDED` is no evidence of being equal.
        """
        leader, *others = self.ranked(metric, among)
        gaps = [self.difference(other, leader, metric) for other in others]
        verdicts = {leader: "leader"}
        for other, gap, shown in zip(others, gaps, significant(gaps), strict=True):
            ahead = gap.value * self.measures[metric].sign > 0
            verdicts[other] = ("better" if ahead else "worse") if shown else UNDECIDED
        return verdicts

    def _set_metrics(self, folds: list[TrialResult]) -> dict[str, float]:
        sets = np.concatenate(list(map(self._sets, folds)))
        labels = self.sample("test", True).labels
        return set_metrics(sets[labels >= 0], labels[labels >= 0]) if labels.max() >= 0 else {}

    def _sets(self, trial: TrialResult) -> np.ndarray:
        if self.test_set != "test":
            return self.decisions(trial).sets
        tested = self.predicted(trial).in_split("test")
        return default_sets(self.cases(trial, "calibration"), tested.probabilities)

    def _seed_noise(self, metric: str, split: str, scaled: bool) -> SeedNoise:
        family = self.scaled if scaled else self.unscaled
        return SeedNoise.of(self.replicates(c, metric, split)[:, 0] for c in family)

    def predicted(self, trial: TrialResult) -> Predicted:
        """A trial's predictions, in the order of its fold's images."""
        if (found := self._kept.get(trial.predictions)) is None:
            found = self.paired[trial.id.fold].read(trial)
            each = found.scored.probabilities.nbytes + 2 * found.aleatoric.nbytes
            if each * len(self._kept) < _KEPT_BYTES:
                self._kept[trial.predictions] = found
        return found
