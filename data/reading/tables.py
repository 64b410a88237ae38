"""The cells of a CSV, TSV, xlsx, JSON Lines or Parquet file, as rows of text."""

import csv
import io
import itertools
import json
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from uqsweep.data.errors import InputError
from uqsweep.data.reading.archives import open_archive, refusing_damage
from uqsweep.data.reading.columns import Row
from uqsweep.data.reading.files import FileTree
from uqsweep.data.reading.listing import MAX_IMAGES, check_count

MAX_BYTES = 500 * 10**6
MAX_ROW_GROUP_BYTES = 4 * 10**9  # a Parquet file's row group is unpacked whole into memory
FRACTION = r"[-+]?\d*{0}\d+([eE][-+]?\d+)?"  # to be given a decimal mark
NO_ITEMS = "[ ]"  # an empty list, which unlike an empty cell says that there is no finding


def readings(tree: FileTree, name: str) -> Iterator[Iterator[Row]]:
    """The ways to read a file: each worksheet, or the text split by each usual separator."""
    file, suffix = tree.path / name, name.rpartition(".")[2].lower()
    if suffix == "parquet":
        yield _cleaned(_parquet_rows(tree, name))
        return
    if tree.size(name) > MAX_BYTES:
        raise InputError(
            f"{file} is over {MAX_BYTES // 10**6} MB, the limit for text. Save it as Parquet."
        )
    with refusing_damage(file):
        content = tree.read(name)
    if suffix == "xlsx":
        yield from map(_cleaned, _worksheets(content, file))
        return
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        remedy = "as UTF-8" if suffix == "jsonl" else "as 'CSV UTF-8' or as xlsx"
        raise InputError(f"{file} is not UTF-8 text. Save it {remedy}.") from None
    if suffix == "jsonl":
        yield _cleaned(_json_rows(text, file))
        return
    clean = str.strip if text.isascii() else cell_text  # equal for ASCII, and several times quicker
    for separator in ",;\t| ":
        yield ([*map(clean, row)] for row in _csv_rows(text, separator, file))


def stored_image_columns(tree: FileTree, name: str) -> list[str]:
    """The columns of a table that hold the images' bytes."""
    if not name.lower().endswith(".parquet"):
        return []
    with _parquet(tree, name) as file:
        return list(_image_fields(file.schema_arrow))


class StoredImages:
    """Reads the images inside a Parquet file, holding one or two row groups at a time."""

    def __init__(self, tree: FileTree, name: str, column: str) -> None:
        self._tree, self._name, self._column = tree, name, column
        with _parquet(tree, name) as file:
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        if any(group.total_byte_size > MAX_ROW_GROUP_BYTES for group in groups):
            raise InputError(
                f"{tree.path / name} has a row group of over {MAX_ROW_GROUP_BYTES // 10**9} GB, "
                "the limit. Save it with a smaller row_group_size."
            )
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])

    def read(self, row: int) -> bytes:
        """The bytes of the image in a row, which counts from 0."""
        group = int(np.searchsorted(self._starts, row, side="right")) - 1
        with _ROW_GROUP_LOCK:
            cells = _row_group(self._tree, self._name, self._column, group)
        value = cells[row - int(self._starts[group])].as_py()
        if not (content := value.get("bytes") if isinstance(value, dict) else value):
            raise ValueError("has no bytes in the table")
        return content


_ROW_GROUP_LOCK = threading.Lock()


@lru_cache(maxsize=2)
def _row_group(tree: FileTree, name: str, column: str, group: int) -> pa.ChunkedArray:
    with _parquet(tree, name) as file:
        return file.read_row_group(group, columns=[column]).column(0)


@contextmanager
def _parquet(tree: FileTree, name: str) -> Iterator[pq.ParquetFile]:
    with tree.open(name) as stream, refusing_damage(tree.path / name, pa.ArrowException, OSError):
        yield pq.ParquetFile(stream)


def _image_fields(schema: pa.Schema) -> dict[str, bool]:
    """The columns of bytes, and whether each has a `path` beside them, as Hugging Face's do."""
    return {
        field.name: bool(inner) and "path" in inner
        for field in schema
        for inner in [
            [child.name for child in field.type] if pa.types.is_struct(field.type) else []
        ]
        if "bytes" in inner or field.type in (pa.binary(), pa.large_binary())
    }


def _parquet_rows(tree: FileTree, name: str) -> Iterator[list[Any]]:
    """A stored image's cell is its path, or its row's number. Its bytes are not read."""
    with _parquet(tree, name) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        check_count(count)
        stored, named, columns = _image_fields(schema), class_names(schema), []
        for column in schema.names:
            if column not in stored:
                cells = file.read([column]).column(0).to_pylist()
                names = named.get(column, {})
                columns.append([names.get(cell, cell) for cell in cells] if names else cells)
                continue
            paths = [None] * count
            if stored[column]:
                paths = file.read([f"{column}.path"]).flatten().column(0).to_pylist()
            distinct = all(paths) and len(set(paths)) == count
            columns.append(paths if distinct else [f"{row:07d}" for row in range(count)])
    yield schema.names
    yield from map(list, zip(*columns, strict=True))


def mask_class_names(tree: FileTree, name: str, column: str) -> tuple[str, ...]:
    """The names that a Parquet file gives to the indices in a column's masks, if any."""
    if not name.lower().endswith(".parquet"):
        return ()
    with _parquet(tree, name) as file:
        return tuple(class_names(file.schema_arrow).get(column, {}).values())


def class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """Hugging Face stores a class as a number, and the names in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: dict(enumerate(feature["names"]))
            for column, feature in features.items()
            if "names" in feature
        }
    except (KeyError, TypeError, ValueError):
        return {}


def _json_rows(text: str, file: object) -> Iterator[list[Any]]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            # Numbers stay as they are written, since they may be IDs.
            record = json.loads(line, parse_int=str, parse_float=str) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"Line {number} of {file} is not one JSON object. Put one on each line."
            )
        records.append(record)
        check_count(len(records) - 1)
    header = list(dict.fromkeys(key for record in records for key in record))
    yield header
    yield from ([record.get(key) for key in header] for record in records)


def _worksheets(content: bytes, file: Any) -> Iterator[Iterable[Iterable[Any]]]:
    import openpyxl

    def rows(sheet: Any) -> Iterator[Iterable[Any]]:
        sheet.reset_dimensions()  # some writers declare too few rows
        with refusing_damage(file):
            yield from itertools.islice(sheet.iter_rows(values_only=True), 2 * MAX_IMAGES)

    open_archive(file, 4 * MAX_BYTES, io.BytesIO(content)).close()
    with refusing_damage(file):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return map(rows, book)


def _csv_rows(text: str, separator: str, file: object) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    last = 0
    try:
        for row in reader:
            # An unclosed quote swallows the rows after it, perhaps in a column that is not read.
            if reader.line_num > last + 20 and any(cell.count("\n") > 20 for cell in row):
                raise csv.Error("a quoted value runs on for many lines")
            last = reader.line_num
            yield row
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {file}: {error}. Check its quotes.") from None


def _cleaned(rows: Iterable[Iterable[Any]]) -> Iterator[Row]:
    return ([cell_text(cell) for cell in row] for row in rows)


def cell_text(cell: Any) -> str:
    """A cell as text, without invisible characters. A list's items are joined by `|`."""
    if isinstance(cell, list):
        return "|".join(map(cell_text, cell)) if cell else NO_ITEMS
    if cell is None or (isinstance(cell, float | np.floating) and cell != cell):  # or NaN
        return ""
    text = str(cell).replace("\u200b", "").replace("\ufeff", "")
    return unicodedata.normalize("NFC", text).strip()


def decimal_mark(cells: Iterable[str]) -> str:
    """A comma only if no number has a point, and some comma cannot be marking thousands."""
    commas = False
    for cell in cells:
        if re.fullmatch(FRACTION.format(r"\."), cell):
            return "."
        if re.fullmatch(FRACTION.format(","), cell):
            commas = commas or not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell)
    return "," if commas else "."
