"""An example plugin: one method that builds on sgd's network."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from uqsweep.methods import (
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


@register("jitter")
@dataclass(frozen=True)
class Jitter(Method):
    """sgd's network, averaged over small random changes to its weights."""

    scale: float = searchable(0.1, "Noise, as a share of a layer's deviation.", log=(0.01, 0.5))
    samples: int = setting(10, "Number of noisy networks that a prediction averages.")

    def parents(self, arch: str) -> list[Parent]:
        """Build on sgd's fit, which other methods share."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Measure the standard deviation of each layer's weights."""
        network = context.parents[0].network()
        return {"spread": {name: w.detach().std() for name, w in network.named_parameters()}}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Yield noisy copies of the network. CPU noise is the same on every device."""
        source, spread = torch.Generator().manual_seed(seed), state["spread"]
        for _ in range(self.samples):
            network = state.parents[0].network().requires_grad_(False)
            for name, weights in network.named_parameters():
                noise = torch.randn(weights.shape, generator=source).to(state.device)
                weights += self.scale * spread[name] * noise
            yield Draw(network.log_probabilities)
