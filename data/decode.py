"""One image file to 8-bit pixels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from uqsweep.data.digest import digest_bytes

MAX_PIXELS = 80_000_000
THUMBNAIL_SIZE = 32


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # size × size × (1 or 3)
    thumbnail: np.ndarray  # grey, made from the original so that it does not depend on the size
    content: str  # hash of the original's pixels
    width: int
    height: int


def decode(image: Image.Image, size: int) -> Decoded:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(
            f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels; shrink it"
        )
    # Cameras save JPEGs with a preview frame, as MPO.
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise ValueError("holds several frames; save each as a file of its own")
    image = _grey_or_rgb(ImageOps.exif_transpose(image))
    thumbnail = image.convert("L").resize((THUMBNAIL_SIZE,) * 2, Image.Resampling.BOX)
    return Decoded(
        pixels=np.atleast_3d(np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))),
        thumbnail=np.asarray(thumbnail),
        content=digest_bytes(f"{image.mode}{image.size}".encode() + image.tobytes()),
        width=image.width,
        height=image.height,
    )


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_stretched(np.asarray(image, dtype=np.float32)))
    if image.has_transparency_data:
        # Mid-grey keeps both dark and light drawings visible.
        backdrop = Image.new("RGBA", image.size, (128, 128, 128, 255))
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    if image.mode == "L":
        return image
    image = image.convert("RGB")
    red, green, blue = image.split()
    return red if red.tobytes() == green.tobytes() == blue.tobytes() else image


def _stretched(values: np.ndarray) -> np.ndarray:
    """Spread a deep image's own range over 8 bits, where Pillow would clip it to white."""
    if not np.isfinite(values).all():
        raise ValueError("holds values that are not finite")
    span = float(np.ptp(values)) or 1.0
    return np.round((values - values.min()) * (255 / span)).astype(np.uint8)
