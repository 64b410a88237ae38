"""SWA-Gaussian (Maddox et al. 2019): a Gaussian fitted to SGD iterates at a constant step size.

    w = M + √scale (√V e₁ + D e₂ / √(K - 1))

M and V are the iterates' mean and variance, and D holds the last K deviations from the running
mean. MultiSWAG (Wilson and Izmailov 2020) mixes several, each in a basin of its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, searchable
from uqsweep.methods.core.randomness import normal_like
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.networks.precision import in_mixed_precision
from uqsweep.methods.neural.ensembles import Ensemble
from uqsweep.methods.training.loop import train
from uqsweep.methods.training.weights import Weights, keep_batch_norm_statistics, weight_draws

Reader = Callable[[str], dict[str, Tensor]]


@register("swag")
@dataclass(frozen=True)
class Swag(Method):
    """SWA-Gaussian: continues from sgd's network and takes one iterate an epoch."""

    epochs: Annotated[int, Field(ge=2)] = 10
    rank: NonNegativeInt = 20
    lr: PositiveFloat = searchable(0.01, log=(1e-3, 0.1))
    scale: PositiveFloat = searchable(0.5, log=(0.1, 2.0))
    samples: PositiveInt = 20
    weight_decay: NonNegativeFloat = 5e-4
    momentum: Fraction = 0.9
    batch_size: PositiveInt = 64
    shift: Fraction = 0.0625

    def parents(self, arch: str) -> list[Parent]:
        return [Parent("sgd")]

    @property
    def deviation_epochs(self) -> range:
        """The first iterate is its own mean, so it gives no deviation."""
        return range(max(1, self.epochs - self.rank), self.epochs)

    def fit(self, context: Context) -> Parts:
        network = context.parents[0].network()
        weights = Weights(network)
        optimizer = torch.optim.SGD(
            network.parameters(),
            lr=self.lr * context.problem.lr_scale,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            fused=True,
        )
        mean, squares = (torch.zeros_like(weights.vector()) for _ in range(2))
        for epoch in train(
            context,
            network,
            optimizer,
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            forward=in_mixed_precision(network, context.device),
            mean=mean,
            squares=squares,
        ):
            self.collect(epoch, weights.vector(), mean, squares, context)
        moments = {"mean": mean, "variance": squares / self.epochs}
        sample = partial(self.sample, moments, context.kept)
        keep_batch_norm_statistics(context, weights, sample, self.samples)
        return {"moments": moments}

    def collect(
        self, epoch: int, iterate: Tensor, mean: Tensor, squares: Tensor, context: Context
    ) -> None:
        """Welford's update, in place. Deviations go to disk, so memory does not grow with rank."""
        before = iterate - mean
        mean += before / (epoch + 1)
        deviation = iterate - mean
        squares += before * deviation
        if epoch in self.deviation_epochs:
            context.keep(f"deviation-{epoch}", {"values": deviation.bfloat16()})

    def sample(self, moments: dict[str, Tensor], read: Reader, source: torch.Generator) -> Tensor:
        spread = moments["variance"].sqrt() * normal_like(moments["mean"], source)
        columns = len(self.deviation_epochs)
        for epoch in self.deviation_epochs:
            coefficient = torch.randn((), generator=source).item() / math.sqrt(max(1, columns - 1))
            spread.add_(read(f"deviation-{epoch}")["values"], alpha=coefficient)
        return moments["mean"] + math.sqrt(self.scale) * spread

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        sample = partial(self.sample, state["moments"], state.__getitem__)
        return weight_draws(state, Weights(state.parents[0].network()), sample)

    def effort(self) -> float:
        return self.epochs + self.samples / 3

    def stored_values(self, weights: int) -> float:
        return weights * (2 + len(self.deviation_epochs) / 2)


@register("mswag")
@dataclass(frozen=True)
class MultiSwag(Ensemble):
    """MultiSWAG: a mixture of swag fits, each from another of the deep ensemble's members."""

    member_method = "swag"
    members: PositiveInt = 3
