"""The recommended model's figures in each subgroup and fold of the test images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from uqsweep.orchestrator.comparison.measures import MEASURES, Interval, Outcome, Sample
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.planning.subgroups import PREFIX, in_order
from uqsweep.orchestrator.report.tables import Table
from uqsweep.orchestrator.scoring.calibration import TARGET_ERROR

# With 30 cases a rate near 0.8 is uncertain by ±14 points, and with 10 by ±23.
_LEAST_CASES, _LEAST_OF_A_CLASS = 30, 10
_FOLD = "the fold"


@dataclass(frozen=True)
class Subgroup:
    """The test images that have one value in one column, and what each seed said of them."""

    column: str
    value: str
    sample: Sample
    seeds: list[Outcome]

    @property
    def caveat(self) -> str:
        """Why its figures cannot be judged; empty if they can."""
        counts = self.sample.class_groups
        few = self.sample.bootstrap.groups < _LEAST_CASES
        if few or min(filter(None, counts)) < _LEAST_OF_A_CLASS:
            return "too small to judge"
        return "" if all(counts) else "lacks a class"

    def interval(self, metric: str) -> Interval:
        """One of its figures."""
        return self.sample.interval(metric, self.seeds)


def subgroups_of(found: Recommendation) -> list[Subgroup]:
    """Each value of each of the run's subgroup columns, and each fold."""
    evidence, index = found.evidence, found.evidence.run.index
    images, seeds = evidence.images("test"), evidence.outcomes(found.choice)
    columns = {name: images[PREFIX + name] for name in index.subgroups if PREFIX + name in images}
    if index.folds:
        names = [f"{k} ({n})" if n else f"{k}" for k, n in enumerate(index.fold_names, 1)]
        columns[_FOLD] = images["fold"].map(dict(enumerate(names, 1)))
    return [
        Subgroup(
            column,
            value,
            evidence.sample("test").among(chosen := (values == value).to_numpy(), column == _FOLD),
            [seed.among(chosen) for seed in seeds],
        )
        for column, values in columns.items()
        for value in in_order(values)
    ]


def subgroup_tables(found: Recommendation, subgroups: Sequence[Subgroup]) -> Iterator[Table]:
    """One table of all the subgroups, if there are any."""
    evidence = found.evidence
    rates = ["sensitivity", "specificity", "ppv"] * (evidence.task == "binary")
    metrics = ["balanced_accuracy", *rates, "auroc", "nll", "ece", "referred"]

    def cells(subgroup: Subgroup) -> dict[str, str]:
        row = {
            "column": subgroup.column,
            "value": subgroup.value,
            "caveat": subgroup.caveat,
            "images": f"{len(subgroup.sample.labels)}",
            "cases": f"{subgroup.sample.bootstrap.groups}",
        }
        if evidence.task == "binary":
            predicted = sum(seed.probabilities[:, 1].mean() for seed in subgroup.seeds)
            row["positive"] = f"{subgroup.sample.labels.sum()}"
            row["positives expected"] = (
                f"{predicted / len(subgroup.seeds) * len(subgroup.sample.labels):.1f}"
            )
        return row | {MEASURES[metric].name: str(subgroup.interval(metric)) for metric in metrics}

    note = (
        f"On test images. A case is a patient, or an image with its copies. A subgroup with under "
        f"{_LEAST_CASES} cases, or under {_LEAST_OF_A_CLASS} of a class, is too small to judge. "
        f"Referral aims at {TARGET_ERROR:.0%} errors over all images. Brackets are 95% intervals, "
        "not corrected for the number of rows, so one in twenty misses by chance."
    )
    if subgroups:
        title = f"{found.choice.unscaled} by subgroup"
        yield Table(f"{evidence.task}-subgroups", title, pd.DataFrame(map(cells, subgroups)), note)
