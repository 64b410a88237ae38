"""The model average over a method's draws, written once for all methods."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from uqsweep.methods.core.draws import Draw, Prediction, checked
from uqsweep.methods.core.map_averaging import average_maps
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import Images, Inputs
from uqsweep.methods.networks.precision import tf32_convolutions
from uqsweep.methods.networks.targets import Classification, Target, target_of

__all__ = ["Prediction", "average", "predict"]

_TRACED_IMAGES = 256  # R-hat and ESS are computed on this many images, to bound their memory
_MOST_ROWS_AT_ONCE = 2**22  # draws × images; a memory budget of 16 MiB a class in float32
_CLASSES = Classification()


def predict(state: State, inputs: Inputs, seed: int = 0) -> Prediction:
    """A fit's model average on images, or on the features that `state.method.inputs` gave."""
    if isinstance(inputs, Images):
        inputs = state.method.inputs(state, inputs)
    return average(state.draws(seed), inputs, target_of(state.problem))


@torch.no_grad()
def average(draws: Iterable[Draw], images: Inputs, target: Target = _CLASSES) -> Prediction:
    """The target's summary of the weighted mean of the draws' moments, in float64 on the CPU.

    This is a Monte Carlo estimate of the posterior predictive distribution, so it is only as good
    as the draws.
    """
    if target.per_pixel:
        with tf32_convolutions(False):
            return average_maps(draws, images, target)
    total_weight, count = 0.0, 0
    total = torch.zeros((), dtype=torch.float64)
    chains = defaultdict(list)
    traced = np.unique(np.linspace(0, len(images) - 1, _TRACED_IMAGES).astype(int)).tolist()
    with tf32_convolutions(False):
        for draw, outputs in _evaluated(draws, images):
            moments = target.moments(checked(draw, outputs.cpu(), len(images), target))
            total = total + draw.weight * moments
            total_weight, count = total_weight + draw.weight, count + 1
            if draw.chain is not None:
                chains[draw.chain].append(moments[traced])
    if not total_weight > 0:
        raise ValueError("the method gave no draw with a positive weight")
    mean, traces = total / total_weight, None
    if chains:
        kept = torch.stack([torch.stack(chain) for chain in chains.values()])
        traces = target.monitored(kept, mean[traced]).numpy()
    arrays = {name: values.contiguous().numpy() for name, values in target.summary(mean).items()}
    return Prediction(arrays, count, traces)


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
