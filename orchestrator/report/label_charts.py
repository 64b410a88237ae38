"""The charts of a multi-label model, with a line or a panel for each label."""

import math
from collections.abc import Iterator, Mapping

from matplotlib.figure import Figure

from uqsweep.orchestrator.comparison.measures import Outcome
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.comparison.targets.multilabel import of_label
from uqsweep.orchestrator.report.charts import Chart, grid
from uqsweep.orchestrator.report.class_charts import curves, plot_reliability
from uqsweep.orchestrator.report.clinical import MOST_CLASSES

_COLUMNS = 4


def label_charts(found: Recommendation, labels: list[int]) -> Iterator[Chart]:
    """The recommended model's curves and calibration, for the first few of these labels."""
    evidence, seeds = found.evidence, found.evidence.outcomes(found.choice)
    shown = {
        evidence.classes[label]: [of_label(seed, label) for seed in seeds]
        for label in sorted(labels[:MOST_CLASSES])
    }
    if not shown:
        return
    some = f" These are the {MOST_CLASSES} with the lowest AUROC." * (len(labels) > MOST_CLASSES)
    yield Chart.of(
        f"{evidence.task}-curves",
        f"ROC and precision-recall curves of {found.choice.unscaled} on test images, one line a "
        f"seed. A dot marks the label's threshold.{some}",
        curves(shown),
    )
    yield Chart.of(
        f"{evidence.task}-reliability",
        f"A calibrated label lies on the diagonal. A dot's area is its share of the images.{some}",
        _reliability(shown),
    )


def _reliability(shown: Mapping[str, list[Outcome]]) -> Figure:
    rows = math.ceil(len(shown) / _COLUMNS)
    figure, panels = grid(rows, min(len(shown), _COLUMNS), 3 * rows, sharey=True)
    for axes, (name, seeds) in zip(panels, shown.items(), strict=False):
        pooled = Outcome.joined(seeds)
        plot_reliability(axes, pooled.probabilities[:, 1], pooled.labels, "C0")
        axes.set(title=name, xlabel="probability", xlim=(-0.08, 1.08))
    for axes in panels[len(shown) :]:
        axes.remove()
    for axes in panels[::_COLUMNS]:
        axes.set_ylabel("share that have it")
    return figure
