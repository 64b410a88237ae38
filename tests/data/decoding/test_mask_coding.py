"""However masks are written, they give the class indices that were drawn."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support.outlines import outlined

from uqsweep.data.decoding.mask_cache import on_grid
from uqsweep.data.decoding.mask_census import Census, counts_of
from uqsweep.data.decoding.mask_coding import coding_like, coding_of
from uqsweep.data.decoding.mask_values import read_mask
from uqsweep.data.errors import InputError
from uqsweep.data.masks import consensus

BLACK, WHITE, RED, GREEN, BLUE = [0, 0, 0], [255] * 3, [255, 0, 0], [0, 176, 0], [0, 0, 255]


def drawn(classes, count=6):
    return [outlined(seed, 64, classes, empty=seed == 0)[1][0] for seed in range(count)]


def painted(mask, values, dtype=np.uint8):
    return Image.fromarray(np.array(values, dtype)[mask].squeeze())


def read(images, form="PNG", known=None, **options):
    """The coding that is found, and the masks under it."""
    census, masks = Census(), []
    for number, image in enumerate(images):
        image.save(file := io.BytesIO(), form, **options)
        masks.append(mask := read_mask(file.getvalue()))
        census.add(f"{number}.png", counts_of(mask), mask.lossy)
    coding = coding_like(census, known) if known else coding_of(census)
    return coding, np.array([coding.indices(mask.codes) for mask in masks])


def refusal(images, *more, **options):
    with pytest.raises(InputError) as error:
        read(images, *more, **options)
    return str(error.value)


@pytest.mark.parametrize(
    ("values", "dtype", "form", "names"),
    [
        ([[0], [1]], np.uint8, "PNG", ["foreground"]),
        ([[0], [1]], np.float32, "TIFF", ["foreground"]),
        ([[0], [255]], np.uint8, "GIF", ["foreground"]),
        ([[255], [0]], np.uint8, "BMP", ["foreground"]),
        ([[0], [65535]], np.uint16, "PNG", ["foreground"]),
        ([[0], [1], [4]], np.uint16, "TIFF", ["1", "4"]),
        ([[0], [200], [500]], np.uint16, "PNG", ["200", "500"]),
        ([[2], [1], [3]], np.uint8, "PNG", ["1", "3"]),
        ([[0], [128], [255]], np.uint8, "PNG", ["128", "255"]),
        ([[255], [0], [128]], np.uint8, "PNG", ["0", "128"]),
        ([BLACK, GREEN, RED], np.uint8, "PNG", ["green", "red"]),
        ([WHITE, BLUE, RED], np.uint8, "GIF", ["blue", "red"]),
    ],
)
def test_exact_masks_keep_their_classes(values, dtype, form, names):
    masks = drawn(len(values) - 1)
    coding, found = read([painted(mask, values, dtype) for mask in masks], form)
    assert (coding.values, coding.names) == (values, names)
    assert np.array_equal(found, masks)
    assert bool(coding.cautions) == any(values[0])


@pytest.mark.parametrize(
    "values",
    [
        [[0, 0, 0, 255], [255, 255, 255, 255]],
        [[255, 255, 255, 0], [0, 0, 0, 255]],
        [[255, 255, 255, 0], [255, 255, 255, 255]],
        [[9, 9, 9, 0], [0, 176, 0, 128], [255, 0, 0, 128]],
        [[0, 0], [0, 255]],
    ],
)
def test_what_is_transparent_is_background(values):
    masks = drawn(len(values) - 1)
    assert np.array_equal(read([painted(mask, values) for mask in masks])[1], masks)


def test_a_palette_counts_by_its_colours_however_each_file_numbers_them():
    masks, images = drawn(2), []
    for seed, mask in enumerate(masks):
        order = np.random.default_rng(seed).permutation(3)
        images.append(image := painted(mask, order))
        image.putpalette(np.array([BLACK, GREEN, RED])[order.argsort()].ravel().tolist())
    assert np.array_equal(read(images)[1], masks)


def jpeg_of(image):
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


SOFTENED = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1.2)),
    "bilinear": lambda image: image.resize((128, 128), 2).resize((64, 64), 2),
    "lanczos": lambda image: image.resize((90, 90), 1).resize((64, 64), 1),
    "jpeg": lambda image: image,
    "once a jpeg": lambda image: Image.open(io.BytesIO(jpeg_of(image))),
}


@pytest.mark.parametrize("how", SOFTENED)
@pytest.mark.parametrize(
    "values", [[[0], [255]], [[255], [0]], [[0], [128], [255]], [BLACK, GREEN, RED]], ids=str
)
def test_soft_edges_are_no_classes(values, how):
    masks = np.array(drawn(len(values) - 1))
    images = [SOFTENED[how](painted(mask, values)) for mask in masks]
    coding, found = read(images, "JPEG" if how == "jpeg" else "PNG")
    off = {"jpeg": 8, "once a jpeg": 34}.get(how, 0)
    assert np.abs(np.subtract(coding.values, values)).max() <= off
    for index in range(1, len(values)):
        ours, theirs = found == index, masks == index
        assert 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) > 0.96


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_thin_soft_lines_are_one_class(form):
    lines = np.zeros((64, 64), np.uint8)
    lines[8:56:8, 4:60] = 255
    images = [Image.fromarray(lines).rotate(angle, 2) for angle in (0, 10, 33)]
    coding, found = read(images, form)
    assert coding.values == [[0], [255]]
    assert np.array_equal(found[0], lines > 0)


@pytest.mark.parametrize("values", [[[0], [1], [2]], [[0], [255], [128]], [BLACK, GREEN, RED]])
def test_a_class_of_two_pixels_in_one_file_is_kept(values):
    masks = drawn(1, 20)
    masks[13][1, 1:3] = 2
    coding, found = read([painted(mask, values) for mask in masks])
    assert np.array_equal(np.array(coding.values)[found], np.array(values)[np.array(masks)])


@pytest.mark.parametrize("other", [1, 254])
def test_files_of_0_255_and_of_another_binary_coding_mean_the_same(other):
    masks = drawn(1)
    coding, found = read([painted(m, [0, 255 if n % 2 else other]) for n, m in enumerate(masks)])
    assert coding.names == ["foreground"]
    assert np.array_equal(found, masks)


def test_255_beside_indices_is_background_with_a_warning_unless_it_outweighs_them():
    masks = np.array(drawn(3))
    coding, found = read([painted(mask, [0, 1, 2, 255]) for mask in masks])
    assert np.array_equal(found, masks % 3)
    assert "not labelled" in coding.cautions[0]
    assert "more pixels of 255" in refusal([painted(mask, [0, 255, 255, 1]) for mask in masks])


def test_what_cannot_be_masks_is_refused():
    assert "nothing to learn" in refusal([painted(mask, [0, 0]) for mask in drawn(1)])
    assert "as PNG" in refusal([painted(mask, [0, 1]) for mask in drawn(1)], "JPEG")
    with pytest.raises(ValueError, match="photograph"):
        read([Image.fromarray(outlined(0)[0])])
    assert "photographs" in refusal([Image.linear_gradient("L")], "JPEG")
    assert "Write all alike" in refusal([painted(mask, [0, 2, 254, 255]) for mask in drawn(3)])
    many = np.arange(100, dtype=np.uint8).reshape(10, 10).repeat(8, 0).repeat(8, 1)
    assert "limit is 63" in refusal([Image.fromarray(many)])


def test_other_data_is_read_with_a_known_coding():
    one, two = np.array(drawn(1)), np.array(drawn(2))
    red = [painted(mask, [BLACK, RED]) for mask in one]
    assert np.array_equal(read(red, known=[BLACK, GREEN, RED])[1], 2 * one)
    for own, known in ((1, 255), (255, 1), (255, 255)):
        images = [painted(mask, [0, own]) for mask in one]
        assert np.array_equal(read(images, known=[[0], [known]])[1], one)
        if own > 1:
            assert (read(images, "JPEG", [[0], [known]])[1] == one).mean() > 0.999
    assert "has the value 7" in refusal([painted(m, [0, 1, 7]) for m in two], known=[[0], [1], [2]])
    assert "Invert" in refusal([painted(mask, [255, 0]) for mask in one], known=[[0], [255]])
    assert "Invert" in refusal([painted(mask, [0, 1]) for mask in one], known=[[255], [0]])


@pytest.mark.parametrize("seed", range(10))
def test_resizing_takes_the_pixel_under_each_centre(seed):
    rng = np.random.default_rng(seed)
    mask, grid = rng.integers(0, 5, rng.integers(3, 40, 2)), rng.integers(3, 40, 2)
    found = on_grid(mask, tuple(grid))
    row, column = rng.integers(0, grid)
    under = ((np.array([row, column]) + 0.5) * mask.shape / grid).astype(int)
    assert found.shape == tuple(grid)
    assert found[row, column] == mask[tuple(under)]
    assert np.array_equal(on_grid(mask.repeat(3, 0).repeat(2, 1), mask.shape), mask)


@pytest.mark.parametrize("readers", range(1, 6))
def test_the_consensus_is_the_class_that_half_of_the_readers_give(readers):
    masks = np.random.default_rng(readers).integers(0, 4, (2, readers, 6, 7), np.uint8)
    votes = np.stack([(masks == index).sum(1) for index in (1, 2, 3)])
    expected = np.where(votes.max(0) >= readers / 2, votes.argmax(0) + 1, 0)
    assert np.array_equal(consensus(masks, 3), expected)
