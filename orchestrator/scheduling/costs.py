"""How long jobs take, from the rates that a probe measured. Forecast and meter both use it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from uqsweep.data.digest import digest
from uqsweep.methods.networks.encoders import Encoder
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.training.loop import passes_an_epoch
from uqsweep.orchestrator.planning.jobs import EncodeJob, FitJob, Job, PredictJob, fit_of
from uqsweep.orchestrator.scheduling.resources import Capacity, weights_of
from uqsweep.orchestrator.worker.encoding import is_cached

USUAL_BATCH = 64
_PASSES_A_STEP = 4  # the forward passes that `effort` counts as one training step
# The constants below are the seconds of one core of the machine in docs/waiting.md.
_EACH_JOB = 0.03  # to load its inputs and commit its record
# A classical fit, for each thousand images and each label: the setting that it grows with, and the
# seconds for each unit of that. Probing these would take as long as a small sweep's fits.
_CLASSICAL = {"rf": ("trees", 0.006), "gb": ("rounds", 0.003), "gp": ("epochs", 0.06)}
_OTHER_FIT = 0.1  # the same for any other fit that trains no network
_CLASSICAL_PREDICTION = 0.05  # for each thousand images


class Rates(NamedTuple):
    """One worker's seconds on one network. An encoder has only `forward`."""

    forward: float  # to predict one image
    step: float = 0.0  # of a training step, whatever its batch
    image: float = 0.0  # of a training step, for each image in it


def network_of(job: Job) -> str | None:
    """A name for the network that the job runs. Networks of one name have the same rates."""
    if not job.runs_network:
        return None
    return _named(job.encoder if isinstance(job, EncodeJob) else fit_of(job).problem)


@cache
def _named(model: Encoder | ModelSpec) -> str:
    if isinstance(model, Encoder):
        return digest(repr(model))
    shape = model.channels, model.size, model.target, repr(model.encoder)
    return digest(model.arch, model.arch_version, *shape)


def is_free(job: Job) -> bool:
    """Whether the job only copies features that this machine's cache holds."""
    return isinstance(job, EncodeJob) and is_cached(job)


@dataclass
class Costs:
    """Jobs' seconds on one worker. A network with no `rates` is judged by its size alone."""

    rates: dict[str, Rates] = field(default_factory=dict)  # by `network_of`

    def seconds(self, job: Job) -> float:
        """The job's expected time, without the jobs that it needs."""
        if is_free(job):
            return _EACH_JOB
        if (network := network_of(job)) is None:
            return _EACH_JOB + _without_network(job)
        rates = self.rates.get(network) or _guessed(job)
        if isinstance(job, FitJob):
            return _EACH_JOB + job.effort * _epoch(job, rates)
        passes = len(job.images.rows)
        if isinstance(job, PredictJob):
            passes = round(job.effort * _PASSES_A_STEP * len(job.fit.train.rows))
        return _EACH_JOB + passes * rates.forward


def _epoch(fit: FitJob, rates: Rates) -> float:
    images, batch = len(fit.train.rows), _count(fit, "batch_size", USUAL_BATCH)
    passes = passes_an_epoch(images, batch, _count(fit, "least_steps", 1))
    one_pass = math.ceil(images / batch) * rates.step + images * rates.image
    return passes * one_pass + len(fit.validation.rows) * rates.forward


def _count(fit: FitJob, setting: str, usual: int) -> int:
    """A plugin may lack the setting, or give it a value such as None."""
    return value if isinstance(value := fit.settings.get(setting), int) and value > 0 else usual


def _without_network(job: Job) -> float:
    if not isinstance(job, FitJob):
        return _CLASSICAL_PREDICTION * len(job.images.rows) / 1000
    setting, seconds = _CLASSICAL.get(job.method, ("", _OTHER_FIT))
    return seconds * _count(job, setting, 1) * job.labels_an_image * len(job.train.rows) / 1000


def _guessed(job: Job) -> Rates:
    """Rough timings of `small`, a head and DINOv2, which only weigh jobs against each other."""
    if isinstance(job, EncodeJob):
        backbone = job.encoder.backbone
        return Rates(backbone.parameters * 2e-9 * (backbone.input_size / 128) ** 2)
    if (problem := fit_of(job).problem).size == 1:
        return Rates(2e-6, step=5e-4)
    # Work grows more slowly than the weights do, since large layers run more efficiently.
    image = 8e-4 * max(1.0, weights_of(problem) / 1e5) ** 0.5
    return Rates(image / _PASSES_A_STEP, image=image)


class Load(NamedTuple):
    """What some jobs take of some machines, in seconds."""

    cores: float  # summed over the cores that they hold
    gpus: float  # summed over GPUs, with a shared one counted by its share
    longest_chain: float  # of jobs that wait for each other

    def wall(self, capacity: Capacity) -> float:
        """Their time from first to last, if no worker waits without need."""
        cores = sum(node.cpus * node.count for node in capacity.nodes)
        return max(self.cores / cores, self.gpus / max(capacity.gpus, 1), self.longest_chain)


def load_of(
    jobs: Mapping[str, Job], costs: Costs, capacity: Capacity, repeated: Iterable[tuple[Job, int]]
) -> Load:
    """Of `jobs`, each after those it needs, and of further ones that are each run several times."""
    cores = gpus = 0.0
    ends: dict[str, float] = {}
    for job, times in [*((job, 1) for job in jobs.values()), *repeated]:
        seconds, request = times * costs.seconds(job), capacity.request_for(job)
        cores += seconds * request.cpus
        # An encoder keeps a whole card busy, whatever share of its memory it holds.
        gpus += seconds * (math.ceil(request.gpus) if isinstance(job, EncodeJob) else request.gpus)
        ends[job.key] = seconds + max((ends.get(need.key, 0.0) for need in job.needs), default=0.0)
    return Load(cores, gpus, max(ends.values(), default=0.0))
