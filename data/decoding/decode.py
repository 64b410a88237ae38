"""Decode one image to 8-bit pixels."""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    TiffImageFile,
)

from uqsweep.data.decoding.intensity import check_dimensions, to_eight_bits
from uqsweep.data.decoding.resizing import resized
from uqsweep.data.digest import digest_bytes
from uqsweep.data.reading.files import is_dicom

# Raise this when an unchanged file decodes to other pixels. An exported model keeps decoding as
# the version that it was trained with.
DECODER_VERSION = 3
# Raise this when equal pixels resize differently. It is in every job's key.
RESIZE_VERSION = 1
THUMBNAIL_SIZE = 32
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2  # values of TIFF tags
# Pillow would otherwise try every decoder it has on the content, Ghostscript among them.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")


class Facts(NamedTuple):
    """Facts about the original image, which do not depend on the size it is decoded at."""

    content: str  # hash of its pixels
    channels: int
    width: int
    height: int
    storage: str  # file format and colour mode
    dicom_patient: str


class Decoded(NamedTuple):
    """One image, ready for the pixel array."""

    pixels: np.ndarray  # size × size × (1 or 3)
    thumbnail: np.ndarray  # grey, and made from the original
    facts: Facts


def decode(
    source: bytes | np.ndarray, size: int, version: int = DECODER_VERSION, resizing: str = ""
) -> Decoded:
    """Decode a file's content, or an array, to `size` × `size` pixels.

    `version` chooses an earlier `DECODER_VERSION`. Raises ValueError, or a codec's own error, for
    an image that cannot be used.
    """
    patient = ""
    if isinstance(source, np.ndarray):
        image, storage = _from_array(source, version), "array"
    elif is_dicom(source):
        from uqsweep.data.decoding.dicom import read_dicom

        pixels, patient = read_dicom(source, version)
        image, storage = _from_array(pixels, version), "DICOM"
    else:
        image, storage = _from_file(source, version)
    image = _grey_or_rgb(image)
    pixels = np.atleast_3d(np.asarray(resized(image, size, resizing)))
    thumbnail = image.convert("L").resize((THUMBNAIL_SIZE,) * 2, Image.Resampling.BOX)
    content = digest_bytes(f"{image.mode}{image.size}".encode() + image.tobytes())
    facts = Facts(content, pixels.shape[2], image.width, image.height, storage, patient)
    return Decoded(pixels, np.asarray(thumbnail), facts)


def _from_array(values: np.ndarray, version: int) -> Image.Image:
    check_dimensions(values.shape[1], values.shape[0])
    values = values[:, :, 0] if values.shape[2:] == (1,) else values
    return Image.fromarray(to_eight_bits(values, version))


def opened(content: bytes) -> ImageFile:
    """An image file, not yet decoded. Raises ValueError if it is none, or over the limits."""
    try:
        file = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("is damaged, or not PNG, JPEG, TIFF, BMP, WebP or DICOM") from None
    # Cameras save JPEGs with a preview frame, as MPO.
    check_dimensions(*file.size, 1 if file.format == "MPO" else getattr(file, "n_frames", 1))
    return file


def _from_file(content: bytes, version: int) -> tuple[Image.Image, str]:
    file = opened(content)
    storage = f"{file.format} {file.mode}"
    image: Image.Image = file
    if (deep := deep_values(file, content)) is not None:
        image = _from_array(deep[:, :, : 3 if deep.shape[2] > 2 else 1], version)
        if version > 1 and file.mode == "RGBA":
            spare_bits = max(0, int(deep.max()).bit_length() - 8)  # opaque is 4095 in 12 bits
            image.putalpha(Image.fromarray((deep[:, :, -1] >> spare_bits).astype(np.uint8)))
        if version > 1 and _tiff_tag(file, PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
            image = ImageOps.invert(image)
        image.getexif()[ExifTags.Base.Orientation] = file.getexif().get(ExifTags.Base.Orientation)
    image = ImageOps.exif_transpose(image)
    return _from_array(np.asarray(image), version) if image.mode[0] in "IF" else image, storage


def deep_values(file: ImageFile, content: bytes) -> np.ndarray | None:
    """Height × width × channels, of the deep images that Pillow would misread.

    It keeps only the high byte of colour, which leaves a 12-bit image black, and it mistakes the
    byte order or the planes of some TIFFs.
    """
    deep_png = file.format == "PNG" and file.mode[0] == "R" and ";16" in str(file.tile[0].args)
    deep_tiff = file.mode != "CMYK" and _tiff_tag(file, BITSPERSAMPLE) in (16, 32)
    if not (deep_png or deep_tiff):
        return None
    import imagecodecs

    values = np.asarray((imagecodecs.png_decode if deep_png else imagecodecs.tiff_decode)(content))
    in_planes = values.ndim == 3 and _tiff_tag(file, PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    return np.moveaxis(values, 0, 2) if in_planes else np.atleast_3d(values)


def _tiff_tag(file: ImageFile, tag: int) -> int:
    """Its first value, or -1."""
    return np.ravel(file.tag_v2.get(tag, -1))[0] if isinstance(file, TiffImageFile) else -1


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        # Mid-grey keeps both dark and light drawings visible.
        backdrop = Image.new("RGBA", image.size, (128, 128, 128, 255))
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    if image.mode == "L":
        return image
    image = image.convert("RGB")
    red, green, blue = image.split()
    return red if red.tobytes() == green.tobytes() == blue.tobytes() else image
