"""A sweep's progress, as the driver last wrote it to the run folder."""

from pydantic import BaseModel

from uqsweep.orchestrator.terminal import duration_text

STATUS_FILE = "status.json"


class Status(BaseModel):
    """Counts of jobs or searches, and a line for each that is running."""

    unit: str = "jobs"
    jobs: int
    finished: int
    failed: int  # with the jobs that depended on them
    fraction: float
    seconds_left: float | None
    running: list[str]

    def __str__(self) -> str:
        pieces = [f"{self.finished}/{self.jobs} {self.unit} done", f"{len(self.running)} running"]
        if self.failed:
            pieces.append(f"{self.failed} failed or skipped")
        if self.seconds_left is not None:
            pieces.append(f"about {duration_text(self.seconds_left)} left")
        return ", ".join(pieces)
