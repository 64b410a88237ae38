"""The study's methods today, under `quick` and `transfer`, against `quick` in release 0.2.0."""

import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.common import (
    Measurement,
    compared_runs,
    fresh_folder,
    job_seconds,
    old_release,
    sweep_side,
    with_split_of,
)
from benchmarks.speed.invocation import CACHE, INVOCATION
from benchmarks.speed.sides import Side, interleaved
from uqsweep.methods.core.registry import STUDY_METHODS

# Which keys need each of today's sweeps.
_NEEDED_BY = {"quick": {"release", "busy"}, "transfer": {"transfer"}}


class TimedSweep(NamedTuple):
    """A finished sweep, and its command's wall time."""

    side: Side
    seconds: float


def quick(data: Path) -> Measurement:
    """The old release's time for `quick` as a multiple of today's."""
    return _against_old(data, "quick")


def transfer(data: Path) -> Measurement:
    """The old release's time for one seed of `quick`, as a multiple of five seeds of `transfer`."""
    return _against_old(data, "transfer")


def timed_sweep(data: Path, name: str) -> TimedSweep:
    """`old`, `quick` or `transfer`. The first call runs all that this invocation needs, once."""
    sweeps = _sweeps(data)
    if isinstance(found := sweeps if isinstance(sweeps, Exception) else sweeps[name], Exception):
        raise found
    return found


@cache
def _sweeps(data: Path) -> dict[str, TimedSweep | Exception] | Exception:
    try:
        return _run_sweeps(data)
    except Exception as error:  # kept, so that the next key does not run them all again
        return error


def _run_sweeps(data: Path) -> dict[str, TimedSweep | Exception]:
    methods = ",".join(("sgd", "mcd", "nb") if INVOCATION.rehearsal else STUDY_METHODS)
    sides = {
        preset: sweep_side(data, fresh_folder(preset), preset=preset, methods=methods)
        for preset, keys in _NEEDED_BY.items()
        if keys & set(INVOCATION.keys)
    }
    if {"release", "transfer"} & set(INVOCATION.keys):
        sides["old"] = sweep_side(data, fresh_folder("old"), methods=methods, release=old_release())
    _empty_cache()
    for side in sides.values():
        side.seconds("--dry-run")  # decodes the images and fetches the weights
    if any(CACHE.glob("features-*")):
        raise RuntimeError(
            "The dry run left features in the cache, which would flatter `transfer`."
        )
    if old := sides.pop("old", None):
        sides = {name: with_split_of(old, side) for name, side in sides.items()}
        seconds, own = interleaved(old, list(sides.values()))
        sides["old"], times = old, [*own, seconds]
    else:
        times = [side.seconds() for side in sides.values()]
    return {
        name: seconds if isinstance(seconds, Exception) else TimedSweep(side, seconds)
        for (name, side), seconds in zip(sides.items(), times, strict=True)
    }


def _empty_cache() -> None:
    for entry in CACHE.glob("*"):
        if entry.stem != "users":  # this process may hold a lock there
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _against_old(data: Path, preset: str) -> Measurement:
    old, ours = timed_sweep(data, "old"), timed_sweep(data, preset)
    theirs, own = old.side.folder, ours.side.folder
    details = {
        "seconds": {"ours": ours.seconds, "theirs": old.seconds},
        "our_job_seconds": job_seconds(own),
        **compared_runs(own, theirs),
    }
    return Measurement(old.seconds / ours.seconds, details)
