"""The words and tables for several labels an image."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.data.kinds import LEAST_IMAGES, MULTILABEL, fewest_images
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.measures import (
    LEAST_CASES,
    MEASURES,
    Interval,
    Outcome,
    Sample,
)
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.comparison.targets.multilabel import LabelSample, of_label
from uqsweep.orchestrator.report import cells
from uqsweep.orchestrator.report.clinical import count_text, mean_confusion
from uqsweep.orchestrator.report.referrals import errors_if_answered
from uqsweep.orchestrator.report.subgroups import Subgroup, subgroup_table
from uqsweep.orchestrator.report.tables import Table
from uqsweep.orchestrator.report.targets import base
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.guarantees import least_for_coverage, least_for_rate
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.targets.multilabel import mean_metrics

if TYPE_CHECKING:
    from uqsweep.orchestrator.report.charts import Chart

_MOST_NAMED = 5  # labels in one sentence
_RATES = ("auroc", "average_precision", "sensitivity", "specificity", "ppv", "npv")
_MEANS = (
    "Each is a mean over labels, of the images where the label is known. AUROC, average precision "
    f"and balanced accuracy leave out a label with under {LEAST_IMAGES} positive or negative "
    "images, unless all have so few."
)


class _Label(NamedTuple):
    """The test images where one label is known, and what each seed said of them."""

    number: int
    name: str
    sample: Sample
    seeds: list[Outcome]

    def interval(self, metric: str) -> Interval:
        return self.sample.interval(metric, self.seeds)


class LabelPresenter(base.Presenter):
    """For several labels an image."""

    kind = MULTILABEL
    beside = ("average_precision",)

    def title(self, task: str) -> str:
        """With its hyphen."""
        return "Multi-label"

    def how_it_decides(self, threshold: Threshold, classes: Sequence[str]) -> str:
        """A threshold for each label."""
        return f"has its own threshold for each of the {len(classes):,} labels"

    def how_good(self, found: Recommendation) -> str:
        """The mean AUROC and average precision."""
        evidence = found.evidence
        if not evidence.has("auroc"):
            return "no label has both a positive and a negative image, so it cannot be judged"
        return (
            f"its mean AUROC over {len(evidence.sample('test').rated):,} labels (0.5 is chance) is "
            f"{base.brief(evidence, found, 'auroc')}, and its mean average precision "
            f"{base.brief(evidence, found, 'average_precision')}"
        )

    def misses(self, found: Recommendation) -> Iterator[str]:
        """The label that it finds least often, and those that cannot be judged."""
        evidence, rated = found.evidence, _rated(found)
        if rated:
            weakest = min(rated, key=lambda label: label.interval("sensitivity").value)
            (cleared, alarms), (missed, hits) = mean_confusion(weakest.seeds)
            yield (
                f"Of {missed + hits:,.0f} images with {weakest.name} it misses "
                f"{count_text(missed)}: sensitivity {weakest.interval('sensitivity'):.2f}, the "
                f"lowest of any label. It wrongly flags {count_text(alarms)} of the "
                f"{cleared + alarms:,.0f} without it. The lowest AUROC is "
                f"{rated[0].interval('auroc'):.2f}, for {rated[0].name}."
            )
        judged = {label.name for label in rated}
        if rare := [name for name in evidence.classes if name not in judged]:
            yield f"Too rare among the test images to judge, and not in the mean: {_named(rare)}."

    def referral_answer(self, found: Recommendation) -> str:
        """The share referred, for an average label and for whole images."""
        evidence, trial = found.evidence, found.evidence.records[found.choice].first
        referred = np.array([seed.referred for seed in evidence.outcomes(found.choice)])
        calibration = evidence.cases(trial, "calibration")
        doubts = self.shortfalls(evidence.rule(trial), calibration, evidence.classes, Promises())
        text = (
            f"To keep each label's errors within {Promises.target_error:.0%}, "
            f"{found.choice.unscaled} refers a share of {base.brief(evidence, found, 'referred')} "
            f"of a label's test images to a person, on average. {referred.any(2).mean():.0%} of "
            "the images have at least one label referred."
        )
        return " ".join([text, *doubts])

    def shortfalls(
        self, rule: Any, calibration: Cases, classes: Sequence[str], promises: Promises
    ) -> Iterator[str]:
        """The labels that are never ruled out, never confirmed, or always referred."""
        each = dict(zip(classes, rule.rules, strict=True))
        least = least_for_coverage(promises.coverage)
        for side, fate, cases in ((1, "ruled out", "positive"), (0, "confirmed", "negative")):
            if side and (target := promises.target_sensitivity):
                needed = max(least, least_for_rate(1 - target, promises.assurance))
            else:
                needed = least
            if names := [name for name, own in each.items() if own.conformal_cutoffs[side] == 0]:
                yield (
                    f"These labels are never {fate} without a referral: {_named(names)}. That "
                    f"takes at least {needed} {cases} calibration cases (patients, or else images)."
                )
        if names := [name for name, own in each.items() if own.referral_threshold is None]:
            yield (
                f"These labels are always referred, since no confidence is shown to keep an error "
                f"rate of {promises.target_error:g}: {_named(names)}. That takes "
                f"{least_for_rate(promises.target_error, promises.assurance)} answered cases with "
                "no error, and more with each error. Add cases, or export with a higher "
                "--target-error."
            )

    def model_figures(self, test: Cases, rule: Any, classes: Sequence[str]) -> Iterator[str]:
        """The means over labels, and each label's own figures."""
        sample, decided = LabelSample(test.groups, test.labels, len(classes)), rule.apply(*test[:3])
        called = decided.prediction, decided.prediction, decided.refer_label, test.novelty
        said = [Outcome(test.probabilities, test.labels, *called)]
        yield (
            "These count every image whose label is known, referred or not. Brackets are 95% "
            "intervals"
        )
        means = filter(sample.has, ("auroc", "average_precision", "nll", "ece"))
        yield "Over labels: " + "; ".join(
            f"{sample.measures[m].name} {base.in_parentheses(sample.interval(m, said))}"
            for m in means
        )
        yield f"{decided.refer.sum():,} of {len(test.labels):,} images have a label referred"
        for row in _label_rows(sample, said, classes):
            name, caveat = row.pop("label"), row.pop("caveat")
            figures = "; ".join(f"{k} {base.in_parentheses(v)}" for k, v in row.items() if v)
            yield f"{name}{f' ({caveat})' * bool(caveat)}: {figures}"

    def model_tables(self, found: Recommendation) -> Iterator[Table]:
        """Each label's figures, and its calibration, threshold and referral."""
        evidence, choice = found.evidence, found.choice
        sample, first = evidence.sample("test"), evidence.records[choice].first
        rows = pd.DataFrame(_label_rows(sample, evidence.outcomes(choice), evidence.classes))
        last = rows.columns.get_loc("ECE")
        yield Table(
            f"{evidence.task}-labels",
            f"Each label, by {choice.unscaled}",
            rows.iloc[:, :last],
            "On test images, at each label's threshold. Images whose label is unknown count in no "
            "figure. Brackets are 95% intervals. PPV, NPV and average precision hold only at this "
            "data's prevalence.",
        )
        temperatures = first.details.get("temperature") or [np.nan] * len(rows)
        thresholds: Any = evidence.threshold_of(first)
        settings = rows[["label", "caveat"]].assign(
            temperature=[cells.number_text(value, 2) for value in temperatures],
            threshold=[f"{value:.3g}" for value in thresholds],
        )
        yield Table(
            f"{evidence.task}-label-rules",
            "Each label's calibration and referral",
            settings.join(rows.iloc[:, last:]),
            "The temperature and threshold are those of the model that is exported by default. A "
            f"label's rule keeps its errors within {Promises.target_error:.0%} for "
            f"{Promises.assurance:.0%} of calibration sets, and refers every image if it cannot "
            "show that. ECE is above 0 even for a perfectly calibrated label.",
        )

    def model_charts(self, found: Recommendation) -> Iterator["Chart"]:
        """Each label's curves and calibration."""
        from uqsweep.orchestrator.report.label_charts import label_charts

        return label_charts(found, [label.number for label in _rated(found)])

    def task_tables(
        self, evidence: Evidence, floors: list[Floor], rows: pd.DataFrame
    ) -> Iterator[Table]:
        """Ranking, calibration, uncertainty, and each label's AUROC."""

        def precision(candidate: Candidate) -> str:
            """Without an interval, which for every method would double the report's time."""
            each = (mean_metrics(*seed[:2]) for seed in evidence.outcomes(candidate))
            return cells.number_text(float(np.mean([own["average_precision"] for own in each])))

        more = {evidence.measures["average_precision"].name: precision}
        yield base.ranking_table(evidence, floors, ["balanced_accuracy"], "AUROC", _MEANS, **more)
        note = "Each is a mean over all labels. ECE is above 0 even for a calibrated model."
        yield base.loss_table(evidence, ("brier", "ece"), note)

        def part(name: str) -> cells.Column:
            return lambda c: cells.number_text(evidence.spread_parts(c)[name].mean())

        ranked, sample = evidence.ranked("auroc", evidence.scaled), evidence.sample("test")
        columns = {name: part(name) for name in ("aleatoric", "epistemic")}
        columns |= cells.interval_columns(evidence, "referred")
        yield Table(
            f"{evidence.task}-uncertainty",
            "Uncertainty and referral",
            cells.candidate_cells(evidence, ranked, columns, as_exported=True),
            "Means over labels, with each method's temperatures. Entropies are in nats. The share "
            "referred is that of the method's default export.",
        )

        def auroc(label: int) -> cells.Column:
            def text(candidate: Candidate) -> str:
                seeds = (of_label(seed, label) for seed in evidence.outcomes(candidate))
                each = [metrics.auroc(s.probabilities[:, 1], s.labels == 1) for s in seeds]
                return cells.number_text(float(np.mean(each)))

            return text

        # The prefix keeps a label from taking the place of a column such as `method`.
        columns = {f"AUROC: {evidence.classes[label]}": auroc(label) for label in sample.rated}
        yield Table(
            f"{evidence.task}-each-label",
            "Each label's AUROC",
            cells.candidate_cells(evidence, ranked, columns, as_exported=True),
            "Means over seeds, for the labels that are in the mean AUROC.",
        )

    def task_charts(
        self, found: Recommendation, floors: list[Floor], results: pd.DataFrame
    ) -> Iterator["Chart"]:
        """The ranking, the costs and any shifts."""
        from uqsweep.orchestrator.report.charts import overview_charts

        return overview_charts(found, floors, results, loss="nll")

    def external_table(self, evidence: Evidence, number: int) -> Table:
        """Means over the labels that the set has."""
        shown = ("auroc", "average_precision", "balanced_accuracy", "nll", "ece", "referred")
        rated = [evidence.classes[label] for label in evidence.sample("test").rated]
        note = f"{_MEANS} Here they are over: {_named(rated) or 'none'}."
        return base.plain_external_table(evidence, number, shown, note)

    def subgroup_table(self, found: Recommendation, subgroups: Sequence[Subgroup]) -> Table:
        """Means over labels, with how many labels each is over."""
        shown = ("auroc", "average_precision", "balanced_accuracy", "nll", "ece", "referred")
        note = (
            f"A subgroup with under {LEAST_CASES} cases is too small to judge. {_MEANS} One that "
            "lacks a label cannot be set against the others."
        )
        return subgroup_table(
            found, subgroups, shown, note, lambda s: {"labels": f"{len(s.sample.rated)}"}
        )

    def gallery(self, evidence: Evidence, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """An image is as wrong as its most disputed label."""
        names = np.array(evidence.classes)
        labels = evidence.target.labels(table["label"], evidence.classes)
        probabilities = table[evidence.target.value_columns(evidence.classes)].to_numpy()
        gaps = np.nan_to_num(np.abs(probabilities - labels))
        worst = gaps.argmax(1)
        disputed = zip(names[worst], probabilities[np.arange(len(table)), worst], strict=True)
        table = table.assign(
            label=[", ".join(names[row == 1]) or "with none" for row in labels],
            said=[f"{name} at {probability:.2f}" for name, probability in disputed],
            wrongness=np.where(gaps.max(1) > 0.5, gaps.max(1), np.nan),
            doubt=table["entropy"],
        )
        return base.wrong_and_unsure(table)


def _labels(sample: Any, seeds: Sequence[Outcome], classes: Sequence[str]) -> dict[int, _Label]:
    return {
        number: _Label(number, classes[number], own, [of_label(seed, number) for seed in seeds])
        for number, own in sample.each.items()
    }


def _rated(found: Recommendation) -> list[_Label]:
    """The labels that are in the mean AUROC, the lowest first."""
    evidence, sample = found.evidence, found.evidence.sample("test")
    labels = _labels(sample, evidence.outcomes(found.choice), evidence.classes)
    return sorted((labels[n] for n in sample.rated), key=lambda own: own.interval("auroc").value)


def _label_rows(
    sample: Sample, seeds: Sequence[Outcome], classes: Sequence[str]
) -> Iterator[dict[str, str]]:
    labels, fewest = _labels(sample, seeds, classes), fewest_images(sample.labels)
    for number, (name, marks) in enumerate(zip(classes, sample.labels.T, strict=True)):
        counts = {"positive": marks == 1, "negative": marks == 0, "unknown": np.isnan(marks)}
        side = "positives" if counts["positive"].sum() == fewest[number] else "negatives"
        row = {"label": name, "caveat": f"too few {side}" * int(fewest[number] < LEAST_IMAGES)}
        row |= {column: f"{chosen.sum()}" for column, chosen in counts.items()}
        own = labels.get(number)
        for metric in (*_RATES, "ece", "referred"):
            is_defined = own and (fewest[number] or metric not in _RATES[:2])
            row[MEASURES[metric].name] = str(own.interval(metric)) if own and is_defined else ""
        rest = errors_if_answered(own.sample, own.seeds) if own else ""
        yield row | {MEASURES["errors_if_answered"].name: rest}


def _named(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
