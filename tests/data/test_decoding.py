import io
import os

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support.pictures import picture, save, write_class_folders

from uqsweep.data.dataset import load_dataset
from uqsweep.data.decode import decode
from uqsweep.data.errors import InputError
from uqsweep.data.shifts import STRENGTHS, shifted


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


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    result = decoded(picture(0).rotate(90), tmp_path / "a.png", exif=exif)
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
    colour = np.random.default_rng(0).integers(256, size=(64, 64, 3))
    found = decode(bytes(encode((colour * 16).astype(np.uint16))), 64).pixels
    assert np.array_equal(found, colour)


def test_an_image_over_the_limit_is_refused_from_its_header():
    Image.new("1", (9000, 9000)).save(content := io.BytesIO(), "PNG")
    with pytest.raises(ValueError, match="over the limit of 80,000,000 pixels"):
        decode(content.getvalue()[:200], 64)


@pytest.mark.parametrize("kind", STRENGTHS)
def test_shifts_grow_with_their_strength_and_repeat_exactly(kind):
    pixels = decode(np.asarray(picture(0)), 64).pixels
    changes = [
        np.abs(shifted(pixels, f"{kind}-{n}") - pixels.astype(int)).mean() for n in (1, 2, 3)
    ]
    assert 0 < changes[0] < changes[1] < changes[2]
    as_colour = shifted(pixels.repeat(3, axis=2), f"{kind}-2")
    assert np.array_equal(as_colour, shifted(pixels, f"{kind}-2").repeat(3, axis=2))
