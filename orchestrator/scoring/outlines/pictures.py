"""One image's masks and uncertainty as a small PNG, which a prediction table holds."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

_LEVELS = 63  # of the root of an entropy, so that a faint epistemic part keeps some


class Picture(NamedTuple):
    """Four maps at the model's size: two of class numbers, and two of entropies in nats."""

    truth: np.ndarray
    prediction: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray

    def png(self, classes: int) -> bytes:
        """The four side by side, in grey. `classes` leaves out the background."""
        levels = (_LEVELS * np.sqrt(e.clip(0) / math.log(classes + 1)) for e in self[2:])
        strip = np.hstack([*self[:2], *map(np.round, levels)]).astype(np.uint8)
        Image.fromarray(strip).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    @classmethod
    def of(cls, png: bytes, classes: int) -> "Picture":
        """The maps that `png` stored."""
        truth, prediction, *levels = np.hsplit(np.asarray(Image.open(io.BytesIO(png))), 4)
        return cls(truth, prediction, *((e / _LEVELS) ** 2 * math.log(classes + 1) for e in levels))
