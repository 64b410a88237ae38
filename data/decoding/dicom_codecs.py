"""A pydicom plugin that decompresses with imagecodecs what pydicom and Pillow alone cannot."""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)
_SYNTAXES = (*_JPEG, *uid.JPEGLSTransferSyntaxes, *_JPEG_2000)


def register() -> None:
    """Add this plugin to pydicom, which tries it after its own."""
    for syntax in _SYNTAXES:
        get_decoder(syntax).add_plugin("uqsweep", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    """Whether this plugin decodes a transfer syntax. pydicom requires this function."""
    return syntax in _SYNTAXES


def decode_frame(content: bytes, runner: DecodeRunner) -> bytes:
    """One frame's values, pixel by pixel. pydicom then corrects signs and converts colours."""
    if runner.transfer_syntax in _JPEG:
        # With equal colour spaces in and out, the codec converts nothing.
        space = None if runner.samples_per_pixel == 1 else "RGB"
        values = imagecodecs.jpeg8_decode(content, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in _JPEG_2000:
        values = imagecodecs.jpeg2k_decode(content)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # the codec undoes these
            runner.set_option("photometric_interpretation", "RGB")
    else:
        values = imagecodecs.jpegls_decode(content)
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    return values.tobytes()
