"""The charts of a segmentation model, and the picture of one case."""

import io
import math
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.comparison.targets.segmentation import figures_of
from uqsweep.orchestrator.report.charts import Chart, grid
from uqsweep.orchestrator.scoring.outlines.figures import AGGREGATIONS, most_certain
from uqsweep.orchestrator.scoring.outlines.pictures import Picture

_MOST_POINTS, _MOST_CLASSES = 3000, 6  # more would hide each other


def outline_charts(found: Recommendation) -> Iterator[Chart]:
    """The recommended model's Dice by uncertainty and size, and after referral."""
    model, task = found.choice.unscaled, found.evidence.task
    yield Chart.of(
        f"{task}-images",
        f"The first seed of {model} on test images: each one's Dice against its uncertainty, and "
        "against the size of what there is to find.",
        _images(found),
    )
    yield Chart.of(
        f"{task}-risk",
        "The mean Dice of the images that are left when the most uncertain are referred, for each "
        "way to turn a map into one uncertainty. An image that is rightly left empty counts as 1.",
        _risk(found),
    )


def case_png(pixels: np.ndarray | None, maps: bytes, classes: int, has_draws: bool) -> bytes:
    """Five panels. Without the image's `pixels`, the masks are shown on grey."""
    picture = Picture.of(maps, classes)
    image = np.full(picture.truth.shape, 90) if pixels is None else pixels.squeeze()
    figure = Figure((9, 1.95))
    panels = figure.subplots(1, 5)
    figure.subplots_adjust(0, 0.02, 0.99, 0.88, wspace=0.04)
    for axes, title in zip(panels, ("image", *Picture._fields), strict=True):
        axes.set_axis_off()
        axes.set_title(title, fontsize=9, pad=3)
    for axes in panels[:3]:
        axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
    colours = matplotlib.colormaps["tab10"]
    for axes, mask in zip(panels[1:3], picture[:2], strict=True):
        axes.imshow(colours((mask - 1) % 10, alpha=0.6 * (mask > 0)), interpolation="nearest")
    scale = PowerNorm(0.5, 0, math.log(classes + 1))
    for axes, entropy in zip(panels[3:], picture[2:], strict=True):
        shown = axes.imshow(entropy, cmap="magma", norm=scale, interpolation="nearest")
    if not has_draws:  # a black map would read as certainty
        shown.set_visible(False)
        centred: dict[str, Any] = {"ha": "center", "va": "center", "transform": axes.transAxes}
        axes.text(0.5, 0.5, "One network\ndoes not measure it", fontsize=8, **centred)
    figure.colorbar(shown, ax=panels, fraction=0.015, pad=0.01).set_label("nats", fontsize=8)
    figure.savefig(png := io.BytesIO(), format="png", dpi=110, bbox_inches="tight")
    return png.getvalue()


def _images(found: Recommendation) -> Figure:
    figure, (by_doubt, by_size) = grid(1, 2, 3.8)
    seed = found.evidence.outcomes(found.choice)[0]
    seed = seed.among(np.random.default_rng(0).permutation(len(seed.labels))[:_MOST_POINTS])
    figures, dots = figures_of(seed), {"s": 9, "alpha": 0.6, "linewidths": 0}
    for name, own in (("answered", ~seed.referred), ("referred", seed.referred)):
        by_doubt.scatter(figures.uncertainty[own], seed.most_probable[own], label=name, **dots)
    by_doubt.set(xlabel="uncertainty", ylabel="Dice of the image")
    for label, name in enumerate(found.evidence.classes[:_MOST_CLASSES]):
        area, dice = (values[:, label] for values in (figures.true_area, figures.dice))
        by_size.scatter(100 * area[area > 0], dice[area > 0], label=f" {name}", **dots)
    by_size.set(xlabel="true area, as % of the image", ylabel="Dice of the class")
    if figures.true_area[:, :_MOST_CLASSES].any():
        by_size.set_xscale("log")
        by_size.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    for axes in (by_doubt, by_size):
        axes.set_ylim(-0.03, 1.03)
        axes.legend(markerscale=2)
    return figure


def _risk(found: Recommendation) -> Figure:
    figure, (axes,) = grid(1, 1, 3)
    seeds = [figures_of(seed) for seed in found.evidence.outcomes(found.choice)]
    shares, dice = np.linspace(0, 0.9, 46), [seed.image_dice for seed in seeds]

    def curve(doubts: list[np.ndarray]) -> np.ndarray:
        each = zip(dice, doubts, strict=True)
        return np.mean([[own[most_certain(by, s)].mean() for s in shares] for own, by in each], 0)

    for position, name in enumerate(AGGREGATIONS):
        doubts = [seed.aggregations[:, position] for seed in seeds]
        axes.plot(shares, curve(doubts), label=f"by {name.replace('_', ' ')}")
    best = curve([np.argsort(np.argsort(-own)) for own in dice])
    axes.plot(shares, best, color="0.7", linewidth=1, zorder=0, label="the best possible")
    axes.set(xlabel="share of images referred", ylabel="Dice of the rest")
    figure.legend(loc="outside right upper")
    return figure
