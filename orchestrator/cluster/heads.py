"""Two ways to reach a cluster's head: Ray's launcher over SSH, or its dashboard and the store."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, Protocol

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.cluster.exchange import download_folder, upload_folder
from uqsweep.orchestrator.scheduling import ANSWER
from uqsweep.orchestrator.storage.store import Store

_CALL_SECONDS = 180  # the time limit of a launcher command, except for file transfers


class Unreachable(InputError):
    """The head did not answer, or a command on it failed."""


class Head(Protocol):
    """What a submitting machine needs from a cluster's head."""

    carries_secrets: bool  # whether the W&B key can travel this way unseen by others

    def call(self, operation: str, *arguments: Any) -> Any:
        """Call the `JobsApi` method named `operation` on the head, and return its result."""

    def submit(self, job: str, staged: Path) -> None:
        """Upload the staged folder and start it as the Ray job named `job`."""

    def fetch_run(self, job: str, run: Path) -> None:
        """Copy the job's run folder, as far as it has got, into `run`."""

    def clean_up(self, job: str) -> None:
        """Delete the job's staged files and its copy of the run folder."""


class LauncherHead:
    """A head reached over SSH, by Ray's launcher commands and a cluster config file."""

    carries_secrets = True

    def __init__(self, config: Path) -> None:
        self._config = config

    def is_up(self) -> bool:
        """Whether the cluster has a head. Raises `Unreachable` if the launcher cannot tell."""
        try:
            self._ray("get-head-ip")
        except Unreachable as error:
            if "not found" in str(error):
                return False
            raise
        return True

    def call(self, operation: str, *arguments: Any) -> Any:
        """Run a `JobsApi` method on the head with `ray exec`, and return its result."""
        request = shlex.quote(json.dumps([operation, *arguments]))
        output = self._ray("exec", f"python -m uqsweep.orchestrator.scheduling.jobs_api {request}")
        return json.JSONDecoder().raw_decode(output.partition(ANSWER)[2])[0]

    def submit(self, job: str, staged: Path) -> None:
        """Copy the staged folder to the head's home folder, and start the job."""
        self._ray("rsync-up", f"{staged}/", f"~/{job}/", seconds=None)
        self.call("submit", job, f"~/{job}/code", f"~/{job}")

    def fetch_run(self, job: str, run: Path) -> None:
        """Copy the job's run folder from the head into `run`."""
        self.fetch(f"~/{job}/run", run)

    def fetch(self, folder: str, target: Path) -> None:
        """Copy the content of a folder on the head into `target`."""
        target.mkdir(parents=True, exist_ok=True)
        self._ray("rsync-down", f"{folder}/", f"{target.resolve()}/", seconds=None)

    def clean_up(self, job: str) -> None:
        """Delete the job's folder on the head."""
        self._ray("exec", f"rm -rf ~/{shlex.quote(job)}")

    def _ray(self, command: str, *arguments: str, seconds: int | None = _CALL_SECONDS) -> str:
        try:
            done = subprocess.run(
                [
                    sys.executable,
                    "-m",
                    "ray.scripts.scripts",
                    command,
                    self._config.name,
                    *arguments,
                ],
                cwd=self._config.parent,  # its file mounts are relative
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=seconds,
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            cause = type(error).__name__
        else:
            if done.returncode == 0:
                return done.stdout
            cause = " ".join(done.stdout.strip().splitlines()[-12:])
        raise Unreachable(
            f"Cannot reach the cluster of {self._config}: {cause}\n"
            f"Check that `ray up {self._config.name}` has finished, or sweep with --local."
        )


class DashboardHead:
    """A head reached through its dashboard's address. Files travel through a shared store."""

    carries_secrets = False  # the store and the job's info are both readable by others

    def __init__(self, address: str, store_url: str) -> None:
        if not store_url:
            raise InputError(
                "Data and results travel to a dashboard address through the store. Pass --store "
                "with a URL or mount that both this machine and the cluster reach."
            )
        self._address, self._exchange = address, f"{store_url.rstrip('/')}/exchange"

    def call(self, operation: str, *arguments: Any) -> Any:
        """Run a `JobsApi` method against the dashboard, and return its result."""
        from uqsweep.orchestrator.scheduling.jobs_api import JobsApi

        try:
            return getattr(JobsApi(self._address), operation)(*arguments)
        except Exception as error:  # Ray has no one type for a failed request
            raise Unreachable(f"Cannot use the Ray dashboard at {self._address}: {error}") from None

    def submit(self, job: str, staged: Path) -> None:
        """Put the request and earlier results in the store, and start the job."""
        for folder in ("request", "run"):
            upload_folder(staged / folder, Store(self._exchange), f"{job}/{folder}")
        self.call("submit", job, str(staged / "code"), f"{self._exchange}/{job}")

    def fetch_run(self, job: str, run: Path) -> None:
        """Copy the job's run folder from the store into `run`."""
        download_folder(Store(self._exchange), f"{job}/run", run)

    def clean_up(self, job: str) -> None:
        """Delete the job's exchanged files from the store."""
        store = Store(self._exchange)
        for name in store.sizes_under(job):
            store.remove(f"{job}/{name}")
