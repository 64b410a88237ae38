"""DICOM pixels as a viewer would show them."""

import io
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing

from uqsweep.data.decoding import dicom_codecs
from uqsweep.data.decoding.intensity import check_dimensions, to_eight_bits

dicom_codecs.register()


def read_dicom(content: bytes, version: int) -> tuple[np.ndarray, str]:
    """The 8-bit pixels of a DICOM file, as decoder `version` reads them, and its patient ID."""
    file = _parsed(content)
    if "Rows" not in file:
        raise ValueError("is a DICOM file with no image")
    check_dimensions(file.Columns, file.Rows, int(file.get("NumberOfFrames") or 1))
    pixels, kind = file.pixel_array, file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, file)
    elif kind.startswith("MONOCHROME"):
        pixels = _grey(pixels, file, version)
    return to_eight_bits(pixels, version), str(file.get("PatientID", "")).strip()


def _parsed(content: bytes) -> pydicom.Dataset:
    file = pydicom.dcmread(io.BytesIO(content), force=True)
    if "TransferSyntaxUID" not in file.file_meta:  # no header, so pydicom worked out the encoding
        implicit, little_endian = file.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return file


def _grey(stored: np.ndarray, file: Any, version: int) -> np.ndarray:
    """Rescale, window and invert (DICOM PS3.3 C.11), and make the padding black."""
    inverted = file.PhotometricInterpretation == "MONOCHROME1"
    padding = np.zeros(stored.shape, bool)
    if version > 2:
        _lift_frame_tags(file)
        inverted |= file.get("PresentationLUTShape") == "INVERSE"
        padding = _padding(stored, file)
        if padding.any() and not padding.all():  # keep it out of the range that is stretched
            stored = np.where(padding, stored[~padding].min(), stored)
    rescaled = apply_modality_lut(stored, file)
    # A rescaling that changes nothing must not make an 8-bit image look deep.
    unchanged = version > 1 and np.array_equal(rescaled, stored)
    shown = to_eight_bits(_windowed(stored if unchanged else rescaled, file, version), version)
    return np.where(padding, np.uint8(0), 255 - shown if inverted else shown)


def _lift_frame_tags(file: Any) -> None:
    """Enhanced DICOM keeps its rescaling and window in sequences, where pydicom does not look."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (file.get(groups) or [])[:1]:
            for macro in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for tags in (group.get(macro) or [])[:1]:
                    file.update(tags)


def _padding(stored: np.ndarray, file: Any) -> np.ndarray:
    """The pixels outside the scanned area (DICOM PS3.3 C.7.5.1.1.2)."""
    limits = [file.get(tag) for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if limits[0] is None:
        return np.zeros(stored.shape, bool)
    # Scanners often write a negative value as an unsigned one, with the same bits.
    ends = np.array([limit for limit in limits if limit is not None]).astype(np.uint16)
    ends = ends.view(np.int16) if stored.dtype.kind == "i" else ends
    return (stored >= ends.min()) & (stored <= ends.max())


def _windowed(values: np.ndarray, file: Any, version: int) -> np.ndarray:
    """The first lookup table or window, onto 0 to 255. Without either, the values as they are."""
    if file.get("VOILUTSequence"):
        table = file.VOILUTSequence[0]
        count, first, bits = table.LUTDescriptor
        if version > 2:
            # pydicom indexes the table in the type of its entries, where a large value wraps round.
            values = np.minimum(values.astype(int), first + (count or 2**16) - 1)
            table.LUTDescriptor = [count, first, 16]
        shown = 255 * (apply_voi(values.astype(int), file) / (2**bits - 1))
    elif file.get("WindowWidth") and file.get("WindowCenter") is not None:
        # pydicom windows onto the range of the file's own bits, so describe an 8-bit file to it.
        window = pydicom.Dataset()
        window.PhotometricInterpretation = "MONOCHROME2"
        window.BitsStored, window.PixelRepresentation = 8, 0
        window.VOILUTFunction = file.get("VOILUTFunction") or "LINEAR"
        window.WindowCenter, window.WindowWidth = file.WindowCenter, file.WindowWidth
        if window.VOILUTFunction == "LINEAR" and np.ravel(file.WindowWidth)[0] < 1:
            window.WindowWidth = 1  # the least that the standard allows
        with np.errstate(over="ignore"):  # a sigmoid's far tail
            shown = apply_windowing(values, window)
    else:
        return values
    return np.round(shown.clip(0, 255)).astype(np.uint8)
