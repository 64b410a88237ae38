"""How long a user waits for help, for a plan, for a repeat and for a report."""

import io
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from scipy.special import softmax

from benchmarks.speed.common import (
    Measurement,
    command_seconds,
    fresh_folder,
    planned,
    sweep_seconds,
    timed,
)
from uqsweep.methods.classical.novelty import DISTANCES
from uqsweep.methods.networks.architectures import architecture_names
from uqsweep.orchestrator.planning.jobs import Job, NoveltyJob, PredictJob
from uqsweep.orchestrator.scoring.metrics import entropy
from uqsweep.orchestrator.storage.store import Record, Store
from uqsweep.orchestrator.sweep.run import Sweep

STUDY = {"preset": "study", "methods": "all", "archs": ",".join(architecture_names())}
# Few disks hold this study, and a plan for a local store would say so and stop.
NO_DISK = "memory://bench"


def help_text(data: Path) -> Measurement:
    """The median of five wall times of `orchestrate --help`, in seconds."""
    return Measurement(median(command_seconds("--help") for _ in range(5)), {})


def planning(data: Path) -> Measurement:
    """In a new process, on decoded data, without Python's start and imports."""
    run = fresh_folder("planning")
    planned(data, run, store=NO_DISK, **STUDY)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds = process.submit(_planning_seconds, data, run).result()
    return Measurement(seconds, {})


def _planning_seconds(data: Path, run: Path) -> float:
    with redirect_stdout(io.StringIO()):
        return timed(lambda: planned(data, run, store=NO_DISK, **STUDY).describe())[0]


def dry_run(data: Path) -> Measurement:
    """`--all --dry-run`, for the slower of `quick` and `transfer`. The details add the study's."""
    run, times = fresh_folder("dry-run"), {}
    for flags in ({"preset": "quick"}, {"preset": "transfer"}, STUDY | {"store": NO_DISK}):
        command = partial(sweep_seconds, data, run, dry_run=True, **{"methods": "all"} | flags)
        times[flags["preset"]] = _first_and_usual(command)
    return Measurement(max(times[preset]["then"] for preset in ("quick", "transfer")), times)


def repeat(data: Path) -> Measurement:
    """`--all --seeds 5` under `quick` once it has finished, with made-up predictions."""
    run, store = fresh_folder("repeat"), fresh_folder("repeat-store")
    flags = {"methods": "all", "seeds": "5", "store": str(store)}
    _fill_store(planned(data, run, **flags))
    times = _first_and_usual(partial(sweep_seconds, data, run, **flags))
    return Measurement(times["then"], times)


def _first_and_usual(command: Callable[[], float]) -> dict[str, float]:
    """The first call decodes, probes or scores. The median of three more follows it."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once
    return {"first": command(), "then": median(command() for _ in range(3))}


def report(data: Path) -> Measurement:
    """The same study, with no search or shifts, and with made-up predictions in its store."""
    run = fresh_folder("report")
    sweep = planned(data, run, "search=0", "shift=false", store=NO_DISK, **STUDY)
    _fill_store(sweep)
    with redirect_stdout(io.StringIO()):
        sweep.execute()
    trials = sum(len(t.scores) for t in sweep.run.index.finished if t.id.variant == "base")
    return Measurement(command_seconds("report", run), {"trials": trials})


def _fill_store(sweep: Sweep) -> None:
    sweep.store.initialise()
    rng = np.random.default_rng(0)
    for key, job in {key: job for t in sweep.trials for key, job in t.jobs.items()}.items():
        sweep.store.commit(key, _made_up(job, sweep.store, rng))


def _made_up(job: Job, store: Store, rng: np.random.Generator) -> Record:
    if isinstance(job, NoveltyJob):
        images = len(job.images.rows)
        arrays = {name: rng.gamma(4, size=images) for name in DISTANCES}
        arrays["blank"] = np.zeros(images, bool)
    elif isinstance(job, PredictJob):
        signal = job.images.labels[:, None] == np.arange(job.fit.problem.classes)
        logits = rng.uniform(2, 4) * signal + rng.normal(0, 1.5, signal.shape)
        probabilities = softmax(logits, axis=1)
        arrays = {"probabilities": probabilities, "aleatoric": 0.9 * entropy(probabilities)}
    else:
        return Record(seconds=rng.uniform(1, 100), files={})
    buffer, file = io.BytesIO(), f"files/{job.key}/arrays.npz"
    np.savez(buffer, allow_pickle=False, **arrays)
    store.write(file, buffer.getvalue())
    return Record(seconds=rng.uniform(1, 10), files={"arrays": file}, figures={"draws": 20})
