"""What a worker is told once, and how it sets itself up."""

import ctypes
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from uqsweep.data.errors import InputError
from uqsweep.methods.core.plugins import PluginFile, load_plugins
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.worker.execution import WorkerRuntime
from uqsweep.orchestrator.worker.pixels import Pixels


@dataclass(frozen=True)
class WorkerConfig:
    store_url: str
    pixels: Mapping[str, Path | None]
    plugins: tuple[PluginFile, ...]
    probe: str = ""  # a file that the driver has just written to the store
    checkpoint_seconds: float = 30.0

    def open(self, cpus: int, gpus: float = 0.0) -> WorkerRuntime:
        torch.set_num_threads(cpus)
        threadpool_limits(cpus)
        _reuse_freed_memory()
        load_plugins(self.plugins)
        # A worker that holds no GPU can still see them all.
        device = torch.device("cuda" if gpus and torch.cuda.is_available() else "cpu")
        store = Store(self.store_url)
        if self.probe and not store.exists(self.probe):
            raise InputError(
                f"The node {platform.node()} cannot see the store {self.store_url}. Pass --store "
                "with a shared mount or a URL, such as s3://BUCKET/x, that every node reaches."
            )
        return WorkerRuntime(store, Pixels(self.pixels, store), device, self.checkpoint_seconds)


def _reuse_freed_memory() -> None:
    """By default glibc hands each batch's activations back to the kernel, which must zero them."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**29)
        libc.mallopt(mmap_threshold, 2**25)
