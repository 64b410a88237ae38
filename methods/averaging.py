"""The model average over a method's draws, written once for all methods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uqsweep.methods.images import FeatureRows, Images
from uqsweep.methods.interface import Diverged, Draw

_TRACED_IMAGES = 256


@dataclass(frozen=True)
class Prediction:
    probabilities: np.ndarray  # images × classes
    aleatoric: np.ndarray  # the draws' mean entropy, in nats
    draws: int
    # A sampler's probability of the predicted class: chains × draws × some of the images.
    traces: np.ndarray | None = None


@torch.no_grad()
def average(draws: Iterable[Draw], images: Images | FeatureRows) -> Prediction:
    """Average probabilities, never logits, with one draw in memory at a time."""
    total_weight, count = 0.0, 0
    mixture = entropy = torch.zeros((), dtype=torch.float64)
    chains, stage, staged = defaultdict(list), None, images
    traced = np.unique(np.linspace(0, len(images) - 1, _TRACED_IMAGES).astype(int))
    with exact_float32():
        for draw in draws:
            if draw.shared and draw.shared is not stage:
                stage = draw.shared
                staged = FeatureRows(torch.cat([stage(batch) for batch, _ in images.batches()]))
            probabilities = _probabilities(draw, staged if draw.shared else images)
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


def _probabilities(draw: Draw, images: Images | FeatureRows) -> Tensor:
    outputs = torch.cat([draw.log_probabilities(batch) for batch, _ in images.batches()])
    probabilities = outputs.cpu().double().exp()
    if probabilities.isnan().any():
        raise Diverged("a draw's probabilities are not numbers")
    if probabilities.ndim != 2 or len(probabilities) != len(images) or draw.weight < 0:
        raise ValueError("a draw must give one row an image, and have no negative weight")
    sums = probabilities.sum(-1, keepdim=True)
    if (sums - 1).abs().max() > 1e-3:
        raise ValueError("a draw's probabilities do not sum to 1; return log-probabilities")
    return probabilities / sums


@contextmanager
def exact_float32() -> Iterator[None]:
    """cuDNN rounds convolutions to 10 bits by default, which makes results depend on the batch."""
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed
