"""Choose the kind of label that a column holds, and read its cells as that kind."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from uqsweep.data.errors import InputError
from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION, all_unknown
from uqsweep.data.reading.columns import chosen_value
from uqsweep.data.reading.findings import are_vectors, one_hot_classes, read_lists, read_vectors
from uqsweep.data.reading.labels import (
    AS_WRITTEN,
    NO_LABEL,
    UNCERTAIN,
    Labels,
    are_measurements,
    as_lists,
    classes_of,
    numbers_among,
)
from uqsweep.data.reading.listing import Listing, ReadOptions
from uqsweep.data.reading.measurements import read_numbers

NONE_KNOWN = "images whose labels are all blank or uncertain"


def read_labels(
    cells: Counter[str], column: str, options: ReadOptions, names: Sequence[str] = ()
) -> Labels:
    """What each cell of a label column means, as `options.kind` or else as the cells suggest.

    With `names`, a cell holds the joined cells of those 0/1 columns.
    """
    if options.kind == SEGMENTATION:
        raise InputError(
            "Segmentation needs images and their masks, and this data has none. Pass a folder with "
            "images/ beside masks/, or a table with the columns image and mask."
        )
    choice = chosen_value(column, options.label_column) or AS_WRITTEN * options.trust_labels
    values = Counter({cell: count for cell, count in cells.items() if cell not in NO_LABEL})
    vectors = bool(names) or (not choice and are_vectors(values))
    may_be_classes = options.kind in ("", CLASSIFICATION)
    if vectors and may_be_classes and (classes := one_hot_classes(values, names)):
        return Labels(classes)
    kind = options.kind or (MULTILABEL if vectors else _suggested(values, column, choice))
    if kind == CLASSIFICATION or not values:
        classes, notes = classes_of(values, column, choice)
        return Labels(classes, {cell: UNCERTAIN for cell in classes if not classes[cell]}, notes)
    if choice not in ("", AS_WRITTEN):
        raise InputError(
            f"--label-column {shlex.quote(options.label_column)} makes two classes, which "
            f"--tasks {kind} does not take. Leave out one of them."
        )
    if kind == REGRESSION:
        return read_numbers(values, column, as_written=bool(choice))
    if vectors:
        return read_vectors(values, names, options.known_classes)
    return read_lists(cells, column, options.known_classes)


def _suggested(values: Collection[str], column: str, choice: str) -> str:
    if choice:
        return CLASSIFICATION
    if are_measurements(values, column):
        return REGRESSION
    several = any(len(findings) > 1 for findings in as_lists(values).values())
    return MULTILABEL if several else CLASSIFICATION


def as_asked(listing: Listing, options: ReadOptions) -> Listing:
    """The listing with the kind of label that was asked for, and only images that have one.

    Class folders become numbers, or lists of one finding.
    """
    if options.kind not in ("", listing.kind):
        labels = read_labels(Counter(entry.label for entry in listing.entries), "label", options)
        entries, unusable = labels.applied(listing.entries)
        listing = replace(
            listing,
            entries=entries,
            unusable=[*listing.unusable, *unusable],
            how_read=[*listing.how_read, *labels.notes],
            kind=labels.kind,
            outputs=labels.outputs,
        )
    unknown = [e.image for e in listing.entries if all_unknown(listing.kind, e.label)]
    return replace(
        listing,
        entries=[e for e in listing.entries if not all_unknown(listing.kind, e.label)],
        set_aside=listing.set_aside | {NONE_KNOWN: unknown},
    )


def if_ordered(classes: Collection[str], options: ReadOptions) -> list[str]:
    """A sentence that names regression, if these classes could as well be a scale."""
    settled = options.trust_labels or options.label_column.endswith(f"={AS_WRITTEN}")
    numbers = numbers_among(classes).values()
    if settled or len(numbers) < max(3, len(classes)):
        return []
    return [
        f"Task: the {len(numbers):,} numbers from {min(numbers):g} to {max(numbers):g} are taken "
        "as classes with no order. If they are grades or amounts, pass --tasks regression."
    ]
