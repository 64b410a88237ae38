"""Small made-up images that differ from each other and can be classified."""

import io
import zlib

import numpy as np
from PIL import Image

CLASSES = ("ant", "bee", "cat")


def picture(seed, band=None, size=64):
    """Smooth random blotches, brighter in one of three horizontal bands."""
    coarse = np.random.default_rng(seed).uniform(30, 170, (12, 12))
    if band is not None:
        coarse[4 * band : 4 * band + 4] += 45
    return Image.fromarray(coarse.astype(np.uint8)).resize((size, size), Image.Resampling.BICUBIC)


def save(image, file, **options):
    """Save a Pillow image, making its folders first."""
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file, **options)


def write_class_folders(root, classes=CLASSES, count=40, seed=0, stem="picture"):
    """Write `count` distinct pictures for each class, and return `root`."""
    for band, name in enumerate(classes):
        for number in range(count):
            image = picture([seed, band, number], band % 3)
            save(image, root / name / f"{stem}-{number:03d}.png")
    return root


def outline(seed):
    """A mask: one white rectangle on black."""
    top, left = np.random.default_rng(seed).integers(4, 40, 2)
    values = np.zeros((64, 64), np.uint8)
    values[top : top + 16, left : left + 20] = 255
    return Image.fromarray(values)


def write_pictures(root, names, draw=picture):
    """Write a different picture under each of the relative paths, and return `root`."""
    for name in names:
        save(draw(zlib.crc32(name.encode())), root / name)
    return root


def write_table(file, header, rows, separator=","):
    """Write rows of cells, below `header` unless that is empty, and return the file."""
    lines = [header] * bool(header) + [separator.join(map(str, row)) for row in rows]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n", "utf-8")
    return file


def encoded(image):
    """A picture as the bytes of a PNG."""
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()
