"""Bayes by backprop (Blundell et al. 2015): an independent Gaussian for every weight.

w = μ + s e,  s = softplus(rho);   minimise  E[mean NLL] + κ KL / N
KL = Σ (λ (s² + μ²) - 1 - log(λ s²)) / 2
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import softplus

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
from uqsweep.methods.networks.targets import WHOLE_IMAGE_TARGETS
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.loop import cosine_decay, epoch_steps, train
from uqsweep.methods.training.prior import Prior, with_numeric_prior
from uqsweep.methods.training.tempering import note_if_tempered, tempering
from uqsweep.methods.training.weights import (
    Weights,
    keep_batch_norm_statistics,
    starting_network,
    weight_draws,
)

# rho needs a larger step size than the mean: it must change by several units, and Adam changes a
# parameter by only about the step size in each step.
_RHO_LR_FACTOR = 30.0


@register("bbb")
@dataclass(frozen=True)
class BayesByBackprop(Method):
    """Bayes by backprop: mean-field variational inference, with its mean started at sgd's.

    With `kl_weight=1` it seeks the independent Gaussian that is closest to the posterior in
    KL(q‖p). That tends to understate the variance of correlated weights. A smaller `kl_weight`
    narrows it further.
    """

    targets = WHOLE_IMAGE_TARGETS
    widens_noise = True
    searched_in_full = True
    usual_temperature: ClassVar[float] = 0.1
    epochs: PositiveInt = setting(20, descriptions.EPOCHS)
    lr: PositiveFloat = searchable(1e-3, descriptions.ADAM_STEP, log=(1e-4, 5e-3))
    kl_weight: PositiveFloat | Literal["auto"] = setting(
        "auto",
        "Factor on the KL term (no unit); 1 is plain variational inference. auto is 0.1, and less"
        " for networks of over 200,000 weights.",
    )
    prior_precision: Prior = searchable(
        100.0, descriptions.SHARED_PRIOR_PRECISION, log=(1.0, 1000.0)
    )
    initial_deviation: PositiveFloat = setting(
        0.003, "Standard deviation of each weight at the start, in the weights' own unit."
    )
    samples: PositiveInt = setting(20, descriptions.WEIGHT_SAMPLES)
    batch_size: PositiveInt = setting(64, descriptions.BATCH_SIZE)
    shift: Fraction = setting(0.0625, descriptions.SHIFT)
    batch_norm_images: PositiveInt = setting(512, descriptions.BATCH_NORM_IMAGES, earlier=2048)
    least_steps: PositiveInt = setting(1, descriptions.LEAST_STEPS, earlier=1)

    def parents(self, arch: str) -> list[Parent]:
        """sgd, whose weights are the first mean."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Learn each weight's mean and deviation, from one draw of the weights a step."""
        weights = Weights(starting_network(context))
        kl_weight = tempering(self.kl_weight, self.usual_temperature, len(weights))
        note_if_tempered(context, kl_weight, "KL weight ")
        kl = with_numeric_prior(self, context).kl
        mean = weights.vector().requires_grad_()
        rho = torch.full_like(mean, math.log(math.expm1(self.initial_deviation))).requires_grad_()
        optimizer = torch.optim.Adam(
            [
                {"params": [mean], "lr_factor": context.problem.lr_scale},
                {"params": [rho], "lr_factor": _RHO_LR_FACTOR},
            ],
            fused=True,
        )
        steps = self.epochs * epoch_steps(context, self.batch_size, self.least_steps)

        def forward(images: Tensor) -> Tensor:
            return weights.call(mean + softplus(rho) * torch.randn_like(mean), images)

        for _ in train(
            context,
            weights.network,
            optimizer,
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            least_steps=self.least_steps,
            lr_at=lambda step: self.lr * cosine_decay(step / steps),
            forward=forward,
            penalty=lambda: kl_weight * kl(mean, softplus(rho)) / len(context.train),
            dropout=False,
            mean=mean,
            rho=rho,
        ):
            pass
        posterior = {"mean": mean.detach(), "deviation": softplus(rho.detach())}
        keep_batch_norm_statistics(
            context, weights, partial(sample, posterior), self.samples, self.batch_norm_images
        )
        return {"posterior": posterior}

    def kl(self, mean: Tensor, deviation: Tensor) -> Tensor:
        """KL divergence from the posterior to the prior, in nats, summed over the weights."""
        precision = float(self.prior_precision)
        ratio = precision * deviation.square()
        return (ratio + precision * mean.square() - 1 - ratio.log()).sum() / 2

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


def sample(posterior: dict[str, Tensor], source: torch.Generator) -> Tensor:
    """One draw of all the weights, as a vector."""
    return posterior["mean"] + posterior["deviation"] * normal_like(posterior["mean"], source)
