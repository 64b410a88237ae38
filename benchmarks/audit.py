"""Time and memory of `orchestrate audit` on synthetic 299×299 PNGs. Pass the image counts."""

import io
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 299
# Shared shading under each image's own detail, as in X-rays, with grain that makes a 40 kB file.
_SHADING = np.random.default_rng(0).uniform(60, 190, (4, 4)).repeat(4, 0).repeat(4, 1)
_GRAIN = np.random.default_rng(1).integers(0, 5, (SIDE, SIDE), dtype=np.uint8)


def write_image(folder: Path, number: int) -> None:
    """Write one synthetic image into one of four class folders."""
    coarse = _SHADING + np.random.default_rng(number).uniform(-40, 40, (16, 16))
    smooth = Image.fromarray(coarse.astype(np.uint8)).resize(
        (SIDE, SIDE), Image.Resampling.BILINEAR
    )
    Image.fromarray(np.asarray(smooth) + _GRAIN).save(
        png := io.BytesIO(), "PNG", compress_type=2, compress_level=1
    )
    (folder / str(number % 4) / f"{number}.png").write_bytes(png.getvalue())


def audit(folder: Path) -> str:
    """Audit `folder/images` in a new process, and return its time and peak memory as text."""
    started = time.monotonic()
    command = [sys.executable, "-m", "uqsweep.orchestrator", "audit", "images"]
    environment = os.environ | {"UQSWEEP_CACHE": str(folder / "cache")}
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.monotonic() - started:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def main(counts: list[int]) -> None:
    """Print a row for each count: the first audit, and a second that finds the cache."""
    print("| Images | First run | Second run |\n|---|---|---|")
    for count in counts:
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as threads:
            images = Path(name, "images")
            for label in range(4):
                (images / str(label)).mkdir(parents=True)
            list(threads.map(write_image, [images] * count, range(count)))
            print(f"| {count:,} | {audit(Path(name))} | {audit(Path(name))} |", flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [21_165, 211_650])
