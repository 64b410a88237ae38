"""The images to predict, which need no labels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from uqsweep.data.reading.files import COLLECTION_SUFFIXES, FileTree, unsupported
from uqsweep.data.reading.listing import Entry, Listing, ReadOptions, SetAside
from uqsweep.data.reading.sources import list_source


def list_unlabelled(paths: Sequence[Path]) -> Listing:
    """The images in files, folders, zips, arrays and tables, each named by its whole path.

    Masks are set aside by the same rule as in training. A file that is named itself is always read.
    """
    readers: dict[str, Callable[[], bytes | np.ndarray]] = {}
    unusable: list[str] = []
    set_aside: SetAside = defaultdict(list)
    for path in paths:
        if path.is_dir() or path.suffix.lower() in COLLECTION_SUFFIXES:
            # An absolute path, since a folder may be called `digits` too.
            listing = list_source(str(path.absolute()), ReadOptions(needs_labels=False))
            for name in (entry.image for entry in listing.entries):
                whole = (path / name).as_posix() if path.is_dir() else f"{path.as_posix()}/{name}"
                readers[whole] = partial(listing.read, name)
            unusable += [f"{path.as_posix()}/{line}" for line in listing.unusable]
            for kind, names in listing.set_aside.items():
                set_aside[kind] += [f"{path.as_posix()}/{name}" for name in names]
        elif cause := unsupported(path.name):
            unusable.append(f"{path.as_posix()}: {cause}")
        else:
            readers[path.as_posix()] = partial(FileTree(path.parent).read, path.name)
    entries = [Entry(name, "") for name in readers]
    found = {kind: names for kind, names in set_aside.items() if names}
    return Listing(entries, lambda name: readers[name](), "", unusable, [], found)
