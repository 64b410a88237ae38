"""The user's cache folder, and how to fill it safely while other processes do the same."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock


def cache_folder() -> Path:
    """`UQSWEEP_CACHE` or the user's cache folder. It holds pixels, so only its owner reads it."""
    folder = Path(os.environ.get("UQSWEEP_CACHE") or platformdirs.user_cache_dir("uqsweep"))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder.resolve()


def cached_path(name: str, build: Callable[[Path], object]) -> Path:
    """A file or folder in the cache, which `build` writes at the path it is given if it is missing.

    One process builds while the others wait, and none ever sees a half-written entry.
    """
    entry = cache_folder() / name
    with FileLock(entry.with_suffix(".lock")):
        if not entry.exists():
            staging = entry.with_suffix(".partial")
            _remove(staging)  # left by a process that was killed
            try:
                build(staging)
                staging.replace(entry)
            finally:
                _remove(staging)
    return entry


def cached_value(key: str, compute: Callable[[], Any]) -> Any:
    """A JSON value, computed once for each key."""
    file = cached_path(f"value-{key}.json", lambda to: to.write_text(json.dumps(compute())))
    return json.loads(file.read_bytes())


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)
