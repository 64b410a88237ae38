"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from uqsweep.methods.core.context import Context
from uqsweep.methods.core.draws import Diverged
from uqsweep.methods.networks.network import Network
from uqsweep.methods.networks.precision import bfloat16_bodies, tf32_convolutions
from uqsweep.methods.networks.targets.base import Loss
from uqsweep.methods.training.augmentation import randomly_translated
from uqsweep.methods.training.head_gradients import head_backward

Forward = Callable[[Tensor], Tensor]


def train(
    context: Context,
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    *,
    epochs: int,
    batch_size: int,
    translation: float,
    least_steps: int = 1,
    lr_at: Callable[[int], float] | None = None,
    forward: Forward | None = None,
    penalty: Callable[[], Tensor] | None = None,
    dropout: bool = True,
    augment: Forward = lambda images: images,
    loss: Loss | None = None,
    gradient_limit: float | None = None,
    **stateful: Any,
) -> Iterator[int]:
    """Minimise the mean NLL plus `penalty`, yielding after each epoch with its number.

    `lr_at` gives the step size from the number of steps taken, and `forward` replaces the
    network's own pass. `augment` changes a batch before it is translated, and `loss`
    replaces the mean NLL. The network's gradient is shortened to any `gradient_limit`.
    `stateful` is whatever else training or the caller's loop body changes. An epoch passes over
    the images until it has taken `least_steps`.
    """
    is_plain = not (forward or penalty or loss or context.problem.mixed_precision)
    forward = forward or network
    passes = passes_an_epoch(len(context.train), batch_size, least_steps)
    steps = epoch_steps(context, batch_size, least_steps)

    def changed(images: Tensor) -> Tensor:
        return randomly_translated(augment(images), translation)

    def by_autograd(batch: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with tf32_convolutions(True):
            with bfloat16_bodies(context.device, context.problem.mixed_precision):
                outputs = forward(batch)
            nll = (loss or context.nll)(outputs, labels)
            (nll + penalty() if penalty else nll).backward()
        return outputs, nll.detach()

    for epoch in context.epochs(epochs, network=network, optimizer=optimizer, **stateful):
        # Chosen anew, since the caller may have changed the network after an epoch.
        backward = (is_plain and head_backward(network, context.target)) or by_autograd
        set_training(network, dropout)
        total = torch.zeros((), device=context.device)
        batches = (batch for _ in range(passes) for batch in context.train.shuffled(batch_size))
        for step, (batch, labels) in enumerate(batches, epoch * steps):
            if lr_at:
                for group in optimizer.param_groups:
                    group["lr"] = lr_at(step) * group.get("lr_factor", 1.0)
            optimizer.zero_grad()
            outputs, nll = backward(*context.target.augmented(changed, batch, labels))
            if gradient_limit:
                nn.utils.clip_grad_norm_(network.parameters(), gradient_limit)
            optimizer.step()
            total += nll
        network.eval()
        with bfloat16_bodies(context.device, context.problem.mixed_precision):
            context.report(train_nll=total.item() / steps, **validation_metrics(context, forward))
        # An early excursion often recovers.
        if 2 * epoch >= epochs and context.target.has_blown_up(outputs.detach()):
            raise Diverged(f"the outputs blew up by epoch {epoch + 1}; lower the step size")
        yield epoch


def passes_an_epoch(images: int, batch_size: int, least_steps: int) -> int:
    """How many passes over this many images give at least `least_steps` steps."""
    return math.ceil(least_steps / math.ceil(images / batch_size))


def epoch_steps(context: Context, batch_size: int, least_steps: int) -> int:
    """The number of steps in each of `train`'s epochs."""
    passes = passes_an_epoch(len(context.train), batch_size, least_steps)
    return passes * context.train.steps(batch_size)


def set_training(network: nn.Module, dropout: bool) -> None:
    """Training mode; without `dropout`, for BatchNorm alone, so that no layer is random."""
    network.train(dropout)
    for layer in batch_norms(network):
        layer.train()


def batch_norms(network: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    """The network's BatchNorm layers, of any dimension."""
    return [m for m in network.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]


@torch.no_grad()
def validation_metrics(context: Context, forward: Forward) -> dict[str, float]:
    """The NLL and the target's metrics of `forward` on the validation images, for the curve."""
    batches = context.monitored.batches()
    outputs, labels = map(torch.cat, zip(*((forward(x), y) for x, y in batches), strict=True))
    found = {"nll": context.nll(outputs, labels).item()}
    found |= context.target.curve_metrics(outputs, labels)
    return {f"validation_{name}": value for name, value in found.items()}


@torch.no_grad()
def fit_link(context: Context, network: Network) -> None:
    """Set the link of a trained network, in evaluation mode, from the validation images."""
    outputs = (network(images) for images, _ in context.validation.batches())
    network.link.fit(outputs, context.validation.labels)


def scheduled(peak: float, steps: int, warm_up: float, decay: str) -> Callable[[int], float]:
    """A step size that rises from a 25th of `peak` over a `warm_up` share of the steps.

    It then falls to zero along a `cosine` or `linear` path, or stays `constant`. A warm-up of 0.3
    with a cosine is torch's `OneCycleLR` at its defaults.
    """
    fall = {"cosine": cosine_decay, "linear": lambda done: 1 - done, "constant": lambda done: 1.0}

    def lr_at(step: int) -> float:
        progress = step / steps
        if progress < warm_up:
            return peak * (1 - 0.96 * cosine_decay(progress / warm_up))
        return peak * fall[decay]((progress - warm_up) / (1 - warm_up))

    return lr_at


def cosine_decay(progress: float) -> float:
    """Half a cosine wave, from 1 at `progress` 0 down to 0 at `progress` 1."""
    return (1 + math.cos(math.pi * progress)) / 2
