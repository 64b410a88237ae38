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

_CALL_SECONDS = 180


class Unreachable(InputError):
    pass


class Head(Protocol):
    carries_secrets: bool

    def call(self, operation: str, *arguments: Any) -> Any:
        """A method of `JobsApi`."""

    def submit(self, job: str, staged: Path) -> None: ...
    def fetch_run(self, job: str, run: Path) -> None: ...
    def clean_up(self, job: str) -> None: ...


class LauncherHead:
    carries_secrets = True

    def __init__(self, config: Path) -> None:
        self._config = config

    def is_up(self) -> bool:
        try:
            self._ray("get-head-ip")
        except Unreachable as error:
            if "not found" in str(error):
                return False
            raise
        return True

    def call(self, operation: str, *arguments: Any) -> Any:
        request = shlex.quote(json.dumps([operation, *arguments]))
        output = self._ray("exec", f"python -m uqsweep.orchestrator.scheduling.jobs_api {request}")
        return json.JSONDecoder().raw_decode(output.partition(ANSWER)[2])[0]

    def submit(self, job: str, staged: Path) -> None:
        self._ray("rsync-up", f"{staged}/", f"~/{job}/", seconds=None)
        self.call("submit", job, f"~/{job}/code", f"~/{job}")

    def fetch_run(self, job: str, run: Path) -> None:
        self.fetch(f"~/{job}/run", run)

    def fetch(self, folder: str, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        self._ray("rsync-down", f"{folder}/", f"{target.resolve()}/", seconds=None)

    def clean_up(self, job: str) -> None:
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
    carries_secrets = False  # the store and the job's info are both readable by others

    def __init__(self, address: str, store_url: str) -> None:
        if not store_url:
            raise InputError(
                "Data and results travel to a dashboard address through the store. Pass --store "
                "with a URL or mount that both this machine and the cluster reach."
            )
        self._address, self._exchange = address, f"{store_url.rstrip('/')}/exchange"

    def call(self, operation: str, *arguments: Any) -> Any:
        from uqsweep.orchestrator.scheduling.jobs_api import JobsApi

        try:
            return getattr(JobsApi(self._address), operation)(*arguments)
        except Exception as error:  # Ray has no one type for a failed request
            raise Unreachable(f"Cannot use the Ray dashboard at {self._address}: {error}") from None

    def submit(self, job: str, staged: Path) -> None:
        for folder in ("request", "run"):
            upload_folder(staged / folder, Store(self._exchange), f"{job}/{folder}")
        self.call("submit", job, str(staged / "code"), f"{self._exchange}/{job}")

    def fetch_run(self, job: str, run: Path) -> None:
        download_folder(Store(self._exchange), f"{job}/run", run)

    def clean_up(self, job: str) -> None:
        store = Store(self._exchange)
        for name in store.sizes_under(job):
            store.remove(f"{job}/{name}")
