"""Which jobs may start, as others finish or fail."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

from uqsweep.orchestrator.planning.jobs import EncodeJob, FitJob, Job


class JobGraph[Lane: Hashable]:
    """Tracks which jobs are ready to start.

    Ready jobs wait in one queue (a lane) for each kind of worker. Those that turn a finished fit
    into results go first, so that results come all through a sweep and are scored meanwhile. Then
    comes the job with the most work depending on it.
    """

    def __init__(self, jobs: Mapping[str, Job], lane_of: Callable[[Job], Lane]) -> None:
        """`jobs` are those still to run, each listed after the jobs it needs."""
        self.unsettled = dict(jobs)
        self._lane_of = lane_of
        self._dependants: dict[str, list[str]] = defaultdict(list)
        self._waiting_for = {
            key: {n.key for n in job.needs if n.key in jobs} for key, job in jobs.items()
        }
        self._path: dict[str, float] = {}
        self._ready: dict[Lane, list[tuple[bool, float, str]]] = defaultdict(list)
        for key in reversed(list(jobs)):
            longest_after = max((self._path[k] for k in self._dependants[key]), default=0.0)
            self._path[key] = jobs[key].effort + longest_after
            for needed in self._waiting_for[key]:
                self._dependants[needed].append(key)
        for key, job in jobs.items():
            if not self._waiting_for[key]:
                self.enqueue(job)

    def ready(self) -> dict[Lane, int]:
        """How many jobs wait in each lane that has any."""
        return {lane: len(queue) for lane, queue in self._ready.items() if queue}

    def enqueue(self, job: Job) -> None:
        """Put a job whose needs are met, or one to retry, in its lane."""
        is_new_work = isinstance(job, EncodeJob) or (
            isinstance(job, FitJob) and not job.instance.helper
        )
        heapq.heappush(
            self._ready[self._lane_of(job)], (is_new_work, -self._path[job.key], job.key)
        )

    def reassign_lanes(self) -> None:
        """Sort the waiting jobs into lanes again, after `lane_of` has changed its answers."""
        keys = [key for queue in self._ready.values() for *_, key in queue]
        self._ready.clear()
        for key in keys:
            self.enqueue(self.unsettled[key])

    def take(self, lane: Lane) -> Job | None:
        """Remove and return the lane's most urgent job, or None if the lane is empty."""
        queue = self._ready[lane]
        return self.unsettled[heapq.heappop(queue)[-1]] if queue else None

    def finish(self, job: Job) -> None:
        """Mark a job as done, and queue the jobs that were waiting only for it."""
        del self.unsettled[job.key]
        for key in self._dependants[job.key]:
            self._waiting_for[key].discard(job.key)
            if key in self.unsettled and not self._waiting_for[key]:
                self.enqueue(self.unsettled[key])

    def fail(self, job: Job) -> list[Job]:
        """Drop a job and every job that depends on it, and return them all."""
        dropped = [self.unsettled.pop(job.key)]
        for key in self._dependants[job.key]:
            if key in self.unsettled:
                dropped += self.fail(self.unsettled[key])
        return dropped
