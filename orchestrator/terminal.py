"""Everything printed goes through here, as plain text and never as markup."""

import re
import sys
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

if TYPE_CHECKING:
    from uqsweep.orchestrator.reporting.tables import Table

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def console() -> Console:
    width = None if sys.stdout.isatty() else 200
    return Console(markup=False, highlight=False, emoji=False, width=width)


def say(text: str, *, error: bool = False) -> None:
    print(printable(text), file=sys.stderr if error else sys.stdout, flush=True)


def printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("?", text)


def print_table(table: "Table") -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in table.cells.columns:
        shown.add_column(printable(column), overflow="fold")
    for row in table.cells.itertuples(index=False):
        shown.add_row(*(printable(str(cell)) for cell in row))
    say(f"\n{table.title}")
    console().print(shown)


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
