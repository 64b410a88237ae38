import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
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


@pytest.mark.parametrize("implicit", [True, False])
def test_files_with_no_preamble_and_no_suffix_are_read(tmp_path, implicit):
    for number in range(12):
        file = pydicom.dcmread(io.BytesIO(dicom(np.asarray(picture(number)))))
        del file.file_meta
        file.preamble = None
        (folder := tmp_path / "ab"[number // 6]).mkdir(exist_ok=True)
        pydicom.dcmwrite(folder / f"IM{number:02d}", file, implicit_vr=implicit, little_endian=True)
    pixels = np.load(load_dataset(str(tmp_path), 64).pixels_file)
    assert np.array_equal(pixels[..., 0], [picture(number) for number in range(12)])


def lossless_jpeg(values):
    return imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12)


@pytest.mark.parametrize(
    ("syntax", "encode", "error"),
    [
        (uid.JPEGLosslessSV1, lossless_jpeg, 0),
        (uid.JPEGLossless, lossless_jpeg, 0),
        (uid.JPEGExtended12Bit, lambda a: imagecodecs.jpeg8_encode(a, 100, bitspersample=12), 1),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 0),
        (uid.JPEG2000Lossless, lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k"), 0),
        (uid.HTJ2KLossless, lambda a: imagecodecs.htj2k_encode(a, reversible=True), 0),
    ],
)
def test_compressed_pixels_decode_as_plain_ones_do(syntax, encode, error):
    file = pydicom.dcmread(io.BytesIO(dicom(RAMP)))
    file.file_meta.TransferSyntaxUID = syntax
    file.PixelData = pydicom.encaps.encapsulate([bytes(encode(RAMP))])
    file["PixelData"].VR = "OB"
    file.save_as(content := io.BytesIO())
    assert np.abs(first_row(content.getvalue()) - first_row(dicom(RAMP))).max() <= error


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("MR_small_jpeg_ls_lossless", "MR_small"),
        ("MR_small_jp2klossless", "MR_small"),
        ("MR_small_RLE", "MR_small"),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle"),
    ],
)
def test_pydicoms_own_compressed_samples_equal_their_twins(name, twin):
    folder = Path(pydicom.__file__).parent / "data" / "test_files"
    found, expected = (decode((folder / f"{n}.dcm").read_bytes(), 64) for n in (name, twin))
    assert found.facts.content == expected.facts.content


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_and_takes_no_grey_levels_but_earlier_models_read_it_as_before(kind):
    padded = RAMP // 8
    padded[32:] = 4000 + np.arange(64)
    file = pydicom.dcmread(io.BytesIO(dicom(padded, kind)))
    file.add_new("PixelPaddingValue", "US", 4063)
    file.add_new("PixelPaddingRangeLimit", "US", 4000)
    file.save_as(content := io.BytesIO())
    assert first_row(content.getvalue()).tolist() == first_row(dicom(RAMP, kind)).tolist()
    assert decode(content.getvalue(), 64).pixels[32:].max() == 0
    assert decode(content.getvalue(), 64, 2).facts == decode(dicom(padded, kind), 64).facts


def test_a_lookup_table_and_an_enhanced_files_window_are_applied():
    table, window, group = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 8])
    table.add_new("LUTData", "US", [255 - value // 16 for value in range(4096)])
    assert first_row(dicom(RAMP, VOILUTSequence=[table])).tolist() == list(range(255, 0, -4))
    window.WindowCenter, window.WindowWidth = 500, 400
    group.FrameVOILUTSequence = [window]
    enhanced = first_row(dicom(RAMP, SharedFunctionalGroupsSequence=[group]))
    assert enhanced.tolist() == first_row(dicom(RAMP, WindowCenter=500, WindowWidth=400)).tolist()
