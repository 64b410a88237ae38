"""How a chart is rendered, and the overview charts that every kind of label has."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import matplotlib.ticker
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.figure import Figure

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.data.decoding.corruptions import STRENGTHS
from uqsweep.orchestrator.comparison.aggregation import PIXELS, at_usual_threshold
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import Recommendation

# Okabe and Ito's colours, which stay distinct to colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,  # `grid` asks for it, and `Chart.of` turns it off
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a class name may hold dollar signs
}
_WIDTH, _DPI = 10, 130  # inches, and the PNG's pixels an inch
_MOST_BARS = 40  # more would be too small to read


@dataclass(frozen=True)
class Chart:
    """A rendered chart. `name` is the stem of its files in the run's `figures/` folder."""

    name: str
    caption: str
    png: bytes
    pdf: bytes

    @classmethod
    def of(cls, name: str, caption: str, figure: Figure) -> "Chart":
        """Render a matplotlib figure as PNG and PDF."""
        png, pdf = io.BytesIO(), io.BytesIO()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # missing glyphs
            # Laid out once. With an engine left in place, each file would be drawn twice.
            figure.set_dpi(_DPI)
            if engine := figure.get_layout_engine():
                engine.execute(figure)
            figure.set_layout_engine(None)
            figure.savefig(png, format="png", dpi=_DPI)
            with _fonts_without_layout():
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return cls(name, caption, png.getvalue(), pdf.getvalue())


def _fonts_without_layout() -> AbstractContextManager[object]:
    """A PDF places each glyph itself, and cutting down these tables takes most of its time."""
    from fontTools.subset import Options

    dropped = [*Options().drop_tables, "GDEF", "GPOS", "GSUB", "MATH"]
    return mock.patch.object(Options, "_drop_tables_default", dropped, create=True)


def overview_charts(
    found: Recommendation,
    floors: list[Floor],
    results: pd.DataFrame,
    loss: str,
    **own: tuple[str, Figure],
) -> Iterator[Chart]:
    """The charts of any kind of label, and a kind's `own`, each as a caption and a figure.

    `floors` are scores reached without a model, drawn for reference. `loss` is a positive metric of
    the predicted distributions.
    """
    evidence = found.evidence
    name = evidence.measures[evidence.criteria.metric].name
    charts = {
        "ranking": (
            f"Test {name} with 95% intervals, in the order of the validation images.",
            _ranking(evidence, floors),
        ),
        **_cost_chart(evidence, loss),
        **own,
    }
    rows = at_usual_threshold(results[results["task"] == evidence.task])
    if rows["test_set"].str.startswith(tuple(STRENGTHS)).any():
        charts["shift"] = (
            "Test images corrupted at rising strength.",
            _corruptions(evidence, rows, featured_candidates(found)),
        )
    for stem, (caption, figure) in charts.items():
        yield Chart.of(f"{evidence.task}-{stem}", caption, figure)


def featured_candidates(found: Recommendation) -> list[Candidate]:
    """The choice, the leaders by its metric and by NLL, a plain network and the best on pixels."""
    evidence = found.evidence
    ranked = evidence.ranked(evidence.criteria.metric, evidence.scaled)
    featured = [
        found.choice,
        ranked[0],
        evidence.ranked("nll", evidence.unscaled)[0],
        *[c.unscaled for c in ranked if c.method == "sgd"][:1],
        *[c.unscaled for c in ranked if c.arch == PIXELS][:1],
    ]
    return list(dict.fromkeys(featured))


def grid(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, Any]:
    """A figure as wide as the page and `height` inches high, and its panels in one row."""
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def _kinds(
    evidence: Evidence, candidates: list[Candidate]
) -> Iterator[tuple[str, str, np.ndarray]]:
    kind = np.array(
        [
            1 if c.arch == PIXELS else 2 if evidence.records[c].detail("classical") else 0
            for c in candidates
        ]
    )
    kind[[evidence.records[c].first.is_imported for c in candidates]] = 3
    names = ("neural", "classical on pixels", "classical on features", "imported")
    for number, name in enumerate(names):
        if (kind == number).any():
            yield name, COLOURS[number], kind == number


def _ranking(evidence: Evidence, floors: list[Floor]) -> Figure:
    metric = evidence.criteria.metric
    ranked = evidence.ranked(metric, evidence.scaled)
    if len(ranked) > _MOST_BARS:  # keep only each method's best network, and its pixels entry
        best = {(c.method, c.arch == PIXELS): c for c in reversed(ranked)}
        ranked = [c for c in ranked if c in best.values()][:_MOST_BARS]
    figure, (axes,) = grid(1, 1, 1.4 + 0.17 * len(ranked))
    value, low, high = np.array([evidence.interval(c, metric) for c in ranked]).T
    place = np.arange(len(ranked))
    for name, colour, of_kind in _kinds(evidence, ranked):
        axes.hlines(place[of_kind], low[of_kind], high[of_kind], colour)
        axes.plot(value[of_kind], place[of_kind], "o", color=colour, markersize=4, label=name)
    for floor, dashes in zip(floors, (":", "--", "-.", (0, (8, 3))), strict=False):
        if (score := floor.metrics.get(metric, floor.thresholded)) is not None:
            axes.axvline(score, color="0.45", ls=dashes, linewidth=1, label=floor.cue)
    axes.set_yticks(place, [str(c.unscaled) for c in ranked], fontsize=8)
    axes.set(xlabel=f"test {evidence.measures[metric].name}", ylim=(len(ranked) - 0.4, -0.6))
    figure.legend(loc="outside right upper")
    return figure


def _cost_chart(evidence: Evidence, loss: str) -> dict[str, tuple[str, Figure]]:
    caption = "Quality against time. The line joins the methods that nothing quicker beats."
    timed = [c for c in evidence.scaled if not evidence.records[c].first.is_imported]
    return {"cost": (caption, _cost(evidence, timed, loss))} if timed else {}


def _cost(evidence: Evidence, timed: list[Candidate], loss: str) -> Figure:
    figure, panels = grid(1, 2, 3.6)
    candidates = sorted(timed, key=lambda c: evidence.records[c].seconds)
    seconds = np.array([evidence.records[c].seconds for c in candidates])
    several_networks = len({c.arch for c in candidates} - {PIXELS}) > 1
    for axes, metric in zip(panels, (evidence.criteria.metric, loss), strict=True):
        sign = evidence.measures[metric].sign
        values = np.array([evidence.value(c, metric) for c in candidates])
        for name, colour, of_kind in _kinds(evidence, candidates):
            axes.plot(
                seconds[of_kind], values[of_kind], "o", color=colour, markersize=4, label=name
            )
        front = pareto_front(sign * values)
        axes.step(seconds[front], values[front], where="post", color="0.5", linewidth=1, zorder=0)
        names = [
            str(candidates[i].unscaled)
            if several_networks or candidates[i].arch == PIXELS
            else candidates[i].method
            for i in front
        ]
        axes.set_title(
            "Front: " + ", ".join(["…"] * (len(names) > 5) + names[-5:]),
            loc="left",
            fontsize=8,
            wrap=True,
        )
        axes.set(xscale="log", xlabel="seconds to train and predict")
        axes.set_ylabel(f"test {evidence.measures[metric].name}, with a temperature")
        # NLLs can differ a hundredfold, while errors seldom span two of a log scale's ticks.
        if is_log := metric == "nll":
            axes.set_yscale("log")
        for axis in (axes.xaxis, axes.yaxis)[: 1 + is_log]:
            axis.set_major_formatter("{x:g}")
            axis.set_major_locator(
                matplotlib.ticker.LogLocator(subs=(1, 2, 5) if axis is axes.yaxis else (1,))
            )
            axis.set_minor_formatter("")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def pareto_front(quality: np.ndarray) -> np.ndarray:
    """Of points in order of rising cost, those that are better than every cheaper one."""
    return np.flatnonzero(quality > np.maximum.accumulate(np.r_[-math.inf, quality[:-1]]))


def _corruptions(evidence: Evidence, rows: pd.DataFrame, candidates: list[Candidate]) -> Figure:
    figure, panels = grid(2, len(STRENGTHS), 4.6, sharex=True, sharey="row")
    first, *_, last = evidence.target.under_shift
    means = rows.groupby([*Candidate._fields, "test_set"])[[first, last]].mean()
    for axes, (metric, kind) in zip(
        panels, [(m, k) for m in means for k in STRENGTHS], strict=True
    ):
        levels = ["test", *(f"{kind}-{level}" for level in (1, 2, 3))]
        for candidate in candidates:
            values = means.loc[tuple(candidate), metric].reindex(levels)
            axes.plot(range(4), values, marker="o", markersize=3, label=str(candidate))
        axes.set(title=kind) if metric == first else axes.set(xlabel="strength", xticks=range(4))
    panels[0].set_ylabel(evidence.measures[first].name)
    panels[len(STRENGTHS)].set_ylabel(evidence.measures[last].name)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
