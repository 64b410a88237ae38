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
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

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
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.networks.targets import EVERY_TARGET
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.loop import cosine_decay, epoch_steps, train
from uqsweep.methods.training.prior import Prior, with_numeric_prior
from uqsweep.methods.training.sharpness import sharpness, stiffness
from uqsweep.methods.training.tempering import note_if_tempered, tempering
from uqsweep.methods.training.weights import Weights, starting_network

_BLOCK = 2**23  # weights moved at once, which bounds the memory of a step


Memory = dict[str, Any]  # what a sampler carries from one step to the next


class Step(NamedTuple):
    """The inputs of one update to a block of weights, in the module docstring's symbols."""

    size: float  # h
    heat: float  # T / N
    nll_gradient: Tensor
    gradient: Tensor  # of U
    noise: Tensor
    burning_in: bool


@dataclass(frozen=True)
class Sampler(Method):
    """A stochastic-gradient sampler. A subclass defines the update, `move`.

    There is no Metropolis step, so the samples follow the target density only in the limit of small
    steps and a long chain. That density is the posterior at temperature 1, and narrower below it.
    """

    targets = EVERY_TARGET
    widens_noise = True
    control: ClassVar[str] = "snapshots"
    usual_temperature: ClassVar[float] = 0.3
    stiffness_power: ClassVar[float] = 1.0  # steps are divided by `Target.stiffness` to this power
    lr: PositiveFloat = setting(0.1, descriptions.STEP_SIZE)
    temperature: NonNegativeFloat | Literal["auto"] = setting(
        "auto",
        "T (no unit): 1 samples the posterior, and 0 adds no noise. auto is 0.3, and less for "
        "networks of over 200,000 weights.",
    )
    prior_precision: Prior = searchable(10.0, descriptions.SHARED_PRIOR_PRECISION, log=(1.0, 300.0))
    samples: PositiveInt = setting(
        20, "Number of samples of the weights that are kept, one a cycle."
    )
    burn_in: NonNegativeInt = setting(4, descriptions.BURN_IN)
    cycle: PositiveInt = setting(2, "Number of epochs between samples.")
    cyclical: bool = setting(
        True, "Whether the step size falls along a cosine in each cycle, or stays constant."
    )
    warm_start: bool = setting(
        True, "Whether to start from sgd's trained network, or from a new one."
    )
    batch_size: PositiveInt = setting(64, descriptions.BATCH_SIZE)
    shift: Fraction = setting(0.0625, descriptions.SHIFT)
    least_steps: PositiveInt = setting(1, descriptions.LEAST_STEPS, earlier=1)
    step_limit: NonNegativeFloat = setting(
        0.0,
        "Keeps the chain stable: the most that the step size times the loss's greatest curvature "
        "in burn-in may be (no unit). 0 is no limit. For small networks only.",
        earlier=0.0,
    )

    @abstractmethod
    def move(self, step: Step, memory: Memory) -> tuple[Tensor, Memory]:
        """The change to one block of weights, and that block's memory for the next step.

        A pure function: it draws no noise and changes no argument. The first memory is empty.
        """

    @property
    def epochs(self) -> int:
        """The burn-in, and then one cycle for each sample."""
        return self.burn_in + self.samples * self.cycle

    def parents(self, arch: str) -> list[Parent]:
        """sgd for a warm start or for its prior, and otherwise none."""
        return [Parent("sgd")] if self.warm_start or self.prior_precision == "sgd" else []

    def fit(self, context: Context) -> Parts:
        """Run one chain, and store the network at the end of each cycle after burn-in."""
        network = starting_network(context) if self.warm_start else context.new_network()
        temperature = tempering(self.temperature, self.usual_temperature, len(Weights(network)))
        note_if_tempered(context, temperature)
        steps = epoch_steps(context, self.batch_size, self.least_steps)
        sampler = with_numeric_prior(self, context)
        chain = Chain(sampler, network, temperature, len(context.train), self.burn_in * steps)

        def stable_step() -> float:
            steepness = stiffness(context, network) ** self.stiffness_power
            return self.lr * context.problem.lr_scale / steepness

        peak = torch.tensor(stable_step(), dtype=torch.float64)
        varies = self.step_limit or context.target.learns_noise
        limited: dict[str, Any] = {"peak": peak} if varies else {}
        size = 0.0  # the peak, read once an epoch

        def lr_at(step: int) -> float:
            nonlocal size
            # The limit is fixed after burn-in. A step size that follows the position adds a bias.
            if self.step_limit and step % steps == 0 and step <= self.burn_in * steps:
                peak.clamp_(max=self.step_limit / max(sharpness(context, network), 1e-12))
            if step % steps == 0:
                size = peak.item()
            period = self.cycle * steps
            phase = (step - self.burn_in * steps) % period / period if self.cyclical else 0.0
            return size * cosine_decay(phase)

        for epoch in train(
            context,
            network,
            chain,
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            least_steps=self.least_steps,
            lr_at=lr_at,
            dropout=False,
            **limited,
        ):
            # The noise of a regression can go on shrinking. A step size that only falls settles.
            if context.target.learns_noise:
                peak.clamp_(max=stable_step())
            cycles, remainder = divmod(epoch + 1 - self.burn_in, self.cycle)
            if cycles > 0 and remainder == 0:
                context.keep(f"sample-{cycles - 1}", _snapshot(network))
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """The stored samples, in the order of the chain."""
        network = state.network("sample-0")
        for sample in range(self.samples):
            network.load_state_dict(state.parts[f"sample-{sample}"])
            yield Draw(network.log_probabilities, chain=0)

    def earliest_stop(self) -> int | None:
        """Once half of the samples have been taken."""
        return self.burn_in + self.cycle * max(1, self.samples // 2)

    def stored_values(self, weights: int) -> float:
        """Every sample, in half precision."""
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
        self._gradient_blocks = self._gradients.split(_BLOCK)
        self._sampler, self._images, self._burn_in_steps = sampler, images, burn_in_steps
        self._temperature, self._precision = temperature, float(sampler.prior_precision)

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Zero the gradients in place, so that they remain views of the one vector."""
        self._gradients.zero_()

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Draw the noise and apply the sampler's move, one block of weights at a time."""
        sampler, group = self._sampler, self.param_groups[0]
        for weights, gradient in zip(group["params"], self._gradient_blocks, strict=True):
            step = Step(
                size=group["lr"],
                heat=self._temperature / self._images,
                nll_gradient=gradient,
                gradient=gradient.add(weights, alpha=self._precision / self._images),
                noise=torch.randn_like(weights),
                burning_in=group["steps"] < self._burn_in_steps,
            )
            change, self.state[weights] = sampler.move(step, self.state[weights])
            weights += change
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

    lr: PositiveFloat = searchable(0.1, descriptions.STEP_SIZE, log=(0.005, 0.5))

    def move(self, step: Step, memory: Memory) -> tuple[Tensor, Memory]:
        """A gradient step plus Gaussian noise. It needs no memory."""
        return -step.size * step.gradient + math.sqrt(2 * step.size * step.heat) * step.noise, {}


@register("psgld")
@dataclass(frozen=True)
class PreconditionedSgld(Sampler):
    """SGLD with an RMSprop preconditioner, frozen after burn-in so that it adds no bias."""

    stiffness_power = 0.5  # the preconditioner already shrinks as the square root
    lr: PositiveFloat = searchable(5e-4, descriptions.STEP_SIZE, log=(2e-5, 3e-3))
    burn_in: PositiveInt = setting(4, descriptions.BURN_IN)
    decay: Fraction = setting(
        0.99, "Share of the running mean of squared gradients that each step keeps."
    )
    epsilon: PositiveFloat = setting(
        1e-3,
        "Added to the root mean square gradient, in its unit. It bounds the steps of weights "
        "whose gradient is zero.",
    )

    def move(self, step: Step, memory: Memory) -> tuple[Tensor, Memory]:
        """An SGLD step with a size for each weight. The memory holds V, updated in burn-in only."""
        if step.burning_in:
            mass = self.decay * memory.get("mass", 0.0) + 1 - self.decay
            square = step.nll_gradient.square()
            # Adam's bias correction. Without it V would start near zero, and G would be huge.
            weight = (1 - self.decay) / mass
            memory = {"mass": mass, "square": memory.get("square", square).lerp(square, weight)}
        size = step.size / (self.epsilon + memory["square"].sqrt())
        return -size * step.gradient + (2 * size * step.heat).sqrt() * step.noise, memory


@register("sghmc")
@dataclass(frozen=True)
class Sghmc(Sampler):
    """Stochastic gradient Hamiltonian Monte Carlo."""

    lr: PositiveFloat = searchable(0.01, descriptions.STEP_SIZE, log=(5e-4, 0.1))
    momentum: Fraction = setting(0.9, descriptions.MOMENTUM)

    def move(self, step: Step, memory: Memory) -> tuple[Tensor, Memory]:
        """A momentum step whose noise balances the friction. The memory holds the velocity."""
        kick = math.sqrt(2 * (1 - self.momentum) * step.size * step.heat) * step.noise
        kept = self.momentum * memory.get("velocity", 0.0)
        velocity = kept - step.size * step.gradient + kick
        return velocity, {"velocity": velocity}
