"""A folder or a zip, labelled by its class folders or by the tables inside it."""

import shlex
from collections import Counter
from collections.abc import Set
from dataclasses import replace
from pathlib import PurePosixPath

from uqsweep.data.errors import InputError, listed
from uqsweep.data.kinds import CLASSIFICATION
from uqsweep.data.reading.files import FileTree
from uqsweep.data.reading.finder import Finder
from uqsweep.data.reading.label_columns import possible_labels
from uqsweep.data.reading.levels import Levels, NoClasses, chosen_level
from uqsweep.data.reading.listing import Entry, Listing, ReadOptions, SetAside
from uqsweep.data.reading.manifests import list_tables
from uqsweep.data.reading.masks import MASKS, annotations
from uqsweep.data.reading.names import is_unlabelled
from uqsweep.data.reading.sheets import read_sheet
from uqsweep.data.reading.survey import Survey, survey_tables
from uqsweep.data.reading.tables import stored_image_columns

OTHER_TABLES = "tables or texts that were not used"


def list_tree(tree: FileTree, options: ReadOptions) -> Listing:
    """List the images of a folder or a zip, and account for every other file in it."""
    images, set_aside = _images_to_classify(tree, options)
    unusable = tree.inventory.unusable
    finder = Finder(tree, images)
    if not options.needs_labels:
        names = tree.inventory.tables
        if not images and (stored := [n for n in names if stored_image_columns(tree, n)]):
            return _from_tables(finder, Survey(labelling=stored), options, set_aside, "")
        set_aside[OTHER_TABLES] = names
        return Listing([Entry(n, "") for n in images], tree.read, "", unusable, [], set_aside)
    tables = survey_tables(finder, options)
    settled = bool(chosen_level(options.label_column) or options.trust_labels)
    unsorted = {} if settled else _unsorted(images, options.known_classes)
    asks_other_kind = options.kind not in ("", CLASSIFICATION) and not settled
    in_tables = replace(tables, labelling=tables.labelling or tables.measuring)
    if asks_other_kind and in_tables.labelling:
        return _from_tables(finder, in_tables, options, set_aside, "")
    try:
        if not images:
            raise NoClasses(_why_no_images(tree))
        levels = Levels([name for name in images if name not in unsorted])
        level = levels.class_level(options)
        one_class = len(levels.names_at(level)) < 2 and not options.trust_labels
        if one_class and in_tables.labelling:
            raise NoClasses
        if one_class and tables.doubts and not settled:
            raise NoClasses(f"All the images lie in the folder {levels.shown(level)}.")
    except InputError as error:
        if chosen_level(options.label_column) or not in_tables.labelling:
            raise InputError(f"{error}{tables.hint()}") from None
        return _from_tables(finder, in_tables, options, set_aside, str(error))
    entries, unlabelled = levels.entries(level)
    unlabelled += [
        f"{name}: has no label; if {folder} is a class, pass --label-column folder{level}"
        for name, folder in unsorted.items()
    ]
    listing = Listing(
        entries,
        tree.read,
        tree.stamp(entry.image for entry in entries),
        [*unusable, *unlabelled],
        [f"Classes: the folders {levels.shown(level)} (--label-column folder{level})."],
        set_aside,
    )
    if tables.labelling and not settled:
        if options.label_column:
            return _from_tables(finder, tables, options, set_aside, "")
        _require_agreement(listing, finder, tables.labelling, options, level)
    elif not settled and set(options.known_classes).isdisjoint(levels.names_at(level)):
        _require_no_other_labels(listing, finder, tables, options, level)
    set_aside[OTHER_TABLES] = [n for n in tree.inventory.tables if n not in tables.describing]
    listing = replace(listing, how_read=[*listing.how_read, *tables.remarks()])
    return with_details(listing, finder, tables.describing, options)


def _images_to_classify(tree: FileTree, options: ReadOptions) -> tuple[list[str], SetAside]:
    images, classes = tree.inventory.images, options.known_classes
    if level := chosen_level(options.label_column):
        classes = tuple(Levels(images).names_at(level))
    masks = annotations(images, tree.read, classes)
    images = [name for name in images if name not in masks]
    again = set() if options.trust_labels else _unpacked_twice(tree, images)
    set_aside = {
        MASKS: sorted(masks),
        "second copies of a folder": sorted(again),
        **tree.inventory.set_aside,
    }
    return [name for name in images if name not in again], set_aside


def _unsorted(images: list[str], classes: tuple[str, ...]) -> dict[str, str]:
    """The images in a folder such as `unlabeled`, each with that folder's name."""
    paths = {name.rpartition("/")[0] for name in images}
    steps = {path: set(path.split("/")) - set(classes) for path in paths}
    common = set.intersection(*steps.values()) if steps else set()
    found = {path: min(filter(is_unlabelled, steps[path] - common), default="") for path in paths}
    unsorted = {name: step for name in images if (step := found[name.rpartition("/")[0]])}
    return unsorted if len(unsorted) < len(images) else {}


def _unpacked_twice(tree: FileTree, images: list[str]) -> set[str]:
    """The files of a folder that repeats the folders around it, as `data/data/` may `data/`."""
    known = set(images)
    for depth in range(3):
        twins: dict[str, dict[str, str]] = {}
        sizes: Counter[str] = Counter()
        for name in images:
            if len(steps := name.split("/", depth + 1)) > depth + 1 and "/" in steps[-1]:
                sizes[folder := "/".join(steps[:-1])] += 1
                if (twin := "/".join([*steps[:depth], steps[-1]])) in known:
                    twins.setdefault(folder, {})[name] = twin
        for folder, pairs in twins.items():
            if len(pairs) == sizes[folder] and all(
                tree.size(name) == tree.size(twin) for name, twin in pairs.items()
            ):
                name, twin = next(iter(pairs.items()))
                if tree.read(name) == tree.read(twin):
                    return set(pairs)
    return set()


def _why_no_images(tree: FileTree) -> str:
    found = tree.inventory
    others = [name for names in found.set_aside.values() for name in names] + found.tables
    suffixes = Counter(PurePosixPath(name).suffix.lower() or "no suffix" for name in others)
    kinds = ", ".join(f"{count:,} × {suffix}" for suffix, count in suffixes.most_common(5))
    return (
        "The data holds no images that can be read. Give each class a subfolder of PNG, JPEG, "
        "TIFF, BMP, WebP or DICOM files."
        + (f" Its other files are: {kinds}." if kinds else "")
        + listed(found.unusable, 10)
    )


def _from_tables(
    finder: Finder, tables: Survey, options: ReadOptions, set_aside: SetAside, cause: str
) -> Listing:
    """Read the label files, or name the one to pass where that choice is the user's."""
    tree, names = finder.tree, tables.labelling
    first = PurePosixPath(names[0])
    # A table that is passed by itself finds only the images below its own folder.
    works_alone = tree.path.is_dir() and names[0] in tables.above_their_images
    asked = options.label_column or first.stem == "metadata" or not finder.images
    if len(names) == 1 and works_alone and not asked and _has_classes(finder, names, options):
        raise InputError(
            f"The folders of {tree.path} are not its classes, but {first} lists its images. Pass "
            f"that file as the data: {shlex.quote(str(tree.path / first))}"
            + (f"\nWithout it: {cause}" if "--label-column" in cause else "")
        )
    if tables.overlap and tree.path.is_dir():
        raise InputError(
            f"Several files in {tree.path} label the same images. Pass one of them as the data:"
            + listed([shlex.quote(str(tree.path / name)) for name in names])
        )
    listing = list_tables(finder, names, options)
    set_aside[OTHER_TABLES] = [name for name in tree.inventory.tables if name not in names]
    return replace(
        listing,
        unusable=[*tree.inventory.unusable, *listing.unusable],
        how_read=[f"Labels: from {', '.join(names[:10])}.", *listing.how_read, *tables.remarks()],
        set_aside={
            kind: [*set_aside.get(kind, []), *listing.set_aside.get(kind, [])]
            for kind in set_aside | listing.set_aside
        },
    )


def _has_classes(finder: Finder, names: list[str], options: ReadOptions) -> bool:
    """Whether the tables may compete with the folders, as numbers and findings cannot."""
    try:
        return list_tables(finder, names, options).kind == CLASSIFICATION
    except InputError:
        return options.kind in ("", CLASSIFICATION)


def _require_agreement(
    listing: Listing, finder: Finder, tables: list[str], options: ReadOptions, level: int
) -> None:
    """Refuse if a table sorts the images into other classes than the folders do."""
    by_folder = {entry.image: entry.label for entry in listing.entries}
    for name in tables:
        try:
            labelled = list_tables(finder, [name], replace(options, trust_labels=True))
        except InputError:
            agrees, column = False, "COLUMN"
        else:
            pairs = {
                (by_folder[e.image], e.label) for e in labelled.entries if e.image in by_folder
            }
            agrees = _one_to_one(pairs)
            column = shlex.quote(labelled.label_column)
        if not agrees:
            raise InputError(
                f"{finder.tree.path / name} labels the images differently from their folders. Pass "
                f"--label-column {column} to use that file, or --label-column folder{level} to "
                "use the folders."
            )


def _require_no_other_labels(
    listing: Listing, finder: Finder, tables: Survey, options: ReadOptions, level: int
) -> None:
    """Refuse if a table that was not understood may hold other labels than the folders."""
    by_folder = {entry.image: entry.label for entry in listing.entries}
    use_folders = f"--label-column folder{level} to take the folders as the classes."
    if tables.doubts:
        raise InputError(f"{tables.doubts[0]} Or pass {use_folders}")
    for name in tables.without_labels:
        try:
            sheet = read_sheet(finder, name, replace(options, label_column="", group_column=""))
        except InputError as error:
            raise InputError(f"{error} Or pass {use_folders}") from None
        if not (columns := possible_labels(sheet)):
            continue
        found = (sheet.images_named(cell, finder) for cell in sheet.cells[sheet.columns["image"]])
        folders = [by_folder.get(images[0]) if len(images) == 1 else None for images in found]
        pairs = {n: set(zip(folders, sheet.cells[n], strict=True)) for n in columns}
        if columns := [n for n in columns if not _one_to_one({p for p in pairs[n] if p[0]})]:
            raise InputError(
                f"{sheet.file} lists the images, and may hold their labels in: "
                f"{', '.join(columns[:20])}. Choose one, as with --label-column "
                f"{shlex.quote(columns[0])}, or pass {use_folders}"
            )


def _one_to_one(pairs: Set[tuple[object, str]]) -> bool:
    return len(pairs) == len(dict(pairs)) == len({second for _, second in pairs})


def with_details(
    listing: Listing, finder: Finder, tables: list[str], options: ReadOptions
) -> Listing:
    """Add what tables say about images that their folders label: patients, sites and splits."""
    if not tables:
        return listing
    unlabelled = replace(options, needs_labels=False, label_column="")
    try:
        described = list_tables(finder, tables, unlabelled)
    except InputError as error:
        if not (chosen_level(options.label_column) or options.trust_labels):
            raise InputError(f"{error} Or move that file out of {finder.tree.path}.") from None
        return replace(listing, how_read=[*listing.how_read, f"Not used: {error}"])
    rows = {entry.image: entry for entry in described.entries}
    in_folders = any(entry.given_split for entry in listing.entries)
    entries = [
        entry._replace(
            given_split=entry.given_split if in_folders else row.given_split, site=row.site
        )
        for entry in listing.entries
        for row in [rows.get(entry.image, entry)]
    ]
    note = f"Other columns: from {', '.join(tables[:10])}."
    return replace(
        listing, entries=entries, details=described.details, how_read=[*listing.how_read, note]
    )
