"""Some or all of a network's weights as one vector."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from uqsweep.methods.core.context import Context
from uqsweep.methods.core.draws import Draw
from uqsweep.methods.core.randomness import generator
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.network import Network
from uqsweep.methods.networks.precision import bfloat16_bodies
from uqsweep.methods.networks.targets import target_of
from uqsweep.methods.training.loop import batch_norms, set_training

Sampler = Callable[[torch.Generator], Tensor]
_MOST_BATCH_NORM_IMAGES = 2048  # bounds the time spent on each draw's BatchNorm statistics


class Weights:
    """A network's parameters, or only those named, read and written as one flat vector."""

    def __init__(self, network: nn.Module, names: Iterable[str] | None = None) -> None:
        self.network = network
        chosen = None if names is None else set(names)
        self.tensors = {
            name: tensor
            for name, tensor in network.named_parameters()
            if chosen is None or name in chosen
        }
        self.sizes = [tensor.numel() for tensor in self.tensors.values()]

    def __len__(self) -> int:
        return sum(self.sizes)

    def vector(self) -> Tensor:
        """A copy of the current values, in the order of `named_parameters`."""
        return torch.cat([tensor.detach().flatten() for tensor in self.tensors.values()])

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """The vector as tensors, in the memory layout that keeps convolutions fast."""
        return {
            name: torch.empty_like(like).copy_(piece.view(like.shape))
            for (name, like), piece in zip(
                self.tensors.items(), vector.split(self.sizes), strict=True
            )
        }

    @torch.no_grad()
    def load(self, vector: Tensor) -> None:
        """Write a vector into the network's parameters."""
        for tensor, piece in zip(self.tensors.values(), vector.split(self.sizes), strict=True):
            tensor.copy_(piece.view(tensor.shape))

    def call(self, vector: Tensor, images: Tensor) -> Tensor:
        """The network's outputs with these weights, differentiable in them."""
        return torch.func.functional_call(self.network, self.split(vector), (images,))

    def freeze_the_rest(self) -> "Weights":
        """Require gradients for the chosen parameters only, and return self."""
        for name, tensor in self.network.named_parameters():
            tensor.requires_grad_(name in self.tensors)
        return self


def layers_within(network: nn.Module, budget: int) -> list[str]:
    """Names of the parameters of the layers that fit in a budget of weights.

    Layers are taken from the output backwards, and one that no longer fits is skipped. The output
    layer is always taken.
    """
    names: list[str] = []
    for prefix, layer in reversed(list(network.named_modules())):
        own = dict(layer.named_parameters(prefix, recurse=False))
        size = sum(tensor.numel() for tensor in own.values())
        if size <= budget or not names:
            names += own
            budget -= size
    return names


def note_if_partial(context: Context, weights: Weights) -> None:
    """Say in the trial's notes if the posterior covers only some of the network's weights."""
    total = len(Weights(weights.network))
    if len(weights) < total:
        context.note(f"posterior over {len(weights):,} of {total:,} weights")


def starting_network(context: Context) -> Network:
    """The parent's trained network if the method asked for one, else a new one."""
    if not context.parents:
        return context.new_network()
    context.note("warm start from sgd")
    return context.parents[0].network()


def keep_batch_norm_statistics(
    context: Context,
    weights: Weights,
    sample: Sampler,
    count: int,
    images: int = _MOST_BATCH_NORM_IMAGES,
) -> None:
    """Fix `count` draws of the weights, and measure BatchNorm for each on training `images`."""
    context.keep("draws", {"seed": context.seed, "count": count})
    if not batch_norms(weights.network):
        return
    for draw in range(count):
        weights.load(sample(generator(context.seed, "draw", draw)))
        refresh_batch_norm(context, weights.network, images)
        context.keep(f"statistics-{draw}", dict(weights.network.named_buffers()))


def weight_draws(state: State, weights: Weights, sample: Sampler) -> Iterator[Draw]:
    """The draws that `keep_batch_norm_statistics` fixed."""
    fixed, network = state["draws"], weights.network
    target = target_of(state.problem)
    for draw in range(fixed["count"]):
        weights.load(sample(generator(fixed["seed"], "draw", draw)))
        if f"statistics-{draw}" in state.parts:
            network.load_state_dict(state[f"statistics-{draw}"], strict=False)
        yield Draw(lambda images: target.finish(network(images)))


@torch.no_grad()
def refresh_batch_norm(
    context: Context, network: nn.Module, images: int = _MOST_BATCH_NORM_IMAGES
) -> None:
    """Recompute BatchNorm's statistics for the current weights, on a sample of training images."""
    set_training(network, dropout=False)
    for layer in batch_norms(network):
        layer.reset_running_stats()
        layer.momentum = None  # a plain mean over the batches
    # Shuffled, because a batch of one class understates the variance.
    with bfloat16_bodies(context.device, context.problem.mixed_precision):
        for batch, _ in context.train.sample(images, context.seed).shuffled(64):
            network(batch)
    network.eval()
