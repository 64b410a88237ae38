"""Linearised implicit variational inference (Uppal et al. 2023).

    w = centre + f(z) + sigma e;   minimise  E[mean NLL + λ|w|² / 2N] - T H / N

f is a matrix generator and H one of the two entropies in `implicit.py`. The centre, which is the
generator's last bias, starts at sgd's weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, searchable
from uqsweep.methods.core.randomness import normal_like
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.neural.livi import implicit
from uqsweep.methods.training.loop import cosine_decay, train
from uqsweep.methods.training.weights import (
    Weights,
    keep_batch_norm_statistics,
    layers_within,
    note_if_partial,
    starting_network,
    weight_draws,
)

_MOST_JACOBIAN_ENTRIES = 50_000_000


class Posterior(nn.Module):
    direction: Tensor

    def __init__(self, method: "Livi", centre: Tensor) -> None:
        super().__init__()
        hidden = [method.hidden_side] * method.hidden_layers
        self.generator = implicit.MatrixGenerator(
            len(centre), method.latent_side, hidden, method.gain
        )
        self.centre = nn.Parameter(centre)
        self.sigma = method.sigma
        # The search for the weakest direction resumes from the last step's.
        self.register_buffer("direction", torch.randn(self.generator.latent_size))
        self.to(centre.device)

    def forward(self, latent: Tensor, noise: Tensor) -> Tensor:
        return self.centre + self.generator(latent) + self.sigma * noise

    @torch.no_grad()
    def sample(self, source: torch.Generator) -> Tensor:
        return self(normal_like(self.direction, source), normal_like(self.centre, source))


@register("livi")
@dataclass(frozen=True)
class Livi(Method):
    """Linearised implicit VI: a small matrix network turns noise into the weights."""

    epochs: PositiveInt = 15
    lr: PositiveFloat = searchable(1e-3, log=(1e-4, 5e-3))
    temperature: PositiveFloat = 1.0
    prior_precision: PositiveFloat = searchable(25.0, log=(1.0, 300.0))
    bound: Literal["smallest", "full"] = "smallest"
    iterations: PositiveInt = 5  # of LOBPCG, at each step
    latent_side: PositiveInt = 32
    hidden_side: PositiveInt = 96
    hidden_layers: NonNegativeInt = 1
    gain: PositiveFloat = 0.05  # brings the generator's first outputs below the weights' scale
    sigma: PositiveFloat = 1e-3
    max_weights: PositiveInt = 4_000_000
    samples: PositiveInt = 20
    batch_size: PositiveInt = 64
    shift: Fraction = 0.0625

    def __post_init__(self) -> None:
        if self.hidden_layers and self.hidden_side < self.latent_side:
            raise ValueError("hidden_side must be at least latent_side")

    def parents(self, arch: str) -> list[Parent]:
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        weights = self._weights(starting_network(context))
        note_if_partial(context, weights)
        if self.temperature != 1:
            context.note(f"tempered posterior, T={self.temperature:g}")
        posterior = Posterior(self, weights.vector())
        entries = len(weights) * posterior.generator.latent_size
        if self.bound == "full" and entries > _MOST_JACOBIAN_ENTRIES:
            raise ValueError(
                f"the full bound needs a Jacobian of {entries:,} entries, over the limit of "
                f"{_MOST_JACOBIAN_ENTRIES:,}; lower livi.latent_side or use livi.bound=smallest"
            )
        latent = drawn = posterior.direction
        steps = self.epochs * context.train.steps(self.batch_size)

        def forward(images: Tensor) -> Tensor:
            nonlocal latent, drawn
            latent = torch.randn_like(posterior.direction)
            drawn = posterior(latent, torch.randn_like(posterior.centre))
            return weights.call(drawn, images)

        def penalty() -> Tensor:
            prior = self.prior_precision * drawn.square().sum() / 2
            return (prior - self.temperature * self._entropy(posterior, latent)) / len(
                context.train
            )

        groups: list[dict[str, Any]] = [
            {"params": [posterior.centre], "lr_factor": context.problem.lr_scale},
            {"params": list(posterior.generator.parameters())},
        ]
        for _ in train(
            context,
            weights.network,
            torch.optim.Adam(groups, amsgrad=True, fused=True),
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            lr_at=lambda step: self.lr * cosine_decay(step / steps),
            forward=forward,
            penalty=penalty,
            dropout=False,
            posterior=posterior,
        ):
            pass
        keep_batch_norm_statistics(context, weights, posterior.sample, self.samples)
        return {"posterior": posterior.state_dict()}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        weights = self._weights(state.parents[0].network())
        posterior = Posterior(self, weights.vector())
        posterior.load_state_dict(state["posterior"])
        return weight_draws(state, weights, posterior.sample)

    def effort(self) -> float:
        return 2 * self.epochs + self.samples / 3

    def _weights(self, network: nn.Module) -> Weights:
        return Weights(network, layers_within(network, self.max_weights)).freeze_the_rest()

    def _entropy(self, posterior: Posterior, latent: Tensor) -> Tensor:
        generate = posterior.generator
        if self.bound == "full":
            return implicit.full_entropy(generate, latent, self.sigma)
        direction = implicit.weakest_direction(
            generate, latent, posterior.direction, self.iterations
        )
        posterior.direction = direction
        return implicit.smallest_entropy(generate, latent, self.sigma, direction)
