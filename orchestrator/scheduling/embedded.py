"""Start a private Ray on this machine that connects only to loopback."""

import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import psutil

from uqsweep.orchestrator.scheduling.offline import OFFLINE_RAY, environment


@contextmanager
def embedded_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Start Ray and end all its processes afterwards. Reuses a Ray that is already connected."""
    import ray

    if ray.is_initialized():
        yield
        return
    # Ray's socket paths have a length limit that macOS's and many clusters' TMPDIR would break.
    folder = tempfile.mkdtemp(prefix="uq", dir="/tmp" if os.name == "posix" else None)
    earlier = set(psutil.Process().children(recursive=True))
    started: set[psutil.Process] = set()
    try:
        with environment(OFFLINE_RAY), _on_loopback(), _without_helpers(), handlers_kept():
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                object_store_memory=200 * 2**20,  # small, as results travel through our own store
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=folder,
            )
        started = set(psutil.Process().children()) - earlier
        yield
    finally:
        _shut_down(started or set(psutil.Process().children()) - earlier)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Undo what `ray.init` does to the caller: SIGTERM would exit, and `breakpoint` call Ray."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}):
            yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray reads its variable for this on import, which the caller may have done already."""
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def _without_helpers() -> Iterator[None]:
    """Leave out the processes that serve a dashboard, an autoscaler and forwarded logs.

    They take half of Ray's start, and `ray.init` has no switch for them. The project pins Ray.
    """
    from ray._private import node, utils

    helpers = ("start_api_server", "start_monitor", "start_log_monitor")
    with (
        mock.patch.multiple(node.Node, **dict.fromkeys(helpers, mock.DEFAULT)),
        # Ray then starts the node's agent as it does without its extras: with no web server.
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),
    ):
        yield


def _shut_down(started: set[psutil.Process]) -> None:
    import ray
    from ray._private.node import Node

    # A worker in the middle of an epoch outlives `ray.shutdown`.
    processes = set(started)
    for process in started:
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))

    def kill_all() -> None:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()

    def kill_at_once(own: Node, **options: Any) -> None:
        kill_all()
        kill_in_turn(own, **options)

    # Once it has disconnected, Ray gives each process a second to end. They hold nothing to save.
    kill_in_turn = Node.kill_all_processes
    with mock.patch.object(Node, "kill_all_processes", kill_at_once):
        ray.shutdown()
    kill_all()
    psutil.wait_procs(processes, timeout=3)
