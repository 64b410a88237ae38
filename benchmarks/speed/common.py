"""What the speed benchmarks share."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.invocation import BUILD
from uqsweep.orchestrator.config.settings import resolve_settings
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.sweep.run import Sweep


class Measurement(NamedTuple):
    """A benchmark's result. `value` is what is compared with the target."""

    value: float
    details: dict[str, Any]  # the times and the quality behind the value


def timed(action: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The wall time of a call in seconds, and its result."""
    started = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - started, result


def fresh_folder(name: str) -> Path:
    """An empty folder under build/bench. Any earlier one of that name is removed."""
    shutil.rmtree(BUILD / name, ignore_errors=True)
    (BUILD / name).mkdir(parents=True)
    return BUILD / name


def command_seconds(*arguments: object) -> float:
    """The wall time of an `orchestrate` command, from start to exit."""
    command = [sys.executable, "-m", "uqsweep.orchestrator", *map(str, arguments)]
    environment = os.environ | {"WANDB_MODE": "offline"}
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "commands.log").open("a") as log:
        return timed(lambda: subprocess.run(command, env=environment, stdout=log, check=True))[0]


def planned(data: Path, run: Path, *assignments: str, **flags: Any) -> Sweep:
    """A sweep that is planned but not run, with the `quick` preset by default."""
    flags = {"data": str(data), "preset": "quick"} | flags
    return Sweep.plan(resolve_settings(flags, assignments), run)


def sweep_seconds(
    data: Path, run: Path, *assignments: str, dry_run: bool = False, **flags: str
) -> float:
    """The wall time of the command that `planned` plans."""
    flags = {"data": str(data), "out": str(run), "preset": "quick"} | flags
    options = [*(f"--{k}={v}" for k, v in flags.items()), *(f"--set={a}" for a in assignments)]
    return command_seconds("sweep", "--local", *options, *["--dry-run"] * dry_run)


def job_seconds(run: Path) -> float:
    """The total time of all the finished jobs in a run's store."""
    store = Store(str(run / "store"))
    return sum(store.record(key).seconds for key in store.finished())
