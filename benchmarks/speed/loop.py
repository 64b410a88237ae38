"""Our training loop against a bare PyTorch loop on one in-memory tensor."""

import copy
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.speed.common import Measurement, fresh_folder, planned, timed
from benchmarks.speed.invocation import INVOCATION
from benchmarks.speed.sides import nll_condition
from uqsweep.methods.core.context import Curve
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.network import Network
from uqsweep.methods.neural.sgd import Sgd
from uqsweep.methods.testing.local import LocalFits, MemoryStorage
from uqsweep.methods.training.augmentation import randomly_translated

_ROUNDS, _EPOCHS = 3, 4


@dataclass
class EpochClock(MemoryStorage):
    """A fit's storage that records when each epoch ends."""

    ends: list[float] = field(default_factory=list)

    def report(self, curve: Curve) -> None:
        """Record the time. A fit calls this once an epoch."""
        self.ends.append(time.perf_counter())

    def images_a_second(self, images: Images) -> float:
        """The first epoch is left out, as it also warms up."""
        return len(images) / float(np.median(np.diff(self.ends)))


def as_tensor(images: Images) -> Tensor:
    """All the images as one float tensor, with channels last in memory."""
    whole = torch.cat([batch for batch, _ in images.batches()])
    return whole.contiguous(memory_format=torch.channels_last)


def bfloat16_speedup(network: nn.Module, images: Tensor, labels: Tensor, batch_size: int) -> float:
    """How many times faster a training step on this CPU is in bfloat16, by the best of ten."""
    network = copy.deepcopy(network).to(memory_format=torch.channels_last).train()

    def step(bfloat16: bool) -> None:
        with torch.autocast("cpu", enabled=bfloat16):
            loss = cross_entropy(network(images[:batch_size]), labels[:batch_size])
        loss.backward()

    plain, mixed = np.min([[timed(step, half)[0] for half in (False, True)] for _ in range(10)], 0)
    return float(plain / mixed)


def bare_loop(fits: LocalFits, recipe: Sgd, bfloat16: bool = False) -> tuple[float, float]:
    """Images a second and the last validation NLL. Like ours, it validates after each epoch."""
    network, clock = fits.context(recipe).new_network(), EpochClock()
    images, labels, held_out = as_tensor(fits.train), fits.train.labels, as_tensor(fits.validation)
    steps, peak = fits.train.steps(recipe.batch_size), recipe.lr * fits.problem.lr_scale
    optimizer = torch.optim.SGD(
        network.parameters(), momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, peak, recipe.epochs * steps, cycle_momentum=False
    )
    for _ in range(recipe.epochs):
        network.train()
        for rows in torch.randperm(len(images), device=fits.device).tensor_split(steps):
            optimizer.zero_grad()
            with torch.autocast(fits.device.type, torch.bfloat16, bfloat16):
                outputs = network(randomly_translated(images[rows], recipe.shift))
            cross_entropy(outputs.float(), labels[rows]).backward()
            optimizer.step()
            schedule.step()
        network.eval()
        with torch.no_grad(), torch.autocast(fits.device.type, torch.bfloat16, bfloat16):
            outputs = torch.cat([network(batch) for batch in held_out.split(recipe.batch_size)])
        nll = cross_entropy(outputs.float(), fits.validation.labels).item()
        clock.report([])
    return clock.images_a_second(fits.train), nll


def our_loop(fits: LocalFits, recipe: Sgd) -> tuple[float, float]:
    """Images a second and the last validation NLL, through `run_fit`."""
    context = replace(fits.context(recipe), storage=(clock := EpochClock()))
    run_fit(recipe, context)
    return clock.images_a_second(fits.train), context.curve[-1]["validation_nll"]


def measure(data: Path) -> Measurement:
    """Our speed as a multiple of the bare loop's, each the median of three rounds.

    The bare loop uses bfloat16 where that is faster.
    """
    sweep = planned(data, fresh_folder("loop"), methods="sgd")
    job, runtime = sweep.trials[0].fit, sweep.worker_config().open(cpus=1)
    train, validation = (runtime.images(part, job) for part in (job.train, job.validation))
    rounds, recipe = [], Sgd(epochs=_EPOCHS)
    speedup = bfloat16_speedup(Network(job.problem), as_tensor(train), train.labels, 64)
    for seed in range(1 if INVOCATION.rehearsal else _ROUNDS):
        fits = LocalFits(job.problem, train, validation, seed=seed)
        rounds.append([our_loop(fits, recipe), bare_loop(fits, recipe, speedup > 1)])
    ours, bare = (
        {"images_a_second": speed, "validation_nll": nll} for speed, nll in np.median(rounds, 0)
    )
    details = {
        "ours": ours,
        "bare": bare | {"bfloat16": speedup > 1},
        **nll_condition({"sgd": ours["validation_nll"]}, {"sgd": bare["validation_nll"]}),
    }
    return Measurement(ours["images_a_second"] / bare["images_a_second"], details)
