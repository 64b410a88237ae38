"""What a researcher should know about a data set before trusting a ranking made on it."""

import math
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
from pydantic import BaseModel

from uqsweep.data.audit.balance import EMPTY, FEW_POSITIVES, balance_of, in_conflict
from uqsweep.data.audit.outlines import MaskAudit, audit_masks
from uqsweep.data.audit.records import Sparse
from uqsweep.data.audit.shortcuts import BLIND, Floor, floors
from uqsweep.data.dataset import Dataset
from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION
from uqsweep.data.reading.listing import SPLITS, SetAside, counted
from uqsweep.data.splitting.split import LEFT_OUT

_FEW_TEST_IMAGES = 30  # with 30, a recall near 0.8 is uncertain by ±14 points (95%, Wilson)
_FEW_CASES = 50  # with 50, an accuracy near 0.8 is uncertain by ±11 points
_FEW_PATIENTS = 20  # with fewer, a class has at most two in validation
_MAE_SPREAD = math.sqrt(math.pi / 2 - 1)  # a half-normal's standard deviation over its mean
_DICE_SPREAD = 0.2  # an example of the standard deviation of Dice over images
_USES = {
    "validation": "They decide every choice, so the choices are little better than chance",
    "calibration": "They set every threshold, so the promised coverage and error are rough",
    "test": "They give every score, so the ranking says little",
}


class ExternalAudit(Sparse, BaseModel):
    """What the audit found in one external test set."""

    images: int
    unknown_classes: list[str]
    shared_patient_ids: int
    overlap: list[str]
    skipped: list[str]
    set_aside: SetAside = {}
    lacking_labels: list[str] = []  # those of the data that none of its images has a value for

    omitted = ("lacking_labels",)


class Audit(Sparse, BaseModel):
    """The content of audit.json.

    Its lists name images. The sentences of `findings` and `warnings` name none, so they can be
    shared.
    """

    # A class, a range of the numbers or a label, to split to its images, in the first fold.
    balance: dict[str, dict[str, int]]
    folds: int = 0
    patients: int
    test_groups: int
    floors: dict[str, list[Floor]]  # by task
    copies: list[list[str]]
    conflicting_copies: list[list[str]]
    left_out: list[str]
    skipped: list[str]
    without_patient: int = 0
    split_series: list[str] = []  # images that resemble an image in another split
    externals: dict[str, ExternalAudit] = {}
    how_read: list[str] = []
    set_aside: SetAside = {}
    cautions: list[str] = []  # warnings from reading the data
    small_given_splits: dict[str, int] = {}  # split to its independent cases
    few_patients: dict[str, int] = {}  # class to its groups
    largest_groups: dict[str, float] = {}  # class to the share of it that one group holds, if most
    straddling: list[str] = []  # images whose group an earlier run's split has parted
    has_pixels: bool = True  # without them, near-copies cannot be found
    kind: str = CLASSIFICATION
    sizes: dict[str, int] = {}  # split to images, where `balance` does not add up to them
    unknown_labels: dict[str, int] = {}  # label to the images for which it is blank or uncertain
    rare_labels: list[str] = []  # labels with too few positive or negative images to judge
    masks: MaskAudit | None = None

    omitted = ("kind", "sizes", "unknown_labels", "rare_labels", "masks")

    @property
    def margin(self) -> float:
        """Half the width of a 95% Wilson interval for an accuracy of 0.8.

        It counts each test group as one independent case, so it is too wide where a group's images
        are right or wrong independently. The coverage is approximate.
        """
        # scipy.stats.binomtest needs a whole number of successes, which 0.8 × n seldom is.
        n, z = self.test_groups, 1.96
        return z * math.sqrt(0.16 / n + z**2 / (4 * n**2)) / (1 + z**2 / n)

    def findings(self) -> Iterator[str]:
        """Sentences about the data that hold for every reader of its results."""
        pairs = sum(math.comb(len(group), 2) for group in self.copies)
        whole = "." if self.straddling else "; none straddles the split."
        if self.set_aside:
            yield f"Set aside: {counted(self.set_aside)}."
        if self.has_pixels or pairs:
            yield f"{pairs:,} pairs of copies{' or near-copies' * self.has_pixels}{whole}"
        if self.patients:
            yield f"{self.patients:,} patients{whole}"
        else:
            yield "No patient IDs: if a patient has several images, they may straddle the split."
        if self.unknown_labels:
            counts = [f"{name} ({count:,})" for name, count in self.unknown_labels.items()]
            yield (
                f"{sum(self.unknown_labels.values()):,} blank or uncertain labels are left out of "
                f"the loss and the figures: {_first_ten(counts)}."
            )
        if self.masks:
            yield from self.masks.findings()
        cases = f"With {self.test_groups:,} independent test cases"
        at_least = "at least " * bool(self.folds)
        if self.kind == REGRESSION:
            share = 1.96 * _MAE_SPREAD / math.sqrt(max(1, self.test_groups))
            yield f"{cases}, an MAE is uncertain by {at_least}±{share:.0%} (95%, normal errors)."
        elif self.kind == SEGMENTATION:
            points = 1.96 * _DICE_SPREAD / math.sqrt(max(1, self.test_groups))
            yield (
                f"{cases}, a mean Dice is uncertain by {at_least}±{points:.3f} (95%, if images "
                f"differ by {_DICE_SPREAD})."
            )
        else:
            whose = "a label's" if self.kind == MULTILABEL else "an"
            yield (
                f"{cases}, {whose} accuracy near 0.8 is uncertain by {at_least}"
                f"±{100 * self.margin:.1f} points (95%)."
            )
        for name, external in self.externals.items():
            unknown = ", ".join(external.unknown_classes)
            yield (
                f"{name}: {external.images:,} images, after removing {len(external.overlap):,} "
                "that overlap the data."
                + (f" Scored as out of distribution: {unknown}." if unknown else "")
                + (f" Set aside: {counted(external.set_aside)}." if external.set_aside else "")
            )

    def warnings(self) -> Iterator[str]:
        """A sentence for each fault in the data that may mislead."""
        yield from self.cautions
        if self.straddling:
            yield (
                f"The split was kept from earlier, and it leaks: {len(self.straddling):,} images "
                "have a copy or an image of their patient in another part, so the results are too "
                "good. Start a run with a new --out and without --split-from."
            )
        yield from self._too_few()
        if self.conflicting_copies:
            yield f"{len(self.conflicting_copies):,} sets of copies carry conflicting labels."
        if self.left_out:
            yield (
                f"{len(self.left_out):,} images were left out, because the given or earlier split "
                "has a copy of them, or another image of their patient, in another part."
            )
        if self.patients and self.without_patient:
            yield (
                f"{self.without_patient:,} images have no patient ID, so their patients may "
                "straddle the split. Fill in their IDs."
            )
        if self.split_series:
            yield (
                f"{len(self.split_series):,} images have a look-alike in another part, as "
                "neighbouring slices or frames do. Give each series one ID in a patient column."
            )
        if skipped := len(self.skipped) + sum(len(e.skipped) for e in self.externals.values()):
            yield f"{skipped:,} unreadable, missing or unlabelled images were skipped."
        for task, task_floors in self.floors.items():
            by_cue = {floor.cue: floor for floor in task_floors}
            blind = by_cue.pop(BLIND[self.kind], None)
            for floor in by_cue.values():
                if blind and (score := self._if_better(floor, blind)):
                    yield (
                        f"Shortcut in the {task} task: {floor.cue} gives {score}. A method may be "
                        "recognising where an image came from."
                    )
        tested = {c: sum(n.values()) if self.folds else n["test"] for c, n in self.balance.items()}
        tested.pop(EMPTY, None)
        if thin := [name for name, count in tested.items() if count < _FEW_TEST_IMAGES]:
            yield (
                f"Fewer than {_FEW_TEST_IMAGES} {'positive ' * (self.kind == MULTILABEL)}test "
                f"images make the figures rough for: {_first_ten(thin)}."
            )
        for name, external in self.externals.items():
            if external.lacking_labels:
                yield (
                    f"{name} does not have these labels, so its means are over the others: "
                    f"{_first_ten(external.lacking_labels)}."
                )
            if external.shared_patient_ids:
                yield (
                    f"{name} shares {external.shared_patient_ids:,} patient IDs with the data. "
                    "Remove them if they are the same people."
                )

    def _if_better(self, floor: Floor, blind: Floor) -> str:
        """The two scores in words, if the cue is clearly better than a blind guess."""
        least, own, base = max(0.05, self.margin), floor.metrics, blind.metrics
        if "mae" in own and own["mae"] < (1 - 2 * least) * base["mae"]:
            return f"an MAE of {own['mae']:.4g}, where the median gives {base['mae']:.4g}"
        if "auroc" in own and own["auroc"] > base["auroc"] + 2 * least:
            return f"a mean AUROC of {own['auroc']:.2f}, where chance is {base['auroc']:.2f}"
        if (
            floor.accuracy
            and blind.accuracy is not None
            and floor.accuracy > blind.accuracy + least
        ):
            return (
                f"an accuracy of {floor.accuracy:.2f}, where the largest class is "
                f"{blind.accuracy:.2f}"
            )
        return ""

    def _too_few(self) -> Iterator[str]:
        if self.rare_labels and self.masks:
            yield (
                f"These classes are in the masks of under {FEW_POSITIVES} patients or distinct "
                f"images, which is too few to judge: {_first_ten(self.rare_labels)}."
            )
        elif self.rare_labels:
            yield (
                f"These labels have under {FEW_POSITIVES} patients or distinct images that are "
                f"positive, or negative, which is too few to judge: {_first_ten(self.rare_labels)}."
            )
        for split, cases in self.small_given_splits.items():
            images = self.sizes.get(split) or sum(own[split] for own in self.balance.values())
            yield (
                f"The given {split} part has only {images:,} images"
                + (f", in {cases:,} groups" if cases < images else "")
                + f". {_USES[split]}. Move them to the training images, and a part is carved "
                "from those."
            )
        for split in SPLITS[1:3] if self.folds else SPLITS[1:]:
            lacking = [name for name, splits in self.balance.items() if not splits[split]]
            if lacking := [name for name in lacking if name not in (*self.rare_labels, EMPTY)]:
                yield f"The {split} part has no image of: {_first_ten(lacking)}."
        if self.few_patients and self.kind != CLASSIFICATION:
            yield (
                f"The data has only {sum(self.few_patients.values())} patients or groups, so its "
                "figures describe those few, however many images there are."
            )
        elif self.few_patients:
            counts = [f"{name} ({count})" for name, count in self.few_patients.items()]
            yield (
                f"These classes have only a few patients or groups, so their figures describe "
                f"those few, however many images there are: {_first_ten(counts)}."
            )
        if self.largest_groups:
            shares = [f"{name} ({share:.0%})" for name, share in self.largest_groups.items()]
            yield (
                f"One group holds most of the images of: {_first_ten(shares)}. If its patient ID "
                "is a placeholder, empty it, or pass --group-column none."
            )


def audit(
    dataset: Dataset,
    tasks: Mapping[str, Sequence[str]],
    externals: Mapping[str, Dataset] | None = None,
) -> Audit:
    """Audit a split data set. `tasks` gives the classes of each task to look for shortcuts in."""
    table, images = dataset.table, dataset.images
    twins = images[images.duplicated("copy_group", keep=False)].groupby("copy_group", sort=False)
    copies = twins["image"].agg(list)
    first = next(iter(dataset.folds.values())).table
    cases = table.groupby("split")["group"].nunique()
    given = set(table.loc[table["given_split"] == table["split"], "split"]) - {"train"}
    classes = table if dataset.kind == CLASSIFICATION else table.assign(label="the data")
    sizes = classes.groupby(["label", "group"]).size().groupby("label").agg(["size", "max", "sum"])
    # A few copies do not make a small class one of few patients.
    few = sizes[(sizes["size"] < _FEW_PATIENTS) & (sizes["sum"] >= 1.5 * sizes["size"])]
    largest = sizes["max"] / sizes["sum"]
    parted = table.groupby("kin")["split"].transform("nunique") > 1
    return Audit(
        has_pixels=not dataset.features,
        how_read=dataset.how_read,
        set_aside=dataset.set_aside,
        cautions=dataset.cautions,
        small_given_splits={s: cases[s] for s in SPLITS if s in given and cases[s] < _FEW_CASES},
        few_patients=few["size"].to_dict(),
        largest_groups=largest[largest > 0.5].to_dict(),
        straddling=table.loc[parted, "image"].tolist(),
        folds=len(dataset.fold_names),
        kind=dataset.kind,
        **balance_of(dataset),
        masks=audit_masks(dataset) if dataset.masks_key else None,
        patients=len(_patients(dataset)),
        test_groups=table.loc[table["split"] == "test", "group"].nunique(),
        floors={task: floors(dataset, names) for task, names in tasks.items()},
        copies=copies.tolist(),
        conflicting_copies=[
            names
            for names, labels in zip(copies, twins["label"].agg(list), strict=True)
            if in_conflict(dataset.kind, labels)
        ],
        left_out=_left_out(dataset),
        skipped=dataset.skipped,
        without_patient=(table["patient"] == "").sum(),
        split_series=_split_series(first),
        externals={
            name: ExternalAudit(
                images=len(external.table),
                unknown_classes=sorted(set(external.classes) - set(dataset.classes)),
                shared_patient_ids=len(_patients(external) & _patients(dataset)),
                overlap=_left_out(external),
                skipped=external.skipped,
                set_aside=external.set_aside,
                lacking_labels=[
                    label
                    for label, count in balance_of(external).get("unknown_labels", {}).items()
                    if count == len(external.table)
                ],
            )
            for name, external in (externals or {}).items()
        },
    )


def _first_ten(names: Sequence[str]) -> str:
    separator = "; " if any("," in name for name in names) else ", "
    return separator.join(names[:10]) + (" and more" if names[10:] else "")


def _patients(dataset: Dataset) -> set[str]:
    return set(dataset.table["patient"].unique()) - {""}


def _split_series(table: pd.DataFrame) -> list[str]:
    other_split = table["look_alike"].map(table["split"]).fillna(table["split"])
    return table.loc[other_split != table["split"], "image"].tolist()


def _left_out(dataset: Dataset) -> list[str]:
    return dataset.images.loc[dataset.images["split"] == LEFT_OUT, "image"].tolist()
