"""Hand ready jobs to warm actors until none is left."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Protocol

import ray
from ray.exceptions import RayError, RayTaskError

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.planning.jobs import Job
from uqsweep.orchestrator.scheduling.capacity import cluster_capacity
from uqsweep.orchestrator.scheduling.costs import Rates
from uqsweep.orchestrator.scheduling.graph import JobGraph
from uqsweep.orchestrator.scheduling.packing import Packing
from uqsweep.orchestrator.scheduling.probing import Probe
from uqsweep.orchestrator.scheduling.resources import Capacity, Request
from uqsweep.orchestrator.scheduling.workers import PROBE_KEY, Outcome, Pool, Worker
from uqsweep.orchestrator.storage.checksums import Damaged
from uqsweep.orchestrator.storage.hangs import MOST_HANGS, forget_hangs, hangs
from uqsweep.orchestrator.storage.store import Failure, Store
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.worker.setup import WorkerConfig

# By kind of failure. Other kinds would only recur, so they get one attempt.
_MOST_ATTEMPTS = {"worker lost": 5, "cuda": 2, "hung": MOST_HANGS}
_MOST_FAILED_STARTS = 10  # actors in a row that may die while starting
_RECOUNT_SECONDS = 5.0  # between checks of which nodes are alive
_NODE_RETURN_SECONDS = 30.0  # the longest wait when no node can run a ready job


class Observer(Protocol):
    """Receives the dispatcher's events."""

    probes: dict[str, Probe]  # by network; they go before any job

    def probed(self, network: str, rates: Rates | None) -> None:
        """A probe has ended. If it failed, `rates` is None."""

    def finished(self, job: Job) -> None:
        """A job's result is in the store."""

    def failed(self, job: Job, failure: Failure, dropped: list[Job]) -> None:
        """A job will not be tried again. `dropped` holds it and all jobs that needed it."""

    def tick(self, running: list[Job]) -> None:
        """Called on every round of the dispatcher, with the jobs that are running."""


class Dispatcher:
    """Runs jobs on a pool of actors in dependency order, retrying failures that may pass."""

    def __init__(
        self,
        jobs: Mapping[str, Job],
        worker_config: WorkerConfig,
        capacity: Capacity,
        observer: Observer,
    ) -> None:
        self._packing = Packing(capacity)
        self._graph = JobGraph(jobs, self._packing.request_for)
        capacity.require(map(capacity.request_for, jobs.values()))
        self._pool, self._capacity = Pool(worker_config), capacity
        self._last_able = self._last_count = time.monotonic()
        self._observer, self._store = observer, Store(worker_config.store_url)
        self._attempts: Counter[tuple[str, str]] = Counter()
        self._failed_starts = 0
        self._probes = {name: capacity.request_for(p.job) for name, p in observer.probes.items()}

    def run(self) -> None:
        """Block until every job has finished or failed, then release the actors."""
        try:
            while self._graph.unsettled or self._is_probing():
                self._step()
        finally:
            self._pool.close()

    def _step(self) -> None:
        for worker in self._pool.workers:
            if worker.call is None:
                self._employ(worker)
        self._recount_nodes()
        self._pool.resize(self._waiting(), self._capacity)
        # Report progress after handing out jobs, so that no worker waits for it.
        self._observer.tick([worker.job for worker in self._pool.workers if worker.job])
        calls = {worker.call: worker for worker in self._pool.workers if worker.call}
        if ray.wait(list(calls), timeout=0.5)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                self._collect(calls[call], call)

    def _employ(self, worker: Worker) -> None:
        for network, request in self._probes.items():
            if request == worker.request:
                del self._probes[network]
                return worker.probe(network, self._observer.probes[network])
        if job := self._graph.take(worker.request):
            worker.start(job)

    def _is_probing(self) -> bool:
        return bool(self._probes) or any(worker.probed for worker in self._pool.workers)

    def _waiting(self) -> Counter[Request]:
        return Counter(self._graph.ready()) + Counter(self._probes.values())

    def _recount_nodes(self) -> None:
        now = time.monotonic()
        if now - self._last_count < _RECOUNT_SECONDS:
            return
        self._last_count, self._capacity = now, cluster_capacity(self._capacity.attached)
        if all(self._capacity.slots(request) for request in self._waiting()):
            self._last_able = now
        elif now - self._last_able > _NODE_RETURN_SECONDS:
            self._capacity.require(self._waiting())

    def _collect(self, worker: Worker, call: ray.ObjectRef) -> None:
        job, network = worker.job, worker.probed
        worker.rest()
        if network:
            self._collect_probe(worker, network, call)
            return
        if job is None:
            self._collect_start(worker, call)
            return
        failure, peak = _outcome(call)
        if failure and failure.kind == "worker lost" and (notes := hangs(self._store, job.key)):
            failure = notes[-1]  # its watchdog killed it
            forget_hangs(self._store, job.key)
        if failure and failure.kind == "gpu memory":
            peak = 1.0
        if peak and self._packing.observe(job, peak):
            self._graph.reassign_lanes()
        if failure:
            self._retry_or_fail(worker, job, failure)
        else:
            self._graph.finish(job)
            self._observer.finished(job)

    def _collect_probe(self, worker: Worker, network: str, call: ray.ObjectRef) -> None:
        try:
            rates = ray.get(call)
        except RayError:
            rates = None
            forget_hangs(self._store, PROBE_KEY)
        if rates is None:
            self._pool.release(worker)  # its CUDA context may be beyond repair
        self._observer.probed(network, rates)

    def _collect_start(self, worker: Worker, call: ray.ObjectRef) -> None:
        try:
            ray.get(call)
            self._failed_starts = 0
        except RayError as error:
            self._pool.release(worker)
            self._failed_starts += 1
            if isinstance(error, RayTaskError) or self._failed_starts >= _MOST_FAILED_STARTS:
                cause = getattr(error, "cause", error)
                raise InputError(f"A worker could not start. {cause}") from None

    def _retry_or_fail(self, worker: Worker, job: Job, failure: Failure) -> None:
        if failure.kind == "disk full":
            raise InputError(
                f"The disk is full ({failure}). Free some space and repeat the command to resume."
            )
        if failure.kind == "damaged":
            raise Damaged(failure.message)
        if failure.kind in ("worker lost", "hung", "cuda", "gpu memory"):
            self._pool.release(worker)  # its CUDA context may be beyond repair
        self._attempts[job.key, failure.kind] += 1
        had_a_share = failure.kind == "gpu memory" and 0 < worker.request.gpus < 1
        attempts = self._attempts[job.key, failure.kind]
        if had_a_share or attempts < _MOST_ATTEMPTS.get(failure.kind, 1):
            if failure.kind == "hung":
                say(f"{job.label} has hung. Its worker was ended, and it is tried again.")
            self._graph.enqueue(job)
        else:
            self._observer.failed(job, failure, self._graph.fail(job))


def _outcome(call: ray.ObjectRef) -> Outcome:
    try:
        return ray.get(call)
    except RayError as error:
        message = "its worker died on every attempt, which usually means too little memory"
        kind, text = type(error).__name__, str(error)
        return Outcome(Failure(kind="worker lost", error=kind, message=message, traceback=text))
