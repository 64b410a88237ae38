"""The aggregated tables, as text cells that any format can show."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from uqsweep.data.audit.findings import Audit
from uqsweep.data.audit.shortcuts import Floor
from uqsweep.orchestrator.comparison.aggregation import (
    CANDIDATE,
    binary_ranks,
    over_seeds,
    study_rows,
    unscaled,
)
from uqsweep.orchestrator.scoring.targets import TARGETS, target_for
from uqsweep.orchestrator.storage.results_csv import IN_LABEL_UNIT

_OF_CLASSES = {name: (name.replace("_", " "), ".3f") for name in ("accuracy", "balanced_accuracy")}
_METRIC_NAMES = {"dice": "Dice", "iou": "IoU"}
MOST_RHAT = 1.1  # as in methods.core.diagnostics, which would import torch


@dataclass(frozen=True)
class Table:
    """A titled table whose cells are ready to show."""

    name: str  # for files and links
    title: str
    cells: pd.DataFrame
    note: str = ""


def headline_cells(task: str, rows: pd.DataFrame, floors: Sequence[Floor] = ()) -> pd.DataFrame:
    """The means over seeds of a task's main metrics, best first, above the floors."""
    target = target_for(task)
    # Until a trial has finished, the results lack some of the columns.
    means = over_seeds(rows.reindex(columns=rows.columns.union(target.headline)))
    means = means.sort_values(target.headline[0], ascending=target.ranks_upwards)
    forms = {m: (m.replace("_", " "), f".{_digits(m, means)}f") for m in target.headline}
    return with_floors(mean_cells(means, target.headline), floors, forms)


def audit_tables(audit: Audit) -> list[Table]:
    """The number of images by class and split, and the floors that the audit found."""
    balance = pd.DataFrame.from_dict(audit.balance, orient="index")
    total = pd.Series(audit.sizes) if audit.sizes else balance.sum()
    balance = pd.concat([balance, total.to_frame("(all)").T]).astype(str)
    counted = balance.reset_index(names=TARGETS[audit.kind].counted_by)
    floors = [
        {"task": task} | _floor_cells(floor)
        for task, task_floors in audit.floors.items()
        for floor in task_floors
    ]
    return [
        Table("balance", "Images in each part" + " of fold 1" * bool(audit.folds), counted),
        Table(
            "floors",
            "Floors, on test images",
            pd.DataFrame(floors, columns=None if floors else ["task"]),
        ),
    ]


def _floor_cells(floor: Floor) -> dict[str, str]:
    if floor.metrics:
        scores = {
            _METRIC_NAMES.get(name, name.upper()): f"{value:#.4g}".rstrip(".")
            for name, value in floor.metrics.items()
        }
        return {"predicted by": floor.cue} | scores
    return {
        "class predicted by": floor.cue,
        "accuracy": f"{floor.accuracy:.3f}",
        "balanced accuracy": f"{floor.balanced_accuracy:.3f}",
        "with a threshold": _mean_text(floor.thresholded, None, 3),
    }


def with_floors(
    cells: pd.DataFrame, floors: Sequence[Floor], forms: Mapping[str, tuple[str, str]] = _OF_CLASSES
) -> pd.DataFrame:
    """The cells with a row added for each floor: a score reached without a real model.

    `forms` gives the column and the format of each metric that is shown.
    """
    rows = [
        {"method": f"floor: {floor.cue}"}
        | {
            forms[metric][0]: format(value, forms[metric][1])
            for metric, value in (floor.model_dump() | floor.metrics).items()
            if metric in forms and value is not None
        }
        for floor in floors
    ]
    added = pd.DataFrame(rows, columns=cells.columns)
    return pd.concat([cells, added], ignore_index=True).fillna("")


def rank_table(rows: pd.DataFrame, network: str) -> Table:
    """The binary task's mean ranks, of neural methods on `network` and classical on pixels."""
    ranks = binary_ranks(study_rows(rows, network)).sort_values(["accuracy_rank", "mcc_rank"])
    cells = name_cells(ranks).assign(
        **{f"{m} rank": ranks[f"{m}_rank"].map("{:.2f}".format) for m in ("accuracy", "mcc")}
    )
    thresholds = ", ".join(f"{value:g}" for value in sorted(rows["threshold"].unique()))
    title = f"Binary ranks with {network}, averaged over thresholds {thresholds}"
    return Table(f"binary-ranks-{re.sub('[/:]', '-', network)}", title, cells)


def caveat_tables(results: pd.DataFrame) -> list[Table]:
    """Trials that gave no result, and results to read with care."""
    which = ["task", "seed", *["fold"] * ("fold" in results), "status"]
    trials = unscaled(results).drop_duplicates([*CANDIDATE, *which])
    missing = trials[trials["status"] != "ok"]
    cells = name_cells(missing).join(missing[[*which, "reason"]].astype(str))
    tables = [Table("failures", "Trials without a result", cells)]
    collapsed = trials["collapsed"].fillna(False)
    flagged = trials.assign(notes="collapsed in " + trials["task"] + ": its draws all agree")
    unmixed = trials[trials["rhat"] > MOST_RHAT]
    unmixed = unmixed.assign(
        notes=f"has not mixed: R-hat is above {MOST_RHAT} in " + unmixed["task"]
    )
    noted = pd.concat([flagged[collapsed], unmixed, trials[trials["notes"].fillna("") != ""]])
    noted = noted.drop_duplicates([*CANDIDATE, "notes"]).sort_values(CANDIDATE, ignore_index=True)
    tables.append(Table("notes", "Notes", name_cells(noted).join(noted["notes"])))
    return [table for table in tables if len(table.cells)]


def name_cells(rows: pd.DataFrame) -> pd.DataFrame:
    """The `method` and `arch` columns that start a table. A variant follows its method's name."""
    names = rows["method"].where(rows["variant"] == "base", rows["method"] + " " + rows["variant"])
    return pd.DataFrame({"method": names, "arch": rows["arch"]})


def mean_cells(means: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Cells of "mean ± sd" for these metrics, from the result of `over_seeds`."""
    cells = name_cells(means)
    cells["seeds"] = [
        str(done) if done == planned else f"{done} of {planned}"
        for done, planned in zip(means["seeds"], means["planned"], strict=True)
    ]
    for metric in metrics:
        digits = _digits(metric, means)
        cells[metric.replace("_", " ")] = [
            _mean_text(mean, sd, digits)
            for mean, sd in zip(means[metric], means[f"{metric}_sd"], strict=True)
        ]
    return cells


def _digits(metric: str, means: pd.DataFrame) -> int:
    """Decimals. Those in the label's unit show the least error to four digits."""
    if metric in IN_LABEL_UNIT and (least := means["mae"].min()) > 0:
        return int(np.clip(3 - np.floor(np.log10(least)), 0, 12))
    return 0 if metric == "fit_seconds" else 3


def _mean_text(mean: float | None, sd: float | None, digits: int) -> str:
    if pd.isna(mean):
        return ""
    return f"{mean:.{digits}f}" + ("" if pd.isna(sd) else f" ± {sd:.{digits}f}")
