"""Which of a manifest's columns plays which role."""

import re
import sys
from collections import Counter
from collections.abc import Iterable

from uqsweep.data.reading.listing import split_named

_ID = "(id|no|nr|num|number|code)?"
_PERSON = "(patient|subject|participant|person)"
# For each role, patterns for a column's name in order of preference.
COLUMN_NAMES = {
    "image": (
        "(image|img|file)?(file)?path|(image|img)?file(name)?|(image|img)(name)?|fname",
        "(image|img)(id|index)",
    ),
    "label": (
        "(class)?label(s|name)?",
        "class(name)?|diagnosis|category|target|dx|finding(labels)?",
    ),
    "patient": (
        f"{_PERSON}{_ID}|pid|mrn",
        f"(anon[a-z]*|deid[a-z]*|pseudo[a-z]*)?({_PERSON}|pat|pt|subj)(u*id|identifier|key|name)",
        f"id{_PERSON}",
        f"(case|lesion|group){_ID}",
    ),
    "site": (f"(site|hospital|cent(er|re)|institution|clinic){_ID}",),
    "split": ("split|subset|partition|set",),
}
_MOST_SPLIT_VALUES = 12
Row = list[str]


def matching_columns(row: Row, role: str, given: str) -> list[int]:
    """The positions in `row` of the column named `given`, or else of those that suit `role`."""
    if given:
        return [at for at, name in enumerate(row) if name.casefold() == given.strip().casefold()]
    names = [re.sub(r"[\s_#.-]", "", name.casefold()) for name in row]
    for pattern in COLUMN_NAMES[role]:
        if found := [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


class SplitFinder:
    """Finds a split column by its values, since it goes by many names, such as Usage or phase."""

    def __init__(self, candidates: Iterable[int]) -> None:
        self._cells: dict[int, list[str]] = {at: [] for at in candidates}
        self._counts: dict[int, Counter[str]] = {at: Counter() for at in self._cells}

    def add(self, row: Row) -> None:
        """Take note of a row's cells."""
        for at in list(self._cells):
            self._cells[at].append(cell := sys.intern("".join(row[at : at + 1])))
            self._counts[at][cell] += 1
            if len(self._counts[at]) > _MOST_SPLIT_VALUES:  # IDs such as train_0001 are no split
                del self._cells[at]

    def found(self) -> dict[int, list[str]]:
        """The position and the cells of each column that holds names of splits."""
        return {at: cells for at, cells in self._cells.items() if _is_split(self._counts[at])}


def _is_split(counts: Counter[str]) -> bool:
    """True if most cells name a split. A typo is then refused when its row is read."""
    values = set(counts) - {""}
    splits = set(map(split_named, values)) - {""}
    mostly_splits = sum(counts[v] if split_named(v) else -counts[v] for v in values) > 0
    return mostly_splits and (len(splits) > 1 or (splits == {"train"} and len(values) > 1))
