"""How the driver's time grows with the number of jobs, on real actors and a real store."""

import time
from pathlib import Path

from benchmarks.speed.common import Measurement, fresh_folder, planned
from uqsweep.orchestrator.planning.jobs import Job, with_ancestors
from uqsweep.orchestrator.scheduling.session import ray_session
from uqsweep.orchestrator.sweep.collector import Collector
from uqsweep.orchestrator.sweep.monitor import Monitor
from uqsweep.orchestrator.sweep.progress import Display
from uqsweep.orchestrator.tracker import Tracker

PLUGIN = str(Path(__file__).with_name("empty_plugin.py"))
MOST_MS_A_JOB = 20


class TimingMonitor(Monitor):
    """Starts at the first result, as the actors' start would flatter the ratio."""

    started: tuple[float, float] | None = None

    def finished(self, job: Job) -> None:
        """Start the clocks when the first job finishes."""
        self.started = self.started or (time.perf_counter(), time.process_time())
        super().finished(job)


def run_empty_jobs(data: Path, count: int) -> dict[str, float]:
    """Run this many empty fits on Ray, and return the wall time and the driver's CPU time."""
    sweep = planned(data, fresh_folder("scaling"), methods="empty", plugins=[PLUGIN])
    run, store = sweep.run, sweep.store
    fits = (sweep.planner.fit(sweep.tasks[0], "empty", "small", {}, s) for s in range(count))
    jobs, tracker = with_ancestors(*fits), Tracker(run, store, "quick")
    with ray_session("", sweep.worker_config(), store) as session:
        monitor = TimingMonitor(jobs, run, store, Collector(run, store, []), tracker, Display())
        session.run_jobs(jobs, monitor)
        ended = time.perf_counter(), time.process_time()
    tracker.close(wait=True)
    assert monitor.started is not None
    assert len(store.finished()) == count
    seconds, cpu = (end - start for start, end in zip(monitor.started, ended, strict=True))
    return {"seconds": seconds, "ms_a_job": 1000 * seconds / count, "driver_cpu_seconds": cpu}


def measure(data: Path) -> Measurement:
    """The time of 10,000 jobs as a multiple of the time of 1,000."""
    few, many = (run_empty_jobs(data, count) for count in (1_000, 10_000))
    fast = max(few["ms_a_job"], many["ms_a_job"]) < MOST_MS_A_JOB
    details = {"1,000": few, "10,000": many, "condition_met": fast}
    return Measurement(many["seconds"] / few["seconds"], details)
