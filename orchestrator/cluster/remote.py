"""A run folder's sweep on a cluster, from the machine that submitted it."""

import re
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from uqsweep.orchestrator.cluster.heads import DashboardHead, Head, LauncherHead, Unreachable
from uqsweep.orchestrator.storage.files import write_atomically
from uqsweep.orchestrator.terminal import say

MARKER_FILE = ".cluster.json"
_POLL_SECONDS = 3.0  # between reads of the job's output
_FETCH_SECONDS = 60.0  # between downloads of the results so far
_PATIENCE_SECONDS = 120.0  # how long the head may be unreachable before we give up
_RAYS_OWN_LINE = re.compile(r"\d{4}-\d\d-\d\d .*\sINFO |Running entrypoint for job")


class Remote(BaseModel):
    """Which cluster and job a run belongs to.

    It is saved in the run folder, so that `status`, `stop` and `export` find the cluster later.
    """

    cluster: str = ""  # the path of a launcher config; if empty, `address` and `store` are used
    address: str = ""
    store: str = ""
    job: str = ""  # empty once its results are back
    request: str = ""  # hash of the job's settings

    @classmethod
    def of(cls, run: Path) -> "Remote | None":
        """What this run folder has saved, or None if it never went to a cluster."""
        file = run / MARKER_FILE
        return cls.model_validate_json(file.read_bytes()) if file.is_file() else None

    @property
    def head(self) -> Head:
        """The way to reach this cluster's head."""
        return (
            LauncherHead(Path(self.cluster))
            if self.cluster
            else DashboardHead(self.address, self.store)
        )

    def __str__(self) -> str:
        return (
            f"the cluster of {self.cluster}" if self.cluster else f"the cluster at {self.address}"
        )

    def submit(self, run: Path, request: str, stage: Callable[[Path], None]) -> None:
        """Start a new job.

        `stage` fills the folder to upload, and `request` hashes the settings.
        """
        with tempfile.TemporaryDirectory() as folder:
            stage(Path(folder))
            self.job, self.request = f"uqsweep-{uuid.uuid4().hex[:12]}", request
            # Save the job's name first, so that it can be stopped even if submitting is cut off.
            self._save(run)
            self.head.submit(self.job, Path(folder))

    def follow(self, run: Path) -> int | None:
        """Print the job's output until it ends. Returns its exit status, or None if cut off."""
        seen, last_answer, last_fetch = 0, time.monotonic(), time.monotonic()
        while True:
            try:
                state = self.head.call("poll", self.job, seen)
            except Unreachable:
                if time.monotonic() - last_answer > _PATIENCE_SECONDS:
                    raise
            else:
                whole = state["output"] if state["ended"] else state["output"].rpartition("\n")[0]
                seen, last_answer = seen + len(whole) + bool(whole), time.monotonic()
                for line in whole.splitlines():
                    if not _RAYS_OWN_LINE.match(line):
                        say(re.sub(r"\S*/run(?=/audit\.json)", lambda _: str(run), line))
                if state["ended"]:
                    self._bring_back(run)
                    return state["code"]
            if time.monotonic() - last_fetch > _FETCH_SECONDS:
                self._fetch_so_far(run)
                last_fetch = time.monotonic()
            time.sleep(_POLL_SECONDS)

    def refresh(self, run: Path) -> bool:
        """Fetch the results so far. True while the job is still running."""
        if not self.job:
            return False
        try:
            ended = self.head.call("poll", self.job, 10**12)["ended"]
        except Unreachable as error:
            raise Unreachable(
                f"{error}\nIf that cluster is gone for good, delete {run / MARKER_FILE}."
            ) from None
        if ended:
            self._bring_back(run)
        else:
            self._fetch_so_far(run)
        return not ended

    def stop(self, run: Path) -> None:
        """Stop the job, wait until it has ended, and fetch its results."""
        self.head.call("stop", self.job)
        while self.refresh(run):
            time.sleep(1)

    def _fetch_so_far(self, run: Path) -> None:
        with suppress(Unreachable, OSError):  # files come and go while the sweep runs
            self.head.fetch_run(self.job, run)

    def _bring_back(self, run: Path) -> None:
        try:
            self.head.fetch_run(self.job, run)
        except Unreachable as error:
            if "No such file" not in str(error):  # an upload that never finished left nothing
                raise
        job, self.job = self.job, ""
        self._save(run)
        with suppress(Unreachable):
            self.head.clean_up(job)

    def _save(self, run: Path) -> None:
        write_atomically(run / MARKER_FILE, self.model_dump_json())
