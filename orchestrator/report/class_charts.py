"""The charts of one class an image."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.measures import Outcome
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.report.charts import (
    COLOURS,
    Chart,
    featured_candidates,
    grid,
    overview_charts,
)
from uqsweep.orchestrator.report.clinical import MOST_CLASSES, shown_classes
from uqsweep.orchestrator.scoring import metrics

_MOST_SEEDS = 10  # more would be too small to read


def unseen_charts(evidence: Evidence) -> Iterator[Chart]:
    """The ood task's charts, of the validation leaders and a plain network."""
    ranked = evidence.ranked("ood_auroc", evidence.unscaled)
    featured = [*ranked[:2], *[c for c in ranked if c.method == "sgd"][:1]]
    shown = {c: Outcome.joined(evidence.outcomes(c, "test", True)) for c in featured}
    yield Chart.of("ood-entropy", "Predictive entropy on test images.", _entropies(shown))


def clinical_charts(found: Recommendation) -> Iterator[Chart]:
    """The recommended model's ROC and precision-recall curves."""
    caption = (
        f"ROC and precision-recall curves of {found.choice.unscaled} on test images, one line a "
        "seed. A dot marks the default threshold."
    )
    evidence, seeds = found.evidence, found.evidence.outcomes(found.choice)
    shown = {
        evidence.classes[label]: [seed.against_rest(label) for seed in seeds]
        for label in shown_classes(evidence.sample("test"), seeds)
    }
    yield Chart.of(f"{evidence.task}-curves", caption, curves(shown))


def task_charts(
    found: Recommendation, floors: list[Floor], results: pd.DataFrame
) -> Iterator[Chart]:
    """A classification task's charts: the overview, with reliability, risk and confusion."""
    evidence = found.evidence
    shown = {c: Outcome.joined(evidence.outcomes(c)) for c in featured_candidates(found)}
    own = {
        "reliability": (
            "A calibrated model lies on the diagonal. A dot's area is its share of the images.",
            _reliability(shown),
        ),
        "risk": ("The error rate left when the least confident images are referred.", _risk(shown)),
        "confusion": (
            "True classes in rows, and predictions at the default threshold in columns, as a share "
            "of the row.",
            _confusion(dict(list(shown.items())[:3]), evidence.classes),
        ),
    }
    return overview_charts(found, floors, results, "nll", **own)


def curves(shown: Mapping[str, Sequence[Outcome]]) -> Figure:
    """ROC and precision-recall curves, from each name's two-class outcomes, one for each seed."""
    figure, (roc, recall) = grid(1, 2, 4.2)
    for number, (name, seeds) in enumerate(shown.items()):
        colour, dashes = COLOURS[number % len(COLOURS)], "--" if number >= len(COLOURS) else "-"
        line: Any = {"color": colour, "linestyle": dashes, "linewidth": 1, "alpha": 0.8}
        for place, seed in enumerate(seeds[:_MOST_SEEDS]):
            whole = metrics.curve(seed.probabilities[:, 1], seed.labels == 1)
            alarms, hits = np.r_[0, whole.false_positive_rate[0]], np.r_[0, whole.sensitivity[0]]
            roc.plot(alarms, hits, label=None if place else f" {name}", **line)
            recall.step(hits, np.r_[whole.precision[0, 0], whole.precision[0]], **line)
            if seed.decisions.any():
                at = metrics.curve(seed.decisions.astype(float), seed.labels == 1)
                dot: Any = {"marker": "o", "color": colour, "markersize": 4}
                roc.plot(at.false_positive_rate[0, 0], at.sensitivity[0, 0], **dot)
                recall.plot(at.sensitivity[0, 0], at.precision[0, 0], **dot)
    roc.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
    roc.set(xlabel="false alarms: 1 - specificity", ylabel="sensitivity", **limits)
    recall.set(xlabel="recall: sensitivity", ylabel="precision: PPV", **limits)
    roc.legend(loc="lower right")
    return figure


def _title(candidate: Candidate) -> str:
    return str(candidate).replace(" on ", "\non ")


def _reliability(shown: dict[Candidate, Outcome]) -> Figure:
    figure, panels = grid(1, len(shown), 2.7, sharey=True)
    for axes, colour, (candidate, (probabilities, labels, *_)) in zip(
        panels, COLOURS, shown.items(), strict=False
    ):
        plot_reliability(axes, *metrics.top_class(probabilities, labels), colour)
        axes.set(title=_title(candidate), xlabel="confidence")
    panels[0].set_ylabel("accuracy")
    return figure


def plot_reliability(axes: Any, probabilities: np.ndarray, came: np.ndarray, colour: str) -> None:
    """Draw how often an event `came`, against its probability, in the bins of the ECE."""
    bins = pd.DataFrame({"x": probabilities, "y": came}).groupby(
        metrics.confidence_bins(probabilities)
    )
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    axes.scatter(bins["x"].mean(), bins["y"].mean(), 4 + 300 * bins.size() / len(came), colour)
    axes.set(aspect="equal", xlim=(0, 1.08), ylim=(-0.04, 1.08))


def _risk(shown: dict[Candidate, Outcome]) -> Figure:
    figure, (axes,) = grid(1, 1, 3)
    for candidate, scored in shown.items():
        risk = metrics.risk_curve(*metrics.top_class(scored.probabilities, scored.labels))
        coverage = np.arange(1, len(risk) + 1) / len(risk)
        steady = coverage >= 0.05  # with fewer images, a single error dominates the curve
        axes.plot(coverage[steady], risk[steady], label=str(candidate))
    axes.set(xlabel="coverage: share of images kept", ylabel="risk: error rate", xlim=(0.05, 1))
    figure.legend(loc="outside right upper")
    return figure


def _confusion(shown: dict[Candidate, Outcome], classes: list[str]) -> Figure:
    figure, panels = grid(1, len(shown), 3.4, sharey=True)
    names = [name if len(name) <= 18 else f"{name[:17]}…" for name in classes]
    for axes, (candidate, scored) in zip(panels, shown.items(), strict=True):
        counts = scored.confusion
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_title(_title(candidate))
        if len(classes) <= MOST_CLASSES:
            axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
            axes.set_yticks(range(len(names)), names)
            for row, column in np.argwhere(counts):
                share, size = shares[row, column], 9 if len(classes) < 7 else 6
                ink = "white" if share > 0.5 else "black"
                axes.text(
                    column, row, f"{share:.2f}", ha="center", va="center", color=ink, size=size
                )
    return figure


def _entropies(shown: dict[Candidate, Outcome]) -> Figure:
    figure, panels = grid(1, len(shown), 2.8, sharey=True)
    edges = np.linspace(0, math.log(2) + 1e-9, 21)
    for axes, (candidate, (probabilities, labels, *_)) in zip(panels, shown.items(), strict=True):
        for name, chosen in (("known classes", labels >= 0), ("unseen classes", labels < 0)):
            counts = np.histogram(metrics.entropy(probabilities[chosen]), edges)[0]
            axes.stairs(counts / chosen.sum(), edges, fill=True, alpha=0.55, label=name)
        axes.set(title=str(candidate), xlabel="entropy, in nats")
    panels[0].set_ylabel("share of images")
    panels[-1].legend()
    return figure
