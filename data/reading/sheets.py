"""The cells of a CSV, TSV or xlsx file as text, and the header among them."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.reading.archives import open_archive, refusing_damage
from uqsweep.data.reading.columns import COLUMN_NAMES, Row, SplitFinder, matching_columns
from uqsweep.data.reading.listing import MAX_IMAGES, ReadOptions, check_count

MAX_BYTES = 500 * 10**6
_HEADER_WITHIN = 50  # rows; titles and notes may come before the header


@dataclass(frozen=True)
class Sheet:
    """The cells of the columns that play a role, such as image or label."""

    columns: dict[str, str]  # role to the column's name
    rows: list[tuple[int, dict[str, str]]]  # line number, and role to cell


def read_sheet(file: Path, options: ReadOptions) -> Sheet:
    """Find a table's header, give its columns their roles, and read the rows below it."""
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 10**6} MB, the limit for a manifest.")
    given = {
        "image": options.image_column,
        "label": options.label_column,
        "patient": options.group_column,
    }
    widest: Row = []
    for reading in _readings(file):
        rows = enumerate(([_clean(cell) for cell in row] for row in reading), 1)
        for _, row in itertools.islice(rows, _HEADER_WITHIN):
            if all(matching_columns(row, role, given[role]) for role in ("image", "label")):
                return _below_header(row, rows, given, file)
            widest = max(widest, [cell for cell in row if cell], key=len)
    for role in ("image", "label"):
        if given[role] and not matching_columns(widest, role, given[role]):
            raise unknown("column", given[role], widest)
    if not widest:
        raise InputError(f"{file} is empty. Check that it is the right file.")
    raise InputError(
        f"Found no header with an image column and a label column in {file}, among: "
        f"{', '.join(widest[:20])}. Add one, or name them with --image-column and --label-column."
    )


def _below_header(
    header: Row, rows: Iterable[tuple[int, Row]], given: dict[str, str], file: Path
) -> Sheet:
    positions: dict[str, int] = {}
    for role in COLUMN_NAMES:
        name = given.get(role, "")
        found = [] if (role, name) == ("patient", "none") else matching_columns(header, role, name)
        if name not in ("", "none") and not found:
            raise unknown("column", name, header)
        if len(found) > 1:
            flag = {"patient": "group"}.get(role, role)
            remedy = f"Choose one with --{flag}-column" if role in given else "Rename all but one"
            names = " and ".join(header[index] for index in found)
            raise InputError(f"In {file}, {names} could each be the {role} column. {remedy}.")
        if found and found[0] not in positions.values():
            positions[role] = found[0]
    width = max(index for index, name in enumerate(header) if name) + 1
    cells = []
    spare = set() if "split" in positions else set(range(width)) - set(positions.values())
    split_finder = SplitFinder(sorted(spare))
    for line, row in rows:
        if any(row[width:]):
            raise InputError(
                f"Line {line} of {file} has more cells than the header. Name every column, and "
                "put quotes round values that hold the separator."
            )
        if any(row) and row != header:
            cells.append(
                (line, {role: "".join(row[at : at + 1]) for role, at in positions.items()})
            )
            check_count(len(cells))
            split_finder.add(row)
    if len(splits := split_finder.found()) > 1:
        names = " and ".join(header[at] for at in splits)
        raise InputError(f"In {file}, {names} could each be the split. Rename one to split.")
    for at, names_of_splits in splits.items():
        positions["split"] = at
        for (_, by_role), split in zip(cells, names_of_splits, strict=True):
            by_role["split"] = split
    return Sheet({role: header[at] for role, at in positions.items()}, cells)


def _readings(file: Path) -> Iterator[Iterable[Row]]:
    """Each worksheet, or the text split by each separator. The one with a header is the table."""
    if file.suffix.lower() == ".xlsx":
        yield from _worksheets(file)
        return
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from None
    for separator in ",;\t|":
        yield _csv_rows(text, separator, file)


def _worksheets(file: Path) -> Iterator[Iterable[Row]]:
    import openpyxl

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some writers declare too few rows
        with refusing_damage(file):
            for row in itertools.islice(sheet.iter_rows(values_only=True), 2 * MAX_IMAGES):
                yield ["" if value is None else str(value) for value in row]

    open_archive(file, 4 * MAX_BYTES).close()
    with refusing_damage(file):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    return map(rows, book)


def _csv_rows(text: str, separator: str, file: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            # An unclosed quote swallows the rows after it, perhaps in a column that is not read.
            if any(cell.count("\n") > 20 for cell in row):
                raise csv.Error("a quoted value runs on for many lines")
            yield row
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {file}: {error}. Check its quotes.") from None


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.replace("\u200b", "").replace("\ufeff", "")).strip()
