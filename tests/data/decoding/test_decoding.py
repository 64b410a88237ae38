import io
import os

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support.pictures import picture, save, write_class_folders

from uqsweep.data.dataset import load_dataset
from uqsweep.data.decoding.corruptions import STRENGTHS, corrupted
from uqsweep.data.decoding.decode import decode
from uqsweep.data.errors import InputError

COLOUR = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
DEEP = COLOUR * np.uint16(16)


def tiff(values, **options):
    return bytes(imagecodecs.tiff_encode(values.copy(), **options))  # it may swap bytes in place


def decoded(image, file, **options):
    image.save(file, **options)
    return decode(file.read_bytes(), 64)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "png"), ("RGB", "bmp"), ("RGBA", "webp"), ("LA", "png"), ("CMYK", "tif")],
)
def test_equal_pixels_decode_equally_in_any_lossless_format(tmp_path, mode, suffix):
    result = decoded(picture(0).convert(mode), tmp_path / f"a.{suffix}", lossless=True)
    assert np.array_equal(result.pixels[:, :, 0], picture(0))
    assert result.pixels.shape == (64, 64, 1)
    assert result.facts.content == decode(np.asarray(picture(0)), 64).facts.content


@pytest.mark.parametrize("top", [4095, 65535])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_deep_images_keep_their_contrast(tmp_path, top, suffix):
    ramp = np.tile(np.linspace(0, 1, 64), (64, 1))
    result = decoded(Image.fromarray((ramp * top).astype(np.uint16)), tmp_path / f"a.{suffix}")
    assert np.abs(result.pixels[:, :, 0] - ramp * 255).max() < 1


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("widen", [np.uint8(1), np.uint16(257)])
def test_exif_rotation_is_applied(tmp_path, suffix, widen):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = Image.fromarray(np.asarray(picture(0).rotate(90)) * widen)
    result = decoded(turned, tmp_path / f"a.{suffix}", exif=exif)
    assert np.array_equal(result.pixels[:, :, 0], picture(0))


def test_one_colour_image_makes_the_array_colour_and_leaves_grey_ones_equal(tmp_path):
    write_class_folders(tmp_path, count=6)
    grey = np.load(load_dataset(str(tmp_path), 16).pixels_file)
    save(Image.new("RGB", (30, 20), (200, 10, 30)), tmp_path / "cat" / "z.png")
    mixed = np.load(load_dataset(str(tmp_path), 16).pixels_file)
    assert grey.shape == (18, 16, 16, 1)
    assert np.array_equal(mixed[:-1], grey.repeat(3, axis=3))
    assert mixed[-1, 0, 0].tolist() == [200, 10, 30]


def test_the_cache_is_reused_until_an_image_is_edited_added_or_relabelled(tmp_path):
    write_class_folders(tmp_path, count=7)
    file = tmp_path / "ant" / "picture-000.png"
    seen = [load_dataset(str(tmp_path), 16)]
    written = seen[0].pixels_file.stat().st_mtime_ns
    assert load_dataset(str(tmp_path), 16).pixels_file.stat().st_mtime_ns == written

    before = file.stat()
    picture(99).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    seen.append(load_dataset(str(tmp_path), 16))
    picture(98).save(tmp_path / "ant" / "new.png")
    seen.append(load_dataset(str(tmp_path), 16))
    (tmp_path / "ant" / "new.png").rename(tmp_path / "bee" / "new.png")
    seen.append(load_dataset(str(tmp_path), 16))
    assert len({dataset.fingerprint for dataset in seen}) == 4


def test_unreadable_images_are_listed_together(tmp_path):
    write_class_folders(tmp_path, count=6)
    whole = (tmp_path / "ant" / "picture-000.png").read_bytes()
    (tmp_path / "ant" / "cut.png").write_bytes(whole[:200])
    (tmp_path / "bee" / "empty.jpg").write_bytes(b"")
    with pytest.raises(InputError, match=r"ant/cut.png(?s:.*)bee/empty.jpg"):
        load_dataset(str(tmp_path), 16)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_a_12_bit_colour_image_keeps_its_contrast(encode):
    assert np.array_equal(decode(bytes(encode(DEEP)), 64).pixels, COLOUR)


@pytest.mark.parametrize("compression", [None, "deflate"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (DEEP[..., 0], {}, COLOUR[..., :1]),
        (DEEP[..., 0].astype(np.int16) - 1000, {}, COLOUR[..., :1]),
        (DEEP[..., 0].astype(np.float32), {}, COLOUR[..., :1]),
        (DEEP.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}, COLOUR),
    ],
)
def test_a_deep_tiff_decodes_equally_in_any_layout(
    values, options, expected, byteorder, compression
):
    content = tiff(values, byteorder=byteorder, compression=compression, **options)
    assert np.array_equal(decode(content, 64).pixels, expected)


def test_a_deep_tiff_whose_zero_is_white_is_inverted_as_an_8_bit_one_is():
    for values in (255 - COLOUR[..., 0], 4095 - DEEP[..., 0]):
        found = decode(tiff(values, photometric="miniswhite"), 64).pixels
        assert np.array_equal(found, COLOUR[..., :1])


def test_a_cut_or_damaged_deep_tiff_is_unreadable():
    Image.fromarray(DEEP[..., 0]).save(plain := io.BytesIO(), "TIFF")
    packed = tiff(DEEP[..., 0], compression="deflate")
    for content in (plain.getvalue()[:-2000], packed[:500] + bytes(500) + packed[1000:]):
        with pytest.raises(imagecodecs.TiffError):
            decode(content, 64)


@pytest.mark.parametrize("widen", [np.uint16(16), np.uint16(257)])
def test_deep_transparency_decodes_as_8_bit_transparency_does(widen):
    rgba = np.dstack([COLOUR, picture(0)])
    shallow, deep = (bytes(imagecodecs.png_encode(a)) for a in (rgba, rgba * widen))
    assert np.array_equal(decode(deep, 64).pixels, decode(shallow, 64).pixels)


@pytest.mark.parametrize("stuck", [0, 65535])
def test_a_hot_or_dead_pixel_does_not_flatten_the_rest(stuck):
    ramp = np.tile(np.linspace(0, 255, 64).round(), (64, 1))
    values = (30_000 + 16 * ramp).astype(np.uint16)
    values[0, 30] = stuck
    assert np.array_equal(decode(values, 64).pixels[1:, :, 0], ramp[1:])


def test_a_thin_bright_line_is_not_taken_for_hot_pixels():
    values = DEEP[..., 0].copy()
    np.fill_diagonal(values, np.linspace(30_000, 60_000, 64))
    line = decode(values, 64).pixels[..., 0].diagonal()
    assert line == pytest.approx(np.linspace(127.5, 255, 64), abs=1)


def test_an_image_over_the_limit_is_refused_from_its_header():
    Image.new("1", (9000, 9000)).save(content := io.BytesIO(), "PNG")
    with pytest.raises(ValueError, match="over the limit of 80,000,000 pixels"):
        decode(content.getvalue()[:200], 64)


@pytest.mark.parametrize("kind", STRENGTHS)
def test_shifts_grow_with_their_strength_and_repeat_exactly(kind):
    pixels = decode(np.asarray(picture(0)), 64).pixels
    changes = [
        np.abs(corrupted(pixels, f"{kind}-{n}") - pixels.astype(int)).mean() for n in (1, 2, 3)
    ]
    assert 0 < changes[0] < changes[1] < changes[2]
    as_colour = corrupted(pixels.repeat(3, axis=2), f"{kind}-2")
    assert np.array_equal(as_colour, corrupted(pixels, f"{kind}-2").repeat(3, axis=2))
