"""How far a sweep is: a live bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Mapping

from rich.console import Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.text import Text

from uqsweep.orchestrator.planning.jobs import FitJob, Job
from uqsweep.orchestrator.scheduling.costs import Costs
from uqsweep.orchestrator.storage.status import Status
from uqsweep.orchestrator.terminal import console, say

_PLAIN_LINE_SECONDS = 15.0


class Meter:
    """Estimates the time left from the share of the expected time that is done."""

    def __init__(self, jobs: Mapping[str, Job], costs: Costs) -> None:
        self._jobs, self._failed = len(jobs), 0
        self._planned = dict(jobs)  # all but the dropped ones
        self._left = dict.fromkeys(jobs, 0.0)
        self._started: float | None = None
        self.weigh(costs)

    def weigh(self, costs: Costs) -> None:
        """Take each job's share of the whole from these costs."""
        seconds = {key: costs.seconds(job) for key, job in self._planned.items()}
        self._left = {key: seconds[key] for key in self._left}
        self._done = sum(value for key, value in seconds.items() if key not in self._left)

    def finished(self, job: Job) -> None:
        """Count a job as done."""
        self._done += self._left.pop(job.key)

    def dropped(self, jobs: list[Job]) -> None:
        """Count jobs that failed or will never run."""
        for job in jobs:
            del self._left[job.key], self._planned[job.key]
        self._failed += len(jobs)

    def status(self, running: Mapping[Job, int]) -> Status:
        """`running` gives the epochs that each running job has finished."""
        if running and self._started is None:
            self._started = time.monotonic()
        under_way, lines = 0.0, []
        for job, epochs in running.items():
            planned = getattr(job.instance, "epochs", 0) if isinstance(job, FitJob) else None
            under_way += self._left[job.key] * min(1, epochs / planned) if planned else 0
            lines.append(job.label + (f", epoch {epochs}" if epochs else ""))
        done, left = self._done + under_way, sum(self._left.values()) - under_way
        elapsed = time.monotonic() - (self._started or time.monotonic())
        return Status(
            jobs=self._jobs,
            finished=self._jobs - len(self._left) - self._failed,
            failed=self._failed,
            fraction=done / (done + left) if done + left else 1.0,
            seconds_left=elapsed * left / done if done and elapsed > 3 else None,
            running=lines,
        )


class Display:
    """Shows progress while it is open as a context manager."""

    def __init__(self) -> None:
        self._live = Live(console=console(), transient=True) if sys.stdout.isatty() else None
        self._last_line = time.monotonic()

    def __enter__(self) -> "Display":
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, status: Status) -> None:
        """Update the bar, or without a terminal print a line every 15 seconds."""
        if self._live:
            running = [Text(f"  {line}", "dim") for line in status.running[:8]]
            self._live.update(
                Group(Padding(ProgressBar(1, status.fraction, 50), 0), Text(str(status)), *running)
            )
        elif time.monotonic() - self._last_line >= _PLAIN_LINE_SECONDS:
            self._last_line = time.monotonic()
            say(str(status))
