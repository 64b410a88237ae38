"""`make bench-gpu`: every method on a GPU with no Ray, checked against the CPU.

Each is fitted briefly on the GPU. The fitted model then predicts on both devices, which must agree.
"""

import argparse
import sys
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.common import planned, timed
from benchmarks.speed.loop import EpochClock, bare_loop
from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import create, method_classes
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.neural.sgd import Sgd
from uqsweep.methods.testing.checks import toy_images
from uqsweep.methods.testing.local import LocalFits
from uqsweep.orchestrator.planning.jobs import fit_of, with_ancestors

CPU = torch.device("cpu")
TOLERANCE, CHECKED_IMAGES, EPOCHS = 1e-3, 8, 3
STUDY_CLASSES = {"Normal": 10_192, "COVID": 3_616, "Lung_Opacity": 6_012, "Viral Pneumonia": 1_345}
# Batches, ranks and factors keep their full size. Only what repeats the same work is cut.
SHORT = {
    **{name: {"epochs": EPOCHS} for name in ("sgd", "het", "sngp")},
    **{name: {"epochs": EPOCHS, "samples": 2} for name in ("swag", "bbb", "livi")},
    **{name: {"burn_in": 1, "samples": 2, "cycle": 1} for name in ("sgld", "psgld", "sghmc")},
    **{name: {"members": 2} for name in ("de", "mswag", "bagging", "bmc")},
    **{name: {"samples": 2} for name in ("kfl", "dl", "ll", "sl")},
    "hmc": {"warm_up": 5, "samples": 2},
}


def on_cpu(state: State) -> State:
    """The same fit and its parents, set to load their parts onto the CPU."""
    return replace(state, device=CPU, parents=[on_cpu(parent) for parent in state.parents])


def measure(name: str, fits: LocalFits, checked: Images) -> tuple[list[str], bool]:
    """A row's cells, and whether the devices agree."""
    method = create(name, SHORT.get(name, {}))
    context = replace(fits.context(method), storage=(clock := EpochClock()))
    if method.classical:  # as in a sweep, where only its features come from a GPU
        context = replace(context, device=CPU, train=context.train.to(CPU))
    if on_gpu := fits.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    fit_seconds, state = timed(run_fit, method, context)
    predict_seconds, prediction = timed(predict, state, fits.validation)
    expected = predict(on_cpu(state), checked).probabilities
    gap = np.abs(prediction.probabilities[: len(checked)] - expected).max()
    trains = context.curve and "train_nll" in context.curve[0] and not method.classical
    cells = [
        f"{fit_seconds:.1f}",
        f"{clock.images_a_second(fits.train):,.0f}" if trains else "",
        f"{len(fits.validation) * prediction.draws / predict_seconds:,.0f}",
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if on_gpu else "",
        f"{gap:.1e}",
    ]
    return cells, gap <= TOLERANCE


def study_images() -> float:
    """The planned effort of the study's AlexNet table, in images trained on."""
    labels = np.repeat(list(STUDY_CLASSES), [count // 10 for count in STUDY_CLASSES.values()])
    pixels = np.random.default_rng(0).integers(256, size=(len(labels), 16, 16), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "tenth.npz"), images=pixels, labels=labels)
        flags = {"preset": "study", "methods": "all", "archs": "alexnet"}
        sweep = planned(data, Path(folder, "run"), "shift=false", "image_size=64", **flags)
    jobs = with_ancestors(*(job for trial in sweep.trials for job in trial.predictions)).values()
    return 10 * sum(job.effort * len(fit_of(job).train.rows) for job in jobs if job.runs_network)


def run(arch: str, names: list[str], device: torch.device, size: int, count: int) -> list[str]:
    """Print a network's table. Returns the methods that failed or disagreed."""
    train, validation = toy_images(count, 0, size), toy_images(max(count // 4, 12), 1, size)
    fits = LocalFits(
        ModelSpec(arch, 3, 1, size), train.to(device), validation.to(device), SHORT, device=device
    )
    bare = bare_loop(fits, Sgd(epochs=EPOCHS))[0]
    print(f"\n{arch}: the bare float32 loop trains on {bare:,.0f} images a second.\n")
    print("| Method | Fit seconds | Trained a second | Predicted a second | Peak GB | Gap to CPU |")
    print("|---|---|---|---|---|---|")
    wrong = []
    for name in names:
        try:
            cells, agrees = measure(name, fits, validation.subset(np.arange(CHECKED_IMAGES)))
        except Exception:  # the other methods' figures are still worth the card's time
            traceback.print_exc()
            cells, agrees = ["failed", "", "", "", ""], False
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        wrong += [] if agrees else [f"{name} on {arch}"]
    return wrong


def main() -> None:
    """Print a table for each architecture, and exit with an error if any method failed."""
    everything = [name for name, cls in method_classes().items() if not cls.helper]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archs", nargs="+", default=["alexnet", "resnet50"])
    parser.add_argument("--methods", nargs="+", default=everything)
    parser.add_argument("--images", type=int, default=1024, help="to train on")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--device", type=torch.device, default="cuda")
    given = parser.parse_args()
    if given.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. Run this on a machine that has one.")
    needed = study_images() / 3600
    print(f"The study's AlexNet table in one hour needs about {needed:,.0f} images a second.")
    wrong = [
        case
        for arch in given.archs
        for case in run(arch, given.methods, given.device, given.size, given.images)
    ]
    if wrong:
        sys.exit(f"Failed, or over {TOLERANCE} from the CPU: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
