"""Monte Carlo dropout (Gal and Ghahramani 2016)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from uqsweep.methods import Context, Draw, Method, Parent, Parts, State, register
from uqsweep.methods.network import dropout_layers
from uqsweep.methods.randomness import generator


@register("mcd")
@dataclass(frozen=True)
class McDropout(Method):
    """Monte Carlo dropout: sgd's network, averaged over masks at the rates it trained with."""

    samples: PositiveInt = 30

    def parents(self, arch: str) -> list[Parent]:
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        if context.parents[0].network().adds_dropout:
            context.note("dropout before the output layer only")
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        # The network stays in evaluation mode, which freezes BatchNorm; hooks do the dropping.
        network = state.parents[0].network()
        for sample in range(self.samples):
            hooks = [
                layer.register_forward_hook(partial(_masked, (seed, sample, position)))
                for position, layer in enumerate(dropout_layers(network))
            ]
            yield Draw(network.log_probabilities)
            for hook in hooks:
                hook.remove()

    def stored_values(self, weights: int) -> float:
        return 0.0


def _masked(purpose: tuple[int, ...], layer: Any, _inputs: Any, output: Tensor) -> Tensor:
    """Apply one mask to every image, so that a prediction does not depend on its batch."""
    shape = (output.shape[1], 1, 1) if isinstance(layer, nn.Dropout2d) else output.shape[1:]
    kept = torch.rand(shape, generator=generator(*purpose)) >= layer.p
    return output * kept.to(output.device) / (1 - layer.p)
