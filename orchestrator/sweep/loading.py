"""Load a sweep's data, with the split that its run folder, or --split-from, already has."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from uqsweep.data.audit.external import load_external, read_external
from uqsweep.data.dataset import Dataset, load_dataset, load_unsplit
from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.data.reading.masks import MASKS
from uqsweep.data.splitting.earlier import EarlierSplit
from uqsweep.data.splitting.split import LEFT_OUT
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.planning.folds import in_folds
from uqsweep.orchestrator.planning.inputs import Inputs, external_names
from uqsweep.orchestrator.planning.subgroups import subgroup_values
from uqsweep.orchestrator.storage.run_folder import RunFolder, read_groups, read_split
from uqsweep.orchestrator.sweep.data_identity import holds_data

# A command that changes one of these asks for another reading, and not for the run's own.
_READING = (
    "image_column",
    "label_column",
    "mask_column",
    "group_column",
    "group_pattern",
    "split_from",
)
_READ_AS_BEFORE = (
    "This run goes on with the data as an earlier uqsweep read it. A new run would read it "
    "differently, or refuse it: `orchestrate audit` shows how."
)


def load_inputs(settings: Settings, run: RunFolder) -> Inputs:
    """The data of a sweep. If the run folder was made from the same data, it keeps its split."""
    options, size, earlier = settings.read_options, settings.image_size, run.settings()
    same = earlier and all(getattr(earlier, name) == getattr(settings, name) for name in _READING)
    # Folds follow from the data alone, so they are made again, and checked by the data's hash.
    restorable = same and _has_split(run.path) and not (settings.folds or run.index.folds)
    own = _OwnData(run, size, options) if restorable else None
    dataset = own.main(settings.data) if own else None
    if dataset is None:
        own, split_from = None, earlier_split(settings.split_from)
        dataset = load_dataset(settings.data, size, options, split_from)
    if settings.folds:
        dataset = in_folds(dataset, settings.folds)
    for name in settings.subgroups:
        subgroup_values(dataset, name)  # refuse a bad column before any work
    return Inputs(
        dataset,
        {
            name: (own and own.external(name, source, dataset))
            or load_external(source, dataset, size, options)
            for name, source in external_names(settings.external).items()
        },
    )


def earlier_split(run: str) -> EarlierSplit | None:
    """The split of the run folder `run`, or None if that is empty."""
    if not run:
        return None
    if not _has_split(Path(run)):
        raise InputError(f"{run} holds no split. Pass the --out of a sweep to --split-from.")
    if _has_folds(Path(run)):
        raise InputError(f"{run} has folds, and no one split. Pass another run to --split-from.")
    table = read_split(Path(run))[["image", "label", "split"]].drop_duplicates("image")
    groups = read_groups(Path(run)).query("test_set == 'test'")
    if not groups["image"].isin(table["image"]).all():  # they would be placed anew
        raise InputError(f"{Path(run, 'split.csv')} has lost rows. Undo the edit, or restore it.")
    groups = groups.reindex(columns=["image", "group", "content"], fill_value="")
    return EarlierSplit(
        run, table.merge(groups, how="left", on="image").fillna({"content": ""}).astype(str)
    )


def _has_folds(run: Path) -> bool:
    try:
        return bool(RunFolder(run).index.folds)
    except InputError:  # run.json is damaged; with folds, split.csv lists each image many times
        names = pd.read_csv(run / "split.csv", dtype=str, usecols=["image"])["image"]
        return bool(names.duplicated().any())


def _has_split(run: Path) -> bool:
    return all((run / name).is_file() for name in ("split.csv", "groups.parquet"))


class _OwnData:
    """Restores data as a run folder recorded it. The hash in run.json proves it the same."""

    def __init__(self, run: RunFolder, size: int, options: ReadOptions) -> None:
        self._run, self._size, self._options = run, size, options
        self._audit = run.audit()

    def main(self, source: str) -> Dataset | None:
        """The data with the run's groups and split, or None if it has changed."""
        try:
            record = earlier_split(str(self._run.path))
        except InputError:  # an edited split.csv is written again
            return None
        if record is None or self._audit is None:
            return None
        table, known = record.table, self._audit.left_out
        with suppress(InputError):  # loading it anew gives the message
            today = load_unsplit(source, self._size, self._options, 2)
            if restored := self._restored("test", today, table, known, self._audit.skipped):
                return restored
        options = replace(self._as_before(), known_classes=tuple(table["label"].unique()))
        try:
            before = load_unsplit(source, self._size, options, 2, self._run.index.decoder)
        except InputError:
            return None
        if restored := self._restored("test", before, table, known, self._audit.skipped):
            return replace(restored, cautions=[*restored.cautions, _READ_AS_BEFORE])
        masks = table["image"][table["image"].isin(before.set_aside.get(MASKS, []))]
        if len(masks) and self._run.index.finished:
            raise InputError(
                f"This run took {len(masks):,} {MASKS} for images, such as {masks.iloc[0]}, so its "
                "results are wrong. Pass a new --out."
            )
        return None

    def external(self, name: str, source: str, main: Dataset) -> Dataset | None:
        """An external set with the run's groups, or None if it is new or has changed."""
        if not (self._audit and (audit := self._audit.externals.get(name))):
            return None
        groups = self._run.groups()
        table = groups[groups["test_set"] == name].assign(split="test")
        for options in (self._options, self._as_before()):
            with suppress(InputError):
                found = read_external(source, main, self._size, options)
                if restored := self._restored(name, found, table, audit.overlap, audit.skipped):
                    return restored
        return None

    def _as_before(self) -> ReadOptions:
        return replace(self._options, trust_labels=True, skip_unreadable=True)

    def _restored(
        self,
        name: str,
        found: Dataset,
        table: pd.DataFrame,
        left_out: list[str],
        skipped: list[str],
    ) -> Dataset | None:
        images, recorded = found.images, table.set_index("image")
        split = images["image"].map(recorded["split"]).fillna(LEFT_OUT)
        used = split != LEFT_OUT
        new = images[~used & ~images["image"].isin(left_out)]
        # DICOM files that an earlier uqsweep could not decompress stay out. Other images are new.
        unread = {line.partition(": ")[0] for line in skipped}
        if not (new["image"].isin(unread) & (new["storage"] == "DICOM")).all():
            return None
        if name == "test" and _contradicted(images[used], split[used]):
            return None
        groups = images["image"].map(recorded["group"]).fillna(images["group"])
        restored = replace(found, images=images.assign(split=split, group=groups))
        return restored if holds_data(self._run.index, name, restored) else None


def _contradicted(images: pd.DataFrame, split: pd.Series) -> bool:
    """Whether patient IDs or a split column have been edited so that the split breaks them."""
    given = images["stated_split"]
    held_out = set(given) - {"", "train"}
    moved = (given != split) & (given.isin(held_out) | split.isin(held_out))
    return moved.any() or (split.groupby(images["stated_kin"]).nunique() > 1).any()
