"""What a job asks of a machine, and whether the machines have it."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import psutil
import torch

from uqsweep.data.errors import InputError
from uqsweep.methods.networks.architectures import PIXELS
from uqsweep.methods.networks.network import ModelSpec, count_weights
from uqsweep.orchestrator.planning.jobs import (
    EncodeJob,
    FitJob,
    Job,
    OutlineJob,
    fit_of,
    with_ancestors,
)
from uqsweep.orchestrator.storage.store import Store

_UNMEASURED_SHARE = 0.25  # of a GPU, for a small job whose memory has not been measured yet
# A job within both limits (weights, and pixels a side) is small enough to share a GPU.
_SMALL_WEIGHTS, _SMALL_IMAGE = 5_000_000, 128
_SMALL_ENCODER_WEIGHTS = 100_000_000  # an encoder keeps no gradients or activations
_CLASSICAL_WEIGHTS = 10_000  # a nominal size, so that any network counts as more work
_MOST_CPU_WORKERS = 8  # on one node; further cores become threads of these workers
# A Ray resource that nodes without GPUs may declare, one for each core. Jobs that need no GPU then
# stay on those nodes. Ray's autoscaler alone only prefers them, until they are full.
CPU_ONLY = "cpu_only"


@dataclass(frozen=True)
class Request:
    """The cores and the GPUs, possibly a fraction of one, that a worker reserves."""

    cpus: int
    gpus: float = 0.0
    cpu_only: bool = False

    @property
    def custom_resources(self) -> dict[str, float]:
        """What to ask of Ray besides the cores and GPUs."""
        return {CPU_ONLY: self.cpus} if self.cpu_only else {}


@dataclass(frozen=True)
class Node:
    """A kind of machine, and how many of it there are or the autoscaler may start."""

    cpus: int
    gpus: int
    memory: float
    count: int = 1
    cpu_only: bool = False


@dataclass(frozen=True)
class Capacity:
    """The machines that a sweep can use."""

    nodes: tuple[Node, ...]
    attached: bool = False  # True for an existing cluster, False for a Ray that we started

    @property
    def gpus(self) -> int:
        """The number of GPUs over all nodes."""
        return sum(node.gpus * node.count for node in self.nodes)

    def slots(self, request: Request) -> int:
        """How many workers of this size can run at once."""
        return sum(
            node.count
            * min(node.cpus // request.cpus, int(node.gpus / request.gpus) if request.gpus else 999)
            for node in self.nodes
            if node.cpu_only or not request.cpu_only
        )

    def require(self, requests: Iterable[Request]) -> None:
        """Refuse a request that no node can meet, for which Ray would wait for ever."""
        for request in set(requests):
            if not self.slots(request):
                raise InputError(
                    f"No node has {request.cpus} CPUs and {request.gpus:g} GPUs for a job. Add "
                    "one, and repeat the command."
                )

    def request_for(self, job: Job) -> Request:
        """What a job reserves, judged by whether it runs a network and by that network's size."""
        if not job.runs_network:
            if self.gpus:
                return Request(1, cpu_only=any(node.cpu_only for node in self.nodes))
            return Request(self._threads(2e9))
        if isinstance(job, EncodeJob):
            small = job.encoder.backbone.parameters <= _SMALL_ENCODER_WEIGHTS
        else:
            problem = fit_of(job).problem
            small = weights_of(problem) <= _SMALL_WEIGHTS and problem.size <= _SMALL_IMAGE
        if self.gpus:
            return Request(1, _UNMEASURED_SHARE if small else 1.0)
        return Request(self._threads(2e9 if small else 10e9))

    def _threads(self, memory_needed: float) -> int:
        """Cores for each worker, such that the workers fit in memory and use all the cores.

        The number ignores which other jobs run, because it changes results on a CPU.
        """
        usable = [node for node in self.nodes if node.cpus]
        node = min(usable, key=lambda node: node.cpus, default=Node(1, 0, 0))
        workers = max(1, min(node.cpus, _MOST_CPU_WORKERS, int(node.memory // memory_needed)))
        return -(-node.cpus // workers)


def this_machine() -> Node:
    """The cores that this process may use, the visible GPUs, and the total memory in bytes."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Node(cpus or 1, torch.cuda.device_count(), psutil.virtual_memory().total)


@cache
def weights_of(problem: ModelSpec) -> int:
    """The number of weights in the network; 0 for a method that works on pixels."""
    return 0 if problem.arch == PIXELS else count_weights(problem)


def counted_work(job: Job) -> float:
    """The cost of a job and all that it needs, in training epochs times millions of weights.

    It follows from the settings alone, so unlike a time it is the same on a busy machine. It is
    rough: it ignores the image size, and how often a network uses each weight.
    """
    total = 0.0
    encoders = set()
    for part in with_ancestors(job).values():
        if isinstance(part, EncodeJob):
            encoders.add((part.encoder, part.view))
        else:
            weights = weights_of(fit_of(part).problem) if part.runs_network else 0
            total += part.effort * max(weights, _CLASSICAL_WEIGHTS)
    # An encoder makes one forward pass, which costs about a quarter of a training epoch.
    return (total + sum(encoder.backbone.parameters / 4 for encoder, _ in encoders)) / 1e6


def disk_needed(jobs: Iterable[Job]) -> int:
    """An estimate, in bytes, of what these jobs leave in the store and the run folder."""
    total = checkpoint = 0.0
    for job in jobs:
        if isinstance(job, EncodeJob):
            total += 4 * job.encoder.width * len(job.images.rows)
            continue
        problem = fit_of(job).problem
        if isinstance(job, OutlineJob):  # figures and a picture, in the store and the run folder
            total += len(job.images.rows) * (1600 * problem.classes + problem.image_size**2)
        elif not isinstance(job, FitJob):
            total += (
                32 * len(job.images.rows) * (problem.classes + fit_of(job).labels_an_image + 15)
            )
        elif job.runs_network:
            total += 4 * job.instance.stored_values(weights_of(problem)) + 400 * len(job.train.rows)
            checkpoint = max(checkpoint, 4 * weights_of(problem) * 12.0)
        else:
            total += 1e6 + 1000 * len(job.train.rows) * job.labels_an_image
    return int(total + checkpoint)


def require_disk(store: Store, needed: int) -> None:
    """Refuse a sweep whose `needed` bytes do not fit on a local store's disk."""
    if store.local_path:
        existing = next(p for p in (store.local_path, *store.local_path.parents) if p.exists())
        if needed > (free := shutil.disk_usage(existing).free):
            raise InputError(
                f"This sweep needs about {size_text(needed)} of disk and {existing} has "
                f"{size_text(free)} free. Free some, pass --store on a larger disk, or ask for "
                "fewer seeds, architectures or samples."
            )


def size_text(size: float) -> str:
    """A number of bytes as text in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
