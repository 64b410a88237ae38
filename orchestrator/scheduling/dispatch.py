"""Hand ready jobs to warm actors until none is left."""

from collections import Counter
from collections.abc import Mapping
from typing import Protocol

import ray
from ray.exceptions import RayError, RayTaskError

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.graph import JobGraph
from uqsweep.orchestrator.jobs import Job
from uqsweep.orchestrator.resources import Capacity, Node, Request
from uqsweep.orchestrator.scheduling.workers import Pool, Worker
from uqsweep.orchestrator.store import Failure
from uqsweep.orchestrator.workspace import Workspace

_MOST_ATTEMPTS = {"worker lost": 5, "cuda": 2}
_MOST_FAILED_STARTS = 10


class Observer(Protocol):
    def finished(self, job: Job) -> None: ...
    def failed(self, job: Job, failure: Failure, dropped: list[Job]) -> None: ...
    def tick(self, running: list[Job]) -> None: ...


def cluster_capacity() -> Capacity:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return Capacity(
        tuple(Node(int(r.get("CPU", 0)), int(r.get("GPU", 0)), r.get("memory", 0)) for r in alive)
    )


class Dispatcher:
    def __init__(
        self, jobs: Mapping[str, Job], workspace: Workspace, capacity: Capacity, observer: Observer
    ) -> None:
        self._graph = JobGraph(jobs, capacity.request_for)
        self._pool = Pool(workspace, capacity)
        self._observer = observer
        self._attempts: Counter[tuple[str, str]] = Counter()
        self._failed_starts = 0

    def run(self) -> None:
        try:
            while self._graph.unsettled:
                self._step()
        finally:
            self._pool.close()

    def _step(self) -> None:
        for worker in self._pool.workers:
            if worker.call is None and (job := self._graph.take(worker.request)):
                worker.start(job)
        self._pool.resize(self._graph.ready())
        # Book-keeping comes after the hand-out, so that no worker waits for it.
        self._observer.tick([worker.job for worker in self._pool.workers if worker.job])
        calls = {worker.call: worker for worker in self._pool.workers if worker.call}
        if ray.wait(list(calls), timeout=0.5)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                self._collect(calls[call], call)

    def _collect(self, worker: Worker, call: ray.ObjectRef) -> None:
        job = worker.job
        worker.rest()
        try:
            failure = ray.get(call)
        except RayError as error:
            if job is None:
                self._start_failed(worker, error)
                return
            failure = Failure(
                kind="worker lost",
                error=type(error).__name__,
                message="its worker died on every attempt, which usually means too little memory",
                traceback=str(error),
            )
        if job is None:
            self._failed_starts = 0
        elif failure is None:
            self._graph.finish(job)
            self._observer.finished(job)
        else:
            self._retry_or_fail(worker, job, failure)

    def _start_failed(self, worker: Worker, error: RayError) -> None:
        self._pool.release(worker)
        self._failed_starts += 1
        if isinstance(error, RayTaskError) or self._failed_starts >= _MOST_FAILED_STARTS:
            raise InputError(f"A worker could not start. {getattr(error, 'cause', error)}")

    def _retry_or_fail(self, worker: Worker, job: Job, failure: Failure) -> None:
        if failure.kind == "disk full":
            raise InputError(
                f"The disk is full ({failure}). Free some space and repeat the command to resume."
            )
        if failure.kind in ("worker lost", "cuda", "gpu memory"):
            self._pool.release(worker)  # its CUDA context may be beyond repair
        self._attempts[job.key, failure.kind] += 1
        if failure.kind == "gpu memory" and 0 < worker.request.gpus < 1:
            self._graph.enqueue(job, Request(worker.request.cpus, 1.0))
        elif self._attempts[job.key, failure.kind] < _MOST_ATTEMPTS.get(failure.kind, 1):
            self._graph.enqueue(job, worker.request)
        else:
            self._observer.failed(job, failure, self._graph.fail(job))
