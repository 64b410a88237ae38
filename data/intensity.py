"""What every decoder does to raw pixels."""

import numpy as np

MAX_PIXELS = 80_000_000


def check_dimensions(width: int, height: int, frames: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels; shrink it")
    if frames > 1:
        raise ValueError("holds several frames; save each as a file of its own")


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Spread a deep image's own range over 8 bits, where Pillow would clip it to white."""
    if values.dtype == np.uint8:
        return values
    values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise ValueError("holds values that are not finite")
    span = float(np.ptp(values)) or 1.0
    return np.round((values - values.min()) * (255 / span)).astype(np.uint8)
