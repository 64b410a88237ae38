"""Read a model's average as masks and uncertainty. The sweep, `predict` and ONNX all use this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from uqsweep.orchestrator.scoring.metrics import PROBABILITY_FLOOR
from uqsweep.orchestrator.scoring.outlines.figures import AGGREGATIONS, Reading

_PATCH = 10  # pixels a side, as in ValUES
_ROUNDING = 1e-6  # of a float32 entropy, in nats
_NEGLIGIBLE = 5e-4  # of the image: a class that is expected to cover far less is surely absent


class Maps(NamedTuple):
    """What a model says of some images, at its own size. Entropies are in nats."""

    probabilities: Tensor  # images × classes × size × size, with the background first
    aleatoric: Tensor  # images × size × size
    epistemic: Tensor
    reading: Reading

    @classmethod
    def of(cls, average: Mapping[str, Any], reading: Reading) -> "Maps":
        """A temperature rescales the average only, so each part keeps its share of the entropy."""
        plain, own = (torch.as_tensor(average[n]).float() for n in ("probabilities", "aleatoric"))
        scaled = with_temperature(plain, reading.temperature)
        before, entropy = _entropy(plain), _entropy(scaled)
        epistemic = entropy * (before - own - _ROUNDING).clamp(min=0) / before.clamp(min=_ROUNDING)
        return cls(scaled, entropy - epistemic, epistemic, reading)

    def mask(self, probabilities: Tensor | None = None) -> Tensor:
        """Each pixel's class, from its own probabilities or from `resized` ones.

        A background weight under 1 widens outlines. So that it does not invent objects too, a class
        must win somewhere in the image at the root of that weight.
        """
        own, weight = self.probabilities, self.reading.background_weight
        present = (own[:, 1:] - own[:, :1] * weight**0.5).amax((2, 3), keepdim=True) > 0
        found = own if probabilities is None else probabilities
        highest, label = (found[:, 1:] * present).max(1)
        return (label + 1) * (highest > found[:, 0] * weight)

    @property
    def aggregations(self) -> Tensor:
        """Images × `AGGREGATIONS`. A sum is divided by its number of pixels."""
        entropy = self.aleatoric + self.epistemic
        patches = avg_pool2d(entropy[:, None], min(_PATCH, entropy.shape[-1]), stride=1)
        above = (entropy >= self.reading.entropy_threshold).float()
        found = self.probabilities[:, 1:]
        said = one_hot(self.mask(), found.shape[1]).float()
        overlap, sizes = (2 * found * said).mean((2, 3)), (found + said).mean((2, 3))
        each = [
            entropy.mean((1, 2)),
            patches.amax((1, 2, 3)),
            (entropy * above).sum((1, 2)) / above.sum((1, 2)).clamp(min=1),
            1 - ((overlap + _NEGLIGIBLE) / (sizes + _NEGLIGIBLE)).mean(1),
        ]
        return torch.stack(each, 1)

    @property
    def uncertainty(self) -> Tensor:
        """One number for each image, by the chosen aggregation."""
        return self.aggregations[:, AGGREGATIONS.index(self.reading.aggregation)]


def with_temperature(probabilities: Tensor, temperature: float) -> Tensor:
    """Divide the log probabilities by `temperature` and normalise."""
    return (probabilities.clamp(min=PROBABILITY_FLOOR).log() / temperature).softmax(1)


def resized(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Images × channels × height × width. Masks are cut from resized probabilities."""
    return maps if maps.shape[2:] == shape else interpolate(maps, shape, mode="bilinear")


def reach(probabilities: Tensor, mask: Tensor) -> Tensor:
    """By foreground class, the highest cutoff at which a pixel is in the outer mask."""
    return probabilities[:, 1:].masked_fill(one_hot(mask, probabilities.shape[1] - 1), 1.0)


def one_hot(masks: Tensor, classes: int) -> Tensor:
    """True where masks have each foreground class, along a new axis before height and width."""
    return masks.unsqueeze(-3) == torch.arange(1, classes + 1, dtype=masks.dtype)[:, None, None]


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp(min=PROBABILITY_FLOOR).log()).sum(1)
