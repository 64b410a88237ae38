"""Improved variational online Newton (Shen et al. 2024): a Gaussian learned as Adam learns.

For N images, a prior precision λ and a temperature T, let δ = λ / N. Each step takes the gradient
g of the mean NLL at one draw w = μ + s e, where s² = T / (N (h + δ)):

    ĥ = g e / s                                      an unbiased estimate of the Hessian's diagonal
    h ← h + r (ĥ - h) + r² (ĥ - h)² / (2 (h + δ))    the last term keeps h + δ positive
    μ ← μ - lr (running mean of g + δ μ) / (h + δ)

The authors' `ivon-opt` is under the GPL, and its `state_dict` lacks the step count that an exact
resumption needs, so the update is written here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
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
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.networks.targets import WHOLE_IMAGE_TARGETS
from uqsweep.methods.neural.bbb import sample
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.loop import cosine_decay, epoch_steps, train
from uqsweep.methods.training.prior import Prior, with_numeric_prior
from uqsweep.methods.training.sharpness import stiffness
from uqsweep.methods.training.tempering import note_if_tempered, tempering
from uqsweep.methods.training.weights import (
    Weights,
    keep_batch_norm_statistics,
    starting_network,
    weight_draws,
)


@register("ivon")
@dataclass(frozen=True)
class Ivon(Method):
    """Variational online Newton: mean-field variational inference by natural gradients.

    It seeks the same Gaussian as bbb, but reads each variance off a running estimate of the
    curvature. Its mean starts at sgd's weights.
    """

    targets = WHOLE_IMAGE_TARGETS
    widens_noise = True
    usual_temperature: ClassVar[float] = 0.1
    epochs: PositiveInt = setting(20, descriptions.EPOCHS)
    lr: PositiveFloat = searchable(
        0.003,
        "First step size, as a share of a whole Newton step. It falls along a cosine, and is "
        "scaled down for some architectures and for pretrained weights.",
        log=(3e-4, 0.03),
    )
    temperature: PositiveFloat | Literal["auto"] = setting(
        "auto",
        "Factor on the posterior's variance (no unit); 1 is plain variational inference. auto is "
        "0.1, and less for networks of over 200,000 weights.",
    )
    prior_precision: Prior = searchable(
        10.0, descriptions.SHARED_PRIOR_PRECISION, log=(1.0, 1000.0)
    )
    initial_curvature: PositiveFloat = setting(
        0.1, "First estimate of the mean NLL's second derivative in each weight."
    )
    memory: Annotated[float, Field(ge=1)] = setting(
        5.0,
        "Number of epochs that the curvature is averaged over, at a temperature of 1. A colder "
        "posterior gives noisier estimates, so this is divided by the temperature.",
    )
    momentum: Fraction = setting(0.9, "Share of the gradient's running mean that each step keeps.")
    samples: PositiveInt = setting(20, descriptions.WEIGHT_SAMPLES)
    batch_size: PositiveInt = setting(64, descriptions.BATCH_SIZE)
    least_steps: PositiveInt = setting(1, descriptions.LEAST_STEPS)
    shift: Fraction = setting(0.0625, descriptions.SHIFT)

    def parents(self, arch: str) -> list[Parent]:
        """sgd, whose weights are the first mean."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Learn each weight's mean and curvature, from one draw of the weights a step."""
        weights = Weights(starting_network(context))
        temperature = tempering(self.temperature, self.usual_temperature, len(weights))
        note_if_tempered(context, temperature)
        steps = epoch_steps(context, self.batch_size, self.least_steps)
        rate = min(1.0, temperature) / (self.memory * steps)
        method = with_numeric_prior(self, context)
        curvature = self.initial_curvature * stiffness(context, weights.network)
        method = replace(method, initial_curvature=curvature)
        optimizer = OnlineNewton(weights.vector(), method, len(context.train), temperature, rate)
        peak = self.lr * context.problem.lr_scale
        for _ in train(
            context,
            weights.network,
            optimizer,
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            least_steps=self.least_steps,
            lr_at=lambda step: peak * cosine_decay(step / (self.epochs * steps)),
            forward=lambda images: weights.call(optimizer.draw(), images),
            dropout=False,
            mean=optimizer.mean,
        ):
            pass
        posterior = {"mean": optimizer.mean.detach(), "deviation": optimizer.deviation()}
        keep_batch_norm_statistics(context, weights, partial(sample, posterior), self.samples)
        return {"posterior": posterior}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """The networks drawn in `fit`, each with its BatchNorm statistics. `seed` is unused."""
        weights = Weights(state.parents[0].network())
        return weight_draws(state, weights, partial(sample, state["posterior"]))

    def effort(self) -> float:
        """The epochs, and a third of an epoch for each draw's BatchNorm statistics."""
        return self.epochs + self.samples / 3

    def stored_values(self, weights: int) -> float:
        """A mean and a deviation for each weight."""
        return 2 * weights


class OnlineNewton(torch.optim.Optimizer):
    """The module's update. Each `step` needs the gradient at the latest `draw`."""

    def __init__(
        self, start: Tensor, method: Ivon, images: int, temperature: float, rate: float
    ) -> None:
        self.mean = start.requires_grad_()
        super().__init__([self.mean], {"lr": 0.0, "steps": 0})
        self._momentum, self._rate = method.momentum, rate
        self._decay, self._heat = float(method.prior_precision) / images, temperature / images
        self._noise = torch.zeros_like(start)
        self.state[self.mean] = {
            "gradient": torch.zeros_like(start),
            "curvature": torch.full_like(start, method.initial_curvature + self._decay),  # h + δ
        }

    def deviation(self) -> Tensor:
        """Each weight's standard deviation, s."""
        return (self._heat / self.state[self.mean]["curvature"]).sqrt()

    def draw(self) -> Tensor:
        """New weights from the Gaussian, differentiable in its mean."""
        return self.mean + self.deviation() * self._noise.normal_()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the curvature and then the mean."""
        state, group, gradient = self.state[self.mean], self.param_groups[0], self.mean.grad
        assert gradient is not None
        curvature = state["curvature"]
        estimate = gradient * self._noise / self.deviation() + self._decay
        change = self._rate * (estimate - curvature)
        curvature += change + change.square() / (2 * curvature)
        group["steps"] += 1
        state["gradient"].lerp_(gradient, 1 - self._momentum)
        unbiased = state["gradient"] / (1 - self._momentum ** group["steps"])
        self.mean -= group["lr"] * (unbiased + self._decay * self.mean) / curvature
