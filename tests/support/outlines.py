"""A tiny made-up segmentation set: noisy discs, whose brightness gives their class."""

import numpy as np
from PIL import Image

from support.pictures import save, write_table


def outlined(seed, size=32, classes=1, readers=1, empty=False):
    """A uint8 image, and its masks as readers × height × width of class indices.

    `size` is a side, or the height and the width. Each reader draws the discs a little larger.
    """
    rng = np.random.default_rng(seed)
    shape = (size, size) if isinstance(size, int) else size
    rows, columns = np.indices(shape)
    image, masks = np.full(shape, 40.0), np.zeros((readers, *shape), np.uint8)
    for index in range(1, 1 + classes * (not empty)):
        row, column = rng.uniform(0.2, 0.8, 2) * shape
        distance = np.hypot(rows - row, columns - column)
        radius = rng.uniform(0.14, 0.24) * min(shape)
        image[distance <= radius] = 60 + 170 * index / classes
        for reader, mask in enumerate(masks):
            mask[distance <= radius + 0.6 * (reader - (readers - 1) / 2)] = index
    # Blotches as well as grain, so that no two images are taken for copies.
    blotches = Image.fromarray(rng.normal(0, 12, (12, 12)).astype(np.float32)).resize(shape[::-1])
    image += np.asarray(blotches) + rng.normal(0, 8, shape)
    return image.clip(0, 255).astype(np.uint8), masks


def write_outlines(root, count=40, size=32, classes=1, readers=1, patients=0, empty=0, seed=0):
    """Write `images/`, the masks and `labels.csv` below `root`, and return that table.

    One reader's masks are in `masks/` and the column `mask`; several are in `reader1/` and `mask_1`
    and so on. One class is written as 0/255, and more as indices. The first `empty` images show
    nothing. `patients` is how many there are, or 0 for no such column.
    """
    folders = ["masks"] if readers == 1 else [f"reader{n + 1}" for n in range(readers)]
    columns = ["mask"] if readers == 1 else [f"mask_{n + 1}" for n in range(readers)]
    rows = []
    for number in range(count):
        image, masks = outlined([seed, number], size, classes, readers, number < empty)
        names = [f"{folder}/{number:03d}.png" for folder in ("images", *folders)]
        for name, values in zip(names, [image, *masks * (255 if classes == 1 else 1)], strict=True):
            save(Image.fromarray(values), root / name)
        rows.append(names + ([f"p{seed}-{number % patients}"] if patients else []))
    header = ",".join(["image", *columns, *["patient"] * bool(patients)])
    return write_table(root / "labels.csv", header, rows)
