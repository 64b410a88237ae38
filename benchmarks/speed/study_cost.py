"""The counted FLOPs of the `study` preset in release 0.2.0 and today, and a check of their NLL."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.speed.common import (
    Measurement,
    compared_runs,
    fresh_folder,
    old_release,
    sweep_side,
    with_split_of,
)
from benchmarks.speed.flops import Prices
from benchmarks.speed.invocation import INVOCATION
from benchmarks.speed.sides import Side
from uqsweep.methods.core.registry import STUDY_METHODS
from uqsweep.orchestrator.config.presets import PRESETS

STUDY_IMAGES = 21_165
PRUNED = 0.5  # of a search's points after the first. ASHA stops the worse half.
# A plan's passes do not depend on the image size, and these images are decoded already.
_PLANNED_SIZE = "image_size=64"
# The preset's epochs, draws and way of searching, at a size that takes minutes on a CPU.
_SMALL = (
    *("archs=small", "image_size=16", "seeds=3", "search=4"),
    *("shift=false", "tasks=multiclass,binary"),
)
_CHECKED = "sgd,swag,sghmc,bbb,kfl"  # one of each family whose budget the preset sets
_REHEARSAL = ("search=2", "seeds=2")


def planned_work(data: Path, methods: str, release: Mapping[str, str]) -> dict[str, Any]:
    """What `study_plan.py` writes, under today's code or in the environment of a release."""
    file, script = (
        fresh_folder("study-plan") / "plan.json",
        Path(__file__).with_name("study_plan.py"),
    )
    command = [sys.executable, str(script), str(data), str(file), methods, _PLANNED_SIZE]
    Side(command, file.parent, release).seconds()
    return json.loads(file.read_text())


def petaflops(work: dict[str, Any], pruned: float = PRUNED) -> dict[str, float]:
    """Where a plan's FLOPs go at the study's image size and number of images, largest first."""
    prices = Prices(PRESETS["study"]["image_size"], STUDY_IMAGES / work["images"])
    found = Counter(searches=sum(prices.search(search, pruned) for search in work["searches"]))
    for job in work["jobs"]:
        shown = "corrupted" if job["shifted"] else "held-out"
        part = f"{job['method']} fits" if job["kind"] == "FitJob" else f"{shown} images"
        found[part] += prices.job(job)
    return {part: flops / 1e15 for part, flops in found.most_common() if flops}


def counts(data: Path) -> Measurement:
    """The old release's FLOPs for the study's 22 methods, as a multiple of today's."""
    methods = ",".join(STUDY_METHODS)
    theirs, ours = (planned_work(data, methods, release) for release in (old_release(), {}))

    def ratio(work: dict[str, Any], pruned: float = PRUNED) -> float:
        return sum(petaflops(theirs, pruned).values()) / sum(petaflops(work, pruned).values())

    details = {
        "petaflops": {"ours": petaflops(ours), "theirs": petaflops(theirs)},
        "ratio_if_no_point_is_pruned": ratio(ours, 0),
        "ratio_if_every_later_point_is_pruned": ratio(ours, 1),
        "ratio_with_our_controls": ratio(planned_work(data, "all", {})),
    }
    return Measurement(ratio(ours), details)


def small_study(data: Path, name: str, release: Mapping[str, str]) -> Side:
    """A release's own `study` preset at a small size."""
    run, assignments = fresh_folder(f"study-{name}"), _SMALL + _REHEARSAL * INVOCATION.rehearsal
    methods = "sgd" if INVOCATION.rehearsal else _CHECKED
    return sweep_side(data, run, *assignments, preset="study", methods=methods, release=release)


def measure(data: Path) -> Measurement:
    """`counts`, on the condition that the NLL has not suffered."""
    ratio, details = counts(data)
    theirs = small_study(data, "theirs", old_release())
    ours = with_split_of(theirs, small_study(data, "ours", {}))
    details["small_study_seconds"] = {"theirs": theirs.seconds(), "ours": ours.seconds()}
    return Measurement(ratio, details | compared_runs(ours.folder, theirs.folder))
