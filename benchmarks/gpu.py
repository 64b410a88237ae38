"""`make bench-gpu`: the methods and the encoder on a GPU with no Ray, checked against the CPU.

Each method is fitted briefly on the GPU. The fitted model then predicts on both devices, which must
agree. Backbones have random weights, so nothing is downloaded.
"""

import argparse
import json
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu_heads import batched_heads
from benchmarks.gpu_study import Timing, Timings, study_hours
from benchmarks.speed.common import timed
from benchmarks.speed.loop import EpochClock, bare_loop, our_loop
from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import STUDY_METHODS, create, method_class, supports
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.backbones import Backbone
from uqsweep.methods.networks.encoders import Encoder
from uqsweep.methods.networks.images import EncodedImages, Images
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.precision import has_bfloat16
from uqsweep.methods.neural.sgd import Sgd
from uqsweep.methods.testing.local import LocalFits
from uqsweep.methods.testing.toys import TOYS, toy_images
from uqsweep.orchestrator.worker.encoding import encode

CPU = torch.device("cpu")
TOLERANCE, CHECKED_IMAGES, EPOCHS, HEADS = 1e-3, 4, 3, 25
LEAST_LOOP_RATIO, LEAST_ENCODED, MOST_STUDY_HOURS = 0.9, 5000, 1.0  # the budgets on an H100
# Batches, ranks and factors keep their full size. Only what repeats the same work is cut.
SHORT = {
    **{name: {"epochs": EPOCHS} for name in ("sgd", "het", "sngp")},
    **{name: {"epochs": EPOCHS, "samples": 2} for name in ("swag", "bbb", "livi", "ivon", "ssn")},
    **{name: {"burn_in": 1, "samples": 2, "cycle": 1} for name in ("sgld", "psgld", "sghmc")},
    **{name: {"members": 2} for name in ("de", "mswag", "bagging", "bmc")},
    **{name: {"samples": 2} for name in ("kfl", "dl", "ll", "sl")},
    "hmc": {"warm_up": 5, "samples": 2},
}
DINOV2 = Backbone(
    *("vit_small_patch14_dinov2", json.dumps({"img_size": 168}), "", 22_000_000, False, 168, 168),
    mean=(0.5,) * 3,
    deviation=(0.25,) * 3,
)


def on_cpu(state: State) -> State:
    """The same fit and its parents, set to load their parts onto the CPU."""
    return replace(state, device=CPU, parents=[on_cpu(parent) for parent in state.parents])


@dataclass
class Bench:
    """The measurements on one device. It starts no method after its `deadline`."""

    device: torch.device
    images: int
    deadline: float
    wrong: list[str] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)

    def fits(self, problem: ModelSpec, images: int = 0) -> LocalFits:
        """Fits on the toy problem of its kind, with the architecture's own defaults."""
        sets, images = [], images or self.images
        for seed, count in enumerate((images, max(images // 4, 12))):
            if problem.is_projected:
                rows, noise = np.arange(count), np.random.default_rng(seed).normal
                features = noise(rows[:, None, None, None] % 3, size=(count, 1, 1, 256)).astype("f")
                sets.append(EncodedImages(features, rows, rows % 3, 0, self.device))
            else:
                sets.append(TOYS[problem.target].images(count, seed, problem.size).to(self.device))
        own = problem.architecture().defaults
        settings = {name: {**own.get(name, {}), **SHORT.get(name, {})} for name in {*own, *SHORT}}
        return LocalFits(problem, *sets, settings, device=self.device)

    def loop(self, problem: ModelSpec) -> None:
        """Our training loop against a tuned bare one."""
        fits, recipe = self.fits(problem), Sgd(epochs=EPOCHS)
        ours, bare = (
            our_loop(fits, recipe)[0],
            bare_loop(fits, recipe, has_bfloat16(self.device))[0],
        )
        found = f"{ours:,.0f} images a second against {bare:,.0f}"
        self.judge(f"Training {problem.arch}", found, ours / bare >= LEAST_LOOP_RATIO)

    def heads(self, problem: ModelSpec) -> None:
        """Our training of one head, here and on one core, against a batch of heads here."""
        recipe, threads = Sgd(epochs=3 * EPOCHS), torch.get_num_threads()
        torch.set_num_threads(1)
        on_a_core = our_loop(replace(self, device=CPU).fits(problem), recipe)
        torch.set_num_threads(threads)
        found = {
            "one at a time": our_loop(fits := self.fits(problem), recipe),
            "one at a time on a CPU core": on_a_core,
            f"{HEADS} at once in a bare loop": batched_heads(fits, recipe, HEADS),
        }
        for way, (rate, nll) in found.items():
            self.note(f"Heads, {way}: {rate:,.0f} images a second, NLL {nll:.4f}.")

    def study(self, problem: ModelSpec, names: list[str]) -> None:
        """AlexNet's rows, and the projection from them. Warming up counts against us."""
        neural = [name for name in STUDY_METHODS if not method_class(name).classical]
        many, few = self.table(problem, names), self.table(problem, neural, self.images // 8)
        if not (many.keys() & few.keys()).issuperset(neural):
            return
        hours = study_hours(few, many)
        shares = ", ".join(f"{name} {own:.2f}" for name, own in hours.items())
        total = sum(hours.values())
        found = f"{total:.2f} GPU-hours at {problem.size} pixels ({shares})"
        self.judge("The study's AlexNet table", found, total <= MOST_STUDY_HOURS)

    def encoder(self) -> None:
        """The `transfer` preset's encoder, from pixels to the file of features."""
        encoder, weights = Encoder(DINOV2, 0, ()), DINOV2.build().state_dict()
        encoder = replace(encoder, shape=tuple(encoder.measured_shape(weights)))
        images = toy_images(2 * self.images, 0, DINOV2.image_size, 3)
        module, checked = encoder.build(weights), images.subset(np.arange(CHECKED_IMAGES))
        with tempfile.TemporaryDirectory() as folder:
            expected = encode(module, encoder, checked, Path(folder, "cpu.npy"))
            module.to(self.device, memory_format=torch.channels_last)
            found = encode(module, encoder, checked.to(self.device), Path(folder, "warm.npy"))
            seconds = timed(encode, module, encoder, images.to(self.device), Path(folder, "all"))[0]
            self.wrong += ["the encoder"] * bool(np.abs(found - expected).max() > TOLERANCE)
        rate = len(images) / seconds
        self.judge("Encoding", f"{rate:,.0f} images a second", rate >= LEAST_ENCODED)

    def table(self, problem: ModelSpec, names: list[str], images: int = 0) -> dict[str, Timings]:
        """Print a row for each method, and return the timings of those that ran."""
        fits, timings = self.fits(problem, images), {}
        print(f"\n{problem.arch}, {problem.target}, {len(fits.train):,} images\n")
        print("| Method | Seconds | Trained a second | Predicted a second | Peak GB | Gap to CPU |")
        print("|---|---|---|---|---|---|")
        for name in (name for name in names if supports(name, problem.target)):
            if time.monotonic() > self.deadline:
                print(f"| {name} | out of time | | | | |")
                continue
            try:
                cells, timings[name] = self._row(name, fits)
            except Exception:  # the other methods' figures are still worth the card's time
                traceback.print_exc()
                cells = ["failed", "", "", "", ""]
                self.wrong.append(f"{name} on {problem.arch}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        return timings

    def judge(self, what: str, found: str, is_met: bool) -> None:
        """Note a figure against its budget."""
        self.note(f"{what}: {found}. The budget is {'met' if is_met else 'missed'}.")

    def note(self, line: str) -> None:
        """Print a result now, in case time runs out, and keep it for the end."""
        print(line, flush=True)
        self.verdicts.append(line)

    def _row(self, name: str, fits: LocalFits) -> tuple[list[str], Timings]:
        method = create(name, fits.settings.get(name, {}))
        context = replace(fits.context(method), storage=(clock := EpochClock()))
        if method.classical:  # as in a sweep, where only its features come from a GPU
            context = replace(context, device=CPU, train=context.train.to(CPU))
        if on_gpu := self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        fit_seconds, state = timed(run_fit, method, context)
        if on_gpu:
            fit_seconds += timed(torch.cuda.synchronize)[0]
        predict_seconds, prediction = timed(predict, state, fits.validation)
        checked: Images = fits.validation.subset(np.arange(CHECKED_IMAGES)).to(CPU)
        expected = predict(on_cpu(state), checked).probabilities
        gap = np.abs(prediction.probabilities[:CHECKED_IMAGES] - expected).max()
        self.wrong += [f"{name} on {fits.problem.arch}"] * (not gap <= TOLERANCE)
        trains = context.curve and "train_nll" in context.curve[0] and not method.classical
        predicted = len(fits.validation) * prediction.draws / predict_seconds
        cells = [
            f"{fit_seconds:.1f}",
            f"{clock.images_a_second(fits.train):,.0f}" if trains else "",
            f"{predicted:,.0f}",
            f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if on_gpu else "",
            f"{gap:.1e}",
        ]
        return cells, Timings(
            Timing(len(fits.train), fit_seconds / method.effort()),
            Timing(len(fits.validation), predict_seconds / prediction.draws),
        )


def main() -> None:
    """Print the tables and the budgets, and exit with an error if anything failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archs", nargs="*", default=["alexnet", "resnet50"])
    parser.add_argument("--methods", nargs="+", default=[*STUDY_METHODS, "lll", "tta", "ssn"])
    parser.add_argument("--images", type=int, default=4096, help="to train on")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--seconds", type=float, default=500, help="after which no method starts")
    parser.add_argument("--device", type=torch.device, default="cuda")
    given = parser.parse_args()
    if given.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. Run this on a machine that has one.")
    bench = Bench(given.device, given.images, time.monotonic() + given.seconds)
    spec = ModelSpec("small", 3, 1, given.size, mixed_precision=True)
    head, methods, few = ModelSpec("features@frozen", 3, 256, 1), given.methods, given.images // 8
    tuned = replace(spec, arch="dinov2_small@finetuned", size=DINOV2.image_size, backbone=DINOV2)
    bench.encoder()
    bench.heads(head)
    for arch in given.archs:
        bench.loop(replace(spec, arch=arch))
    if "alexnet" in given.archs:
        bench.study(replace(spec, arch="alexnet"), methods)
    bench.table(head, [name for name in methods if name != "tta"], 2 * few)
    bench.table(replace(spec, classes=2, target="segmentation"), methods, few)
    bench.table(tuned, [name for name in methods if name in ("sgd", "mcd", "sghmc", "lll")], few)
    for arch in (arch for arch in given.archs if arch != "alexnet"):
        bench.table(replace(spec, arch=arch), methods, few)
    print("", *bench.verdicts, sep="\n")
    if bench.wrong:
        sys.exit(f"Failed, or over {TOLERANCE} from the CPU: {', '.join(bench.wrong)}")


if __name__ == "__main__":
    main()
