"""Tables that list images and their labels."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from uqsweep.data.errors import InputError, listed
from uqsweep.data.kinds import SEGMENTATION
from uqsweep.data.reading.files import FileTree, Inventory, unsupported
from uqsweep.data.reading.finder import Finder
from uqsweep.data.reading.label_columns import with_labels, with_patients
from uqsweep.data.reading.label_kinds import read_labels
from uqsweep.data.reading.labels import Labels
from uqsweep.data.reading.listing import (
    OUTLINED,
    Entry,
    Listing,
    ReadOptions,
    SetAside,
    check_count,
)
from uqsweep.data.reading.mask_columns import mask_columns, masks_of, may_segment, with_masks
from uqsweep.data.reading.masks import MASKS, TO_SEGMENT, annotations
from uqsweep.data.reading.names import PERSON, folded_label, split_named
from uqsweep.data.reading.sheets import Sheet, read_sheet
from uqsweep.data.reading.tables import StoredImages

IF_FEATURES = "If its columns are features, pass --feature-columns '*'."
_UNLISTED = "images that no row lists"
_IN_PATIENTS_FOLDER = re.compile(rf"(?i)(?<![a-z])({PERSON})[ _-]?\d+[/\\].")


def list_manifest(file: Path, options: ReadOptions) -> Listing:
    """List the images that a table names. Their paths are relative to the table's folder."""
    finder = Finder(FileTree(file.parent))
    listing = list_tables(finder, [file.name], options)
    tree, used = finder.tree, {entry.image for entry in listing.entries}
    used |= listing.masks.names if listing.masks else set()
    found = tree.inventory if finder.has_walked else _inventory_around(tree, used)
    unusable = {line.partition(": ")[0] for line in listing.unusable}
    masks = set(found.images) - set(finder.images) if finder.has_walked else set()
    masks = (masks - used - unusable) | set(listing.set_aside[MASKS])
    others = [*found.tables, *(line.rpartition(": ")[0] for line in found.unusable)]
    known = used | unusable | masks | {file.name}
    set_aside = {
        MASKS: sorted(masks),
        _UNLISTED: [name for name in found.images if name not in known],
        "other files that no row lists": [name for name in others if name not in known],
        **found.set_aside,
    }
    return replace(listing, set_aside=set_aside)


def _inventory_around(tree: FileTree, images: set[str]) -> Inventory:
    """The files beside a table and in its images' folders. It may lie in a home folder."""
    in_use = {name.partition("/")[0] for name in images}
    children = sorted(tree.path.iterdir())
    walked = [child.name for child in children if child.name in in_use and child.is_dir()]
    try:
        below = (f"{top}/{name}" for top in walked for name in FileTree(tree.path / top).names())
        beside = (child.name for child in children if not child.is_dir())
        found = tree.sorted_by_kind(itertools.chain(beside, below))
    except (OSError, InputError):  # the table may list a sample of a huge or partly closed folder
        found = Inventory(set_aside={"folders whose other files could not be counted": walked})
    unused = [child.name for child in children if child.is_dir() and child.name not in in_use]
    found.set_aside["folders that no row lists"] = unused
    return found


def list_tables(finder: Finder, names: Sequence[str], options: ReadOptions) -> Listing:
    """List the images of one table, or of several that each hold some of them."""
    tree = finder.tree
    sheets = _sheets(finder, names, options)
    labels = labels_in(sheets, options)
    notes = list(labels.notes)
    entries: dict[str, Entry] = {}
    origins: dict[str, tuple[int, int]] = {}  # image to the positions of its sheet and its row
    unusable: dict[str, str] = {}  # message to the image, if it exists
    for number, sheet in enumerate(sheets):
        for row, entry, cause in _entries(sheet, finder, labels, options.needs_labels):
            line = sheet.cells.index[row]
            if cause:
                where = f"line {line}" + (f" of {sheet.name}" if len(sheets) > 1 else "")
                unusable[f"{entry.image or 'the image'}: {cause} ({where})"] = entry.image
                continue
            first, at = origins.setdefault(entry.image, (number, row))
            if (first, at) != (number, row) and _masks(sheets[first], at) != _masks(sheet, row):
                raise InputError(
                    f"Line {line} of {sheet.file} lists {entry.image} again, with another mask. "
                    "Give it one row, with a column for each reader: mask_1, mask_2 and so on."
                )
            if entries.setdefault(entry.image, entry) != entry:
                raise InputError(
                    f"Line {line} of {sheet.file} lists {entry.image} again, with other values. "
                    "Keep one row."
                )
        check_count(len(entries))
    if unusable and not entries and finder.has_walked and not finder.images:
        raise InputError(
            f"The images that {sheets[0].file} lists are not below its folder. Put them there, or "
            f"pass the folder that holds both. {IF_FEATURES}" + listed(list(unusable), 5)
        )
    outlines = None
    if sheets[0].masks:
        outlines, causes = masks_of(sheets, finder, origins)
        unusable |= {f"{image}: {cause}": image for image, cause in causes.items()}
        origins = {image: origins[image] for image in outlines.files}
    stored = {
        number: StoredImages(tree, sheet.name, sheet.columns["image"])
        for number, sheet in enumerate(sheets)
        if sheet.stores_images
    }
    files = sorted(name for name, (number, _) in origins.items() if number not in stored)
    classes = {entry.label for entry in entries.values()}
    masks = set() if outlines else annotations(files, tree.read, classes)
    set_aside: SetAside = {MASKS: sorted(masks)}
    if finder.has_walked:
        seen = entries.keys() | unusable.values() | (outlines.names if outlines else set())
        set_aside[_UNLISTED] = [name for name in finder.images if name not in seen]
    # Stored images keep the order of their rows, so that each row group is unpacked once.
    order = [name for name in files if name not in masks]
    order += [name for name, (number, _) in origins.items() if number in stored]
    in_order = [entries[name] for name in order]
    has_split_column = any("split" in sheet.columns for sheet in sheets)
    if not has_split_column:
        in_order = with_splits_of_paths(
            in_order, [names[origins[name][0]] for name in order], notes
        )

    def read(name: str) -> bytes:
        number, row = origins[name]
        return (
            stored[number].read(sheets[number].cells.index[row] - 2)
            if number in stored
            else tree.read(name)
        )

    roles = ", ".join(f"{name} as {role}" for role, name in sheets[0].columns.items())
    roles += "".join(f", {name} as mask" for name in sheets[0].masks)
    return Listing(
        in_order,
        read,
        tree.stamp([*files, *(names[number] for number in stored)]),
        list(unusable),
        [f"Columns: {roles}", *notes],
        set_aside,
        _details(sheets, {name: origins[name] for name in order}),
        has_split_column,
        sheets[0].columns.get("label", ""),
        labels.kind,
        labels.outputs,
        outlines,
    )


def _sheets(finder: Finder, names: Sequence[str], options: ReadOptions) -> list[Sheet]:
    sheets = [read_sheet(finder, name, options) for name in names]
    if options.needs_labels:
        sheets = _with_labels_or_masks(sheets, finder, options)
    asked = options.group_column or options.group_pattern or not options.needs_labels
    return sheets if asked else list(map(with_patients, sheets))


def _with_labels_or_masks(sheets: list[Sheet], finder: Finder, options: ReadOptions) -> list[Sheet]:
    """Masks are the labels if they are asked for, or if the sheets have no others."""
    found = [mask_columns(s, finder, options) if may_segment(options) else [] for s in sheets]
    if options.kind != SEGMENTATION:
        try:
            labelled = with_labels(sheets, options)
        except InputError:
            if options.label_column or not all(found):
                raise
        else:
            if not all(found):
                return labelled
            values = {cell for s in labelled for cell in s.cells[s.columns["label"]]} - {""}
            if len(values) > 1 and labelled[0].columns["label"] not in found[0]:
                return [replace(sheet, notes=(*sheet.notes, TO_SEGMENT)) for sheet in labelled]
    return [with_masks(s, names, options) for s, names in zip(sheets, found, strict=True)]


def _masks(sheet: Sheet, row: int) -> list[str]:
    return [sheet.cells[column].iloc[row] for column in sheet.masks]


def labels_in(sheets: list[Sheet], options: ReadOptions) -> Labels:
    """What the cells of the sheets' label columns mean."""
    if not options.needs_labels:
        return Labels({})
    if sheets[0].masks:
        return Labels({"": OUTLINED}, kind=SEGMENTATION)
    cells = Counter(cell for s in sheets for cell in s.cells[s.columns["label"]].tolist())
    labels = read_labels(cells, sheets[0].columns["label"], options, sheets[0].findings)
    notes = dict.fromkeys(note for sheet in sheets for note in sheet.notes)
    return replace(labels, notes=[*labels.notes, *notes])


def _entries(
    sheet: Sheet, finder: Finder, labels: Labels, needs_labels: bool
) -> Iterator[tuple[int, Entry, str]]:
    """For each image of each row: the row's position, its entry, and why it cannot be used."""
    empty = [""] * len(sheet.cells)
    columns = [
        sheet.cells[sheet.columns[role]].tolist() if role in sheet.columns else empty
        for role in ("image", "label", "split", "patient", "site")
    ]
    for row, (name, value, split, patient, site) in enumerate(zip(*columns, strict=True)):
        if split and not split_named(split):
            raise InputError(
                f"Line {sheet.cells.index[row]} of {sheet.file} has the split '{split}'. Use "
                "train, validation, calibration or test, or remove the column "
                f"{sheet.columns['split']}."
            )
        found, cause = sheet.images_named(name, finder) if name else [], ""
        if sheet.names_folders:
            # A study's folder may lie in its patient's, which is then found from the path.
            patient = patient or ("" if _IN_PATIENTS_FOLDER.search(name) else name)
        elif len(found) > 1 and finder.are_same_file(found):
            found = found[:1]
        elif len(found) > 1:
            found, cause = [], f"could be {' or '.join(found[:3])}"
        label = labels.texts.get(value, "")
        if not found:
            cause = cause or "is missing"
        elif needs_labels and not label:
            cause = labels.cause(value)
        for image in found or [name]:
            # Two hospitals may both have a patient 1; treating them as one cannot cause a leak.
            entry = Entry(image, label, split_named(split), patient, site)
            yield row, entry, cause or unsupported(image)


def with_splits_of_paths(entries: list[Entry], tables: list[str], notes: list[str]) -> list[Entry]:
    """Honour a split that the images' folders name, or else the names of several tables."""
    folders = [entry.image.rpartition("/")[0] for entry in entries]
    for paths, source in ((tables, "tables' names"), (folders, "folders in the images' paths")):
        steps = {path: path.split("/") for path in set(paths)}
        common = set.intersection(*map(set, steps.values())) if steps else set()
        named = {}
        for path, label in set(zip(paths, (entry.label for entry in entries), strict=True)):
            own = [
                s for s in steps[path] if s not in common and folded_label(s) != folded_label(label)
            ]
            named[path, label] = next(filter(split_named, own), "")
        splits = set(map(split_named, named.values())) - {""}
        if len(splits) > 1 or "test" in map(str.lower, named.values()):
            notes.append(f"Split: given by the {source}.")
            return [
                entry._replace(given_split=split_named(named[path, entry.label]))
                for entry, path in zip(entries, paths, strict=True)
            ]
    return entries


def _details(sheets: list[Sheet], origins: dict[str, tuple[int, int]]) -> pd.DataFrame:
    """The other columns of each image's row."""
    frames = []
    for number, sheet in enumerate(sheets):
        rows = {image: row for image, (at, row) in origins.items() if at == number}
        used = [
            sheet.columns[role] for role in ("image", "label", "split") if role in sheet.columns
        ]
        used += sheet.masks
        frames.append(sheet.cells.drop(columns=used).iloc[list(rows.values())].set_axis(list(rows)))
    return pd.concat(frames).fillna("")
