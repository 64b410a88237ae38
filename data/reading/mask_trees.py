"""A folder or a zip whose labels are masks: listed in its tables, or found beside the images."""

from contextlib import suppress
from dataclasses import replace

from uqsweep.data.errors import InputError, listed
from uqsweep.data.kinds import SEGMENTATION
from uqsweep.data.reading.files import FileTree
from uqsweep.data.reading.finder import Finder
from uqsweep.data.reading.folders import OTHER_TABLES, list_tree, with_details
from uqsweep.data.reading.listing import OUTLINED, Entry, Listing, MaskFiles, ReadOptions
from uqsweep.data.reading.manifests import list_tables, with_splits_of_paths
from uqsweep.data.reading.mask_columns import mask_columns, may_segment
from uqsweep.data.reading.mask_pairs import paired
from uqsweep.data.reading.masks import TO_SEGMENT
from uqsweep.data.reading.sheets import read_sheet
from uqsweep.data.reading.survey import survey_tables

_ROWS = 300  # enough to see whether a column names masks


def list_labelled(tree: FileTree, options: ReadOptions) -> Listing:
    """List a folder or a zip by its masks if they are asked for or its only labels."""
    if not may_segment(options):
        return list_tree(tree, options)
    if options.kind == SEGMENTATION:
        return _by_tables(tree, options) or _by_names(tree, options)
    try:
        return list_tree(tree, options)
    except InputError as error:
        if not options.label_column and (listing := _by_tables(tree, options)) and listing.masks:
            return listing
        if _has_pairs(tree):
            raise InputError(f"{error}\n{TO_SEGMENT}") from None
        raise


def _has_pairs(tree: FileTree) -> bool:
    try:
        pairs = paired(tree.inventory.images)
    except InputError:  # it has too many
        return True
    return len(pairs.files) > len(pairs.causes)


def _by_tables(tree: FileTree, options: ReadOptions) -> Listing | None:
    """The listing of the tables that have mask columns, if any has."""
    finder, names = Finder(tree), []
    survey = survey_tables(finder, options)
    for name in sorted({*survey.labelling, *survey.without_labels}):
        with suppress(InputError):  # the flags may be meant for another table
            sheet = read_sheet(finder, name, options, _ROWS)
            names += [name] * bool(mask_columns(sheet, finder, options))
    if not names:
        return None
    listing = list_tables(finder, names, options)
    others = [name for name in tree.inventory.tables if name not in names]
    return replace(
        listing,
        how_read=[f"Labels: from {', '.join(names[:10])}.", *listing.how_read],
        set_aside=listing.set_aside | {OTHER_TABLES: others, **tree.inventory.set_aside},
    )


def _by_names(tree: FileTree, options: ReadOptions) -> Listing:
    found = tree.inventory
    if options.mask_column and not options.mask_coding:
        raise InputError(
            f"No table in {tree.path} has the columns {options.mask_column}. Pass the table as the "
            "data, or pass --tasks segmentation without --mask-column."
        )
    pairs = paired(found.images)
    if not pairs.files:
        causes = [f"{name}: {cause}" for name, cause in pairs.causes.items()]
        raise InputError(
            f"Found no image with a mask in {tree.path}. Put masks/ beside images/ with the same "
            "file names, or X_mask.png beside X.png, or list both in a table's columns image and "
            "mask. Volumes are not supported: save their slices as images."
            + listed(
                [
                    *found.unusable[:3],
                    *causes[:3],
                    *(f"{n}: has no image" for n in pairs.orphans[:3]),
                ]
            )
        )
    image, ((mask, *_), *_) = next(iter(pairs.files.items()))
    notes = [f"Masks: paired with images by name, as {mask} with {image}.", *pairs.notes]
    entries = [Entry(name, OUTLINED) for name in pairs.files]
    entries = with_splits_of_paths(entries, [""] * len(entries), notes)
    used = [name for own in pairs.files.values() for parts in own for name in parts]
    finder = Finder(tree, [*pairs.files, *pairs.causes])
    describing = survey_tables(finder, options).describing
    listing = Listing(
        entries,
        tree.read,
        tree.stamp(pairs.files),
        [*found.unusable, *(f"{name}: {cause}" for name, cause in pairs.causes.items())],
        notes,
        {
            "masks with no image": pairs.orphans,
            OTHER_TABLES: [name for name in found.tables if name not in describing],
            **found.set_aside,
        },
        kind=SEGMENTATION,
        masks=MaskFiles(pairs.files, tree.read, tree.stamp(used), pairs.readers),
    )
    return with_details(listing, finder, describing, options)
