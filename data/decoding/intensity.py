"""Size limits and the conversion to 8 bits, which every decoder shares."""

import numpy as np

from uqsweep.data.reading.listing import MAX_PIXELS


def check_dimensions(width: int, height: int, frames: int = 1) -> None:
    """Raise ValueError for an image that is too large or has several frames."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels; shrink it")
    if frames > 1:
        raise ValueError("holds several frames; save each as a file of its own")


def to_eight_bits(values: np.ndarray, version: int) -> np.ndarray:
    """Stretch the range of an image of more than 8 bits over 0 to 255. Pillow would clip it."""
    if values.dtype == np.uint8:
        return values
    if version > 1 and values.dtype.kind in "ui" and values.itemsize > 1:
        narrow = (values // 257).astype(np.uint8)
        if np.array_equal(narrow * np.uint16(257), values):  # an 8-bit picture, saved with 16
            return narrow
    values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise ValueError("holds values that are not finite")
    if version > 1:
        low, high = _range_of_neighbours(values)
        if 0 < high - low < np.ptp(values) / 2:  # a hot or dead pixel would take most grey levels
            values = values.clip(low, high)
    span = float(np.ptp(values)) or 1.0
    return np.round((values - values.min()) * (255 / span)).astype(np.uint8)


def _range_of_neighbours(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest levels that two touching pixels both reach."""
    touching = [
        (values[1:], values[:-1]),
        (values[:, 1:], values[:, :-1]),
        (values[1:, 1:], values[:-1, :-1]),
        (values[1:, :-1], values[:-1, 1:]),
    ]
    return (
        min(np.maximum(a, b).min(initial=np.inf) for a, b in touching),
        max(np.minimum(a, b).max(initial=-np.inf) for a, b in touching),
    )
