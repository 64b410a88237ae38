"""Measure a network's rates in a fraction of a second, through the code that its jobs run."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.context import Context, Curve
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import create
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.views import View
from uqsweep.methods.testing.local import MemoryStorage
from uqsweep.orchestrator.planning.jobs import EncodeJob, FitJob, ImageSet
from uqsweep.orchestrator.scheduling.costs import USUAL_BATCH, Rates
from uqsweep.orchestrator.worker.encoding import encode_new
from uqsweep.orchestrator.worker.execution import WorkerRuntime

_SECONDS = 0.1  # the aim for each timing
_FEWEST, _MOST = 2, 512  # images in a timing; BatchNorm needs two
_LEAST_BATCH = 8  # to tell a step's fixed cost from that of its images
_STEPS = 8  # the most in a timed epoch


@dataclass(frozen=True)
class Probe:
    """A request to measure the network that `job` runs. `sgd` is that method's settings on it."""

    job: EncodeJob | FitJob
    sgd: dict[str, Any]


def measured(probe: Probe, runtime: WorkerRuntime) -> Rates | None:
    """The rates on this device and torch's threads. None on a failure, which the jobs will meet."""
    try:
        with torch.random.fork_rng(devices=[]):
            if isinstance(probe.job, EncodeJob):
                return _encoder_rates(probe.job, runtime)
            return _network_rates(probe.job, probe.sgd, runtime)
    except (Exception, SystemExit):
        return None


def _encoder_rates(job: EncodeJob, runtime: WorkerRuntime) -> Rates:
    with tempfile.TemporaryDirectory() as folder:

        def encode(count: int) -> None:
            images = runtime.decoded(_first(job.images, count), 3)
            encode_new(job.encoder, runtime.store, images, Path(folder, f"{count}.npy"), View())

        return Rates(_seconds_an_image(encode, runtime.device))


def _network_rates(job: FitJob, sgd: dict[str, Any], runtime: WorkerRuntime) -> Rates:
    problem = replace(job.problem, pretrained="")  # any weights take as long

    def step(batch: int, steps: int, epochs: int = 2) -> tuple[float, State]:
        """A step's seconds in the quickest epoch but the first, which pays for set-up."""
        storage = _EpochTimes(device=runtime.device)
        train, validation = (_images(job, count, runtime) for count in (batch * steps, _FEWEST))
        context = Context(problem, train, validation, [], 0, runtime.device, storage)
        state = run_fit(create("sgd", sgd | {"epochs": epochs, "batch_size": batch}), context)
        return float(np.diff(storage.times).min()) / steps, state

    few = step(_FEWEST, 1)[0]
    if (steps := min(_STEPS, int(_SECONDS / few))) > 1:  # an epoch's own work would weigh in
        few = step(_FEWEST, steps, 3)[0]
    # On a CPU a step's time grows at most as its batch does. A GPU needs a full batch to fill it.
    affordable = _FEWEST * 4 * _SECONDS / few if runtime.device.type == "cpu" else USUAL_BATCH
    batch = int(np.clip(affordable, _LEAST_BATCH, sgd.get("batch_size", USUAL_BATCH)))
    batch = max(batch, _LEAST_BATCH)
    many, state = step(batch, max(steps, 1) if problem.size == 1 else 1, 4 if steps else 2)
    image = max(many - few, 0.0) / (batch - _FEWEST)
    forward = _seconds_an_image(lambda n: predict(state, _images(job, n, runtime)), runtime.device)
    return Rates(forward, step=max(many - batch * image, 0.0), image=image)


def _images(job: FitJob, count: int, runtime: WorkerRuntime) -> Images:
    """Some training images. Random features stand in for those that no job has made yet."""
    images = runtime.decoded(_first(job.train, count), job.problem.channels)
    if job.projection is None and not job.train.encodings:
        return images
    shape = (count, 1, 1, job.problem.channels)
    features = np.random.default_rng(0).standard_normal(shape, np.float32)
    labels = images.labels.cpu().numpy()
    return Images(features, np.arange(count), labels, 0, runtime.device, masks=images.masks)


def _first(images: ImageSet, count: int) -> ImageSet:
    return images.subset(np.arange(count) % len(images.rows))


def _seconds_an_image(run: Callable[[int], object], device: torch.device) -> float:
    def timed(count: int) -> float:
        started = _clock(device)
        run(count)
        return _clock(device) - started

    run(_FEWEST)  # pays for what is done once
    few = timed(_FEWEST)
    count = _MOST if device.type == "cuda" else _FEWEST * 4 * _SECONDS / few
    count = int(np.clip(count, _LEAST_BATCH, _MOST))
    many = timed(count)
    # The difference leaves out what a call costs whatever its images, but is noisier.
    return max((many - few) / (count - _FEWEST), many / count / 4)


@dataclass
class _EpochTimes(MemoryStorage):
    device: torch.device = field(kw_only=True)
    times: list[float] = field(default_factory=list)

    def report(self, curve: Curve) -> None:
        self.times.append(_clock(self.device))


def _clock(device: torch.device) -> float:
    """On a CPU, processor time for each thread, which other programs' work does not lengthen."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        return time.perf_counter()
    if os.name == "nt":  # its processor time moves in steps of 16 ms
        return time.perf_counter()
    return time.process_time() / torch.get_num_threads()
