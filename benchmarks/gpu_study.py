"""Project the GPU-hours of the study's AlexNet table from short fits at two sizes."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.speed.common import planned
from uqsweep.methods.core.registry import STUDY_METHODS
from uqsweep.orchestrator.planning.jobs import FitJob, PredictJob, with_ancestors
from uqsweep.orchestrator.search.space import next_stage, pending_searches

STUDY_CLASSES = {"Normal": 10_192, "COVID": 3_616, "Lung_Opacity": 6_012, "Viral Pneumonia": 1_345}
_SCALE = 10  # the plan is made for this many times fewer images


class Timing(NamedTuple):
    """The seconds that one unit of work took on some images."""

    images: int
    seconds: float


class Timings(NamedTuple):
    """Of one unit of a method's `effort` in its fit, and of one draw in its prediction."""

    fit: Timing
    draw: Timing


def extrapolated(few: Timing, many: Timing, images: float) -> float:
    """The seconds on this many images: a fixed cost and a cost an image, neither below zero."""
    slope = (many.seconds - few.seconds) / (many.images - few.images)
    slope = float(np.clip(slope, 0, many.seconds / many.images))
    return many.seconds + slope * (images - many.images)


def study_jobs() -> list[FitJob | PredictJob]:
    """The table's jobs that run a network. Searches count in full, as if no point were pruned."""
    labels = np.repeat(list(STUDY_CLASSES), [n // _SCALE for n in STUDY_CLASSES.values()])
    pixels = np.random.default_rng(0).integers(256, size=(len(labels), 16, 16), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "tenth.npz"), images=pixels, labels=labels)
        flags = {"preset": "study", "methods": ",".join(STUDY_METHODS), "archs": "alexnet"}
        sweep = planned(data, Path(folder, "run"), "shift=false", "image_size=64", **flags)
    jobs = [*with_ancestors(*(job for trial in sweep.trials for job in trial.predictions)).values()]
    for identity, task in pending_searches(sweep.planner, sweep.tasks).items():
        (search,) = next_stage(sweep.planner, {identity: task})
        jobs += [search.start, PredictJob(search.start, search.start.validation)] * search.trials
    return [job for job in jobs if isinstance(job, FitJob | PredictJob) and job.runs_network]


def study_hours(few: Mapping[str, Timings], many: Mapping[str, Timings]) -> dict[str, float]:
    """By method. A helper, such as the one that finds classical methods' features, is left out."""
    seconds: Counter[str] = Counter()
    for job in study_jobs():
        if (fit := job if isinstance(job, FitJob) else job.fit).instance.helper:
            continue
        small, large = few[fit.method], many[fit.method]
        if isinstance(job, FitJob):
            unit = extrapolated(small.fit, large.fit, _SCALE * len(job.train.rows))
            seconds[fit.method] += job.effort * unit
        else:
            unit = extrapolated(small.draw, large.draw, _SCALE * len(job.images.rows))
            seconds[fit.method] += job.draws * unit
    return {method: total / 3600 for method, total in seconds.most_common()}
