"""Find a table's header, if it has one, and give its columns their roles."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.reading.columns import (
    COLUMN_NAMES,
    Row,
    flagged_split,
    is_mask_name,
    is_split,
    matching_columns,
)
from uqsweep.data.reading.files import IMAGE_SUFFIXES, unsupported
from uqsweep.data.reading.finder import Finder
from uqsweep.data.reading.listing import ReadOptions, check_count
from uqsweep.data.reading.names import split_named, stem_of
from uqsweep.data.reading.tables import readings, stored_image_columns

HEADER_WITHIN = 50  # rows; titles and notes may come before the header
_SAMPLE_ROWS = 250  # in which a column must name images, if its name does not say that it does
Line = tuple[int, Row]  # a row and its number


class NoImageColumn(InputError):
    """No column of a table names images."""


@dataclass(frozen=True)
class Sheet:
    """A table's cells as text, indexed by line number."""

    name: str
    file: Path
    cells: pd.DataFrame
    columns: dict[str, str]  # role to the column's name
    has_header: bool  # without one, the columns are named 1, 2 and so on
    names_folders: bool  # each row stands for a folder of images
    stores_images: bool
    findings: tuple[str, ...] = ()  # the labels' names, if the label column joins 0/1 columns
    notes: tuple[str, ...] = ()  # sentences on how the label column was chosen
    masks: tuple[str, ...] = ()  # a column for each reader, if the labels are masks

    def images_named(self, cell: str, finder: Finder) -> list[str]:
        """The images that a cell of the image column could mean, or all those of its folder."""
        if self.stores_images:
            return [f"{self.name}/{cell}"]
        if self.names_folders:
            return finder.folder(cell)
        found = finder.files(cell, self.name.rpartition("/")[0])
        if len(found) > 1 and (split := split_named(stem_of(self.name))):
            # Each part may number its images afresh, and `train.csv` means those in `train/`.
            return [n for n in found if split in map(split_named, n.split("/")[:-1])] or found
        return found


@dataclass(frozen=True)
class _Layout:
    header: Row | None
    rows: Iterable[Line]
    image_at: int | None = None  # known from the cells, where the header does not say
    names_folders: bool = False


def read_sheet(finder: Finder, name: str, options: ReadOptions, most: int | None = None) -> Sheet:
    """Read a table, or with `most` that many of its rows."""
    file = finder.tree.path / name
    stored = stored_image_columns(finder.tree, name)
    given = {
        "image": options.image_column,
        "label": options.label_column,
        "patient": options.group_column,
    }
    pictures = [column for column in stored if not is_mask_name(column)]
    if pictures and not given["image"]:
        given["image"] = pictures[(matching_columns(pictures, "image", "") or [0])[0]]
    layout = _layout(finder, name, given, ("image",) if stored else ("image", "label"))
    lines = [line for line in itertools.islice(layout.rows, most) if any(line[1])]
    header = layout.header or [str(n + 1) for n in range(_usual_width(row for _, row in lines))]
    header = header[: max(at for at, cell in enumerate(header) if cell) + 1]
    width, names = len(header), distinct_names(header)
    rows = {}
    for number, row in lines:
        if any(row[width:]):
            raise InputError(
                f"Line {number} of {file} has more cells than the "
                f"{'header' if layout.header else 'other lines'}. Name every column, and put "
                "quotes round values that hold the separator."
            )
        if layout.header is None or row[:width] != header:
            # The header of JSON Lines is made up, so it takes no line.
            rows[number - name.lower().endswith(".jsonl")] = row[:width] + [""] * (width - len(row))
    cells = pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)
    columns = column_roles(cells, header, given, file, options, layout.image_at)
    is_stored = columns["image"] in stored
    return Sheet(name, file, cells, columns, bool(layout.header), layout.names_folders, is_stored)


def column_roles(
    cells: pd.DataFrame,
    header: Row,
    given: dict[str, str],
    file: object,
    options: ReadOptions,
    image_at: int | None = None,
    roles: Iterable[str] = COLUMN_NAMES,
) -> dict[str, str]:
    """Each role's column. One that flags a split, such as `is_test`, is rewritten in `cells`."""
    names, positions = list(cells), _roles(header, given, image_at, file, roles)
    columns = {role: names[at] for role, at in positions.items()}
    if "split" not in columns:
        splits = [
            n for n in names if n not in columns.values() and is_split(Counter(cells[n].tolist()))
        ]
        if len(splits) > 1:
            raise InputError(
                f"In {file}, {' and '.join(splits)} could each be the split. Rename one to split."
            )
        if splits:
            columns["split"] = splits[0]
        elif not options.trust_labels:
            for column in (n for n in names if n not in columns.values()):
                if parts := flagged_split(column, cells[column].tolist()):
                    columns["split"], cells[column] = column, parts
                    break
    return columns


def _layout(finder: Finder, name: str, given: dict[str, str], roles: tuple[str, ...]) -> _Layout:
    """Find the table in a file: by the names in its header, or else by cells that name images."""
    starts: list[tuple[list[Line], Iterator[Line]]] = []
    for reading in readings(finder.tree, name):
        lines, start = _counted(reading), []
        try:
            for line in itertools.islice(lines, _SAMPLE_ROWS):
                start.append(line)
                if line[0] <= HEADER_WITHIN and _has_names(line[1], roles, given):
                    return _Layout(line[1], lines)
        except InputError:
            if not starts:  # later readings try other separators, for which quotes may not pair
                raise
        starts.append((start, lines))
    base, file = name.rpartition("/")[0], finder.tree.path / name
    for names_folders in (False, True):

        def found(cell: str, in_folders: bool = names_folders) -> bool:
            return bool(cell and (finder.folder(cell) if in_folders else finder.files(cell, base)))

        hits = [_hits(start, found) for start, _ in starts]
        scores = [
            (max(map(len, hit.values()), default=0), _usual_width(row for _, row in start))
            for hit, (start, _) in zip(hits, starts, strict=True)
        ]
        best = scores.index(max(scores)) if scores else 0
        # One or two cells may match by chance, as the labels 0 and 1 match 0.png and 1.png.
        if scores and scores[best][0] >= max(1, min(3, _count(starts[best][0]) - 1)):
            return _by_cells(*starts[best], hits[best], given["image"], names_folders, file)
    for start, lines in starts:  # the first rows' images may all be missing
        for at, (_, row) in enumerate(start[:HEADER_WITHIN]):
            if sum(map(bool, row)) == _usual_width(r for _, r in start) > 1 and _has_names(
                row, ("image",), given
            ):
                return _Layout(row, itertools.chain(start[at + 1 :], lines))
    rows = [[cell for cell in row if cell] for start, _ in starts[:4] for _, row in start]
    raise _no_image_column(max(rows, key=len, default=[]), rows, given, file)


def _counted(rows: Iterable[Row]) -> Iterator[Line]:
    filled = 0
    for line in enumerate(rows, 1):
        filled += any(line[1])
        check_count(filled - HEADER_WITHIN)
        yield line


def _count(lines: list[Line]) -> int:
    return sum(any(row) for _, row in lines)


def _has_names(row: Row, roles: tuple[str, ...], given: dict[str, str]) -> bool:
    found = [matching_columns(row, role, given[role]) for role in roles]
    # A column's number, which stands for its name where there is no header, may be a cell too.
    return all(found) and not any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in row)


def _usual_width(rows: Iterable[Row]) -> int:
    widths = Counter(max(at for at, c in enumerate(row) if c) + 1 for row in rows if any(row))
    # Rows whose last cells are empty are shorter, so take the widest that is not a rare slip.
    return max((w for w, count in widths.items() if count > widths.total() / 20), default=1)


def _hits(lines: list[Line], found: Callable[[str], bool]) -> dict[int, set[str]]:
    """For each column, its different cells that name an image."""
    cells = {(at, cell) for _, row in lines for at, cell in enumerate(row)}
    hits: dict[int, set[str]] = {}
    for at, cell in cells:
        if found(cell):
            hits.setdefault(at, set()).add(cell)
    return hits


def _by_cells(
    start: list[Line],
    lines: Iterator[Line],
    hits: dict[int, set[str]],
    given: str,
    names_folders: bool,
    file: Path,
) -> _Layout:
    most = max(map(len, hits.values()))
    candidates = sorted(at for at in hits if len(hits[at]) >= 0.9 * most)
    at = candidates[-1]
    first = next(n for n, (_, row) in enumerate(start) if hits[at] & set(row[at : at + 1]))
    below = {(n, cell) for _, row in start[first:] for n, cell in enumerate(row) if cell}
    width, header = _usual_width(row for _, row in start[first:]), None
    for above in reversed(range(first)):
        row = start[above][1]
        cell = "".join(row[at : at + 1])
        if not cell or sum(map(bool, row)) < min(width, 2):
            continue
        is_data = re.search(r"\d\d", cell) or cell.lower().endswith(IMAGE_SUFFIXES)
        if not is_data and below.isdisjoint(enumerate(row)):
            header, first = row, above + 1
            break
        first = above  # a row whose image is missing
    rows = itertools.chain(start[first:], lines)
    named = header and matching_columns(header, "image", "")
    masks = {n for n, name in enumerate(header or []) if is_mask_name(name)}
    if given or (named and (set(named) & set(candidates) or masks >= set(candidates))):
        return _Layout(header, rows, None, names_folders)
    if header:  # a column with no name holds the numbers of the rows
        names = dict(enumerate(header))
        candidates = [n for n in candidates if n not in masks] or candidates
        candidates = [
            n for n in candidates if not re.fullmatch(r"(Unnamed: \d+)?", names.get(n, ""))
        ] or candidates
    if len({frozenset(hits[n]) for n in candidates}) > 1 or (
        len(candidates) > 1 and all(cell.isdigit() for cell in hits[candidates[0]])
    ):
        choices = " and ".join(header[n] if header else str(n + 1) for n in candidates)
        raise InputError(
            f"In {file}, the columns {choices} could each name the images. Choose one with "
            "--image-column."
        )
    return _Layout(header, rows, candidates[0], names_folders)


def _no_image_column(widest: Row, rows: list[Row], given: dict[str, str], file: Path) -> InputError:
    if not widest:
        return NoImageColumn(f"{file} is empty. Check that it is the right file.")
    if cause := next(filter(None, (unsupported(cell) for row in rows for cell in row)), ""):
        return NoImageColumn(f"{file} lists files that are not images. The first {cause}.")
    for role in ("image", "label"):
        if given[role] and not matching_columns(widest, role, given[role]):
            return NoImageColumn(str(unknown("column", given[role], widest)))
    return NoImageColumn(
        f"Found no header with an image column and a label column in {file}, among: "
        f"{', '.join(widest[:20])}. Add one, or name them with --image-column and --label-column. "
        "If the images are not below this file's folder, pass the folder that holds both."
    )


def distinct_names(header: Row) -> list[str]:
    """A name for each column, also where the header repeats one or has none."""
    names: list[str] = []
    for at, name in enumerate(header, 1):
        names.append(name if name and name not in names else f"{name} (column {at})".lstrip())
    return names


def _roles(
    header: Row, given: dict[str, str], image_at: int | None, file: object, roles: Iterable[str]
) -> dict[str, int]:
    positions = {} if image_at is None else {"image": image_at}
    for role in [role for role in roles if role not in positions]:
        name = given.get(role, "")
        found = [] if (role, name) == ("patient", "none") else matching_columns(header, role, name)
        if name not in ("", "none") and not found:
            raise unknown("column", name, header)
        if role == "label" and len(found) > 1 and "," in name:
            continue  # one-hot columns
        if len(found) > 1:
            flag = {"patient": "group"}.get(role, role)
            remedy = f"Choose one with --{flag}-column" if role in given else "Rename all but one"
            names = " and ".join(header[index] for index in found)
            raise InputError(f"In {file}, {names} could each be the {role} column. {remedy}.")
        if found and found[0] not in positions.values():
            positions[role] = found[0]
    return positions
