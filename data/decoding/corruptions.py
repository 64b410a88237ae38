"""Corruptions of decoded images, at three strengths each."""

import io

import numpy as np
from PIL import Image, ImageFilter

from uqsweep.data.digest import digest_bytes

STRENGTHS = {
    "noise": (5, 12, 25),  # standard deviation, in grey levels
    "blur": (0.008, 0.016, 0.032),  # standard deviation, as a share of the side
    "contrast": (0.7, 0.45, 0.25),  # factor
    "jpeg": (50, 20, 8),  # quality
}
CORRUPTIONS = [f"{kind}-{level}" for kind in STRENGTHS for level in (1, 2, 3)]


def corrupted(pixels: np.ndarray, corruption: str) -> np.ndarray:
    """One uint8 image, size × size × channels, under a corruption such as `blur-2`."""
    kind, _, level = corruption.partition("-")
    strength = STRENGTHS[kind][int(level) - 1]
    grey = (pixels == pixels[:, :, :1]).all()
    values = pixels[:, :, 0] if grey else pixels
    if kind == "noise":
        # Seeded by the image, so that every method meets the same noise.
        source = np.random.default_rng(int(digest_bytes(values.tobytes()), 16))
        values = values + source.normal(0, strength, values.shape)
    elif kind == "contrast":
        values = values.mean() + strength * (values - values.mean())
    elif kind == "blur":
        blur = ImageFilter.GaussianBlur(strength * len(values))
        values = np.asarray(Image.fromarray(values).filter(blur))
    else:
        file = io.BytesIO()
        Image.fromarray(values).save(file, "JPEG", quality=strength)
        values = np.asarray(Image.open(file))
    return np.broadcast_to(np.atleast_3d(values.round().clip(0, 255)), pixels.shape).astype(
        np.uint8
    )
