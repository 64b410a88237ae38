"""What the report asks of a kind of label."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from PIL import Image

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.report import cells
from uqsweep.orchestrator.report.subgroups import Subgroup
from uqsweep.orchestrator.report.tables import Table, headline_cells, with_floors
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.referral import Cases, Promises

if TYPE_CHECKING:  # matplotlib is slow to import, and `recommend` draws nothing
    from uqsweep.orchestrator.report.charts import Chart

_SHOWN = 24  # images in each section of a gallery


class Presenter(ABC):
    """Says in a kind's own terms what a recommendation and its evidence come to."""

    kind: ClassVar[str]
    beside: ClassVar[Sequence[str]]  # metrics shown beside the main one, for each architecture
    beside_note: ClassVar[str] = ""
    unfit: ClassVar[str] = "barely tells the images apart"  # why a good score can be passed over

    def title(self, task: str) -> str:
        """The task's name in headings."""
        return task.capitalize()

    def summary_tables(self, task: str, rows: pd.DataFrame, floors: list[Floor]) -> list[Table]:
        """The means over seeds of a task's unscaled test rows."""
        return [
            Table(task, f"{self.title(task)}, on test images", headline_cells(task, rows, floors))
        ]

    def external_summary(self, task: str, rows: pd.DataFrame) -> pd.DataFrame:
        """The same cells for an external set."""
        return headline_cells(task, rows)

    def export_options(self, task: str) -> list[str]:
        """What `export` must be told, to take this task's model."""
        return []

    @abstractmethod
    def how_it_decides(self, threshold: Threshold, classes: Sequence[str]) -> str:
        """What a model answers with, in words that can follow "it"."""

    @abstractmethod
    def how_good(self, found: Recommendation) -> str:
        """The main test figures, in words that can follow "On 500 test images,"."""

    def on_external(self, external: Evidence, found: Recommendation) -> str:
        """The same on an external set."""
        metric = external.criteria.metric
        return f"its {external.measures[metric].name} is {brief(external, found, metric)}"

    @abstractmethod
    def misses(self, found: Recommendation) -> Iterator[str]:
        """Sentences on where the recommended model errs most."""

    def above_floor(self, found: Recommendation, floors: Sequence[Floor]) -> str:
        """How it compares with the best of the audit's floors, of which the first sees nothing."""
        evidence, metric = found.evidence, found.evidence.criteria.metric
        measure, ours = evidence.measures[metric], evidence.interval(found.choice, metric)
        form = evidence.sample("test").brief_form(metric)
        best = max(floors, key=lambda floor: measure.sign * floor.metrics[metric])
        facts = " ".join(
            (floor.cue.capitalize() if floor is floors[0] else f"A model that sees {floor.cue}")
            + f" gives {floor.metrics[metric]:{form}}."
            for floor in floors
            if floor is floors[0] or floor is best
        )
        facts = f"Its {measure.name} is {ours:{form}}. {facts}"
        floor = best.metrics[metric]
        if min(measure.sign * (end - floor) for end in ours[1:]) > 0:
            gain = abs(ours.value - floor)
            lead = (
                f"{gain / floor:.0%} less error" if measure.in_unit else f"{100 * gain:.0f} points"
            )
            return f"{lead}. {facts}"
        return f"Not shown to beat it. {facts}" + (
            "" if best is floors[0] else " It may be recognising where an image came from."
        )

    @abstractmethod
    def referral_answer(self, found: Recommendation) -> str:
        """How the recommended model's default export would refer, in words."""

    @abstractmethod
    def shortfalls(
        self, rule: Any, calibration: Cases, classes: Sequence[str], promises: Promises
    ) -> Iterator[str]:
        """A sentence for each promise that is kept only by referring."""

    @abstractmethod
    def model_figures(self, test: Cases, rule: Any, classes: Sequence[str]) -> Iterator[str]:
        """One model's test figures under its own rule, as lines for its card."""

    @abstractmethod
    def model_tables(self, found: Recommendation) -> Iterator[Table]:
        """The recommended model's figures."""

    @abstractmethod
    def model_charts(self, found: Recommendation) -> Iterator["Chart"]:
        """The recommended model's charts."""

    def task_lines(self, evidence: Evidence) -> list[str]:
        """What to know before reading the `task_tables`."""
        return []

    @abstractmethod
    def task_tables(
        self, evidence: Evidence, floors: list[Floor], rows: pd.DataFrame
    ) -> Iterator[Table]:
        """The tables of all methods. `rows` are the task's unscaled results."""

    @abstractmethod
    def task_charts(
        self, found: Recommendation, floors: list[Floor], results: pd.DataFrame
    ) -> Iterator["Chart"]:
        """The charts that compare methods."""

    @abstractmethod
    def external_table(self, evidence: Evidence, number: int) -> Table:
        """The metrics on one external test set. `number` tells its files from the other sets'."""

    @abstractmethod
    def subgroup_table(self, found: Recommendation, subgroups: Sequence[Subgroup]) -> Table:
        """The recommended model's figures in each subgroup."""

    @abstractmethod
    def gallery(self, evidence: Evidence, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """By title, the rows of a trial's predictions to show, with `label` and `said` in words."""

    def picture(self, row: dict[str, Any], pixels: np.ndarray | None, classes: int) -> bytes | None:
        """The gallery's PNG of one of those rows. `pixels` is None if they are not at hand."""
        if pixels is None:
            return None
        Image.fromarray(pixels.squeeze()).save(png := io.BytesIO(), "PNG")
        return png.getvalue()


def wrong_and_unsure(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A `gallery` by the columns `doubt` and `wrongness`, which is NaN for a right answer."""
    wrong = table.dropna(subset="wrongness")
    return {
        "Most confidently wrong: likely label errors": wrong.nlargest(_SHOWN, "wrongness"),
        "Most uncertain": table.nlargest(_SHOWN, "doubt"),
    }


def brief(evidence: Evidence, found: Recommendation, metric: str) -> str:
    """The choice's test metric and interval, with the few digits that a sentence needs."""
    form = evidence.sample("test").brief_form(metric)
    return format(evidence.interval(found.choice, metric), form)


def in_parentheses(interval: object) -> str:
    """An interval as a model card has it, since Markdown would need square brackets escaped."""
    return str(interval).replace("[", "(").replace(", ", " to ").replace("]", ")")


def ranking_table(
    evidence: Evidence,
    floors: Sequence[Floor],
    further: Sequence[str],
    title: str,
    note: str,
    **more: cells.Column,
) -> Table:
    """Each candidate's main metric as exported, with its verdict, `further` metrics and costs."""
    metric = evidence.criteria.metric
    verdicts = evidence.verdicts(metric, evidence.scaled)
    columns = cells.ranking_columns(evidence, metric, verdicts)
    columns |= cells.interval_columns(evidence, *further) | more | cells.cost_columns(evidence)
    shown = cells.candidate_cells(evidence, list(verdicts), columns, as_exported=True)
    forms = {
        name: (evidence.measures[name].name, evidence.sample("test").form(name))
        for name in (metric, *further)
    }
    note = f"{note} {cells.VERDICTS} {cells.WORK}"
    return Table(f"{evidence.task}-{metric}", title, with_floors(shown, floors, forms), note)


def loss_table(
    evidence: Evidence, further: Sequence[str], note: str, **more: cells.Column
) -> Table:
    """Each candidate's NLL with and without a temperature, with its verdict."""
    verdicts = evidence.verdicts("nll", evidence.records)
    columns = cells.interval_columns(evidence, "nll") | {"against the leader": verdicts.__getitem__}
    columns |= cells.interval_columns(evidence, *further) | more
    shown = cells.candidate_cells(evidence, list(verdicts), columns)
    return Table(f"{evidence.task}-calibration", "Calibration", shown, f"{note} {cells.VERDICTS}")


def plain_external_table(evidence: Evidence, number: int, shown: Sequence[str], note: str) -> Table:
    """Those of these metrics that an external set allows, for every candidate."""
    columns = cells.interval_columns(evidence, *filter(evidence.has, shown))
    return Table(
        f"external-{number}",
        f"{evidence.test_set}, {evidence.task}",
        cells.candidate_cells(evidence, list(evidence.records), columns),
        f"Brackets are 95% intervals. {note}",
    )
