"""Shorten the start and the end of a command."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache


def in_background[Result](work: Callable[[], Result]) -> Future[Result]:
    """Do work that prints nothing while this thread waits for something else."""
    return _background(os.getpid()).submit(work)


@cache
def _background(process: int) -> ThreadPoolExecutor:
    """One thread, so that its imports cannot meet each other half done. A fork needs its own."""
    return ThreadPoolExecutor(1)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports and planning, which make a million lasting objects and little garbage."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # else the calling program has frozen its own
            # This moves them to the oldest generation, with no pass over them.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def skip_last_collection() -> None:
    """Spare the half second that Python takes at its exit to collect torch's objects."""
    # Triton, which torch for CUDA may import, prints pages about leaks if it is not collected.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
