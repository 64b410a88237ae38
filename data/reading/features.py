"""Embeddings and tabular features as data. Each row stands for an image."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqsweep.data.errors import InputError, some, unknown
from uqsweep.data.kinds import all_unknown
from uqsweep.data.reading.archives import open_archive
from uqsweep.data.reading.arrays import MAX_UNPACKED_BYTES
from uqsweep.data.reading.columns import COLUMN_NAMES, FINDING, matching_columns
from uqsweep.data.reading.feature_columns import (
    CATEGORY,
    IS_MISSING,
    LIKE_THE_LABEL,
    chosen_features,
    embedding_columns,
    feature_values,
    is_identifier,
    with_columns_of,
)
from uqsweep.data.reading.feature_files import FIRST_ROWS, as_text, read_cells
from uqsweep.data.reading.files import IMAGE_SUFFIXES, TABLE_SUFFIXES, FileTree, unsupported
from uqsweep.data.reading.finder import Finder
from uqsweep.data.reading.label_columns import with_labels
from uqsweep.data.reading.label_kinds import NONE_KNOWN
from uqsweep.data.reading.listing import Entry, Features, ReadOptions, SetAside
from uqsweep.data.reading.manifests import labels_in, with_splits_of_paths
from uqsweep.data.reading.names import split_named, words
from uqsweep.data.reading.restating import restating_test
from uqsweep.data.reading.sheets import NoImageColumn, Sheet, column_roles, read_sheet
from uqsweep.data.reading.tables import stored_image_columns

_MOST_DETAILS = 100  # columns; up to this many may describe images, or serve as subgroups
NO_FEATURES = "has no features"
_ROW_IDS = (["id"], ["uid"], ["sample"], ["sample", "id"], ["record", "id"], ["row", "id"])


class FeatureListing(NamedTuple):
    """The usable rows of a file of features. The last fields are as a `Listing`'s."""

    entries: list[Entry]
    values: np.ndarray  # rows × features, float32, with NaN for a missing number
    features: Features
    details: pd.DataFrame
    unusable: list[str]
    how_read: list[str]
    cautions: list[str]
    has_split_column: bool
    kind: str
    outputs: tuple[str, ...]
    set_aside: SetAside


def holds_features(source: str, options: ReadOptions) -> bool:
    """Whether `source` is a file of features, and not images or a list of them."""
    file, suffix = Path(source).expanduser(), Path(source).suffix.lower()
    if not file.is_file() or suffix not in (".npz", ".npy", *TABLE_SUFFIXES):
        return False
    if options.feature_columns or options.features or suffix == ".npy":
        return True
    if suffix == ".npz":
        with open_archive(file, MAX_UNPACKED_BYTES) as archive:
            return not any(name.endswith("images.npy") for name in archive.namelist())
    if (
        options.image_column
        or options.mask_column
        or stored_image_columns(FileTree(file.parent), file.name)
    ):
        return False
    try:
        start = read_cells(file, FIRST_ROWS)
    except InputError:  # reading it as a manifest gives the message
        return False
    if embedding_columns(start):
        return True
    names, cells = list(start), start.select_dtypes(exclude="number").to_numpy().ravel()
    if (
        not _label_columns(names, options.label_column)
        or sum(not is_identifier(name) for name in names) < 3
        or matching_columns(names, "image", "")
        or any(cell.lower().endswith(IMAGE_SUFFIXES) or unsupported(cell) for cell in cells)
    ):
        return False
    if start.select_dtypes("number").shape[1] > _MOST_DETAILS:
        return True
    try:  # a column of plain IDs may name images or their folders
        read_sheet(Finder(FileTree(file.parent)), file.name, options, FIRST_ROWS)
    except InputError as error:
        return isinstance(error, NoImageColumn)
    return False


def list_features(file: Path, options: ReadOptions) -> FeatureListing:
    """Read a file's rows. `options.features` fixes the features; without it they are chosen."""
    sheet = _sheet(file, options)
    cells, roles, count = sheet.cells, sheet.columns, len(sheet.cells)
    names, patients = _names_and_patients(sheet)
    found = labels_in([sheet], options)
    labels, causes = (pd.Series("", cells.index, object) for _ in range(2))
    if options.needs_labels:
        given = cells[roles["label"]]
        labels, causes = given.map(found.texts).fillna(""), given.map(found.cause).astype(object)
    notes = list(found.notes)
    unknown_only = np.array([bool(t) and all_unknown(found.kind, t) for t in labels.tolist()])
    features, restating = options.features, None
    if not features:
        known = (labels != "").to_numpy()
        labelled = cells if known.all() or not known.any() else cells[known]
        restates = restating_test(found.kind, labels[labelled.index], found.outputs)
        features, set_aside = chosen_features(labelled, roles, restates, options)
        notes += [f"Not features, as {kind}: {some(own)}." for kind, own in set_aside.items()]
        restating = set_aside.get(LIKE_THE_LABEL)
    if not features:
        raise InputError(
            "\n".join([f"{file} has no features. Name some with --feature-columns.", *notes])
        )
    named = with_columns_of(cells, features, file) if options.features else cells
    values = feature_values(named, features, file)
    if options.needs_labels:  # predictions keep every row, in order
        causes[np.isnan(values).all(1)] = NO_FEATURES
    usable = (causes == "").to_numpy() & ~unknown_only
    splits = cells[roles["split"]] if "split" in roles else [""] * count
    sites = cells[roles["site"]] if "site" in roles else [""] * count
    rows = zip(names, labels, map(split_named, splits), patients, sites, strict=True)
    entries = [Entry(*row) for row, used in zip(rows, usable, strict=True) if used]
    if "split" not in roles:
        entries = with_splits_of_paths(entries, [""] * len(entries), notes)
    columns = list(dict.fromkeys(name for name, _ in features))
    hidden = {roles.get(role) for role in ("image", "label", "split")}
    hidden |= set(columns if len(columns) > _MOST_DETAILS else ())
    shown = [name for name in cells if name not in hidden and not name.endswith("]")]
    return FeatureListing(
        entries,
        values if usable.all() else values[usable],
        features,
        pd.DataFrame({name: as_text(cells[name]) for name in shown}, cells.index)[usable],
        [
            f"{names[line]}: {cause} ({cells.index.name} {line})"
            for line, cause in causes[causes != ""].items()
        ],
        [
            f"Columns: {', '.join(f'{name} as {role}' for role, name in roles.items())}",
            _described(features, columns),
            *notes,
        ],
        [
            f"These columns look like the label, and are not used: {some(restating)}. If they are "
            "known before the label is, name them in full, as in --feature-columns '*,NAME'."
        ]
        if restating
        else [],
        "split" in roles,
        found.kind,
        found.outputs,
        {NONE_KNOWN: names[unknown_only].tolist()} if unknown_only.any() else {},
    )


def _label_columns(names: list[str], given: str) -> list[str]:
    if found := matching_columns(names, "label", given):
        return [names[at] for at in found]
    if not given and (marked := [name for name in names if name.startswith(FINDING)]):
        return marked
    usual = ["outcome", "targets", *["y"] * ("x" not in names)]  # beside x, y is a coordinate
    return [] if given else [name for name in names if name.casefold() in usual][:1]


def _sheet(file: Path, options: ReadOptions) -> Sheet:
    cells = read_cells(file)
    if cells.empty:
        raise InputError(
            f"{file} has no header with rows below it. Check that it is the right one."
        )
    labels = _label_columns(list(cells), options.label_column) if options.needs_labels else []
    given = {
        "image": options.image_column,
        "label": options.label_column or (labels[0] if len(labels) == 1 else ""),
        "patient": options.group_column,
    }
    # Only these columns are made text, since a wide table's numbers would take long.
    header, floats = list(cells), set(cells.select_dtypes("number"))
    by_name = {at for r in COLUMN_NAMES for at in matching_columns(header, r, given.get(r, ""))}
    named = [
        name
        for at, name in enumerate(header)
        if at in by_name
        or name in labels
        or words(name) in _ROW_IDS
        or split_named(name.casefold().removeprefix("is"))
        or name not in floats
    ]
    if not options.needs_labels:  # then a row needs only a name
        first = [at for r in ("image", "patient") for at in matching_columns(header, r, "")[:1]]
        named = [header[at] for at in first] + [n for n in header if words(n) in _ROW_IDS]
    for role, name in given.items():
        if name not in ("", "none") and not matching_columns(header, role, name):
            raise unknown("column", name, header)
    texts = pd.DataFrame({name: as_text(cells[name]) for name in named}, cells.index)
    roles = column_roles(texts, named, given, file, options)
    if ids := [name for name in named if name not in roles.values() and words(name) in _ROW_IDS]:
        roles = {"image": ids[0]} | roles
    texts = texts[[name for name in named if name in (*roles.values(), *labels)]]
    sheet = Sheet(file.name, file, texts, roles, True, False, False)
    if options.needs_labels and not labels:
        raise InputError(
            f"{file} has no labels. Add them as label, or choose a column with --label-column "
            f"among: {some(header, 20)}."
        )
    if options.needs_labels:
        (sheet,) = with_labels([sheet], options)
    if "split" in roles:
        given_splits = sheet.cells[roles["split"]]
        if len(wrong := given_splits[(given_splits != "") & (given_splits.map(split_named) == "")]):
            raise InputError(
                f"In {file}, {cells.index.name} {wrong.index[0]} has the split '{wrong.iloc[0]}'. "
                f"Use train, validation, calibration or test, or remove the column {wrong.name}."
            )
    others = cells.drop(columns=[*texts, *sheet.cells], errors="ignore")
    joined = pd.concat([sheet.cells, others], axis=1)
    return replace(
        sheet, cells=joined[[n for n in dict.fromkeys([*header, *joined]) if n in joined]]
    )


def _names_and_patients(sheet: Sheet) -> tuple[pd.Series, pd.Series]:
    """A row goes by its ID if each has its own. An ID that repeats joins rows as a patient does."""
    blank = pd.Series("", sheet.cells.index)
    ids, patients = (
        sheet.cells[sheet.columns[role]] if role in sheet.columns else blank
        for role in ("image", "patient")
    )
    for names in (ids, patients):
        if names.is_unique and (names != "").all():
            return names, patients
    numbers = pd.Series([f"row-{row:06d}" for row in range(len(blank))], blank.index)
    return numbers, patients.mask(patients == "", ids)


def _described(features: Features, columns: list[str]) -> str:
    texts = list(dict.fromkeys(name for name, kind in features if kind.startswith(CATEGORY)))
    gaps = [name for name, kind in features if kind == IS_MISSING]
    return (
        f"Features: {len(columns):,} columns ({some(columns)})."
        + f" Taken as categories: {some(texts)}." * bool(texts)
        + f" Missing numbers get the training mean, and a flag: {some(gaps)}." * bool(gaps)
    )
