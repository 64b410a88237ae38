"""Write `report.html`, with its tables and charts as files of their own."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.data.decoding.corruptions import CORRUPTIONS
from uqsweep.orchestrator.comparison.aggregation import (
    CANDIDATE,
    at_usual_threshold,
    over_seeds,
    unscaled,
)
from uqsweep.orchestrator.comparison.candidates import candidates_in
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import Recommendation, recommend
from uqsweep.orchestrator.config.settings import TASKS
from uqsweep.orchestrator.report import formats
from uqsweep.orchestrator.report.advice import which_model
from uqsweep.orchestrator.report.answer import ANSWER_FILE, answer
from uqsweep.orchestrator.report.approaches import approach_tables
from uqsweep.orchestrator.report.charts import STYLE, Chart
from uqsweep.orchestrator.report.class_charts import unseen_charts
from uqsweep.orchestrator.report.controls import control_tables
from uqsweep.orchestrator.report.gallery import gallery_sections
from uqsweep.orchestrator.report.labels import label_tables, with_labels
from uqsweep.orchestrator.report.processes import started
from uqsweep.orchestrator.report.questions import further_answers
from uqsweep.orchestrator.report.subgroups import Subgroup, subgroups_of
from uqsweep.orchestrator.report.tables import (
    Table,
    audit_tables,
    caveat_tables,
    mean_cells,
)
from uqsweep.orchestrator.report.targets import class_tables, presenter_for
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.storage.files import csv_text
from uqsweep.orchestrator.storage.results_csv import results_table
from uqsweep.orchestrator.storage.run_folder import RunFolder

_UNSEEN = "Unseen classes"


@dataclass
class Section:
    """One headed section of the report. `lines` are paragraphs shown above its tables."""

    title: str
    tables: list[Table] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


_Written = tuple[list[Section], list[tuple[str, str]]]  # with further questions and their answers


def write_pages(run: RunFolder) -> None:
    """Write `report.html`, `answer.json`, `gallery.html`, `tables/` and `figures/`."""
    results, audit = results_table(run.index), run.audit()
    finished = {(trial.id.task, trial.id.test_set) for trial in run.index.finished}
    finished = {
        key for key in finished if key[1] not in CORRUPTIONS and candidates_in(run.index, *key)
    }
    tasks = [task for task in TASKS if (task, "test") in finished]
    task = next((task for task in tasks if not target_for(task).only_detects), "")
    others = started(run, [_other_task_call(run, t, results) for t in tasks if t != task])
    main = recommend(Evidence(run, task)) if task else None
    subgroups = subgroups_of(main) if main else []
    externals = [Evidence(run, *key) for key in sorted(finished) if key[1] != "test"]

    further = list(further_answers(main, None))
    sections = _recommending_sections(main, subgroups, results) if main else []
    for more_sections, more_answers in others():
        sections += more_sections
        further += more_answers
    tables = [presenter_for(e.task).external_table(e, n) for n, e in enumerate(externals, 1)]
    sections.append(Section("External test sets", tables))
    if audit:
        sections.append(Section("Data", audit_tables(audit), lines=list(audit.findings())))
    about = [*caveat_tables(results), *_search_tables(run), *_backbone_tables(run), *_glossary(run)]
    sections.append(Section("Methods and failures", about))
    sections = [section for section in sections if section.tables]

    _write_files(run, sections)
    opening = answer(run, main, [e for e in externals if e.task == task], subgroups)
    run.write(ANSWER_FILE, opening.model_dump_json(indent=1))
    values = {"answer": opening, "further": further, "shared": run.index.shared}
    run.write("report.html", _render("report.html.jinja", sections=sections, **values))
    if main:
        pictures = gallery_sections(main.evidence, main.evidence.records[main.choice].first)
        page = _render("gallery.html.jinja", model=main.choice, sections=pictures)
        run.write("gallery.html", page)


def _other_task_call(run: RunFolder, task: str, results: pd.DataFrame) -> Callable[[], _Written]:
    trials = (trial for trial in run.index.trials.values() if trial.id.task == task)
    return partial(_other_task, run.only(trials), task, results[results["task"] == task])


def _other_task(run: RunFolder, task: str, results: pd.DataFrame) -> _Written:
    """The sections of a task that is not the first, and any answers that it adds."""
    evidence = Evidence(run, task)
    if evidence.target.only_detects:
        with matplotlib.rc_context(STYLE):
            return [_unseen_section(evidence)], list(further_answers(None, evidence))
    found = recommend(evidence)
    return _recommending_sections(found, subgroups_of(found), results), []


def _recommending_sections(
    found: Recommendation, subgroups: list[Subgroup], results: pd.DataFrame
) -> list[Section]:
    audit = found.evidence.run.audit()
    floors = audit.floors.get(found.evidence.task, []) if audit else []
    with matplotlib.rc_context(STYLE):
        return [_model_section(found, subgroups), _task_section(found, floors, results)]


def _model_section(found: Recommendation, subgroups: list[Subgroup]) -> Section:
    presenter = presenter_for(found.evidence.task)
    by_subgroup = [presenter.subgroup_table(found, subgroups)] if subgroups else []
    return Section(
        f"{presenter.title(found.evidence.task)}: the model",
        [*presenter.model_tables(found), *by_subgroup],
        list(presenter.model_charts(found)),
        [which_model(found)],
    )


def _unseen_section(evidence: Evidence) -> Section:
    if not (evidence.has("ood_auroc") and evidence.has("ood_auroc", "validation")):
        return Section(_UNSEEN)  # a given split may hold no image of an unseen class
    tables = [with_labels(table, evidence) for table in class_tables.ood_tables(evidence)]
    return Section(_UNSEEN, tables, list(unseen_charts(evidence)))


def _task_section(found: Recommendation, floors: list[Floor], results: pd.DataFrame) -> Section:
    evidence, presenter = found.evidence, presenter_for(found.evidence.task)
    title = f"{presenter.title(evidence.task)}: all methods"
    section = Section(title, lines=presenter.task_lines(evidence))
    rows = unscaled(results[results["task"] == evidence.task])
    section.tables += [*approach_tables(evidence), *presenter.task_tables(evidence, floors, rows)]
    if len(corrupted := at_usual_threshold(rows[rows["test_set"].isin(CORRUPTIONS)])):
        means = over_seeds(corrupted, [*CANDIDATE, "test_set"])
        cells = mean_cells(means, evidence.target.under_shift)
        cells.insert(2, "shift", means["test_set"])
        section.tables.append(
            Table(f"{evidence.task}-shifts", "Under shift: mean ± sd over seeds", cells)
        )
    section.tables = [with_labels(table, evidence) for table in section.tables]
    section.tables += [*control_tables(evidence), *label_tables(evidence)]
    section.charts += presenter.task_charts(found, floors, results)
    return section


def _glossary(run: RunFolder) -> list[Table]:
    summaries = {trial.id.method: trial.details["summary"] for trial in run.index.finished}
    cells = pd.DataFrame(sorted(summaries.items()), columns=["method", "what it is"])
    return [Table("glossary", "The methods", cells)] if summaries else []


def _backbone_tables(run: RunFolder) -> list[Table]:
    rows = [{"arch": arch, **origin} for arch, origin in run.index.backbones.items()]
    return [Table("backbones", "Pretrained weights", pd.DataFrame(rows))] if rows else []


def _search_tables(run: RunFolder) -> list[Table]:
    rows = [
        {
            **search.id._asdict(),
            "chosen": ", ".join(f"{key}={value:.3g}" for key, value in search.chosen.items()),
            "points": len(search.points),
            "seconds": f"{search.seconds:.0f}",
        }
        for search in run.index.searches.values()
    ]
    return [Table("searches", "Searches", pd.DataFrame(rows))] if rows else []


def _write_files(run: RunFolder, sections: list[Section]) -> None:
    files: dict[str, bytes | str] = {}
    for section in sections:
        for table in section.tables:
            files[f"tables/{table.name}.csv"] = csv_text(table.cells)
            files[f"tables/{table.name}.md"] = formats.markdown(table)
            files[f"tables/{table.name}.tex"] = formats.latex(table)
        for chart in section.charts:
            files[f"figures/{chart.name}.pdf"] = chart.pdf
            files[f"figures/{chart.name}.png"] = chart.png
    for name, content in files.items():
        run.write(name, content)
    if "tables/failures.csv" not in files:  # the trials that failed earlier have now finished
        for suffix in ("csv", "md", "tex"):
            (run.path / f"tables/failures.{suffix}").unlink(missing_ok=True)


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["png"] = lambda png: (
        f"data:image/png;base64,{base64.b64encode(png).decode()}"
    )
    return environment.get_template(template).render(**values)
