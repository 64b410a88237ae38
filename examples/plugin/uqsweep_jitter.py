from collections.abc import Iterator
from dataclasses import dataclass

import torch

from uqsweep.methods import Context, Draw, Method, Parent, Parts, State, register, searchable


@register("jitter")
@dataclass(frozen=True)
class Jitter(Method):
    """sgd's network, averaged over small random changes to its weights."""

    scale: float = searchable(0.1, log=(0.01, 0.5))
    samples: int = 10

    def parents(self, arch: str) -> list[Parent]:
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        network = context.parents[0].network()
        return {"spread": {name: w.detach().std() for name, w in network.named_parameters()}}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        source, spread = torch.Generator().manual_seed(seed), state["spread"]
        for _ in range(self.samples):
            network = state.parents[0].network().requires_grad_(False)
            for name, weights in network.named_parameters():
                noise = torch.randn(weights.shape, generator=source).to(state.device)
                weights += self.scale * spread[name] * noise
            yield Draw(network.log_probabilities)
