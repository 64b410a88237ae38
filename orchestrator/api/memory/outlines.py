"""Masks that a caller holds in memory, as files that a table's columns name."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from uqsweep.data.digest import digest_bytes
from uqsweep.data.errors import InputError
from uqsweep.data.reading.columns import is_mask_name, matching_columns
from uqsweep.data.reading.files import IMAGE_SUFFIXES
from uqsweep.orchestrator.api.memory.items import Items
from uqsweep.orchestrator.api.memory.pictures import LEAST_SIDE, as_array

_FOLDER = "given masks"  # beside the table


def given_masks(labels: Any, items: Items | None) -> list[Iterable[Any]]:
    """Each reader's masks, from `labels` or else from the items. Empty if those are no masks."""
    if labels is None:
        has_own = items is not None and _is_mask(items[0][1])
        return [(items[row][1] for row in range(len(items)))] if items and has_own else []
    readers = list(labels.values()) if isinstance(labels, Mapping) else [labels]
    return readers if all(_is_mask(_first(own)) for own in readers) else []


def with_mask_files(
    table: pd.DataFrame, readers: list[Iterable[Any]], folder: Path
) -> pd.DataFrame:
    """The table with a column for each reader, and with its own columns of masks as files too.

    Files are named after their content, so the table's hash covers them.
    """
    has_labels = bool(matching_columns(list(table), "label", ""))
    columns: dict[str, Iterable[Any]] = {
        name: table[name]
        for name in table.select_dtypes(exclude="number")
        if (is_mask_name(name) or not has_labels) and _is_mask(_first(table[name].dropna()))
    }
    names = ["mask"] if len(readers) == 1 else [f"mask_{n + 1}" for n in range(len(readers))]
    table = table.copy()
    for name, masks in (columns | dict(zip(names, readers, strict=True))).items():
        cells = [_file_of(mask, row, folder) for row, mask in enumerate(masks)]
        if len(cells) != len(table):
            raise InputError(
                f"labels has {len(cells):,} masks, and there are {len(table):,} images. Give each "
                "image one mask."
            )
        table[name] = cells
    return table


def _first(values: Any) -> Any:
    is_listed = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return next(iter(values), None) if is_listed and not isinstance(values, pd.DataFrame) else None


def _is_mask(value: Any) -> bool:
    if isinstance(value, str | os.PathLike):
        is_image = os.fspath(value).lower().endswith(IMAGE_SUFFIXES)
        return is_image and os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113
    sides = getattr(value, "shape", ())
    return isinstance(value, Image.Image) or sum(side >= LEAST_SIDE for side in sides) > 1


def _file_of(mask: Any, row: int, folder: Path) -> str:
    if isinstance(mask, str | os.PathLike):
        return os.path.abspath(Path(mask).expanduser()) if mask else ""  # noqa: PTH100
    if np.ndim(mask) == 0 and not isinstance(mask, Image.Image):  # such as None: it has no mask
        return ""
    image = ImageOps.exif_transpose(mask) if isinstance(mask, Image.Image) else _picture(mask, row)
    suffix = "tiff" if image.mode in ("I", "F", "CMYK") else "png"
    image.save(content := io.BytesIO(), suffix)
    name = f"{_FOLDER}/{digest_bytes(content.getvalue())}.{suffix}"
    (folder / _FOLDER).mkdir(exist_ok=True)
    (folder / name).write_bytes(content.getvalue())
    return name


def _picture(mask: Any, row: int) -> Image.Image:
    values = as_array(mask)
    values = values.squeeze() if values.ndim == 3 and 1 in values.shape[::2] else values
    is_colour = values.ndim == 3 and values.shape[2] in (3, 4) and values.dtype == np.uint8
    is_one_hot = is_colour and values.max() == 1
    if not (values.ndim == 2 or is_colour) or is_one_hot or values.dtype.kind not in "buif":
        raise InputError(
            f"Mask {row} is {values.dtype} of shape {values.shape}. A mask is class indices in the "
            "shape (height, width), or uint8 colours in (height, width, 3). Take the argmax of "
            'one-hot masks, and pass readers as labels={"A": masks, "B": masks}. Volumes are not '
            "supported."
        )
    fits_a_byte = np.array_equal(values, np.nan_to_num(values).clip(0, 255).astype(np.uint8))
    return Image.fromarray(values.astype(np.uint8 if fits_a_byte else np.float32))
