"""What each task predicts, and which images it trains on and is shown."""

import math
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from uqsweep.data.errors import InputError, some, unknown
from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION, label_values
from uqsweep.data.reading.labels import sickness
from uqsweep.orchestrator.config.settings import CLASS_TASKS, IN_FOLD, TASKS

Scale = tuple[float, float]  # the mean and the standard deviation that labels are measured from
UNSCALED = (0.0, 1.0)
# The tasks of each kind of label, and how a message describes such labels.
_TASKS = {
    CLASSIFICATION: CLASS_TASKS,
    REGRESSION: ("regression",),
    MULTILABEL: ("multilabel",),
    SEGMENTATION: ("segmentation",),
}
_LABELS = {
    CLASSIFICATION: "one class an image",
    REGRESSION: "a number for each image",
    MULTILABEL: "several labels an image",
    SEGMENTATION: "a mask for each image",
}


def kind_of(task: str) -> str:
    """The kind of label that a task of this name predicts."""
    return next(kind for kind, names in _TASKS.items() if task in names)


@dataclass(frozen=True)
class Task:
    """One question to ask of the data: such as `multiclass` or `regression`."""

    name: str
    classes: tuple[str, ...]  # the model's outputs; in a binary model the second is positive
    unseen: tuple[str, ...] = ()
    fold: int = 0  # from 1 in a run with folds, where each has its own fits

    @property
    def kind(self) -> str:
        """Its kind of label, one of `KINDS`."""
        return kind_of(self.name)

    @property
    def model(self) -> str:
        """The task whose fits this one uses."""
        return "binary" if self.name == "ood" else self.name

    @property
    def tuning(self) -> str:
        """The name that its searches go by.

        Each fold has its own, because one fold's validation images are others' test images.
        """
        return f"{self.model}{IN_FOLD}{self.fold}" if self.fold else self.model

    @property
    def has_thresholds(self) -> bool:
        """Whether its results have a row for each of the sweep's thresholds."""
        return self.name == "binary"

    @property
    def pair(self) -> tuple[str, ...]:
        """The negative and the positive class, or nothing if its model is not binary."""
        return self.classes if self.model == "binary" else ()

    @property
    def missing_images(self) -> str:
        """The end of a message that a part of the split is empty: of what, and the remedy."""
        if self.kind != CLASSIFICATION:
            return "image. Add some."
        classes = " or ".join(self.classes)
        return f"image of {classes}. Add some, or choose other classes with --binary."

    def scale(self, training: Collection[str]) -> Scale:
        """What standardises the labels, from those of the training images."""
        if self.kind != REGRESSION:
            return UNSCALED
        values = label_values(self.kind, training, self.classes)
        # Exact sums are equal on every machine, and so then are the keys of the fits.
        mean = math.fsum(values) / len(values)
        return mean, math.sqrt(math.fsum((values - mean) ** 2) / len(values)) or 1.0

    def labels(self, texts: Collection[str], scale: Scale) -> np.ndarray:
        """Labels as methods take them: see `Images.labels`."""
        values = label_values(self.kind, texts, self.classes)
        if self.kind == CLASSIFICATION:
            return values
        return ((values - scale[0]) / scale[1]).astype(np.float32)

    def external_classes(self, found: Sequence[str], main: Sequence[str]) -> list[tuple[str, ...]]:
        """Of the classes `found` in an external set, any that it knows and any that are unseen."""
        if self.kind != CLASSIFICATION:
            return [self.classes]
        known = tuple(c for c in found if c in self.classes)
        # Classes of the main data that the binary model lacks are scored by `ood` instead.
        excluded = main if self.name == "binary" else known
        return [own for own in (known, tuple(c for c in found if c not in excluded)) if own]

    def __str__(self) -> str:
        if self.kind == REGRESSION:
            return f"regression of {self.classes[0]}"
        if self.kind == MULTILABEL:
            return f"multilabel, with {len(self.classes):,} labels"
        if self.kind == SEGMENTATION:
            return f"segmentation of {some(self.classes, 5)}"
        if self.name == "binary":
            return f"binary ({self.classes[0]} is negative, {self.classes[1]} positive)"
        return self.name


def resolve_tasks(
    classes: list[str],
    asked: list[str],
    binary: list[str],
    earlier: Sequence[str] = (),
    kind: str = CLASSIFICATION,
) -> list[Task]:
    """The tasks that were asked for, or by default all that these classes allow.

    `earlier` is the binary pair that the run folder already has. Two-class data keeps it.
    """
    for name in [*asked, *["binary"] * bool(binary)]:
        if kind_of(name) != kind:
            raise InputError(
                f"The {name} task needs {_LABELS[kind_of(name)]}, and the data was read as "
                f"{_LABELS[kind]}. Leave out {'--tasks' if name in asked else '--binary'}, or "
                "choose another --label-column."
            )
    if kind != CLASSIFICATION:
        return [Task(name, tuple(classes)) for name in _TASKS[kind]]
    if (
        not binary
        and len(classes) == 2
        and (set(earlier) == set(classes) or asked == ["multiclass"])
    ):
        binary = list(earlier if set(earlier) == set(classes) else classes)
    pair = _binary_pair(binary, classes)
    others = tuple(name for name in classes if name not in pair)
    possible = {"multiclass": Task("multiclass", tuple(classes))}
    if pair:
        possible["binary"] = Task("binary", pair)
    if pair and others:
        possible["ood"] = Task("ood", pair, others)
    for name in asked:
        if name not in possible and not pair:
            raise InputError(
                f"The {name} task needs two classes: pass --binary NEGATIVE,POSITIVE with two of "
                f"{', '.join(classes)}."
            )
        if name not in possible:
            raise InputError("The ood task needs a third class to show the binary model. Drop it.")
    wanted = asked or (["binary"] if len(classes) == 2 else list(possible))
    return [possible[name] for name in TASKS if name in wanted]


def _binary_pair(given: list[str], classes: list[str]) -> tuple[str, ...]:
    if given:
        if len(given) != 2:
            raise InputError("--binary needs two different classes, as NEGATIVE,POSITIVE.")
        for name in given:
            if name not in classes:
                raise unknown("class", name, classes)
        return tuple(given)
    if {"Normal", "COVID"} <= set(classes):
        return "Normal", "COVID"
    if len(classes) == 2:
        return _healthy_first(classes)
    return ()


def _healthy_first(classes: list[str]) -> tuple[str, ...]:
    """Order two classes by what their names mean. Names that say nothing keep their order."""
    first, second = sorted(classes, key=sickness)
    # Either of two abbreviations, such as CU and MCI, could be the healthy class.
    abbreviated = any(re.fullmatch(r"[A-Z]{2,5}", name) for name in classes)
    level = sickness(first)
    if level == sickness(second) and (level < 0 or (level == 0 and abbreviated)):
        one, other = (shlex.quote(f"{a},{b}") for a, b in ((first, second), (second, first)))
        raise InputError(
            f"The names {first} and {second} do not show which class is the healthy one. Pass "
            f"--binary {one} if {second} is the positive class, or else --binary {other}."
        )
    return first, second
