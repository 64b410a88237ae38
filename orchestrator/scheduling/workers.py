"""Warm actors, started as jobs become ready and released when they are not needed."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from uqsweep.orchestrator.planning.jobs import Job
from uqsweep.orchestrator.scheduling.costs import Rates
from uqsweep.orchestrator.scheduling.offline import Variables, lift_dead_proxy, user_proxies
from uqsweep.orchestrator.scheduling.packing import release_card
from uqsweep.orchestrator.scheduling.probing import Probe, measured
from uqsweep.orchestrator.scheduling.resources import Capacity, Request
from uqsweep.orchestrator.storage.store import Failure
from uqsweep.orchestrator.worker.activity import watched
from uqsweep.orchestrator.worker.execution import WorkerRuntime, attempt_job
from uqsweep.orchestrator.worker.setup import WorkerConfig

# An idle actor stops its node from scaling down, so it is released after a while. It is released
# almost at once when jobs of another size are waiting for its resources.
_IDLE_SECONDS, _IDLE_SECONDS_WHEN_CROWDED = 60.0, 1.0
PROBE_KEY = "probe"  # stands for a job's key in the note of a hang


def open_runtime(
    worker_config: WorkerConfig, request: Request, proxies: Variables
) -> WorkerRuntime:
    """Set up this process for jobs: the user's proxy, its thread count, store and device."""
    lift_dead_proxy(proxies)
    # Libraries that load later size their thread pools by this.
    os.environ["OMP_NUM_THREADS"] = str(request.cpus)
    return worker_config.open(request.cpus, request.gpus)


class Outcome(NamedTuple):
    """What an actor reports about one attempt at a job."""

    failure: Failure | None
    gpu_peak: float | None = None  # as a fraction of the card


@ray.remote
class JobActor:
    """A process that runs job after job, so that torch is imported only once."""

    runtime: WorkerRuntime
    hang_seconds: float

    def prepare(self, worker_config: WorkerConfig, request: Request, proxies: Variables) -> None:
        """Open the store and the device. The pool calls this once, before any job."""
        self.runtime = open_runtime(worker_config, request, proxies)
        self.hang_seconds = worker_config.hang_seconds

    def run(self, job: Job) -> Outcome:
        """Attempt a job, and report its failure or its peak GPU memory."""
        with watched(self.runtime.store.url, job.key, self.hang_seconds):
            failure = attempt_job(job, self.runtime)
            # After a CUDA error, even asking for the peak may raise.
            return Outcome(failure, None if failure else release_card(self.runtime.device))

    def measure(self, probe: Probe) -> Rates | None:
        """Time a network, for the forecast."""
        with watched(self.runtime.store.url, PROBE_KEY, self.hang_seconds):
            if rates := measured(probe, self.runtime):
                release_card(self.runtime.device)
            return rates


@dataclass(eq=False)
class Worker:
    """The driver's view of one actor: its size and what it is doing."""

    actor: Any
    request: Request
    call: ray.ObjectRef | None  # the pending `prepare`, `run` or `measure`; None while idle
    job: Job | None = None
    probed: str = ""  # the network that it is measuring
    idle_since: float = field(default_factory=time.monotonic)

    @property
    def starting(self) -> bool:
        """True until the actor's `prepare` call has been collected."""
        return self.call is not None and self.job is None and not self.probed

    def start(self, job: Job) -> None:
        """Send the actor a job, without waiting for it."""
        self.job, self.call = job, self.actor.run.remote(job)

    def probe(self, network: str, probe: Probe) -> None:
        """Send the actor a probe, without waiting for it."""
        self.probed, self.call = network, self.actor.measure.remote(probe)

    def rest(self) -> None:
        """Mark the actor as idle from now on."""
        self.job, self.probed, self.call, self.idle_since = None, "", None, time.monotonic()


class Pool:
    """The actors that a dispatcher holds."""

    def __init__(self, worker_config: WorkerConfig) -> None:
        self.workers: list[Worker] = []
        self._worker_config = worker_config

    def resize(self, waiting: Mapping[Request, int], capacity: Capacity) -> None:
        """Start an actor for each waiting job, within `capacity`, and release idle ones."""
        starting = Counter(worker.request for worker in self.workers if worker.starting)
        held = Counter(worker.request for worker in self.workers)
        for request, count in waiting.items():
            # On a cluster, ask for one actor more than fits, so that an autoscaler adds a node.
            room = capacity.slots(request) + capacity.attached - held[request]
            for _ in range(min(count - starting[request], room)):
                self._add(request)
        for worker in list(self.workers):
            if worker.job or worker.probed or worker.request in waiting:
                continue
            crowded = any(request != worker.request for request in waiting)
            patience = _IDLE_SECONDS_WHEN_CROWDED if crowded else _IDLE_SECONDS
            if time.monotonic() - worker.idle_since > patience:
                self.release(worker)

    def release(self, worker: Worker) -> None:
        """Kill one worker's actor, which frees its resources."""
        self.workers.remove(worker)
        ray.kill(worker.actor)

    def close(self) -> None:
        """Release every worker."""
        for worker in list(self.workers):
            self.release(worker)

    def _add(self, request: Request) -> None:
        actor = JobActor.options(  # type: ignore[attr-defined]
            num_cpus=request.cpus, num_gpus=request.gpus, resources=request.custom_resources
        ).remote()
        call = actor.prepare.remote(self._worker_config, request, user_proxies())
        self.workers.append(Worker(actor, request, call))
