"""One image to 8-bit pixels."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from uqsweep.data.digest import digest_bytes
from uqsweep.data.files import is_dicom
from uqsweep.data.intensity import check_dimensions, to_eight_bits

THUMBNAIL_SIZE = 32
# Pillow would otherwise try every decoder it has on the content, Ghostscript among them.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000", "AVIF")


class Facts(NamedTuple):
    """About the original, whatever size it is decoded at."""

    content: str  # hash of its pixels
    channels: int
    width: int
    height: int
    storage: str  # file format and colour mode
    dicom_patient: str


class Decoded(NamedTuple):
    pixels: np.ndarray  # size × size × (1 or 3)
    thumbnail: np.ndarray  # grey, and made from the original
    facts: Facts


def decode(source: bytes | np.ndarray, size: int) -> Decoded:
    patient = ""
    if isinstance(source, np.ndarray):
        image, storage = _from_array(source), "array"
    elif is_dicom(source):
        from uqsweep.data.dicom import read_dicom

        pixels, patient = read_dicom(source)
        image, storage = _from_array(pixels), "DICOM"
    else:
        image, storage = _from_file(source)
    image = _grey_or_rgb(image)
    pixels = np.atleast_3d(np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)))
    thumbnail = image.convert("L").resize((THUMBNAIL_SIZE,) * 2, Image.Resampling.BOX)
    content = digest_bytes(f"{image.mode}{image.size}".encode() + image.tobytes())
    facts = Facts(content, pixels.shape[2], image.width, image.height, storage, patient)
    return Decoded(pixels, np.asarray(thumbnail), facts)


def _from_array(values: np.ndarray) -> Image.Image:
    check_dimensions(values.shape[1], values.shape[0])
    return Image.fromarray(to_eight_bits(values[:, :, 0] if values.shape[2:] == (1,) else values))


def _from_file(content: bytes) -> tuple[Image.Image, str]:
    try:
        file = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("is damaged, or not PNG, JPEG, TIFF, BMP, WebP or DICOM") from None
    # Cameras save JPEGs with a preview frame, as MPO.
    check_dimensions(*file.size, 1 if file.format == "MPO" else getattr(file, "n_frames", 1))
    storage = f"{file.format} {file.mode}"
    image: Image.Image = file
    if (
        file.mode.startswith("RGB")
        and file.format in ("PNG", "TIFF")
        and ";16" in str(file.tile[0].args)
    ):
        import imagecodecs  # Pillow keeps only the high byte, which leaves a 12-bit image black

        read = imagecodecs.png_decode if file.format == "PNG" else imagecodecs.tiff_decode
        deep = np.asarray(read(content))
        image = _from_array(deep[:, :, : 3 if deep.shape[2] > 2 else 1])
        image.info["exif"] = file.getexif().tobytes()
    image = ImageOps.exif_transpose(image)
    return _from_array(np.asarray(image)) if image.mode[0] in "IF" else image, storage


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
