"""Stochastic-gradient samplers of the density exp(-N U / T), with U = mean NLL + λ|w|² / 2N.

With step size h, gradient g of U, and standard normal noise e:

    sgld   (Welling and Teh 2011)   w ← w - h g + √(2 h T / N) e
    psgld  (Li et al. 2016)         w ← w - h G g + √(2 h G T / N) e,  G = 1 / (ε + √V)
    sghmc  (Chen et al. 2014)       v ← β v - h g + √(2 (1 - β) h T / N) e;  w ← w + v

The step size falls along a cosine in each cycle (Zhang et al. 2020), and a cycle ends in a sample.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, searchable
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.training.loop import cosine_decay, train
from uqsweep.methods.training.weights import starting_network, tempering

_BLOCK = 2**23  # weights moved at once, which bounds the memory of a step


class Step(NamedTuple):
    size: float  # h
    heat: float  # T / N
    nll_gradient: Tensor
    gradient: Tensor  # of U
    noise: Tensor
    burning_in: bool


@dataclass(frozen=True)
class Sampler(Method):
    lr: PositiveFloat = 0.1
    temperature: NonNegativeFloat | Literal["auto"] = "auto"
    prior_precision: PositiveFloat = searchable(10.0, log=(1.0, 300.0))
    samples: PositiveInt = 20
    burn_in: NonNegativeInt = 4  # in epochs
    cycle: PositiveInt = 2  # epochs between samples
    cyclical: bool = True
    warm_start: bool = True
    batch_size: PositiveInt = 64
    shift: Fraction = 0.0625

    @abstractmethod
    def move(self, step: Step, memory: dict[str, Any]) -> Tensor:
        """The change to one block of weights. `memory` is that block's own, between steps."""

    @property
    def epochs(self) -> int:
        return self.burn_in + self.samples * self.cycle

    def parents(self, arch: str) -> list[Parent]:
        return [Parent("sgd")] if self.warm_start else []

    def fit(self, context: Context) -> Parts:
        network = starting_network(context)
        temperature = tempering(self.temperature, 0.3, network)
        if temperature != 1:
            context.note(f"tempered posterior, T={temperature:.2g}")
        steps = context.train.steps(self.batch_size)
        chain = Chain(self, network, temperature, len(context.train), self.burn_in * steps)

        def lr_at(step: int) -> float:
            period = self.cycle * steps
            phase = (step - self.burn_in * steps) % period / period if self.cyclical else 0.0
            return self.lr * context.problem.lr_scale * cosine_decay(phase)

        for epoch in train(
            context,
            network,
            chain,
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            lr_at=lr_at,
            dropout=False,
        ):
            cycles, remainder = divmod(epoch + 1 - self.burn_in, self.cycle)
            if cycles > 0 and remainder == 0:
                context.keep(f"sample-{cycles - 1}", _snapshot(network))
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        network = state.network("sample-0")
        for sample in range(self.samples):
            network.load_state_dict(state.parts[f"sample-{sample}"])
            yield Draw(network.log_probabilities, chain=0)

    def earliest_stop(self) -> int | None:
        return self.burn_in + self.cycle * max(1, self.samples // 2)

    def stored_values(self, weights: int) -> float:
        return weights * self.samples / 2


class Chain(torch.optim.Optimizer):
    """Applies a sampler's move where the training loop expects an optimiser.

    The network's weights and gradients become views of two vectors, so that a step takes a few
    kernels however many layers there are.
    """

    def __init__(
        self,
        sampler: Sampler,
        network: nn.Module,
        temperature: float,
        images: int,
        burn_in_steps: int,
    ) -> None:
        tensors = [tensor for tensor in network.parameters() if tensor.requires_grad]
        sizes = [tensor.numel() for tensor in tensors]
        weights, self._gradients = (tensors[0].new_zeros(sum(sizes)) for _ in range(2))
        pieces = zip(tensors, weights.split(sizes), self._gradients.split(sizes), strict=True)
        for tensor, values, gradient in pieces:
            layout = tensor.shape, tensor.stride()
            tensor.data = values.as_strided(*layout).copy_(tensor.detach())
            tensor.grad = gradient.as_strided(*layout)
        super().__init__(weights.split(_BLOCK), {"lr": sampler.lr, "steps": 0})
        self._sampler, self._images, self._burn_in_steps = sampler, images, burn_in_steps
        self._temperature = temperature

    def zero_grad(self, set_to_none: bool = False) -> None:
        self._gradients.zero_()

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        sampler, group = self._sampler, self.param_groups[0]
        for weights, gradient in zip(group["params"], self._gradients.split(_BLOCK), strict=True):
            step = Step(
                size=group["lr"],
                heat=self._temperature / self._images,
                nll_gradient=gradient,
                gradient=gradient.add(weights, alpha=sampler.prior_precision / self._images),
                noise=torch.randn_like(weights),
                burning_in=group["steps"] < self._burn_in_steps,
            )
            weights += sampler.move(step, self.state[weights])
        group["steps"] += 1


def _snapshot(network: nn.Module) -> dict[str, Tensor]:
    """Half precision halves the disk, and its rounding is far below the posterior's spread."""
    return network.state_dict() | {
        name: p.detach().half() for name, p in network.named_parameters()
    }


@register("sgld")
@dataclass(frozen=True)
class Sgld(Sampler):
    """Stochastic gradient Langevin dynamics."""

    lr: PositiveFloat = searchable(0.1, log=(0.005, 0.5))

    def move(self, step: Step, memory: dict[str, Any]) -> Tensor:
        return -step.size * step.gradient + math.sqrt(2 * step.size * step.heat) * step.noise


@register("psgld")
@dataclass(frozen=True)
class PreconditionedSgld(Sampler):
    """SGLD with an RMSprop preconditioner, frozen after burn-in so that it adds no bias."""

    lr: PositiveFloat = searchable(5e-4, log=(2e-5, 3e-3))
    burn_in: PositiveInt = 4
    decay: Fraction = 0.99
    epsilon: PositiveFloat = 1e-3  # bounds the steps of weights whose gradient is zero

    def move(self, step: Step, memory: dict[str, Any]) -> Tensor:
        if step.burning_in:
            memory["mass"] = self.decay * memory.get("mass", 0.0) + 1 - self.decay
            square = step.nll_gradient.square()
            # Dividing by the mass so far keeps V from starting at zero and G from exploding.
            weight = (1 - self.decay) / memory["mass"]
            memory["square"] = memory.get("square", square).lerp(square, weight)
        size = step.size / (self.epsilon + memory["square"].sqrt())
        return -size * step.gradient + (2 * size * step.heat).sqrt() * step.noise


@register("sghmc")
@dataclass(frozen=True)
class Sghmc(Sampler):
    """Stochastic gradient Hamiltonian Monte Carlo."""

    lr: PositiveFloat = searchable(0.01, log=(5e-4, 0.1))
    momentum: Fraction = 0.9

    def move(self, step: Step, memory: dict[str, Any]) -> Tensor:
        kick = math.sqrt(2 * (1 - self.momentum) * step.size * step.heat) * step.noise
        kept = self.momentum * memory.get("velocity", 0.0)
        memory["velocity"] = kept - step.size * step.gradient + kick
        return memory["velocity"]
