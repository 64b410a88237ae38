"""Decode one mask file to a number for each pixel, before those are known as classes.

A pixel's code is its colour as 0xRRGGBB, which for grey repeats one byte. A grey value over 255 is
`DEEP` plus that value. So files of any mode agree, and a blend's code lies between its parts'.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from uqsweep.data.decoding.decode import deep_values, opened
from uqsweep.data.reading.files import is_dicom

GREY, DEEP = 0x010101, 1 << 24
WHITE = 255 * GREY


class MaskValues(NamedTuple):
    """One mask file."""

    codes: np.ndarray  # int32, height × width
    lossy: bool  # its format alters values
    turned: bool  # by its EXIF orientation


def read_mask(content: bytes) -> MaskValues:
    """Raises ValueError, or a codec's own error, for a file that cannot be a mask."""
    if is_dicom(content):
        raise ValueError("is DICOM; save it as PNG")
    file = opened(content)
    deep, turned = deep_values(file, content), _is_turned(file)
    lossy = (
        file.format in ("JPEG", "MPO", "AVIF")
        or "jpeg" in str(file.info.get("compression"))
        or (file.format == "WEBP" and b"VP8L" not in content[:64])
    )
    if deep is not None:
        if turned:
            raise ValueError("has over 8 bits and an EXIF orientation; save it upright")
        return MaskValues(_codes(deep), lossy, turned)
    return MaskValues(_codes(_values(ImageOps.exif_transpose(file))), lossy, turned)


def is_turned(content: bytes | np.ndarray) -> bool:
    """Whether an image is shown turned or mirrored, by its EXIF orientation."""
    return isinstance(content, bytes) and not is_dicom(content) and _is_turned(opened(content))


def channels(codes: np.ndarray | int) -> np.ndarray:
    """Red, green and blue along a new last axis."""
    codes = np.asarray(codes, np.int32)[..., None]
    return np.where(codes >= DEEP, codes - DEEP, (codes >> np.array([16, 8, 0], np.int32)) & 255)


def code_of(value: Sequence[int] | np.ndarray) -> int:
    """The code of a grey value or of a colour."""
    return int(_codes(np.array([[value]]))[0, 0])


def _is_turned(file: Image.Image) -> bool:
    # PNG's own method would decode the pixels.
    return Image.Image.getexif(file).get(ExifTags.Base.Orientation) in range(2, 9)


def _values(image: Image.Image) -> np.ndarray:
    if image.mode[0] in "IF" or image.mode == "L":
        return np.atleast_3d(np.asarray(image))
    colours = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if image.mode == "P":
        used = [index for _, index in image.getcolors() or []]
        # Programs renumber a palette in each file, so its colours count, unless it has none.
        if len(used) > len(colours.getcolors() or []) == 1:
            return np.atleast_3d(np.asarray(image))
        if len(used) > len(colours.getcolors() or []) and max(used) < 64:  # type: ignore[operator]
            raise ValueError("has a palette with one colour for several classes; save it as grey")
    return np.asarray(colours)


def _codes(values: np.ndarray) -> np.ndarray:
    """Of height × width × channels."""
    if not np.isfinite(values).all() or values.min() < 0 or values.max() >= DEEP:
        raise ValueError("holds negative, huge or missing values; save classes as 0, 1, 2, …")
    if values.dtype.kind == "f":
        are_shares = values.max() <= 1 and (values % 1).any()
        values = np.round(values * 255 if are_shares else values)
    values = values.astype(np.int32)
    if values.shape[2] in (2, 4):
        values = _without_alpha(values[:, :, :-1], values[:, :, -1:])
    if (values == values[:, :, :1]).all():
        grey = values[:, :, 0]
        return np.where(grey > 255, DEEP + grey, grey.clip(0, 255) * GREY)
    if values.max() > 255:
        values = values >> 8
    return values[:, :, 0] << 16 | values[:, :, 1] << 8 | values[:, :, 2]


def _without_alpha(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """What is transparent is background."""
    if alpha.min() == alpha.max():
        is_blank = not alpha.any() and (colour == colour[0, 0]).all()
        return colour * 0 if is_blank else colour
    visible = colour[alpha[:, :, 0] == alpha.max()].any(axis=1)
    if not visible.any():  # drawn in black, or in the alpha channel alone
        return alpha
    if not visible.all() and not alpha.min():
        raise ValueError("has both black and transparent areas; make its background only one")
    return np.round(colour * (alpha / alpha.max())).astype(np.int32)
