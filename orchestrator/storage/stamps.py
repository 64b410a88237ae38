"""Tell that files have not changed, without reading them."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from uqsweep.data.digest import digest

Stamp = tuple[str, int, int, int]  # a path, its size, and the times of its content and its entry
RECEIPT = ".finished"
_PASSED_OVER = {RECEIPT, ".lock", "__pycache__"}


def stamps(folder: str) -> Iterator[Stamp]:
    """Of all that is in a folder, at any depth and in no set order."""
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if entry.name not in _PASSED_OVER):
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if entry.is_dir():
                yield from stamps(entry.path)


@cache
def source_stamp() -> str:
    """Of this package's files, so that an upgrade or an edit is noticed."""
    root = Path(__file__).parents[2]
    folders = (str(root / name) for name in ("data", "methods", "orchestrator"))
    found = (stamp for folder in folders for stamp in stamps(folder))
    return digest(sorted(stamp for stamp in found if Path(stamp[0]).suffix))  # no folders
