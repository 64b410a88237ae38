"""Warm actors, started as jobs become ready and released when they are not needed."""

import os
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from uqsweep.orchestrator.planning.jobs import Job
from uqsweep.orchestrator.scheduling.embedded import (
    OFFLINE_RAY,
    PROXY_VARIABLES,
    restore_environment,
)
from uqsweep.orchestrator.scheduling.packing import release_card
from uqsweep.orchestrator.scheduling.resources import Capacity, Request
from uqsweep.orchestrator.storage.store import Failure
from uqsweep.orchestrator.worker.execution import WorkerRuntime, attempt_job
from uqsweep.orchestrator.worker.setup import WorkerConfig

# An idle actor keeps its node from scaling down, and its resources from other kinds of job.
_IDLE_SECONDS, _IDLE_SECONDS_WHEN_CROWDED = 60.0, 1.0


def user_proxies() -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in PROXY_VARIABLES}


def open_runtime(
    worker_config: WorkerConfig, request: Request, proxies: dict[str, Any]
) -> WorkerRuntime:
    # The dead proxy that keeps Ray itself offline must not cut a worker off from its store.
    if os.environ.get("http_proxy") == OFFLINE_RAY["http_proxy"]:
        restore_environment(proxies)
    # Libraries that load later size their thread pools by this.
    os.environ["OMP_NUM_THREADS"] = str(request.cpus)
    return worker_config.open(request.cpus, request.gpus)


class Outcome(NamedTuple):
    failure: Failure | None
    gpu_peak: float | None = None  # as a fraction of the card


@ray.remote
class JobActor:
    runtime: WorkerRuntime

    def prepare(
        self, worker_config: WorkerConfig, request: Request, proxies: dict[str, Any]
    ) -> None:
        self.runtime = open_runtime(worker_config, request, proxies)

    def run(self, job: Job) -> Outcome:
        failure = attempt_job(job, self.runtime)
        # After a CUDA error, even asking for the peak may raise.
        return Outcome(failure, None if failure else release_card(self.runtime.device))


@dataclass(eq=False)
class Worker:
    actor: Any
    request: Request
    call: ray.ObjectRef | None  # its preparation or its job
    job: Job | None = None
    idle_since: float = field(default_factory=time.monotonic)

    @property
    def starting(self) -> bool:
        return self.call is not None and self.job is None

    def start(self, job: Job) -> None:
        self.job, self.call = job, self.actor.run.remote(job)

    def rest(self) -> None:
        self.job, self.call, self.idle_since = None, None, time.monotonic()


class Pool:
    def __init__(self, worker_config: WorkerConfig) -> None:
        self.workers: list[Worker] = []
        self._worker_config = worker_config

    def resize(self, waiting: Mapping[Request, int], capacity: Capacity) -> None:
        """Ask Ray for an actor for each waiting job, up to what the cluster could ever hold."""
        starting = Counter(worker.request for worker in self.workers if worker.starting)
        held = Counter(worker.request for worker in self.workers)
        for request, count in waiting.items():
            # One more than fits makes an autoscaler that we know nothing about add a node.
            room = capacity.slots(request) + capacity.attached - held[request]
            for _ in range(min(count - starting[request], room)):
                self._add(request)
        for worker in list(self.workers):
            if worker.job or worker.request in waiting:
                continue
            crowded = any(request != worker.request for request in waiting)
            patience = _IDLE_SECONDS_WHEN_CROWDED if crowded else _IDLE_SECONDS
            if time.monotonic() - worker.idle_since > patience:
                self.release(worker)

    def release(self, worker: Worker) -> None:
        self.workers.remove(worker)
        ray.kill(worker.actor)

    def close(self) -> None:
        for worker in list(self.workers):
            self.release(worker)

    def _add(self, request: Request) -> None:
        actor = JobActor.options(num_cpus=request.cpus, num_gpus=request.gpus).remote()  # type: ignore[attr-defined]
        call = actor.prepare.remote(self._worker_config, request, user_proxies())
        self.workers.append(Worker(actor, request, call))
