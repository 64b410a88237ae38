"""Keeps the run folder, the display and W&B up to date while jobs run."""

import time
from collections.abc import Mapping

from uqsweep.orchestrator.planning.jobs import FitJob, Job
from uqsweep.orchestrator.scheduling.costs import Costs, Rates
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.status import STATUS_FILE
from uqsweep.orchestrator.storage.store import Failure, Store
from uqsweep.orchestrator.sweep.collector import Collector
from uqsweep.orchestrator.sweep.forecast import Forecast
from uqsweep.orchestrator.sweep.progress import Display, Meter
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker import Tracker

_REFRESH_SECONDS, _SAVE_SECONDS = 1.0, 5.0


class Monitor:
    """The dispatcher's observer."""

    def __init__(
        self,
        jobs: Mapping[str, Job],
        run: RunFolder,
        store: Store,
        collector: Collector,
        tracker: Tracker,
        display: Display,
        forecast: Forecast | None = None,
    ) -> None:
        self._run, self._store, self._collector = run, store, collector
        self._tracker, self._display, self._forecast = tracker, display, forecast
        self._meter = Meter(jobs, forecast.costs if forecast else Costs())
        self.probes = forecast.probes if forecast else {}  # one that is answered leaves it
        self._uncollected: list[Job] = []
        self._unsaved = False
        self._next_refresh = self._next_save = 0.0

    def probed(self, network: str, rates: Rates | None) -> None:
        """Pass a probe's result to the forecast, and weigh the jobs by it."""
        assert self._forecast
        self._forecast.answered(network, rates)
        if not self._forecast.probes:
            self._meter.weigh(self._forecast.costs)

    def finished(self, job: Job) -> None:
        """Note a finished job. It is scored later, so that no worker waits for that."""
        self._meter.finished(job)
        self._uncollected.append(job)

    def failed(self, job: Job, failure: Failure, dropped: list[Job]) -> None:
        """Record a job's failure, and drop the jobs that depended on it."""
        say(f"{job.label} failed with {failure}")
        self._store.record_failure(job.key, failure)
        self._run.write(f"failures/{job.key}.txt", f"{job.label}\n\n{failure.traceback}")
        self._meter.dropped(dropped)
        for trial in self._collector.failed(job, failure):
            self._tracker.settled(trial)
        self._unsaved = True

    def tick(self, running: list[Job]) -> None:
        """Score finished trials, and refresh the display and the run folder when that is due."""
        self.collect()
        now = time.monotonic()
        if now < self._next_refresh:
            return
        self._next_refresh = now + _REFRESH_SECONDS
        epochs = dict.fromkeys(running, 0)
        for job in running:
            if isinstance(job, FitJob) and (curve := self._store.curve(job.key)):
                epochs[job] = len(curve)
                self._tracker.advanced(job, curve)
        status = self._meter.status(epochs)
        self._display.show(status)
        self._run.write(STATUS_FILE, status.model_dump_json())
        self._tracker.progress(status)
        if self._unsaved and now >= self._next_save:
            self._run.save()
            # Saving takes longer as the run grows; keep it a small share of the driver's time.
            self._next_save = now + max(_SAVE_SECONDS, 20 * (time.monotonic() - now))
            self._unsaved = False

    def collect(self) -> None:
        """Score the trials that finished jobs have completed."""
        while self._uncollected:
            for trial in self._collector.finished(self._uncollected.pop()):
                self._tracker.settled(trial)
                self._unsaved = True
