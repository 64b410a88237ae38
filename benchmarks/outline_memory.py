"""Peak memory of a segmentation sweep on synthetic 128×128 discs. Pass the image counts."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

SIDE = 128
SWEEP = (
    "sweep --local --data discs --tasks segmentation --preset smoke --image-size 64 "
    "--methods sgd,mcd --set sgd.epochs=1 --set mcd.samples=4"
)


def write_discs(folder: Path, count: int) -> None:
    """Write `images/` and `masks/`. Blotches keep the images from being taken for copies."""
    rng, (rows, columns) = np.random.default_rng(0), np.indices((SIDE, SIDE))
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        radius, top, left = SIDE * rng.uniform([0.1, 0.25, 0.25], [0.2, 0.75, 0.75])
        mask = np.hypot(rows - top, columns - left) < radius
        blotches = Image.fromarray(rng.integers(150, size=(16, 16), dtype=np.uint8))
        pixels = np.asarray(blotches.resize((SIDE, SIDE))) // 2 + np.uint8(120) * mask
        Image.fromarray(pixels).save(folder / "images" / f"{number}.png", compress_level=1)
        Image.fromarray(mask).save(folder / "masks" / f"{number}.png")


def peak_bytes(folder: Path) -> tuple[int, int]:
    """Of all the sweep's processes together, with shared pages counted once, and of the largest."""
    environment = os.environ | {"UQSWEEP_CACHE": str(folder / "cache"), "WANDB_MODE": "disabled"}
    command = [sys.executable, "-m", "uqsweep.orchestrator", *SWEEP.split()]
    sweep = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    together = largest = 0
    while sweep.poll() is None:
        with suppress(psutil.Error):
            each = [one.memory_full_info() for one in [sweep, *sweep.children(recursive=True)]]
            together = max(together, sum(memory.pss for memory in each))
            largest = max(largest, *(memory.rss for memory in each))
        time.sleep(0.2)
    if sweep.returncode:
        sys.exit(f"The sweep exited with {sweep.returncode}.")
    return together, largest


def main(counts: list[int]) -> None:
    """Print a row for each count. It needs Linux."""
    print("| Images | All processes, GB | The largest, GB |\n|---|---|---|")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_discs(Path(folder, "discs"), count)
            together, largest = peak_bytes(Path(folder))
            print(f"| {count:,} | {together / 1e9:.2f} | {largest / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [1000, 10_000])
