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
from uqsweep.methods.neural.livi import implicit
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.loop import cosine_decay, train
from uqsweep.methods.training.prior import Prior, with_numeric_prior
from uqsweep.methods.training.tempering import note_if_tempered
from uqsweep.methods.training.weights import (
    Weights,
    keep_batch_norm_statistics,
    layers_within,
    note_if_partial,
    starting_network,
    weight_draws,
)

_MOST_JACOBIAN_ENTRIES = 50_000_000  # 400 MB in float64


class Posterior(nn.Module):
    """The implicit distribution over the weights: a centre, a generator and a little noise."""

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
        """The weights for a latent z and output noise e, both standard normal."""
        return self.centre + self.generator(latent) + self.sigma * noise

    @torch.no_grad()
    def sample(self, source: torch.Generator) -> Tensor:
        """One draw of the weights, as a vector."""
        return self(normal_like(self.direction, source), normal_like(self.centre, source))


@register("livi")
@dataclass(frozen=True)
class Livi(Method):
    """Linearised implicit VI: a small matrix network turns noise into the weights.

    It maximises an approximate evidence lower bound: the entropy is that of the linearised
    generator. Nothing guarantees that the result is close to the posterior.
    """

    targets = WHOLE_IMAGE_TARGETS
    widens_noise = True
    epochs: PositiveInt = setting(15, descriptions.EPOCHS)
    lr: PositiveFloat = searchable(1e-3, descriptions.ADAM_STEP, log=(1e-4, 5e-3))
    temperature: PositiveFloat = setting(
        1.0, "Factor on the entropy (no unit); 1 is plain variational inference."
    )
    prior_precision: Prior = searchable(10.0, descriptions.SHARED_PRIOR_PRECISION, log=(1.0, 300.0))
    bound: Literal["smallest", "full"] = setting(
        "smallest",
        "The entropy to use: smallest, from the Jacobian's smallest singular value, or full, from"
        " all of it, for small networks only.",
    )
    iterations: PositiveInt = setting(
        5, "Number of LOBPCG iterations in each step, to find the smallest singular value."
    )
    latent_side: PositiveInt = setting(
        32, "Number of rows, and of columns, of the generator's input noise."
    )
    hidden_side: PositiveInt = setting(
        96, "Number of rows, and of columns, of the generator's hidden matrices."
    )
    hidden_layers: NonNegativeInt = setting(
        1, "Number of hidden layers in the generator; 0 makes it linear."
    )
    gain: PositiveFloat = setting(
        0.05,
        "Factor on the generator's output (no unit), so that it starts smaller than the weights.",
    )
    sigma: PositiveFloat = setting(
        1e-3, "Standard deviation of the noise added to each weight, in the weights' own unit."
    )
    max_weights: PositiveInt = setting(4_000_000, descriptions.MAX_WEIGHTS)
    samples: PositiveInt = setting(20, descriptions.WEIGHT_SAMPLES)
    batch_size: PositiveInt = setting(64, descriptions.BATCH_SIZE)
    shift: Fraction = setting(0.0625, descriptions.SHIFT)
    batch_norm_images: PositiveInt = setting(512, descriptions.BATCH_NORM_IMAGES, earlier=2048)

    def __post_init__(self) -> None:
        if self.hidden_layers and self.hidden_side < self.latent_side:
            raise ValueError("hidden_side must be at least latent_side")

    def parents(self, arch: str) -> list[Parent]:
        """sgd, whose weights are the first centre."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Learn the centre and the generator, from one draw of the weights a step."""
        weights = self._weights(starting_network(context))
        note_if_partial(context, weights)
        note_if_tempered(context, self.temperature)
        posterior = Posterior(self, weights.vector())
        entries = len(weights) * posterior.generator.latent_size
        if self.bound == "full" and entries > _MOST_JACOBIAN_ENTRIES:
            raise ValueError(
                f"the full bound needs a Jacobian of {entries:,} entries, over the limit of "
                f"{_MOST_JACOBIAN_ENTRIES:,}; lower livi.latent_side or use livi.bound=smallest"
            )
        precision = float(with_numeric_prior(self, context).prior_precision)
        latent = drawn = posterior.direction
        steps = self.epochs * context.train.steps(self.batch_size)

        def forward(images: Tensor) -> Tensor:
            nonlocal latent, drawn
            latent = torch.randn_like(posterior.direction)
            drawn = posterior(latent, torch.randn_like(posterior.centre))
            return weights.call(drawn, images)

        def penalty() -> Tensor:
            prior = precision * drawn.square().sum() / 2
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
        keep_batch_norm_statistics(
            context, weights, posterior.sample, self.samples, self.batch_norm_images
        )
        return {"posterior": posterior.state_dict()}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """The networks drawn in `fit`, each with its BatchNorm statistics. `seed` is unused."""
        weights = self._weights(state.parents[0].network())
        posterior = Posterior(self, weights.vector())
        posterior.load_state_dict(state["posterior"])
        return weight_draws(state, weights, posterior.sample)

    def effort(self) -> float:
        """The entropy makes an epoch count double; a draw's BatchNorm statistics add a third."""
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
