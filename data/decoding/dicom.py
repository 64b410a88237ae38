"""DICOM pixels as a viewer would show them."""

import io
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi

from uqsweep.data.decoding.intensity import check_dimensions, to_eight_bits


def read_dicom(content: bytes, version: int) -> tuple[np.ndarray, str]:
    """The 8-bit pixels of a DICOM file, as decoder `version` reads them, and its patient ID."""
    file = pydicom.dcmread(io.BytesIO(content))
    if "Rows" not in file:
        raise ValueError("is a DICOM file with no image")
    check_dimensions(file.Columns, file.Rows, int(file.get("NumberOfFrames") or 1))
    pixels, kind = file.pixel_array, file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, file)
    elif kind.startswith("MONOCHROME"):
        rescaled = apply_modality_lut(pixels, file)
        # A rescaling that changes nothing must not make an 8-bit image look deep.
        unchanged = version > 1 and np.array_equal(rescaled, pixels)
        pixels = _windowed(pixels if unchanged else rescaled, file)
    pixels = to_eight_bits(pixels, version)
    return 255 - pixels if kind == "MONOCHROME1" else pixels, str(file.get("PatientID", "")).strip()


def _windowed(values: np.ndarray, file: Any) -> np.ndarray:
    """The value-of-interest transform (DICOM PS3.3 C.11.2), onto 0 to 255."""
    if file.get("VOILUTSequence"):
        shown = apply_voi(values.astype(int), file) / (
            2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1
        )
    elif file.get("WindowWidth") and file.get("WindowCenter") is not None:
        centre, width = (float(np.ravel(v)[0]) for v in (file.WindowCenter, file.WindowWidth))
        function = file.get("VOILUTFunction") or "LINEAR"
        if function == "LINEAR":
            centre, width = centre - 0.5, max(width - 1, 1e-6)
        position = (values - centre) / width
        shown = (1 + np.tanh(2 * position)) / 2 if function == "SIGMOID" else position + 0.5
    else:
        return values
    return np.round(255 * shown.clip(0, 1)).astype(np.uint8)
