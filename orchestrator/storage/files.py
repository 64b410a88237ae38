"""Write files so that a crash or a spreadsheet does no harm."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd

_FORMULA = re.compile(r"^(?![+-]?[\d.]*$)(?=\s*[=+\-@]|[\t\r])")


def write_atomically(file: Path, content: bytes | str | BinaryIO) -> None:
    """Replace a file in one step, so that a reader sees the old content or all of the new."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            if isinstance(content, str | bytes):
                stream.write(content.encode() if isinstance(content, str) else content)
            else:
                shutil.copyfileobj(content, stream)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def csv_text(table: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""

    def as_text(cell: object) -> object:
        return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell

    table = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        cells = table[column]
        # Text that starts with a letter or a digit is safe, and most does.
        if not (cells.dtype == "str" and cells.str.match("[A-Za-z0-9]|$").all()):
            table[column] = cells.astype(object).map(as_text)
    return table.rename(columns=as_text).to_csv(index=False)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `out` if the block ends well, and otherwise is removed."""
    out.parent.mkdir(parents=True, exist_ok=True)
    (partial := out.parent / f".partial-{uuid.uuid4().hex[:8]}").mkdir()
    try:
        yield partial
        partial.replace(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
