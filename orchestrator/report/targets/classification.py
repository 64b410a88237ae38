"""The words and tables for one class an image."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqsweep.data.audit.shortcuts import LARGEST_CLASS, Floor
from uqsweep.data.kinds import CLASSIFICATION
from uqsweep.orchestrator.comparison.aggregation import at_usual_threshold, networks_in, over_seeds
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.measures import LEAST_CASES, LEAST_OF_A_CLASS, Outcome, Sample
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.report import referrals
from uqsweep.orchestrator.report.clinical import (
    clinical_figures,
    clinical_tables,
    count_text,
    mean_confusion,
)
from uqsweep.orchestrator.report.subgroups import Subgroup, subgroup_table
from uqsweep.orchestrator.report.tables import Table, mean_cells, rank_table
from uqsweep.orchestrator.report.targets import class_tables
from uqsweep.orchestrator.report.targets.base import Presenter, in_parentheses, wrong_and_unsure
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import Rule, Threshold, decide, threshold_text
from uqsweep.orchestrator.scoring.referral import Cases, Promises

if TYPE_CHECKING:
    from uqsweep.orchestrator.report.charts import Chart


class ClassPresenter(Presenter):
    """For the multiclass and binary tasks."""

    kind = CLASSIFICATION
    beside = ("accuracy",)
    beside_note = "Accuracy is that of the likeliest class. "
    unfit = "misses a class or barely tells them apart"

    def summary_tables(self, task: str, rows: pd.DataFrame, floors: list[Floor]) -> list[Table]:
        """Each of its three tasks has its own metrics."""
        return class_tables.summary_tables(task, rows, floors)

    def external_summary(self, task: str, rows: pd.DataFrame) -> pd.DataFrame:
        """Those of the main metrics that the set's classes allow."""
        means = over_seeds(at_usual_threshold(rows)).sort_values("accuracy", ascending=False)
        shown = [m for m in ("accuracy", "nll", "ece", "ood_auroc") if means[m].notna().any()]
        return mean_cells(means, shown)

    def export_options(self, task: str) -> list[str]:
        """The ood task judges the binary task's model."""
        return [] if task == "multiclass" else ["--task", "binary"]

    def how_it_decides(self, threshold: Threshold, classes: Sequence[str]) -> str:
        """What its threshold does."""
        return threshold_text(threshold, classes)

    def how_good(self, found: Recommendation) -> str:
        """Its balanced accuracy and AUROC."""
        evidence, choice = found.evidence, found.choice
        return (
            "its balanced accuracy (the mean share of each class that it finds) is "
            + f"{evidence.interval(choice, 'balanced_accuracy'):.2f}"
            + (f" and its AUROC {evidence.interval(choice, 'auroc'):.2f}" * evidence.has("auroc"))
        )

    def misses(self, found: Recommendation) -> Iterator[str]:
        """Both classes of two, or else the one that it finds least often."""
        evidence, classes = found.evidence, found.evidence.classes
        seeds, sample = evidence.outcomes(found.choice), evidence.sample("test")
        counts = mean_confusion(seeds)
        totals = counts.sum(1)
        weakest = min(sample.present, key=lambda label: counts[label, label] / totals[label])
        # With two classes, the positive one comes first whichever is weaker.
        for label in sample.present[::-1] if len(classes) == 2 else [weakest]:
            errors = np.where(np.arange(len(classes)) == label, 0, counts[label])
            rest = [seed.against_rest(label) for seed in seeds]
            rate = "specificity" if (evidence.task, label) == ("binary", 0) else "sensitivity"
            yield (
                f"Of {totals[label]:,.0f} {classes[label]} images it gets "
                f"{count_text(errors.sum())} wrong"
                + (
                    f", most often as {classes[errors.argmax()]}"
                    * int(len(classes) > 2 and errors.any())
                )
                + f": {rate} {sample.against_rest(label).interval('sensitivity', rest):.2f}"
                + (", the lowest of any class." if len(classes) > 2 else ".")
            )
        if evidence.task == "binary" and not np.isnan((ppv := sample.interval("ppv", seeds)).value):
            yield (
                f"Where {totals[1] / totals.sum():.1%} of images are {classes[1]}, as here, "
                f"{ppv:.2f} of its alarms are right."
            )

    def above_floor(self, found: Recommendation, floors: Sequence[Floor]) -> str:
        """By balanced accuracy."""
        metric, name = "balanced_accuracy", "a balanced accuracy"
        scores = {floor.cue: floor.thresholded for floor in floors if floor.thresholded is not None}
        if not scores:  # an audit of format 2 or earlier has no floors at the default threshold
            metric, name = "accuracy", "an accuracy"
            scores = {floor.cue: floor.accuracy or 0.0 for floor in floors}
        cue = max(scores, key=scores.__getitem__)
        ours, floor = found.evidence.interval(found.choice, metric), scores[cue]
        source = "Guessing" if cue == LARGEST_CLASS else f"A model that sees {cue}"
        facts = f"{source} reaches {name} of {floor:.2f}, against this one's {ours:.2f}."
        if ours.low > floor:
            return f"{100 * (ours.value - floor):.0f} points. {facts}"
        return f"Not shown to be above it. {facts}" + (
            "" if cue == LARGEST_CLASS else " It may be recognising where an image came from."
        )

    def referral_answer(self, found: Recommendation) -> str:
        """The share referred, and the errors among the rest."""
        return referrals.referral_answer(found)

    def shortfalls(
        self, rule: Any, calibration: Cases, classes: Sequence[str], promises: Promises
    ) -> Iterator[str]:
        """The classes that are never ruled out, and an error rate that cannot be shown."""
        return referrals.shortfalls(rule, calibration, classes, promises)

    def model_figures(self, test: Cases, rule: Any, classes: Sequence[str]) -> Iterator[str]:
        """Its accuracies and each class's clinical figures."""
        sample, said = tested(rule, test, classes)
        scores = metrics.probability_metrics(said.probabilities, said.labels)
        yield "These count every image, referred or not. Brackets are 95% intervals"
        yield (
            f"Accuracy {in_parentheses(sample.interval('accuracy', [said]))}; "
            f"NLL {scores['nll']:.3f}; ECE {scores['ece']:.3f}"
        )
        yield f"Balanced accuracy {in_parentheses(sample.interval('balanced_accuracy', [said]))}"
        by_class = defaultdict(list)
        for name, figure, value, count in clinical_figures(sample, [said], classes):
            by_class[name].append(
                f"{figure} {in_parentheses(value)}" + f", {count}" * (" of " in count)
            )
        yield from (f"{name}: {'; '.join(figures)}" for name, figures in by_class.items())

    def model_tables(self, found: Recommendation) -> Iterator[Table]:
        """Its clinical figures and its confusion matrix."""
        return clinical_tables(found)

    def model_charts(self, found: Recommendation) -> Iterator["Chart"]:
        """Its ROC and precision-recall curves."""
        from uqsweep.orchestrator.report.class_charts import clinical_charts

        return clinical_charts(found)

    def task_lines(self, evidence: Evidence) -> list[str]:
        """Which of two classes is positive."""
        if evidence.task != "binary":
            return []
        return ["{} is negative, and {} positive.".format(*evidence.classes)]

    def task_tables(
        self, evidence: Evidence, floors: list[Floor], rows: pd.DataFrame
    ) -> Iterator[Table]:
        """Accuracies, calibration, uncertainty, referral, each class, and the study's ranks."""
        yield class_tables.balanced_table(evidence, floors)
        yield class_tables.accuracy_table(evidence, floors)
        yield class_tables.calibration_table(evidence)
        yield class_tables.uncertainty_table(evidence)
        yield class_tables.referral_table(evidence)
        yield class_tables.class_table(evidence)
        if evidence.task == "binary":
            tested = rows[rows["test_set"] == "test"]
            yield from (rank_table(tested, network) for network in networks_in(tested))

    def task_charts(
        self, found: Recommendation, floors: list[Floor], results: pd.DataFrame
    ) -> Iterator["Chart"]:
        """The ranking and costs, reliability, risk, confusion and any shifts."""
        from uqsweep.orchestrator.report.class_charts import task_charts

        return task_charts(found, floors, results)

    def external_table(self, evidence: Evidence, number: int) -> Table:
        """Its rates, calibration and referral, and how well unseen classes are noticed."""
        return class_tables.external_table(evidence, number)

    def subgroup_table(self, found: Recommendation, subgroups: Sequence[Subgroup]) -> Table:
        """With two classes, it also sets the positives against those that the model expects."""
        is_binary = found.evidence.task == "binary"
        rates = ["sensitivity", "specificity", "ppv"] * is_binary
        shown = ["balanced_accuracy", *rates, "auroc", "nll", "ece", "referred"]

        def positives(subgroup: Subgroup) -> dict[str, str]:
            labels, seeds = subgroup.sample.labels, subgroup.seeds
            expected = sum(seed.probabilities[:, 1].mean() for seed in seeds) / len(seeds)
            counts = {
                "positive": f"{labels.sum()}",
                "positives expected": f"{expected * len(labels):.1f}",
            }
            return counts if is_binary else {}

        note = (
            f"A subgroup with under {LEAST_CASES} cases, or under {LEAST_OF_A_CLASS} of a class, "
            f"is too small to judge. Referral aims at {Promises.target_error:.0%} errors over all "
            "images."
        )
        return subgroup_table(found, subgroups, shown, note, positives)

    def gallery(self, evidence: Evidence, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """The most wrong are those that it is surest of."""
        classes = evidence.classes
        probabilities = table[evidence.target.value_columns(classes)].to_numpy()
        called = np.array(classes)[decide(probabilities, evidence.target.plain_threshold(classes))]
        confidence = probabilities.max(1)
        table = table.assign(
            said=[f"called {name}, {p:.2f}" for name, p in zip(called, confidence, strict=True)],
            wrongness=np.where(called != table["label"], confidence, np.nan),
            doubt=table["entropy"],
        )
        return wrong_and_unsure(table)


def tested(rule: Rule, test: Cases, classes: Sequence[str]) -> tuple[Sample, Outcome]:
    """One model's test images, and what it says of them under its own rule."""
    decided = rule.apply(*test[:3])
    # Its own decisions stand in for the most probable class, so that the accuracy is theirs.
    said = decided.prediction, decided.prediction, decided.refer, test.novelty
    sample = Sample(test.groups, test.labels, len(classes))
    return sample, Outcome(test.probabilities, test.labels, *said)
