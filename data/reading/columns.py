"""Which of a manifest's columns plays which role."""

import re
from collections import Counter

from uqsweep.data.reading.names import EXAMINATION, MASK_WORDS, READER, split_named, words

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
        "class(name)?|diagnos(is|tic)|category|target|dx|finding(labels)?",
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
FINDING = "label:"  # columns named as `label:Mass` are the labels, wherever they are
_MOST_SPLIT_VALUES = 12
Row = list[str]


def matching_columns(row: Row, role: str, given: str) -> list[int]:
    """The positions in `row` of the columns that `given` names, or else of those that suit `role`.

    A label may be given as COLUMN=VALUE, or as several columns with commas between them.
    """
    if not given:
        return next(filter(None, (_matching(row, pattern) for pattern in COLUMN_NAMES[role])), [])
    if (found := _named(row, given)) or role != "label":
        return found
    listed = [_named(row, name) for name in given.split(",")]
    before_value = _named(row, given.rpartition("=")[0]) if "=" in given[1:] else []
    return before_value or ([at for found in listed for at in found] if all(listed) else [])


def is_mask_name(column: str) -> bool:
    """Whether a column is named as one of masks is, such as `mask_path` or `reader2`."""
    pattern = rf"\b({MASK_WORDS}|{READER}|(mask|seg)(path|file|filename)|label (path|file|map))\b"
    return bool(re.search(pattern, " ".join(words(column))))


def chosen_value(column: str, given: str) -> str:
    """The VALUE of a label that is given as COLUMN=VALUE, or an empty string."""
    return "" if _named([column], given) or "=" not in given else given.rpartition("=")[2].strip()


def grouping_columns(row: Row) -> list[str]:
    """The columns that may say which images belong together, with patients before examinations."""
    patterns = (*COLUMN_NAMES["patient"], f"({EXAMINATION})(instance)?(u*id|no|number|name)?")
    return [row[at] for pattern in patterns for at in _matching(row, pattern)]


def is_split(counts: Counter[str]) -> bool:
    """Whether a column with these cells is a split, which may be called Usage or phase.

    Most cells must name a split. A typo is then refused when its row is read.
    """
    if len(counts) > _MOST_SPLIT_VALUES:  # IDs such as train_0001 are no split
        return False
    values = set(counts) - {""}
    splits = set(map(split_named, values)) - {""}
    mostly_splits = sum(counts[v] if split_named(v) else -counts[v] for v in values) > 0
    return mostly_splits and (len(splits) > 1 or (splits == {"train"} and len(values) > 1))


def flagged_split(column: str, cells: list[str]) -> list[str]:
    """The parts that a yes-or-no column such as `is_test` gives, or an empty list."""
    if not _matching([column], "(is)?train(ing)?|is(test|val|valid|validation)"):
        return []
    marked = split_named(column.casefold().removeprefix("is"))
    other = "test" if marked == "train" else "train"
    meanings = {"1": marked, "true": marked, "0": other, "false": other}
    parts = [meanings.get(cell.casefold(), "") for cell in cells]
    # Otherwise it may say which images are fit for use, or which show a train.
    return parts if all(parts) and len(parts) / 2 <= parts.count("train") < len(parts) else []


def _named(row: Row, name: str) -> list[int]:
    return [
        at for at, cell in enumerate(row) if cell and cell.casefold() == name.strip().casefold()
    ]


def _matching(row: Row, pattern: str) -> list[int]:
    names = (re.sub(r"[\s_#.-]", "", name.casefold()) for name in row)
    return [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]
