"""What the speed benchmarks share."""

import compileall
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.speed.invocation import BUILD
from benchmarks.speed.sides import Side, nll_condition
from uqsweep.orchestrator.config.settings import resolve_settings
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.sweep.run import Sweep

ORCHESTRATE = (sys.executable, "-m", "uqsweep.orchestrator")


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
    BUILD.mkdir(parents=True, exist_ok=True)
    return Side(ORCHESTRATE, BUILD / "commands").seconds(*map(str, arguments))


def planned(data: Path, run: Path, *assignments: str, **flags: Any) -> Sweep:
    """A sweep that is planned but not run, with the `quick` preset by default."""
    flags = {"data": str(data), "preset": "quick"} | flags
    return Sweep.plan(resolve_settings(flags, assignments), run)


def sweep_side(
    data: Path, run: Path, *assignments: str, release: Mapping[str, str] | None = None, **flags: str
) -> Side:
    """The command that `planned` plans, run by today's code or in the environment of a release."""
    flags = {"data": str(data), "out": str(run), "preset": "quick"} | flags
    options = [*(f"--{k}={v}" for k, v in flags.items()), *(f"--set={a}" for a in assignments)]
    return Side([*ORCHESTRATE, "sweep", "--local", *options], run, release or {})


def with_split_of(theirs: Side, ours: Side) -> Side:
    """Our sweep on the split of one that has started, since releases split the data differently."""
    return replace(ours, command=[*ours.command, f"--split-from={theirs.folder}"])


def sweep_seconds(
    data: Path, run: Path, *assignments: str, dry_run: bool = False, **flags: str
) -> float:
    """The wall time of the command that `planned` plans."""
    return sweep_side(data, run, *assignments, **flags).seconds(*["--dry-run"] * dry_run)


@cache
def old_release() -> dict[str, str]:
    """The variables with which Python imports release 0.2.0, and gives it a cache of its own."""
    import pytest

    from tests.support.releases import release_environment

    try:
        path = release_environment("0.2.0", fresh_folder("release"))["PYTHONPATH"]
    except pytest.skip.Exception:
        raise RuntimeError("The old release is taken from the git history. Clone it.") from None
    compileall.compile_dir(path, quiet=1)  # as an installation does
    return {"PYTHONPATH": path, "UQSWEEP_CACHE": str(fresh_folder("release-cache"))}


def job_seconds(run: Path, encoder: bool = True) -> float:
    """The total time of the finished jobs in a run's store, with or without the encoder's."""
    store = Store(str(run / "store"))
    records = map(store.record, store.finished())
    return sum(record.seconds for record in records if encoder or "features" not in record.files)


def nll_by_method(run: Path) -> dict[str, float]:
    """Unscaled test NLL, as a mean over seeds, inputs and the tasks that have one.

    A method with a failed trial is left out.
    """
    rows = pd.read_csv(run / "results.csv")
    rows = rows.query("variant == 'base' and test_set == 'test' and task != 'ood'")
    rows = rows.drop_duplicates(["task", "method", "arch", "seed"])  # one for each threshold
    return rows.groupby("method")["nll"].mean(skipna=False).dropna().to_dict()


def compared_runs(ours: Path, theirs: Path) -> dict[str, Any]:
    """`nll_condition` for two run folders. It is not met unless they have the same test images."""
    own, other = (
        set(pd.read_csv(run / "split.csv").query("split == 'test'")["image"])
        for run in (ours, theirs)
    )
    found = nll_condition(nll_by_method(ours), nll_by_method(theirs))
    return found | {
        "same_test_images": own == other,
        "condition_met": found["condition_met"] and own == other,
    }
