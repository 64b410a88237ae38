"""SWA-Gaussian (Maddox et al. 2019): a Gaussian fitted to SGD iterates at a constant step size.

    w = M + √scale (√V e₁ + D e₂ / √(K - 1))

M and V are the iterates' mean and variance, and D holds the last K deviations from the running
mean. MultiSWAG (Wilson and Izmailov 2020) mixes several, each in a basin of its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from uqsweep.methods.core import (
    Context,
    Draw,
    Method,
    Parent,
    Parts,
    State,
    register,
    searchable,
    setting,
)
from uqsweep.methods.core.randomness import normal_like
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.networks.memory import memory_budget
from uqsweep.methods.networks.targets import EVERY_TARGET
from uqsweep.methods.neural.ensembles import Ensemble
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.loop import fit_link, train
from uqsweep.methods.training.weights import (
    Sampler,
    Weights,
    keep_batch_norm_statistics,
    refresh_batch_norm,
    weight_draws,
)

Reader = Callable[[str], dict[str, Tensor]]
_MOST_HELD_BYTES = 2**27  # of deviations, on a CPU


@register("swag")
@dataclass(frozen=True)
class Swag(Method):
    """SWA-Gaussian: continues from sgd's network and takes one iterate an epoch.

    The Gaussian describes the spread of SGD's iterates in one basin. That spread depends on the
    step size and the batch size, so it is only a heuristic stand-in for the posterior.
    """

    targets = EVERY_TARGET
    control: ClassVar[str] = "swa"
    epochs: Annotated[int, Field(ge=2)] = setting(
        10, "Number of further passes over the training images. Each gives one iterate."
    )
    rank: NonNegativeInt = setting(
        20, "Greatest number of deviations in the covariance's low-rank part; 0 is diagonal."
    )
    lr: PositiveFloat = searchable(
        0.01,
        "SGD's constant step size (no unit), scaled down for some architectures and for "
        "pretrained weights.",
        log=(1e-3, 0.1),
    )
    scale: PositiveFloat = searchable(
        0.5,
        "Factor on the covariance (no unit). 0.5 averages its diagonal and low-rank parts.",
        log=(0.1, 2.0),
    )
    samples: PositiveInt = setting(20, descriptions.WEIGHT_SAMPLES)
    weight_decay: NonNegativeFloat = setting(5e-4, descriptions.WEIGHT_DECAY)
    momentum: Fraction = setting(0.9, descriptions.MOMENTUM)
    batch_size: PositiveInt = setting(64, descriptions.BATCH_SIZE)
    shift: Fraction = setting(0.0625, descriptions.SHIFT)
    batch_norm_images: PositiveInt = setting(512, descriptions.BATCH_NORM_IMAGES, earlier=2048)

    def parents(self, arch: str) -> list[Parent]:
        """sgd, from whose weights training continues."""
        return [Parent("sgd")]

    @property
    def deviation_epochs(self) -> range:
        """The last `rank` epochs, leaving out the first, whose deviation is always zero."""
        return range(max(1, self.epochs - self.rank), self.epochs)

    def fit(self, context: Context) -> Parts:
        """Collect the iterates' moments, then measure BatchNorm statistics for each draw."""
        network = context.parents[0].network()
        network.link.reset()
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
            gradient_limit=context.target.gradient_limit,
            mean=mean,
            squares=squares,
        ):
            self.collect(epoch, weights.vector(), mean, squares, context)
        moments = {"mean": mean, "variance": squares / self.epochs}
        if network.link.state_dict():
            weights.load(mean)
            refresh_batch_norm(context, network)
            fit_link(context, network)
            context.keep("link", network.link.state_dict())
        sample = self._sampler(moments, context.kept)
        keep_batch_norm_statistics(context, weights, sample, self.samples, self.batch_norm_images)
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
        """One draw of the weights, by the module's formula. `read` loads a stored deviation."""
        spread = moments["variance"].sqrt() * normal_like(moments["mean"], source)
        columns = len(self.deviation_epochs)
        for epoch in self.deviation_epochs:
            coefficient = torch.randn((), generator=source).item() / math.sqrt(max(1, columns - 1))
            spread.add_(read(f"deviation-{epoch}")["values"], alpha=coefficient)
        return moments["mean"] + math.sqrt(self.scale) * spread

    def _sampler(self, moments: dict[str, Tensor], read: Reader) -> Sampler:
        """Every draw needs every deviation, so they are read once if there is room."""
        size = 2 * len(moments["mean"]) * len(self.deviation_epochs)
        has_room = size <= memory_budget(moments["mean"].device, _MOST_HELD_BYTES, 1 / 8)
        return partial(self.sample, moments, cache(read) if has_room else read)

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """The networks drawn in `fit`, each with its BatchNorm statistics. `seed` is unused."""
        sample = self._sampler(state["moments"], state.__getitem__)
        network = state.parents[0].network()
        if "link" in state.parts:
            network.link.load_state_dict(state["link"])
        return weight_draws(state, Weights(network), sample)

    def effort(self) -> float:
        """The epochs, and a third of an epoch for each draw's BatchNorm statistics."""
        return self.epochs + self.samples / 3

    def stored_values(self, weights: int) -> float:
        """The mean and the variance, and each deviation in half precision."""
        return weights * (2 + len(self.deviation_epochs) / 2)


@register("mswag")
@dataclass(frozen=True)
class MultiSwag(Ensemble):
    """MultiSWAG: a mixture of swag fits, each from another of the deep ensemble's members."""

    member_method = "swag"
    control: ClassVar[str] = "swa"
    members: PositiveInt = setting(3, descriptions.MEMBERS)
