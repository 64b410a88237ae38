"""Monte Carlo dropout (Gal and Ghahramani 2016)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, setting
from uqsweep.methods.core.randomness import generator
from uqsweep.methods.networks.network import Network, dropout_layers
from uqsweep.methods.networks.targets import EVERY_TARGET, target_of


@register("mcd")
@dataclass(frozen=True)
class McDropout(Method):
    """Monte Carlo dropout: sgd's network, averaged over masks at the rates it trained with."""

    targets = EVERY_TARGET
    samples: PositiveInt = setting(30, "Number of dropout masks that a prediction averages.")

    def parents(self, arch: str) -> list[Parent]:
        """sgd, whose network is used unchanged."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Learn nothing more. Note if the architecture has no dropout of its own."""
        if context.parents[0].network().adds_dropout:
            added = ", added after training" if context.problem.checkpoint else ""
            context.note(f"dropout before the output layer only{added}")
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """One draw for each mask. The layers before the first dropout run once where possible."""
        # The network stays in evaluation mode, which freezes BatchNorm; hooks do the dropping.
        network = state.parents[0].network()
        shape = (2, state.problem.channels, state.problem.size, state.problem.size)
        probe = torch.rand(shape, generator=generator("probe")).to(state.device)
        trunk, rest = split_at_dropout(network, probe)
        target = target_of(state.problem)

        def log_probabilities(sample: int, inputs: Tensor) -> Tensor:
            with ExitStack() as hooks:
                for position, layer in enumerate(dropout_layers(rest)):
                    mask = partial(_masked, (seed, sample, position))
                    hooks.enter_context(layer.register_forward_hook(mask))
                return target.finish(rest(inputs))

        for sample in range(self.samples):
            yield Draw(partial(log_probabilities, sample), shared=trunk)

    def stored_values(self, weights: int) -> float:
        """Nothing: sgd stores the network."""
        return 0.0


@torch.no_grad()
def split_at_dropout(
    network: Network, probe: Tensor
) -> tuple[Callable[[Tensor], Tensor] | None, nn.Module]:
    """The part before any dropout, which all masks share, and the rest.

    The split is checked on the `probe` images. If the rest is not a plain sequence of layers, the
    result is None and the whole network.
    """
    if network.per_pixel or not (layers := dropout_layers(network)):
        return None, network
    holder = next(module for module in network.modules() if layers[0] in module.children())
    run = list(holder) if isinstance(holder, nn.Sequential) else [layers[0]]
    rest = nn.Sequential(*run[run.index(layers[0]) :], nn.Flatten(), network.head, network.link)

    def trunk(images: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone())):
            network(images)
        return seen[0]

    try:
        closes = dropout_layers(rest) == layers and torch.equal(rest(trunk(probe)), network(probe))
    except (RuntimeError, IndexError):  # the shapes do not fit, or that dropout never runs
        closes = False
    return (trunk, rest) if closes else (None, network)


def _masked(purpose: tuple[int, ...], layer: Any, _inputs: Any, output: Tensor) -> Tensor:
    """Apply one mask to every image, so that a prediction does not depend on its batch."""
    shape = (output.shape[1], 1, 1) if isinstance(layer, nn.Dropout2d) else output.shape[1:]
    kept = torch.rand(shape, generator=generator(*purpose)) >= layer.p
    return output * kept.to(output.device) / (1 - layer.p)
