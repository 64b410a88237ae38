"""Load a test set from another source, without the images that it shares with the main data."""

from dataclasses import replace

import numpy as np

from uqsweep.data.cache import cached_value
from uqsweep.data.dataset import Dataset, load_unsplit
from uqsweep.data.decoding.copies import near_copy_pairs
from uqsweep.data.decoding.feature_cache import are_distinctive
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError
from uqsweep.data.reading.features import holds_features
from uqsweep.data.reading.levels import chosen_level
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.data.reading.names import folded_label
from uqsweep.data.splitting.split import LEFT_OUT


def load_external(source: str, main: Dataset, size: int, options: ReadOptions) -> Dataset:
    """Read `source` as test images, with its labels spelt as in `main`.

    Copies of the training, validation and calibration images of `main` are left out, together with
    their patients' other images. With folds, some model has learnt from every image of `main`.
    """
    if main.fold_names:
        main = replace(main, images=main.images.assign(split="train"))
    external = read_external(source, main, size, options)
    key = digest("overlap", main.fingerprint, external.folder.name)
    seen = external.images.index.isin(cached_value(key, lambda: _overlap(main, external)))
    # A patient with one image in the training set is not a new patient.
    seen = external.images["group"].isin(external.images["group"][seen])
    if seen.all():
        raise InputError(f"Every image of {source} is also in the data. Pass other images.")
    return replace(external, images=external.images.assign(split=np.where(seen, LEFT_OUT, "test")))


def read_external(source: str, main: Dataset, size: int, options: ReadOptions) -> Dataset:
    """Read and decode `source` as `main` was, and spell its labels alike. Nothing is left out."""
    # Its folders may be nested differently, so the known classes choose their level.
    column = "" if chosen_level(options.label_column) else options.label_column
    options = replace(options, label_column=column, known_classes=tuple(main.classes))
    options = replace(options, resizing=main.resizing, features=main.features, kind=main.kind)
    options = replace(options, mask_coding=tuple(map(tuple, main.mask_coding)))
    if main.features and not holds_features(source, options):
        raise InputError(f"The data is features, so {source} must be a table or an npz of them.")
    external = load_unsplit(source, size, options, least_classes=1, decoder=main.decoder)
    if external.features != main.features:
        raise InputError(f"The data is images, and {source} is features. Pass images.")
    if main.outputs:  # reading has put its labels in the same order
        return replace(external, outputs=main.outputs, mask_coding=main.mask_coding)
    spelling = {folded_label(name): name for name in main.classes}
    labels = external.images["label"].map(
        {name: spelling.get(folded_label(name), name) for name in external.images["label"].unique()}
    )
    return replace(external, images=external.images.assign(label=labels))


def _overlap(main: Dataset, external: Dataset) -> list[int]:
    used = main.table[main.table["split"] != "test"]
    exact = np.flatnonzero(external.images["content"].isin(used["content"]))
    if main.features:
        twins = used[used["content"].isin(external.images["content"])]
        values = np.load(main.pixels_file, mmap_mode="r")[:, 0, 0]
        copied = twins["content"][are_distinctive(twins.index.to_numpy(), values)]
        return np.flatnonzero(external.images["content"].isin(copied)).tolist()
    thumbnails = np.concatenate([external.thumbnails, main.thumbnails[used.index]])
    sides = np.concatenate([t[["width", "height"]].min(axis=1) for t in (external.images, used)])
    near = {row for _, row, _ in near_copy_pairs(thumbnails, sides, border=len(external.images))}
    return sorted(near | set(exact.tolist()))
