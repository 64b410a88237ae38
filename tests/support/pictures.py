"""Small made-up images that differ from each other and can be classified."""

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
