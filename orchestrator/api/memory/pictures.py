"""Arrays, tensors and Pillow images as PNG files."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from uqsweep.data.decoding.decode import DECODER_VERSION
from uqsweep.data.decoding.intensity import check_dimensions, to_eight_bits
from uqsweep.data.errors import InputError

LEAST_SIDE = 4  # a shorter side is a colour axis
_OVERSHOOT = 0.25  # bicubic resizing takes an image a little beyond 0 and 1
_STANDARDISED = 50  # standardised pixels stay under this size; Hounsfield units go far beyond it


def as_array(values: Any) -> np.ndarray:
    """A NumPy array of an array, a list or a tensor on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    return np.asarray(values)


def pixels_of(image: Any, row: int) -> np.ndarray:
    """Height × width, with a last axis for colour. Channels may have come first, as in torch."""
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)  # as when its file is read
        if image.mode[0] not in "IF" and image.mode != "L":
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    values = as_array(image)
    if values.ndim == 3 and values.shape[0] in (1, 3, 4) and values.shape[0] < values.shape[2]:
        values = np.moveaxis(values, 0, 2)
    values = values[:, :, 0] if values.shape[2:] == (1,) else values
    flat = values.ndim == 2 or values.shape[2:] in ((3,), (4,))
    if not (flat and values.size and values.dtype.kind in "buif"):
        raise InputError(
            f"Image {row} is {values.dtype} of shape {values.shape}. An image is numbers in the "
            "shape (height, width), with a first or last axis of 3 for colour. Pass feature "
            "vectors as embeddings=. Volumes are not supported."
        )
    if min(values.shape[:2]) < LEAST_SIDE:
        raise InputError(
            f"Image {row} has the shape {values.shape}, which is too small. Put a single image in "
            "a list, since an array's first axis counts the images."
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"Image {row} holds NaN or infinity. Repair or remove it.")
    try:
        check_dimensions(values.shape[1], values.shape[0])
    except ValueError as error:
        raise InputError(f"Image {row}: {error}.") from None
    return values


@dataclass(frozen=True)
class Scale:
    """The range of a set's pixels. It is judged on the whole set, so a dark image stays dark."""

    low: float
    high: float  # infinite for deep images, each of which is stretched as its file would be
    white: float

    @classmethod
    def of(cls, images: Iterable[np.ndarray]) -> "Scale":
        """The scale that holds these images. Those of 8 bits fit any."""
        ranges = [
            (float(image.min()), float(image.max()), image.dtype.kind in "fb")
            for image in images
            if image.dtype != np.uint8
        ]
        lows, highs, fractional = zip(*ranges or [(0, 255, False)], strict=True)
        low, high = min(lows), max(highs)
        if any(fractional) and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
            return cls(-_OVERSHOOT, 1 + _OVERSHOOT, 1)
        if any(fractional) and -_STANDARDISED < low < 0 and high < _STANDARDISED:
            raise InputError(
                f"The pixels run from {low:.3g} to {high:.3g}, so they look standardised, and a "
                "model of them would misread plain images. Pass them from 0 to 1 or 0 to 255: "
                "remove Normalize from the transforms."
            )
        return cls(0, 255, 255) if low >= 0 and high <= 255 else cls(-np.inf, np.inf, np.inf)

    def png(self, values: np.ndarray, row: int) -> bytes:
        """One image as an uncompressed PNG file of 8 bits."""
        if self.white == np.inf:
            values = to_eight_bits(values, DECODER_VERSION)
        elif values.dtype != np.uint8:
            if values.min() < self.low or values.max() > self.high:
                raise InputError(
                    f"Image {row} runs from {values.min():g} to {values.max():g}, and most others "
                    f"from 0 to {self.white:g}. Give them all one scale."
                )
            scaled = values.astype(np.float32) * (255 / self.white)
            values = scaled.round().clip(0, 255).astype(np.uint8)
        Image.fromarray(values).save(file := io.BytesIO(), "PNG", compress_level=0)
        return file.getvalue()
