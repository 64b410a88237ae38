"""Which of a manifest's columns plays which role."""

import re
from collections.abc import Iterable

from uqsweep.data.listing import part_named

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
    "part": ("split|subset|partition|set",),
}
Row = list[str]


def matching_columns(row: Row, role: str, given: str) -> list[int]:
    if given:
        return [at for at, name in enumerate(row) if name.casefold() == given.strip().casefold()]
    names = [re.sub(r"[\s_#.-]", "", name.casefold()) for name in row]
    for pattern in COLUMN_NAMES[role]:
        if found := [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


class SplitFinder:
    """Knows a split column by its values, since it goes by many names, such as Usage or phase."""

    def __init__(self, candidates: Iterable[int]) -> None:
        self._values: dict[int, list[str]] = {at: [] for at in candidates}

    def add(self, row: Row) -> None:
        for at in list(self._values):
            self._values[at].append(value := "".join(row[at : at + 1]))
            if value and not part_named(value):
                del self._values[at]

    def found(self) -> dict[int, list[str]]:
        """The cells of each such column. IDs such as train_0001 name a part too, but are many."""
        return {
            at: values
            for at, values in self._values.items()
            if len(distinct := set(values) - {""}) <= 8 and len(set(map(part_named, distinct))) > 1
        }
