"""The model average over a method's draws, written once for all methods."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uqsweep.methods.core.draws import Diverged, Draw
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import Images, Inputs
from uqsweep.methods.networks.precision import tf32_convolutions

_TRACED_IMAGES = 256  # R-hat and ESS are computed on this many images, to bound their memory
_MOST_ROWS_AT_ONCE = 2**22  # draws × images; a memory budget of 16 MiB a class in float32


@dataclass(frozen=True)
class Prediction:
    """A method's model average on some images."""

    probabilities: np.ndarray  # images × classes
    aleatoric: np.ndarray  # the draws' mean entropy, in nats
    draws: int
    # A sampler's probability of the predicted class: chains × draws × some of the images.
    traces: np.ndarray | None = None


def predict(state: State, inputs: Inputs, seed: int = 0) -> Prediction:
    """A fit's model average on images, or on the features that `state.method.inputs` gave."""
    if isinstance(inputs, Images):
        inputs = state.method.inputs(state, inputs)
    return average(state.draws(seed), inputs)


@torch.no_grad()
def average(draws: Iterable[Draw], images: Inputs) -> Prediction:
    """The weighted mean of the draws' probabilities, and of their entropies.

    This is a Monte Carlo estimate of the posterior predictive distribution, so it is only as good
    as the draws. Probabilities are averaged, never logits, in float64 on the CPU.
    """
    total_weight, count = 0.0, 0
    mixture = entropy = torch.zeros((), dtype=torch.float64)
    chains = defaultdict(list)
    traced = np.unique(np.linspace(0, len(images) - 1, _TRACED_IMAGES).astype(int))
    with tf32_convolutions(False):
        for draw, outputs in _evaluated(draws, images):
            probabilities = _probabilities(draw, outputs, len(images))
            mixture = mixture + draw.weight * probabilities
            entropy = entropy + draw.weight * torch.special.entr(probabilities).sum(-1)
            total_weight, count = total_weight + draw.weight, count + 1
            if draw.chain is not None:
                chains[draw.chain].append(probabilities.numpy()[traced])
    if not total_weight > 0:
        raise ValueError("the method gave no draw with a positive weight")
    mean = (mixture / total_weight).numpy()
    traces = None
    if chains:
        traces = np.array(list(chains.values()))[:, :, range(len(traced)), mean[traced].argmax(1)]
    return Prediction(mean, (entropy / total_weight).numpy(), count, traces)


def _evaluated(draws: Iterable[Draw], images: Inputs) -> Iterator[tuple[Draw, Tensor]]:
    """Draws with their outputs: one at a time, or many at once if they share a first stage."""
    for stage, alike in itertools.groupby(draws, key=lambda draw: draw.shared):
        at_once = max(1, _MOST_ROWS_AT_ONCE // len(images)) if stage else 1
        while together := list(itertools.islice(alike, at_once)):
            outputs = []
            for batch, _ in images.batches():
                inputs = stage(batch) if stage else batch
                outputs.append([draw.log_probabilities(inputs) for draw in together])
            yield from zip(together, map(torch.cat, zip(*outputs, strict=True)), strict=True)


def _probabilities(draw: Draw, outputs: Tensor, images: int) -> Tensor:
    probabilities = outputs.cpu().double().exp()
    if probabilities.isnan().any():
        raise Diverged("a draw's probabilities are not numbers")
    if probabilities.ndim != 2 or len(probabilities) != images or draw.weight < 0:
        raise ValueError("a draw must give one row an image, and have no negative weight")
    sums = probabilities.sum(-1, keepdim=True)
    if (sums - 1).abs().max() > 1e-3:
        raise ValueError("a draw's probabilities do not sum to 1; return log-probabilities")
    return probabilities / sums
