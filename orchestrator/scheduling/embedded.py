"""A Ray of our own on this machine, which talks to nothing but loopback."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

# Ray's head asks cloud metadata addresses even with usage statistics off, and finds its own
# address by routing towards a public one. Port 9 on loopback is closed.
OFFLINE_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any busy program starves the sweep
    "http_proxy": "http://127.0.0.1:9",
    "no_proxy": "127.0.0.1,localhost",
}
PROXY_VARIABLES = ("http_proxy", "no_proxy")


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
                object_store_memory=200 * 2**20,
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


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for a while; the user's own proxy must hold for downloads and W&B."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        restore_environment(before)


def restore_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
