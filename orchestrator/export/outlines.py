"""One image's predicted maps, at the image's own size."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uqsweep.orchestrator.scoring.outlines import maps
from uqsweep.orchestrator.scoring.outlines.maps import Maps

_MOST_VALUES = 2**24  # resized at once; a large image is done in strips


@dataclass(frozen=True, repr=False)
class Outline:
    """It holds maps of the model's size, and resizes them when they are asked for."""

    _maps: Maps  # of this image alone
    _outer_cutoffs: list[float]
    shape: tuple[int, int]  # the image's height and width

    @property
    def mask(self) -> np.ndarray:
        """Each pixel's class: 0 for the background, and from 1 in the order of the classes."""
        return self.masks()[0]

    @property
    def outer(self) -> np.ndarray:
        """Classes × height × width: True in each foreground class's outer mask."""
        return self.masks()[1]

    @property
    def areas(self) -> np.ndarray:
        """The share of the image that each foreground class covers in `mask`."""
        counts = np.bincount(self.mask.ravel(), minlength=len(self._outer_cutoffs) + 1)
        return counts[1:] / counts.sum()

    @property
    def aleatoric(self) -> np.ndarray:
        """The draws' mean entropy at each pixel, in nats."""
        return self._resized(self._maps.aleatoric[None])[0, 0].numpy()

    @property
    def epistemic(self) -> np.ndarray:
        """The rest of each pixel's entropy, in nats: how far the draws disagree."""
        return self._resized(self._maps.epistemic[None])[0, 0].numpy()

    def __repr__(self) -> str:
        return f"Outline({self.shape[0]}×{self.shape[1]})"

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """`mask` and `outer`, in one pass."""
        small, (height, width) = self._maps.probabilities, self.shape
        # Bilinear resizing takes the two axes in turn, so each strip can do the second alone.
        tall, masks, outers = maps.resized(small, (height, small.shape[3])), [], []
        cutoffs = torch.tensor(self._outer_cutoffs)[:, None, None]
        for strip in tall.split(max(1, _MOST_VALUES // (small.shape[1] * width)), 2):
            probabilities = maps.resized(strip, (strip.shape[2], width))
            mask = self._maps.mask(probabilities)
            masks.append(mask[0].byte())
            outers.append(maps.reach(probabilities, mask)[0] >= cutoffs)
        return torch.cat(masks).numpy(), torch.cat(outers, 1).numpy()

    def _resized(self, small: Tensor) -> Tensor:
        return maps.resized(small, self.shape)
