"""What a worker is told once, and how it sets itself up."""

import ctypes
import platform
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from uqsweep.methods.plugins import PluginFile, load_plugins
from uqsweep.orchestrator.execution import Workbench
from uqsweep.orchestrator.resources import Request
from uqsweep.orchestrator.store import Store


@dataclass(frozen=True)
class Workspace:
    store_url: str
    pixels_file: Path
    plugins: tuple[PluginFile, ...]
    checkpoint_seconds: float = 30.0

    def open(self, request: Request) -> Workbench:
        torch.set_num_threads(request.cpus)
        threadpool_limits(request.cpus)
        _reuse_freed_memory()
        load_plugins(self.plugins)
        # A worker that holds no GPU can still see them all.
        device = torch.device("cuda" if request.gpus and torch.cuda.is_available() else "cpu")
        pixels = np.load(self.pixels_file, mmap_mode="r")
        return Workbench(Store(self.store_url), pixels, device, self.checkpoint_seconds)


def _reuse_freed_memory() -> None:
    """By default glibc hands each batch's activations back to the kernel, which must zero them."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**29)
        libc.mallopt(mmap_threshold, 2**25)
