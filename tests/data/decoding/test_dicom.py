import io

import numpy as np
import pydicom
import pytest
from support.pictures import picture

from uqsweep.data.dataset import load_dataset
from uqsweep.data.decoding.decode import decode

RAMP = np.tile(np.arange(0, 4096, 64, dtype=np.uint16), (64, 1))


def dicom(pixels, kind="MONOCHROME2", **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(pixels, kind, 12 if pixels.dtype == np.uint16 else 8)
    file.update(tags)
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def first_row(content):
    return decode(content, 64).pixels[0, :, 0].astype(int)


def test_without_a_window_the_whole_range_is_kept_and_monochrome1_is_inverted():
    plain = first_row(dicom(RAMP))
    assert plain.tolist() == np.round(np.linspace(0, 255, 64)).tolist()
    assert first_row(dicom(RAMP, "MONOCHROME1")).tolist() == (255 - plain).tolist()


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_the_first_window_applies_after_rescaling_as_pydicom_defines_it(function):
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1024, "VOILUTFunction": function}
    content = dicom(RAMP, WindowCenter=[0, 900], WindowWidth=[1500, 10], **tags)
    file = pydicom.dcmread(io.BytesIO(content))
    windowed = pydicom.pixels.apply_voi_lut(RAMP[0] - 1024.0, file)
    assert first_row(content) == pytest.approx((windowed + 1024) / 4095 * 255, abs=0.51)


@pytest.mark.parametrize("tags", [{}, {"RescaleSlope": 1, "RescaleIntercept": 0}])
def test_an_8_bit_image_keeps_its_levels(tags):
    pixels = np.asarray(picture(0))
    assert np.array_equal(decode(dicom(pixels, **tags), 64).pixels[..., 0], pixels)


def test_colour_stays_colour_and_a_series_is_refused():
    colour = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    assert np.array_equal(decode(dicom(colour, "RGB"), 64).pixels, colour)
    with pytest.raises(ValueError, match="several frames"):
        decode(dicom(np.stack([RAMP, RAMP])), 64)


def test_files_without_a_suffix_are_found_and_grouped_by_patient(tmp_path):
    for number in range(48):
        file = tmp_path / "ab"[number // 24] / f"IM{number:04d}"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(dicom(np.asarray(picture(number)), PatientID=f"P{number // 4}"))
    (tmp_path / "a" / "LICENSE").write_text("not an image")
    table = load_dataset(str(tmp_path), 16).table
    assert table["group"].value_counts().tolist() == [4] * 12
    assert table.groupby("patient")["split"].nunique().tolist() == [1] * 12
