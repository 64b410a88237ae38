"""The study's claims as paired comparisons on test images, each with a verdict."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from uqsweep.orchestrator.comparison.bootstrap import Bootstrap
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.statistics import Estimate, Size
from uqsweep.orchestrator.scoring.decisions import BINARY_THRESHOLD
from uqsweep.orchestrator.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Comparison:
    """The claim is that the estimate is above 0, and where it names a size, within `size`."""

    claim: int
    text: str
    estimate: Estimate
    size: tuple[float, float] = (0.0, math.inf)

    @property
    def interval(self) -> tuple[float, float]:
        """The estimate's confidence interval, not corrected for the number of comparisons."""
        found = self.estimate
        return found.value - found.half_width, found.value + found.half_width

    @property
    def verdict(self) -> str:
        """What the interval says about the claim, in words."""
        low, high = self.interval
        if high <= self.size[0]:
            return "does not hold"
        if low <= 0:
            return "cannot be told"
        return "holds, and by more" if low > self.size[1] else "holds"


def on(method: str, arch: str = "small", variant: str = "base") -> Candidate:
    """The candidate for a method on an architecture."""
    return Candidate(method, variant, arch)


def comparisons(runs: Path) -> Iterator[Comparison]:
    """Every comparison, numbered by its claim, from the three run folders under `runs`."""
    run = RunFolder.existing(runs / "methods")
    four, two = Evidence(run, "multiclass"), Evidence(run, "binary")
    samples, networks = (
        Evidence(RunFolder.existing(runs / name), "multiclass") for name in ("samples", "networks")
    )

    def gain(a: Candidate, b: Candidate, evidence: Evidence = four) -> Estimate:
        return evidence.difference(a, b, "accuracy")

    for several, one in (("mswag", "swag"), ("de", "sgd")):
        yield Comparison(1, f"{several} over {one}", gain(on(several), on(one)))
    de, sgd = (
        four.replicates(on(name), "accuracy", "test") + four.replicates(on(name), "ece", "test")
        for name in ("de", "sgd")
    )
    found = Estimate.of(de - sgd, four.sample("test").size("accuracy"))
    yield Comparison(2, "de's gain in accuracy over its fall in ECE", found)
    yield Comparison(3, "sl over dl", gain(on("sl"), on("dl")))
    yield Comparison(3, "sl over dl, binary", gain(on("sl"), on("dl"), two))
    yield Comparison(4, "psgld over sgld", gain(on("psgld"), on("sgld")))
    many, few = (on("psgld", variant=f"samples={count}") for count in (100, 20))
    yield Comparison(4, "psgld's 100 samples over 20", gain(many, few, samples), (0.05, 0.05))
    leaders = [on(name, "pixels") for name in ("gb", "gp", "rf")]
    others = [c for c in four.unscaled if c.arch == "pixels" and c not in leaders]
    rival = four.ranked("accuracy", others)[0]
    for leader in leaders:
        yield Comparison(5, f"{leader.method} over {rival.method}, on pixels", gain(leader, rival))
    for leader in leaders:
        found = gain(on(leader.method), leader)
        yield Comparison(5, f"{leader.method} on features over pixels", found, (0.01, 0.03))
    found = gain(on("sgd", "resnet50"), on("sgd", "alexnet"), networks)
    yield Comparison(6, "resnet50 over alexnet", found, (0.04, 0.05))
    yield from _on_unseen_classes(Evidence(run, "ood"))


def _on_unseen_classes(ood: Evidence) -> Iterator[Comparison]:
    def covid_probabilities(
        candidate: Candidate, classes: list[str]
    ) -> tuple[np.ndarray, Bootstrap]:
        images, seeds = ood.images("test", True), ood.outcomes(candidate, "test", True)
        chosen = images["label"].isin(classes).to_numpy()
        bootstrap = Bootstrap(images["group"].to_numpy()[chosen])
        return np.array([seed.probabilities[chosen, 1] for seed in seeds]), bootstrap

    def mean_of(values: np.ndarray, bootstrap: Bootstrap) -> Estimate:
        return Estimate.of(
            np.array([bootstrap.mean(seed) for seed in values]), Size.of([bootstrap.groups])
        )

    unseen = ["Lung_Opacity", "Viral Pneumonia"]
    p, bootstrap = covid_probabilities(on("sgd"), unseen)
    confidence = np.maximum(p, 1 - p)
    # 75% is halfway between a guess (50%) and certainty.
    yield Comparison(
        7, "sgd's confidence on unseen over 75%", mean_of(confidence - 0.75, bootstrap)
    )
    p, viral = covid_probabilities(on("sgd"), ["Viral Pneumonia"])
    found = mean_of((p >= BINARY_THRESHOLD) - 0.5, viral)
    yield Comparison(7, "viral pneumonia that sgd calls COVID over 50%", found)
    for cautious in (on("kfl"), on("gp", "pixels")):
        p = covid_probabilities(cautious, unseen)[0]
        found = mean_of(confidence - np.maximum(p, 1 - p), bootstrap)
        yield Comparison(7, f"sgd's confidence on unseen over {cautious.method}'s", found)
