"""A draw: one model out of the many that a method averages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from uqsweep.methods.networks.targets import Target


class Diverged(Exception):
    """The numbers blew up. Trying again with the same settings would not help."""


class Draw(NamedTuple):
    """One member of a model average."""

    # Deterministic: images (batch × channels × size × size, in [0, 1]) to log-probabilities,
    # or for other kinds of label to what `Target.finish` gives.
    log_probabilities: Callable[[Tensor], Tensor]
    weight: float = 1.0  # relative to the other draws
    chain: int | None = None  # set by samplers, for their diagnostics
    # A first stage whose output `log_probabilities` takes in place of the images. Consecutive
    # draws that hold the same one run as a batch, so asking for a later draw must not change them.
    shared: Callable[[Tensor], Tensor] | None = None
    # In segmentation: it is a draw of what a reader might mark, so its spread is aleatoric.
    of_noise: bool = False


@dataclass(frozen=True)
class Prediction:
    """A method's model average on some images."""

    arrays: dict[str, np.ndarray]  # by image; see the target's `summary`
    draws: int
    # What `Target.monitored` gives for a sampler: chains × draws × some of the images.
    traces: np.ndarray | None = None
    # In segmentation, some draws' own masks: images × draws × size × size.
    outlines: np.ndarray | None = None

    @property
    def probabilities(self) -> np.ndarray:
        """Images × classes, or images × labels."""
        return self.arrays["probabilities"]

    @property
    def aleatoric(self) -> np.ndarray:
        """The draws' mean entropy in nats, or for a number their mean variance."""
        return self.arrays["aleatoric"]


def checked(draw: Draw, finished: Tensor, images: int, target: Target) -> Tensor:
    """What a draw gave for this many images, once it is known to be in the target's form."""
    if finished.ndim != 2 + 2 * target.per_pixel or len(finished) != images or draw.weight < 0:
        raise ValueError("a draw must give one row an image, and have no negative weight")
    if not finished.max() < np.inf:
        raise Diverged("a draw's outputs are not numbers")
    target.check(finished)
    return finished
