"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from uqsweep.methods.core.context import Context
from uqsweep.methods.networks.images import randomly_translated
from uqsweep.methods.networks.precision import tf32_convolutions

Forward = Callable[[Tensor], Tensor]


def train(
    context: Context,
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    *,
    epochs: int,
    batch_size: int,
    translation: float,
    lr_at: Callable[[int], float] | None = None,
    forward: Forward | None = None,
    penalty: Callable[[], Tensor] | None = None,
    dropout: bool = True,
    **stateful: Any,
) -> Iterator[int]:
    """Minimise the mean NLL plus `penalty`, yielding after each epoch with its number.

    `lr_at` gives the step size from the number of steps taken, and `forward` replaces the
    network's own pass. `stateful` is whatever else training or the caller's loop body changes.
    """
    forward = forward or network
    steps = context.train.steps(batch_size)
    for epoch in context.epochs(epochs, network=network, optimizer=optimizer, **stateful):
        set_training(network, dropout)
        total = torch.zeros((), device=context.device)
        for step, (batch, labels) in enumerate(context.train.shuffled(batch_size), epoch * steps):
            if lr_at:
                for group in optimizer.param_groups:
                    group["lr"] = lr_at(step) * group.get("lr_factor", 1.0)
            optimizer.zero_grad()
            with tf32_convolutions(True):
                nll = context.nll(forward(randomly_translated(batch, translation)), labels)
                (nll + penalty() if penalty else nll).backward()
            optimizer.step()
            total += nll.detach()
        network.eval()
        context.report(train_nll=total.item() / steps, **validation_metrics(context, forward))
        yield epoch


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
    """The NLL and accuracy of `forward` on the validation images, for the learning curve."""
    outputs = torch.cat([forward(images) for images, _ in context.validation.batches()])
    labels = context.validation.labels
    return {
        "validation_nll": context.nll(outputs, labels).item(),
        "validation_accuracy": (outputs.argmax(-1) == labels).float().mean().item(),
    }


def one_cycle(peak: float, steps: int) -> Callable[[int], float]:
    """A step size that rises from a 25th of `peak` over 30% of the steps, then falls to zero.

    Both numbers are the defaults of torch's `OneCycleLR`.
    """

    def lr_at(step: int) -> float:
        progress = step / steps
        if progress < 0.3:
            return peak * (1 - 0.96 * cosine_decay(progress / 0.3))
        return peak * cosine_decay((progress - 0.3) / 0.7)

    return lr_at


def cosine_decay(progress: float) -> float:
    """Half a cosine wave, from 1 at `progress` 0 down to 0 at `progress` 1."""
    return (1 + math.cos(math.pi * progress)) / 2
