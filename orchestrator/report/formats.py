"""Tables as Markdown, as LaTeX and on the terminal, with their cells kept as text."""

import re

from rich import box
from rich.table import Table as RichTable

from uqsweep.orchestrator.report.tables import Table
from uqsweep.orchestrator.terminal import console, printable, say

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # else read as options of \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def markdown_text(text: str) -> str:
    """The text on one line, with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    """The text on one line, with LaTeX's special characters escaped."""
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def markdown(table: Table) -> str:
    """The table in Markdown, between its title and its note."""
    header, *rows = ([markdown_text(cell) for cell in row] for row in _rows(table))
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]]
    return (
        "\n".join([markdown_text(table.title), "", *lines, "", markdown_text(table.note)]).strip()
        + "\n"
    )


def latex(table: Table) -> str:
    """The table as a LaTeX `tabular` that needs no package."""
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in _rows(table))
    begin = rf"\begin{{tabular}}{{{'l' * len(table.cells.columns)}}}"
    lines = [f"% {latex_text(table.title)}", begin, r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _rows(table: Table) -> list[list[str]]:
    return [[str(cell) for cell in row] for row in [table.cells.columns, *table.cells.to_numpy()]]


def print_table(table: Table) -> None:
    """Print the table's title and cells on the terminal."""
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in table.cells.columns:
        shown.add_column(printable(column), overflow="fold")
    for row in table.cells.itertuples(index=False):
        shown.add_row(*(printable(str(cell)) for cell in row))
    say(f"\n{table.title}")
    console().print(shown)
