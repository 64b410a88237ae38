"""Peak memory of each method at full image size, each in a process of its own."""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from uqsweep.methods.core.registry import STUDY_METHODS, method_class
from uqsweep.orchestrator.config.settings import resolve_settings
from uqsweep.orchestrator.sweep.run import Sweep
from uqsweep.orchestrator.worker.execution import run_job

# Batches, ranks and factors keep their full size. Only what repeats the same work is cut.
SHORT = [
    *(f"{name}.epochs=1" for name in ("sgd", "bbb", "livi")),
    *(f"{name}.samples=2" for name in ("mcd", "swag", "bbb", "livi", "kfl", "dl", "ll", "sl")),
    *(f"{name}.prior_precision=1e4" for name in ("kfl", "dl", "ll", "sl")),
    *(f"{m}.{s}=1" for m in ("sgld", "psgld", "sghmc") for s in ("samples", "cycle", "burn_in")),
    *("swag.epochs=2", "de.members=2", "mswag.members=1", "ll.passes=1", "gp.epochs=2"),
]


def write_images(file: Path, count: int, size: int) -> None:
    """Write random grey images of two classes as an .npz data set."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(256, size=(count, 16, 16), dtype=np.uint8)
    images = [Image.fromarray(image).resize((size, size)) for image in coarse]
    np.savez(file, images=np.array(images), labels=np.arange(count) % 2)


def measure(folder: Path, method: str, arch: str, assignments: list[str]) -> str:
    """Run one method's jobs in this process, and return a row with its peak memory and time."""
    flags = {"data": str(folder / "data.npz"), "methods": method, "archs": arch, "preset": "quick"}
    flags["store"] = str(folder / "store")
    sweep = Sweep.plan(resolve_settings(flags, assignments), folder / "run")
    runtime = replace(sweep.worker_config(), checkpoint_seconds=0).open(cpus=1)
    started = time.monotonic()
    for job in sweep.trials[-1].jobs.values():
        run_job(job, runtime)
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return f"| {method} | {arch} | {peak * 1024 / 1e9:.1f} | {time.monotonic() - started:.0f} |"


def report(cases: list[tuple[str, str, list[str]]], images: int, size: int) -> None:
    """Print a row for each (method, arch, assignments), measured in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder, "data.npz"), images, size)
        spawn = multiprocessing.get_context("spawn")
        for case in cases:
            with ProcessPoolExecutor(1, spawn) as process:
                print(process.submit(measure, Path(folder), *case).result(), flush=True)


def main(archs: list[str]) -> None:
    """Print the table for these architectures; `pixels` measures the classical gp and svm."""
    print("| Method | Input | Peak GB | Seconds |\n|---|---|---|---|")
    for arch in archs:
        if arch == "pixels":
            report([(method, arch, []) for method in ("gp", "svm")], images=21_165, size=64)
        else:
            methods = [*(m for m in STUDY_METHODS if not method_class(m).classical), "gp"]
            # 98 images leave 64 to train on: one full batch.
            report([(m, arch, [*SHORT, "image_size=224"]) for m in methods], images=98, size=224)


if __name__ == "__main__":
    main(sys.argv[1:] or ["pixels", "alexnet", "resnet50"])
