"""The metrics of every candidate in one task, with intervals and paired comparisons."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uqsweep.orchestrator.comparison.pairing import PairedPredictions
from uqsweep.orchestrator.comparison.statistics import (
    LEVEL,
    Bootstrap,
    Estimate,
    holm,
    proportion_interval,
)
from uqsweep.orchestrator.planning.trial_id import is_scaled, scaled_variant, unscaled_variant
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import default_threshold
from uqsweep.orchestrator.scoring.predicted import Scored
from uqsweep.orchestrator.scoring.uncertainty import uncertainty_metrics
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult

# 1 where a higher value is better, and -1 where a lower one is.
HIGHER_IS_BETTER = {"accuracy": 1, "ood_auroc": 1, "nll": -1, "ece": -1}


class Candidate(NamedTuple):
    """What a user can choose: a method with its variant and architecture, over all seeds."""

    method: str
    variant: str
    arch: str

    @property
    def is_scaled(self) -> bool:
        """Whether temperature scaling is applied."""
        return is_scaled(self.variant)

    @property
    def scaled(self) -> "Candidate":
        """The same candidate with temperature scaling."""
        return self._replace(variant=scaled_variant(unscaled_variant(self.variant)))

    @property
    def unscaled(self) -> "Candidate":
        """The same candidate without temperature scaling."""
        return self._replace(variant=unscaled_variant(self.variant))

    def __str__(self) -> str:
        variant = "" if self.variant == "base" else f" ({self.variant})"
        return f"{self.method}{variant} on {self.arch}"


@dataclass
class CandidateResults:
    """One candidate's finished trials, one for each seed, and their metrics."""

    trials: list[TrialResult]
    replicates: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)  # by split, metric
    means: dict[str, float] = field(
        default_factory=dict
    )  # of `uncertainty_metrics`, over the seeds

    def detail(self, name: str) -> float:
        """The mean over seeds of one of the trials' details, such as `fit_seconds`."""
        return float(np.mean([trial.details[name] for trial in self.trials]))

    @property
    def predict_ms(self) -> float:
        """Milliseconds to predict one image."""
        return 1000 * self.detail("predict_seconds") / self.detail("predicted_images")

    @property
    def seconds(self) -> float:
        """The cost of one trial: seconds to train and predict."""
        return self.detail("fit_seconds") + self.detail("predict_seconds")


class Evidence:
    """Every finished candidate of one task and test set, scored on shared bootstrap resamples.

    Predictions are paired by image. Trials whose images differ raise an `InputError`.
    """

    def __init__(self, run: RunFolder, task: str, test_set: str = "test") -> None:
        self.run, self.task, self.test_set = run, task, test_set
        trials, self._failed = defaultdict(list), set()
        for trial in sorted(run.index.trials.values(), key=lambda trial: trial.id):
            if (trial.id.task, trial.id.test_set) == (task, test_set):
                candidate = Candidate(trial.id.method, trial.id.variant, trial.id.arch)
                if trial.status == "ok":
                    trials[candidate].append(trial)
                else:
                    self._failed.add(candidate)
        self._finished = [trial for found in trials.values() for trial in found]
        # By split, and by whether images of unseen classes are included.
        self._bootstraps: dict[tuple[str, bool], Bootstrap] = {}
        self.records = {candidate: self._read(found) for candidate, found in trials.items()}

    @cached_property
    def paired(self) -> PairedPredictions:
        """The reader that gives every trial's predictions in one order of images."""
        return PairedPredictions(self.run, self._finished[0])

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the probabilities' columns."""
        return self.paired.classes

    @property
    def threshold(self) -> float | None:
        """The threshold at which this task's decisions are judged; None unless it is binary."""
        return default_threshold(self.task)

    @property
    def unscaled(self) -> list[Candidate]:
        """The candidates without temperature scaling."""
        return [candidate for candidate in self.records if not candidate.is_scaled]

    def has(self, metric: str, split: str = "test") -> bool:
        """Whether this split's images allow the metric; `ood_auroc` needs unseen classes."""
        return any((split, metric) in record.replicates for record in self.records.values())

    def estimate(self, candidate: Candidate, metric: str, split: str = "test") -> Estimate:
        """The candidate's metric as a mean over its seeds, with its uncertainty."""
        replicates = self.records[candidate].replicates[split, metric]
        return Estimate.of(replicates, self._bootstraps[split, metric == "ood_auroc"].groups)

    def interval(self, candidate: Candidate, metric: str) -> tuple[float, float, float]:
        """The test metric and the ends of its approximate 95% interval, within the metric's range.

        See `Estimate` for the assumptions. Each interval stands alone, with no correction for how
        many are shown. That of the ECE does not allow for the ECE's upward bias.
        """
        found = self.estimate(candidate, metric)
        if metric == "accuracy":
            return found.value, *proportion_interval(found)
        top = math.inf if metric == "nll" else 1.0
        low, high = found.value - found.half_width, found.value + found.half_width
        return found.value, max(low, 0.0), min(high, top)

    def difference(self, a: Candidate, b: Candidate, metric: str, split: str = "test") -> Estimate:
        """The metric of `a` minus that of `b`, paired by image and by seed.

        Only seeds that both have are used. If they share none, their means are subtracted, and the
        result does not cover training variance.
        """
        first, second = (
            dict(zip((t.id.seed for t in r.trials), r.replicates[split, metric], strict=True))
            for r in (self.records[a], self.records[b])
        )
        paired = [first[seed] - second[seed] for seed in first if seed in second]
        unpaired = [np.mean([*first.values()], 0) - np.mean([*second.values()], 0)]
        groups = self._bootstraps[split, metric == "ood_auroc"].groups
        return Estimate.of(np.array(paired or unpaired), groups)

    def ranked(self, metric: str, among: Iterable[Candidate] | None = None) -> list[Candidate]:
        """Candidates from best to worst on validation images, the cheaper first in a tie.

        One that failed on some seed comes after all that did not.
        """

        def standing(candidate: Candidate) -> tuple[bool, float, float]:
            record = self.records[candidate]
            value = record.replicates["validation", metric][:, 0].mean()
            return candidate in self._failed, -HIGHER_IS_BETTER[metric] * value, record.seconds

        return sorted(self.records if among is None else among, key=standing)

    def is_reliable(self, candidate: Candidate) -> bool:
        """Whether none of the candidate's seeds failed or was skipped."""
        return candidate not in self._failed

    def verdicts(self, metric: str, among: Iterable[Candidate]) -> dict[Candidate, str]:
        """Call each candidate "leader", "better", "worse" or "tied" with the leader on test images.

        The leader is chosen on validation images, since choosing it on test images would bias the
        tests. With Holm's correction, the chance of any false "better" or "worse" in one call is
        about `LEVEL` at most, under the assumptions of `Estimate`. "Tied" means not told apart, and
        is no evidence of being equal.
        """
        leader, *others = self.ranked(metric, among)
        differences = [self.difference(other, leader, metric) for other in others]
        adjusted = holm(np.array([difference.p_value for difference in differences]))
        verdicts = {leader: "leader"}
        for other, difference, p in zip(others, differences, adjusted, strict=True):
            ahead = difference.value * HIGHER_IS_BETTER[metric] > 0
            verdicts[other] = "tied" if p > LEVEL else "better" if ahead else "worse"
        return verdicts

    def pooled(self, candidate: Candidate) -> Scored:
        """The test predictions of all its seeds, one after another, each in `paired`'s order."""
        seeds = [self.paired.read(t).in_split("test") for t in self.records[candidate].trials]
        return Scored(*map(np.concatenate, zip(*seeds, strict=True)))

    def _read(self, trials: list[TrialResult]) -> CandidateResults:
        replicates, by_seed = defaultdict(list), defaultdict(list)
        for trial in trials:
            predicted = self.paired.read(trial)
            for split in ("validation", "test"):
                for metric, values in self._resampled(predicted.in_split(split), split).items():
                    replicates[split, metric].append(values)
            for name, value in uncertainty_metrics(predicted, self.task).items():
                by_seed[name].append(value)
        means = {name: float(np.mean(values)) for name, values in by_seed.items()}
        return CandidateResults(
            trials, {key: np.array(rows) for key, rows in replicates.items()}, means
        )

    def _resampled(self, scored: Scored, split: str) -> dict[str, np.ndarray]:
        unseen = scored.labels < 0

        def bootstrap(with_unseen: bool) -> Bootstrap:
            if (split, with_unseen) not in self._bootstraps:
                groups = self.paired.images_in(split)["group"].to_numpy()
                self._bootstraps[split, with_unseen] = Bootstrap(groups[with_unseen | ~unseen])
            return self._bootstraps[split, with_unseen]

        found = {}
        if unseen.any() and not unseen.all():
            found["ood_auroc"] = bootstrap(True).auroc(
                metrics.entropy(scored.probabilities), unseen
            )
        if self.task != "ood" and not unseen.all():
            known, resampled = scored.known, bootstrap(False)
            found["accuracy"] = resampled.mean(known.hits(self.threshold))
            found["nll"] = resampled.mean(metrics.log_losses(*known))
            found["ece"] = resampled.ece(*metrics.top_class(*known))
        return found
