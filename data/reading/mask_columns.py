"""The columns of a table that name masks, one for each reader."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.kinds import SEGMENTATION
from uqsweep.data.reading.columns import is_mask_name, matching_columns
from uqsweep.data.reading.files import IMAGE_SUFFIXES, unsupported
from uqsweep.data.reading.finder import Finder
from uqsweep.data.reading.listing import MaskFiles, Readers, ReadOptions
from uqsweep.data.reading.names import READER, words
from uqsweep.data.reading.sheets import Sheet
from uqsweep.data.reading.tables import StoredImages, mask_class_names, stored_image_columns

_NUMBERING = {*"abcdefgh", "r", "path", "file", "filename", "name", *READER.split("|")}


def mask_columns(sheet: Sheet, finder: Finder, options: ReadOptions) -> list[str]:
    """The columns that were named as masks, or else those whose name and cells say so."""
    header = list(sheet.cells)
    if options.mask_column:
        whole = matching_columns(header, "mask", options.mask_column)
        asked = [options.mask_column] if whole else options.mask_column.split(",")
        found = {name: matching_columns(header, "mask", name) for name in asked if name.strip()}
        if found and all(found.values()):
            return list(dict.fromkeys(header[at[0]] for at in found.values()))
        if not options.mask_coding:  # an external set may have other readers
            raise unknown("column", min(found, key=found.__getitem__, default=""), header)
    stored = stored_image_columns(finder.tree, sheet.name)

    def files(column: str) -> int:
        """How many of its cells are or name pictures."""
        if column in stored:
            return len(sheet.cells)
        cells = (cell.lower() for cell in sheet.cells[column].tolist())
        return sum(cell.endswith(IMAGE_SUFFIXES) or bool(unsupported(cell)) for cell in cells)

    others = [name for name in header if name != sheet.columns["image"]]
    named = [name for name in others if is_mask_name(name) and (files(name) or sheet.cells.empty)]
    labels = [name for name in others if name == sheet.columns.get("label")]
    by_number = sorted(named, key=lambda name: (len(name), name))
    return by_number or [name for name in labels if files(name) > len(sheet.cells) / 2]


def with_masks(sheet: Sheet, names: list[str], options: ReadOptions) -> Sheet:
    """The sheet with these columns as its readers, and with no label column."""
    if not names:
        raise InputError(
            f"{sheet.file} has no column of mask files, among: {', '.join(list(sheet.cells)[:20])}."
            " Call it mask, or name it with --mask-column."
        )
    if sheet.columns["image"] in names:
        raise InputError(
            f"{sheet.columns['image']} is the column of images. Pass --mask-column another, or "
            "name the images with --image-column."
        )
    kinds = {tuple(w for w in words(n) if not w.isdigit() and w not in _NUMBERING) for n in names}
    asked = {name.strip().casefold() for name in options.mask_column.split(",")}
    if len(kinds) > 1 and not asked >= {name.casefold() for name in names}:
        raise InputError(
            f"In {sheet.file}, {' and '.join(names)} could be readers of one thing, or masks of "
            f"different things. For readers, pass --mask-column {shlex.quote(','.join(names))}. "
            "Otherwise name one, or merge them into one mask."
        )
    columns = {r: name for r, name in sheet.columns.items() if r != "label" and name not in names}
    return replace(sheet, columns=columns, masks=tuple(names))


def may_segment(options: ReadOptions) -> bool:
    """Whether the options leave room for masks as the labels."""
    return options.needs_labels and options.kind in ("", SEGMENTATION)


def masks_of(
    sheets: list[Sheet], finder: Finder, origins: Mapping[str, tuple[int, int]]
) -> tuple[MaskFiles, dict[str, str]]:
    """The masks of the images that have every reader's, and why each of the others has not.

    `origins` gives the positions of each image's sheet and row.
    """
    tree = finder.tree
    if len({len(sheet.masks) for sheet in sheets}) > 1:
        raise InputError(
            f"{' and '.join(s.name for s in sheets[:5])} differ in their number of mask columns. "
            "Give each the same readers."
        )
    stored = {
        (number, column): StoredImages(tree, sheet.name, column)
        for number, sheet in enumerate(sheets)
        for column in stored_image_columns(tree, sheet.name)
    }
    in_tables: dict[str, tuple[StoredImages, int]] = {}
    cells = [{column: sheet.cells[column].tolist() for column in sheet.masks} for sheet in sheets]

    @cache
    def others() -> Finder:
        return Finder(tree, [name for name in tree.inventory.images if name not in origins])

    def file_of(image: str, column: str) -> str:
        number, row = origins[image]
        sheet, cell = sheets[number], cells[number][column][row].replace("\\", "/")
        if (number, column) in stored:
            name = f"{sheet.name}/{column}/{cell}"
            in_tables[name] = stored[number, column], sheet.cells.index[row] - 2
            return name
        if not cell:
            raise ValueError(f"has no mask under {column}; where nothing is seen, give a black one")
        if cause := unsupported(cell):
            raise ValueError(f"its mask {cell} {cause}")
        base = sheet.name.rpartition("/")[0]
        found = [f for f in Finder(tree, []).files(cell, base) if f not in origins]
        found = found or [f for f in others().files(cell, base) if f not in origins]
        if len(found) != 1:
            cause = f"could be {' or '.join(found[:3])}" if found else "is missing"
            raise ValueError(f"its mask {cell} {cause}")
        return found[0]

    files: dict[str, Readers] = {}
    causes = {}
    for image, (number, row) in origins.items():
        try:
            files[image] = tuple((file_of(image, column),) for column in sheets[number].masks)
        except ValueError as error:
            causes[image] = f"{error} (line {sheets[number].cells.index[row]})"

    def read(name: str) -> bytes:
        return in_tables[name][0].read(in_tables[name][1]) if name in in_tables else tree.read(name)

    used = [name for own in files.values() for (name,) in own if name not in in_tables]
    stamp = tree.stamp([*used, *(sheet.name for sheet in sheets if in_tables)])
    names = mask_class_names(tree, sheets[0].name, sheets[0].masks[0])
    return MaskFiles(files, read, stamp, len(sheets[0].masks), names), causes
