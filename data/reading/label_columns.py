"""The labels of a table: in a named column, in 0/1 columns, or in the only column that fits."""

import re
import shlex
from dataclasses import replace

import pandas as pd

from uqsweep.data.errors import InputError
from uqsweep.data.reading.columns import matching_columns
from uqsweep.data.reading.names import words
from uqsweep.data.reading.sheets import Sheet

_YES, _NO = r"(?i)1([.,]0+)?|true|yes", r"(?i)(0([.,]0+)?|false|no)?"
_MIN_IMAGES_A_CLASS = 5  # on average; a column with more different values is an ID or a measure
# Columns that describe a person or a file, and are seldom what a table is for.
_BACKGROUND = re.compile(
    r"\b(sex|gender|age|width|height|size|format|mode|channels|url|link|source|licen[cs]e|author"
    r"|date|year|view|side|laterality|modality|scanner|device|camera|fold|[xywh]|[xy](min|max))\b"
)


def possible_labels(sheet: Sheet) -> list[str]:
    """The columns that could be classes, in a table with no usual name for them."""
    names = [n for n in _spare(sheet) if not _BACKGROUND.search(" ".join(words(n)))]
    return [n for n in _class_like(sheet, names) if sheet.cells[n].nunique() > 1]


def has_labels(sheet: Sheet) -> bool:
    """Whether a table seems meant to label its images."""
    spare = _spare(sheet)
    sole = (_is_pair(sheet) or not sheet.has_header) and _class_like(sheet, spare)
    return "label" in sheet.columns or len(_flags(sheet, spare)) > 1 or bool(sole)


def with_labels(sheet: Sheet, label_column: str) -> Sheet:
    """The sheet with a column in the role of label. Refuses if none, or several, could be it."""
    spare = _spare(sheet)
    if "label" not in sheet.columns and label_column:
        chosen = matching_columns(list(sheet.cells), "label", label_column)
        return _from_one_hot(sheet, list(sheet.cells.columns[chosen]), may_be_empty=True)
    if "label" not in sheet.columns and sheet.has_header and len(_flags(sheet, spare)) > 1:
        return _from_one_hot(sheet, _flags(sheet, spare), may_be_empty=False)
    if "label" not in sheet.columns:
        fitting = (
            spare if _is_pair(sheet) else [] if sheet.has_header else _class_like(sheet, spare)
        )
        if len(fitting) != 1:
            raise _which_column(sheet, spare)
        sheet = replace(sheet, columns=sheet.columns | {"label": fitting[0]})
    return sheet


def with_patients(sheet: Sheet) -> Sheet:
    """In a table with no header, take a column of repeating IDs as the patients."""
    if sheet.has_header or "patient" in sheet.columns:
        return sheet
    cells = sheet.cells
    fitting = [
        name
        for name in _spare(sheet)
        if max(10, len(cells) / 200) <= cells[name].nunique() < len(cells)
        and not any(re.fullmatch(r"-?\d*\.\d+", cell) for cell in cells[name].unique())
    ]
    if len(fitting) > 1:
        raise InputError(
            f"{sheet.file} has no header, and its columns {' and '.join(fitting)} could each be "
            f"the patient. Choose one, as with --group-column {fitting[0]}, or pass "
            "--group-column none."
        )
    return replace(sheet, columns=sheet.columns | {"patient": fitting[0]}) if fitting else sheet


def _spare(sheet: Sheet) -> list[str]:
    """The columns that have no role, apart from those with no name, which number the rows."""
    taken = set(sheet.columns.values())
    return [n for n in sheet.cells if n not in taken and not n.startswith(("(column ", "Unnamed:"))]


def _is_pair(sheet: Sheet) -> bool:
    """Whether the table has just one column besides the images. Among more, it could be the sex."""
    return len(sheet.columns) == len(_spare(sheet)) == 1


def _class_like(sheet: Sheet, names: list[str]) -> list[str]:
    most = max(2, len(sheet.cells) / _MIN_IMAGES_A_CLASS)
    counts = {name: sheet.cells[name].nunique() for name in names}
    # The first rows of a table that is sorted by class hold only one.
    return [n for n in names if counts[n] <= most and (counts[n] > 1 or len(names) == 1)]


def _flags(sheet: Sheet, names: list[str]) -> list[str]:
    """The columns that hold yes and no, or -1 for uncertain, but for a slip or two."""

    def is_flag(cells: pd.Series) -> bool:
        counts = cells[cells != ""].value_counts()
        fits = [re.fullmatch(_YES, c.lstrip("-")) or re.fullmatch(_NO, c) for c in counts.index]
        slips = sum(count for count, fit in zip(counts, fits, strict=True) if not fit)
        return any(fits) and slips <= min(2, len(cells) / 10)

    return [name for name in names if is_flag(sheet.cells[name])]


def _from_one_hot(sheet: Sheet, names: list[str], may_be_empty: bool) -> Sheet:
    marked, unmarked = (
        sheet.cells[names]
        .apply(lambda cells, pattern=pattern: cells.str.fullmatch(pattern))
        .astype(bool)
        for pattern in (_YES, _NO)
    )
    counts = marked.sum(axis=1)
    unclear = (counts > 1) | ~(marked | unmarked).all(axis=1)
    if (wrong := unclear | ((counts == 0) & (not may_be_empty))).any():
        example = shlex.quote(str(marked.sum().idxmax()))
        raise InputError(
            f"In {sheet.file}, {wrong.sum():,} images have several labels or none among the "
            f"columns {', '.join(names[:20])}; the first is on line {wrong.idxmax()}. Pick one "
            f"finding, as with --label-column {example}, or list columns that exclude each other, "
            "as --label-column A,B,C."
        )
    column = ",".join(names)
    labels = marked.idxmax(axis=1).where(counts == 1, "").astype(object)
    cells = pd.concat([sheet.cells.drop(columns=names), labels.rename(column)], axis=1)
    return replace(sheet, cells=cells, columns=sheet.columns | {"label": column})


def _which_column(sheet: Sheet, spare: list[str]) -> InputError:
    if not spare:
        return InputError(f"{sheet.file} lists images but no labels. Add a column called label.")
    cells = sheet.cells
    likely = min(_class_like(sheet, spare) or spare, key=lambda name: cells[name].nunique())
    shown = "; ".join(f"{name} ({', '.join(cells[name].unique()[:3])})" for name in spare[:20])
    cause = "has no column with a usual name for labels" if sheet.has_header else "has no header"
    return InputError(
        f"{sheet.file} {cause}. Choose one, as with --label-column {shlex.quote(likely)}, among: "
        f"{shown}."
    )
