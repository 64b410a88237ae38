"""The words and tables for a number. All are in the label's own unit."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.data.kinds import REGRESSION
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.measures import LEAST_CASES, Outcome, Sample
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.comparison.spreads import (
    coverage_by_level,
    error_after_referral,
    label_ranges,
)
from uqsweep.orchestrator.comparison.targets.regression import (
    NumberSample,
    outcome_of,
    unit_form,
)
from uqsweep.orchestrator.report import cells
from uqsweep.orchestrator.report.subgroups import (
    Subgroup,
    subgroup_table,
)
from uqsweep.orchestrator.report.tables import Table
from uqsweep.orchestrator.report.targets import base
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.guarantees import least_for_coverage
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.rules.regression import REASONS
from uqsweep.orchestrator.scoring.uncertainty import REFERRED

if TYPE_CHECKING:
    from uqsweep.orchestrator.report.charts import Chart

_AIM = f"{Promises.coverage:.0%}"
_ERRORS = ("mae", "rmse", "r2", "bias", "crps", "nll")
_INTERVALS = ("interval_coverage", "interval_width")
_OF_THE_REST = ("mae_if_answered", "coverage_if_answered")
_IN_A_PART = ("mae", "bias", *_INTERVALS, "referred")
_PARTS = (
    "Aleatoric is the noise that the model expects in a label, and epistemic is how far its draws "
    "disagree. Each is the root of a mean variance. A single network has no epistemic part."
)
_CONFORMAL = f"Intervals are conformal, as exported, and aim to cover {_AIM} of all images."


class NumberPresenter(base.Presenter):
    """For a number an image."""

    kind = REGRESSION
    beside = ("rmse", "interval_width")

    def how_it_decides(self, threshold: Threshold, classes: Sequence[str]) -> str:
        """A number and an interval."""
        return f"predicts {classes[0]} with a {_AIM} interval"

    def how_good(self, found: Recommendation) -> str:
        """The error, and the intervals' width and coverage."""
        evidence = found.evidence
        error, coverage = (base.brief(evidence, found, m) for m in ("mae", "interval_coverage"))
        form = evidence.sample("test").brief_form("interval_width")
        width = cells.number_text(evidence.value(found.choice, "interval_width"), form)
        text = f"it is off by {error} on average (the MAE, in the unit of {evidence.classes[0]})"
        if not width:
            return f"{text}. It has too few calibration cases to give intervals"
        return f"{text}. Its {_AIM} intervals are {width} wide, and hold {coverage} of the labels"

    def on_external(self, external: Evidence, found: Recommendation) -> str:
        """Its error, and whether its intervals keep their promise there."""
        coverage = base.brief(external, found, "interval_coverage")
        return f"{super().on_external(external, found)}, and its intervals hold {coverage}"

    def misses(self, found: Recommendation) -> Iterator[str]:
        """The range of the label in which it errs most."""
        evidence = found.evidence
        form = evidence.sample("test").brief_form("mae")
        name, sample, seeds = max(
            label_ranges(evidence, found.choice),
            key=lambda part: part[1].interval("mae", part[2]).value,
        )
        bias, low, high = sample.interval("bias", seeds)
        lean = f", and on balance {abs(bias):{form}} too {'high' if bias > 0 else 'low'}"
        yield (
            f"It errs most where {evidence.classes[0]} is {name}: by "
            f"{sample.interval('mae', seeds):{form}}{lean * (low * high > 0)}."
        )
        if not math.isnan(evidence.value(found.choice, "interval_width")):
            coverage = sample.interval("interval_coverage", seeds)
            yield f"Its intervals hold {coverage:.2f} of those {len(sample.labels):,} labels."

    def referral_answer(self, found: Recommendation) -> str:
        """The share referred, and whether the predicted spread picks out the errors."""
        evidence, choice = found.evidence, found.choice
        sample, seeds = evidence.sample("test"), evidence.outcomes(choice)
        form, trial = sample.brief_form("mae"), evidence.records[choice].first
        text = f"{choice.unscaled} refers every test image to a person."
        if rest := _of_the_rest(sample, seeds, "mae_if_answered", form):
            text = (
                f"{choice.unscaled} refers a share of {base.brief(evidence, found, 'referred')} "
                f"of the test images to a person, and is off by {rest} on the rest."
            )
        calibration = evidence.cases(trial, "calibration")
        doubts = self.shortfalls(evidence.rule(trial), calibration, evidence.classes, Promises())
        whole, left = error_after_referral(seeds, [0, REFERRED])
        ordering = (
            f"Referring the {REFERRED:.0%} with the widest spread takes its MAE from "
            f"{whole:{form}} to {left:{form}}."
        )
        return " ".join([text, ordering, *doubts])

    def shortfalls(
        self, rule: Any, calibration: Cases, classes: Sequence[str], promises: Promises
    ) -> Iterator[str]:
        """Why it has no intervals, or refers most images, if so."""
        usable = calibration.among(~calibration.blank)
        cases, least = len(np.unique(usable.groups)), least_for_coverage(promises.coverage)
        if rule.stretch is None:
            cause = f"needs {least}" if cases < least else "needs more, or more even ones"
            yield (
                f"Its intervals are endless, so every image is referred. It has {cases:,} "
                "calibration cases (patients, or else images), and a coverage of "
                f"{promises.coverage:g} {cause}."
            )
        elif not rule.max_width:
            yield (
                "Too few calibration cases have an interval narrow enough to answer with, so every "
                "image is referred. Add cases, or export with a higher --max-width."
            )
        elif rule.apply(*usable[:3]).failed[:, REASONS.index("wide")].mean() > 0.5:
            yield (
                f"Most of its intervals are wider than {rule.max_width:.4g}, so those images are "
                "referred. To answer them, export with a higher --max-width."
            )

    def model_figures(self, test: Cases, rule: Any, classes: Sequence[str]) -> Iterator[str]:
        """Its errors, its intervals and its referrals."""
        sample, decided = NumberSample(test.groups, test.labels, 1), rule.apply(*test[:3])
        said = [outcome_of(test.probabilities, test.labels, decided)]
        yield (
            f"These count every image, referred or not, in the unit of {classes[0]}. Brackets are "
            "95% intervals"
        )
        for metrics in (_ERRORS, _INTERVALS, ("referred", *_OF_THE_REST)):
            texts = ((sample.measures[m].name, _of_the_rest(sample, said, m)) for m in metrics)
            line = "; ".join(f"{name} {base.in_parentheses(text)}" for name, text in texts if text)
            yield line[0].upper() + line[1:]
        causes = (f"{n:,} {r}" for r, n in zip(REASONS, decided.failed.sum(0), strict=True))
        yield (
            f"{decided.refer.sum():,} of {len(test.labels):,} images are referred. An image can "
            f"have several reasons: {', '.join(causes)}"
        )

    def model_tables(self, found: Recommendation) -> Iterator[Table]:
        """Its errors and spread, and its intervals by level and by range of the label."""
        evidence, choice = found.evidence, found.choice
        name, form = evidence.classes[0], evidence.sample("test").form("mae")
        rows = cells.interval_columns(evidence, *_ERRORS, *_INTERVALS) | _part_columns(evidence)
        yield Table(
            f"{evidence.task}-figures",
            f"Figures of {choice.unscaled}",
            pd.DataFrame([(n, of(choice)) for n, of in rows.items()], columns=["figure", "value"]),
            f"On test images, with its temperature, in the unit of {name}. A mean error above 0 is "
            f"too high. {_CONFORMAL} {_PARTS} Brackets are 95% intervals.",
        )
        levels = [
            {"level": f"{level:.0%}"}
            | {
                f"{kind} {column}": format(interval, form if column == "width" else "")
                for kind, both in found_at.items()
                for column, interval in zip(("coverage", "width"), both, strict=True)
            }
            for level, found_at in coverage_by_level(evidence, choice).items()
        ]
        yield Table(
            f"{evidence.task}-levels",
            "Coverage by level",
            pd.DataFrame(levels),
            "Gaussian intervals are multiples of the predicted standard deviation. Conformal ones "
            "are fixed on calibration images, as an export's are. A blank width is endless.",
        )
        ranges = [
            {name: text, "images": f"{len(sample.labels)}"}
            | Subgroup(name, text, sample, seeds).cells(_IN_A_PART, evidence.sample("test"))
            for text, sample, seeds in label_ranges(evidence, choice)
        ]
        yield Table(
            f"{evidence.task}-ranges",
            "By range of the label",
            pd.DataFrame(ranges),
            f"Fifths of the test images. {_CONFORMAL} That promises nothing within a range: a "
            "model that is unsure predicts towards the middle, so the ends are often covered less.",
        )

    def model_charts(self, found: Recommendation) -> Iterator["Chart"]:
        """Predicted against true, coverage, and error against the share referred."""
        from uqsweep.orchestrator.report.number_charts import number_charts

        return number_charts(found)

    def task_tables(
        self, evidence: Evidence, floors: list[Floor], rows: pd.DataFrame
    ) -> Iterator[Table]:
        """Errors, calibration, uncertainty and referral."""
        sample, unit = evidence.sample("test"), f"In the unit of {evidence.classes[0]}."
        yield base.ranking_table(evidence, floors, ("rmse", "r2"), "Error", unit)

        def own_coverage(candidate: Candidate) -> str:
            own = [outcome_of(*seed[:2]) for seed in evidence.outcomes(candidate)]
            return str(sample.interval("interval_coverage", own))

        note = (
            "NLL and CRPS are those of a Gaussian with the predicted mean and spread. The last "
            "column is of the method's own 90% interval, before conformal calibration."
        )
        yield base.loss_table(evidence, ("crps",), note, **{"own coverage": own_coverage})

        def left(candidate: Candidate) -> str:
            error = error_after_referral(evidence.outcomes(candidate), [REFERRED])[0]
            return format(error, sample.form("mae"))

        ranked = evidence.ranked("mae", evidence.scaled)
        columns = _part_columns(evidence) | cells.interval_columns(evidence, *_INTERVALS)
        columns[f"MAE after referring {REFERRED:.0%}"] = left
        yield Table(
            f"{evidence.task}-uncertainty",
            "Uncertainty",
            cells.candidate_cells(evidence, ranked, columns, as_exported=True),
            f"{unit} Each method has its temperature. {_PARTS} {_CONFORMAL}",
        )

        def rest(metric: str) -> cells.Column:
            return lambda c: _of_the_rest(sample, evidence.outcomes(c), metric)

        columns = cells.interval_columns(evidence, "referred")
        columns |= {sample.measures[metric].name: rest(metric) for metric in _OF_THE_REST}
        yield Table(
            f"{evidence.task}-referral",
            "Referral",
            cells.candidate_cells(evidence, ranked, columns, as_exported=True),
            "Each method's default export refers an image that is blank or unfamiliar, or whose "
            "interval is too wide. The rest is over the seeds that answer any image.",
        )

    def task_charts(
        self, found: Recommendation, floors: list[Floor], results: pd.DataFrame
    ) -> Iterator["Chart"]:
        """The ranking, the costs and any shifts. An NLL can be negative, so CRPS stands in."""
        from uqsweep.orchestrator.report.charts import overview_charts

        return overview_charts(found, floors, results, loss="crps")

    def external_table(self, evidence: Evidence, number: int) -> Table:
        """Errors, and whether the intervals keep their promise."""
        note = "Intervals are calibrated on the main data, and promise nothing here."
        shown = ("mae", "rmse", "r2", "bias", "nll", *_INTERVALS, "referred")
        return base.plain_external_table(evidence, number, shown, note)

    def subgroup_table(self, found: Recommendation, subgroups: Sequence[Subgroup]) -> Table:
        """Error, bias and intervals."""
        note = f"A subgroup with under {LEAST_CASES} cases is too small to judge. {_CONFORMAL}"
        return subgroup_table(found, subgroups, _IN_A_PART, note)

    def gallery(self, evidence: Evidence, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """The most wrong are the most standard deviations off."""
        labels = evidence.target.labels(table["label"], evidence.classes)
        form = unit_form(labels, 3)
        means = zip(table["mean"], table["sd"], strict=True)
        table = table.assign(
            label=[f"{label:g}" for label in labels],
            said=[f"predicted {mean:{form}}, sd {sd:{form}}" for mean, sd in means],
            wrongness=(table["mean"] - labels).abs() / table["sd"],
            doubt=table["sd"],
        )
        return base.wrong_and_unsure(table)


def _of_the_rest(sample: Sample, seeds: Sequence[Outcome], metric: str, form: str = "") -> str:
    """A metric with its interval. One of answered images is over the seeds that answer any."""
    seeds = [seed for seed in seeds if metric not in _OF_THE_REST or not seed.referred.all()]
    return format(sample.interval(metric, seeds), form or sample.form(metric)) if seeds else ""


def _part_columns(evidence: Evidence) -> dict[str, cells.Column]:
    def column(part: str) -> cells.Column:
        def text(candidate: Candidate) -> str:
            variance = np.square(evidence.spread_parts(candidate)[part]).mean()
            form = evidence.sample("test").form("mae")
            return cells.number_text(math.sqrt(variance) or math.nan, form)

        return text

    return {part: column(part) for part in ("aleatoric", "epistemic")}
