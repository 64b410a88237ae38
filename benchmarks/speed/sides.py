"""Time rival commands in turns, and compare the quality of what they found."""

import json
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import psutil

NLL_ALLOWANCE = 0.02  # how much worse ours may be, in nats
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Side:
    """A command that writes to a folder. Its output goes to a log beside that folder."""

    command: Sequence[str]
    folder: Path
    environment: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def running(self, *more: str) -> Iterator[subprocess.Popen]:
        """Start it. On leaving the block, wait for it, and raise if it failed."""
        environment = os.environ | {"WANDB_MODE": "offline", **self.environment}
        with (log := self.folder.with_suffix(".log")).open("a") as stream:
            process = subprocess.Popen(
                [*self.command, *more], env=environment, stdout=stream, stderr=stream
            )
        try:
            yield process
            process.wait()
        finally:
            process.terminate()
        # A sweep exits with 1 if only some trials failed. `nll_condition` shows their methods.
        if process.returncode and not (self.folder / "report.html").exists():
            raise RuntimeError(f"A command exited with {process.returncode}. See {log}.")

    def seconds(self, *more: str) -> float:
        """Run it with any further arguments, and return the wall time from start to exit."""
        started = time.perf_counter()
        with self.running(*more):
            pass
        return time.perf_counter() - started

    def fraction_done(self) -> float:
        """Its progress, from its `status.json`."""
        try:
            return json.loads((self.folder / "status.json").read_text())["fraction"]
        except (OSError, ValueError):
            return 0.0


def interleaved(theirs: Side, ours: Sequence[Side]) -> tuple[float, list[float | Exception]]:
    """Each side's seconds, or the error that ended one of ours.

    Theirs is suspended at even steps of its progress, and each time one of ours runs whole. So a
    steady drift in the machine's speed falls on both, and neither starts twice.
    """
    own: list[float | Exception] = []
    started, paused = time.perf_counter(), 0.0
    with theirs.running() as process:
        for turn, side in enumerate(ours, 1):
            while process.poll() is None and theirs.fraction_done() < turn / (len(ours) + 1):
                time.sleep(_POLL_SECONDS)
            with _suspended(process):
                pause = time.perf_counter()
                try:
                    own.append(side.seconds())
                except RuntimeError as error:  # theirs is still of use to the others
                    own.append(error)
                paused += time.perf_counter() - pause
    return time.perf_counter() - started - paused, own


@contextmanager
def _suspended(process: subprocess.Popen) -> Iterator[None]:
    """Stop a process and all its descendants inside the block."""
    stopped: list[psutil.Process] = []
    waiting = [psutil.Process(process.pid)] if process.poll() is None else []
    try:
        while waiting:
            with suppress(psutil.NoSuchProcess):
                (member := waiting.pop()).suspend()
                stopped.append(member)
                waiting += member.children()
        yield
    finally:
        for member in reversed(stopped):
            with suppress(psutil.NoSuchProcess):
                member.resume()


def nll_condition(ours: Mapping[str, float], theirs: Mapping[str, float]) -> dict[str, Any]:
    """Both sides' NLL by method, and whether ours is within the allowance for all of theirs."""
    excess = {name: ours[name] - nll for name, nll in theirs.items() if name in ours}
    worst, missing = max(excess, key=excess.__getitem__), sorted(theirs.keys() ^ ours.keys())
    over = [name for name, value in excess.items() if not value <= NLL_ALLOWANCE]
    return {
        "nll": {name: {"ours": ours[name], "theirs": theirs[name]} for name in excess},
        "mean_nll": {
            "ours": mean(ours[name] for name in excess),
            "theirs": mean(theirs[name] for name in excess),
        },
        "worst_nll_excess": {worst: excess[worst]},
        "over_the_allowance": over,
        "missing_on_one_side": missing,
        "condition_met": not over and not missing,
    }
