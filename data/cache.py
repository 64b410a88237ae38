"""The user's cache folder, and how to fill it safely while other processes do the same.

Beside each entry lie its lock and its checksums. `users/` lists the entries that each living
process has asked for, which `orchestrate clean` leaves alone.
"""

import atexit
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from uqsweep.data.digest import sha256_of
from uqsweep.data.errors import InputError

# Larger files are hashed only when their size or time has changed, or before work is done on them.
_ALWAYS_HASHED_BYTES = 2**25
_hashed: set[tuple[Path, int, int]] = set()  # by this process, with their sizes and times
_used: set[Path] = set()


def cache_folder() -> Path:
    """`UQSWEEP_CACHE` or the user's cache folder. It holds pixels, so only its owner reads it."""
    folder = Path(os.environ.get("UQSWEEP_CACHE") or platformdirs.user_cache_dir("uqsweep"))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder.resolve()


def cached_path(name: str, build: Callable[[Path], object], thorough: bool = False) -> Path:
    """A file or folder in the cache, which `build` writes at the path it is given if it is missing.

    One process builds while the others wait, and none ever sees a half-written entry. A damaged one
    is built again. `thorough` hashes even large files that seem unchanged, once in a process.
    """
    entry = cache_folder() / name
    with entry_lock(entry):
        _note_use(entry)
        if not (entry.exists() and _is_whole(entry, thorough)):
            staging = entry.with_suffix(".partial")
            discard(entry)
            try:
                build(staging)
                staging.replace(entry)
            finally:
                _remove(staging)
            _record_checksums(entry)
    return entry


def cached_value(key: str, compute: Callable[[], Any]) -> Any:
    """A JSON value, computed once for each key."""
    file = cached_path(f"value-{key}.json", lambda to: to.write_text(json.dumps(compute())))
    return json.loads(file.read_bytes())


def known_value(key: str) -> Any:
    """What `cached_value` has computed for this key, or None if that is missing or damaged."""
    if not (entry := cache_folder() / f"value-{key}.json").exists():
        return None
    with entry_lock(entry):
        return json.loads(entry.read_bytes()) if _is_whole(entry, thorough=False) else None


def require_whole(file: Path) -> None:
    """Check thoroughly the entry that holds this file, if any does, before work is done on it."""
    folder = cache_folder()
    if file.is_relative_to(folder):
        with entry_lock(entry := folder / file.relative_to(folder).parts[0]):
            if not _is_whole(entry, thorough=True):
                discard(entry)
                raise InputError(
                    f"{entry} was damaged, and has been removed from the cache. Repeat the "
                    "command, which makes it again."
                )


@contextmanager
def entry_lock(entry: Path) -> Iterator[None]:
    """Be the only process that builds, checks or removes an entry."""
    with FileLock(entry.with_suffix(".lock")):
        yield


def discard(entry: Path) -> None:
    """Remove an entry, and what a killed process left of it. Hold its lock."""
    for path in (entry, entry.with_suffix(".sums"), entry.with_suffix(".partial")):
        _remove(path)


def used_elsewhere() -> set[str]:
    """The names of the entries that other living processes have asked for."""
    own = _own_list(folder := cache_folder(), os.getpid())
    with FileLock(folder / "users.lock"):
        return {name for file in _lists(folder) if file != own for name in file.read_text().split()}


def _note_use(entry: Path) -> None:
    if entry not in _used:
        with _own_list(entry.parent, os.getpid()).open("a") as file:
            file.write(f"{entry.name}\n")
        _used.add(entry)


@cache
def _own_list(folder: Path, process: int) -> Path:
    """This process's file in `users/`. Its lock is held until the process ends."""
    file = folder / "users" / f"{process}-{uuid.uuid4().hex[:8]}.txt"
    with FileLock(folder / "users.lock"):
        file.parent.mkdir(exist_ok=True)
        _lists(folder)
        lock = FileLock(file.with_suffix(".lock"), thread_local=False)
        lock.acquire()
        atexit.register(lock.release)
        file.touch()
    return file


def _lists(folder: Path) -> list[Path]:
    """The lists of living processes. Those of ended ones are deleted."""
    living = []
    for file in folder.glob("users/*.txt"):
        try:
            with FileLock(file.with_suffix(".lock"), timeout=0):
                file.unlink()
            file.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            living.append(file)
    return living


def _is_whole(entry: Path, thorough: bool) -> bool:
    if not entry.with_suffix(".sums").exists():  # an earlier release made it
        _record_checksums(entry)
    try:
        recorded = json.loads(entry.with_suffix(".sums").read_bytes())
        moved = False
        for name, (size, changed, checksum) in recorded.items():
            stamp = _stamp(file := entry / name)
            untouched = stamp == (file, size, changed)
            if untouched and (stamp in _hashed or (size > _ALWAYS_HASHED_BYTES and not thorough)):
                continue
            if sha256_of(file) != checksum:
                return False
            _hashed.add(stamp)
            moved |= not untouched
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, AttributeError):
        return False
    if moved:  # as when the cache was copied
        _record_checksums(entry)
    return True


def _record_checksums(entry: Path) -> None:
    recorded = {}
    for file in filter(Path.is_file, [entry, *entry.rglob("*")]):
        _hashed.add(stamp := _stamp(file))
        recorded[file.relative_to(entry).as_posix()] = [*stamp[1:], sha256_of(file)]
    entry.with_suffix(".sums").write_text(json.dumps(recorded))


def _stamp(file: Path) -> tuple[Path, int, int]:
    status = file.stat()
    return file, status.st_size, status.st_mtime_ns


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)
