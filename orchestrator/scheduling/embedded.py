"""Start a private Ray on this machine that connects only to loopback."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from uqsweep.orchestrator.scheduling.offline import OFFLINE_RAY, environment


@contextmanager
def embedded_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Start Ray and end all its processes afterwards. Reuses a Ray that is already connected."""
    with environment(OFFLINE_RAY):
        import ray
    if ray.is_initialized():
        yield
        return
    # Ray's socket paths have a length limit that macOS's and many clusters' TMPDIR would break.
    folder = tempfile.mkdtemp(prefix="uq", dir="/tmp" if os.name == "posix" else None)
    earlier = set(psutil.Process().children(recursive=True))
    started: set[psutil.Process] = set()
    try:
        with environment(OFFLINE_RAY):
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


def _shut_down(started: set[psutil.Process]) -> None:
    import ray

    # A worker in the middle of an epoch outlives `ray.shutdown`.
    processes = set(started)
    for process in started:
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    ray.shutdown()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=3)
