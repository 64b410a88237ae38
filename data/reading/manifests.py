"""A table that lists the images and their labels."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from uqsweep.data.errors import InputError
from uqsweep.data.reading.files import image_files, read_file, stamp_of
from uqsweep.data.reading.listing import Entry, Listing, ReadOptions, split_named
from uqsweep.data.reading.sheets import read_sheet

_SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"}


def list_manifest(file: Path, options: ReadOptions) -> Listing:
    """List the images that a table names. Their paths are relative to the table's folder."""
    sheet, root = read_sheet(file, options), file.parent
    finder = _Finder(root)
    entries: dict[str, Entry] = {}
    unusable = []
    for line, cells in sheet.rows:
        name, split = cells["image"], cells.get("split", "")
        if split and not split_named(split):
            raise InputError(
                f"Line {line} of {file} has the split '{split}'. Use train, validation, "
                f"calibration or test, or remove the column {sheet.columns['split']}."
            )
        found = finder.find(name) if name else []
        if len(found) != 1:
            cause = f"could be {' or '.join(found[:3])}" if found else "is missing"
            unusable.append(f"{name or 'the image'}: {cause} (line {line})")
        elif not cells["label"] or cells["label"] in _SPREADSHEET_ERRORS:
            unusable.append(f"{name}: has no label (line {line})")
        else:
            # Two hospitals may both have a patient 1; treating them as one cannot cause a leak.
            patient, site = cells.get("patient", ""), cells.get("site", "")
            entry = Entry(found[0], cells["label"], split_named(split), patient, site)
            if entries.setdefault(entry.image, entry) != entry:
                raise InputError(
                    f"Line {line} of {file} lists {name} again, with other values. Keep one row."
                )
    listed = sorted(entries.values())
    return Listing(
        listed,
        lambda name: read_file(root / name),
        stamp_of(root / entry.image for entry in listed),
        unusable,
        how_read="Columns: " + ", ".join(f"{name} as {r}" for r, name in sheet.columns.items()),
    )


class _Finder:
    """Finds the file that a cell means, even without its folders, suffix or letter case."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def find(self, name: str) -> list[str]:
        name = name.replace("\\", "/")
        if os.path.isfile(self._root / name):  # noqa: PTH113 - Path's raises on a long name
            return [Path(os.path.relpath(self._root / name, self._root)).as_posix()]
        steps = [step for step in _folded(name).split("/") if step not in ("", ".")]
        candidates = self._by_name.get(steps[-1], []) if steps else []

        def folders_agree(candidate: str) -> bool:
            # A path from another machine has more folders, and a bare name has fewer.
            pairs = zip(_folded(candidate).split("/")[-2::-1], steps[-2::-1], strict=False)
            return all(ours == theirs for ours, theirs in pairs)

        found = sorted(filter(folders_agree, candidates))
        beside = [c for c in found if c.count("/") == len(steps) - 1]
        return beside or [c for c in found if "masks" not in _folded(c).split("/")]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in image_files(self._root):
            name = _folded(path).rpartition("/")[2]
            for spelling in {name, name.rpartition(".")[0]}:
                index[spelling].append(path)
        return index


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
