"""Which classes each task trains on and is shown."""

from dataclasses import dataclass

from uqsweep.data.errors import InputError, unknown
from uqsweep.orchestrator.config.settings import TASKS

_USUAL_NEGATIVES = {"normal", "negative", "healthy", "benign", "control", "no"}


@dataclass(frozen=True)
class Task:
    """One question to ask of the data: `multiclass`, `binary` or `ood`."""

    name: str
    classes: tuple[str, ...]  # the model's outputs; in a binary model the second is positive
    unseen: tuple[str, ...] = ()

    @property
    def model(self) -> str:
        """The task whose fits this one uses."""
        return "binary" if self.name == "ood" else self.name

    def __str__(self) -> str:
        if self.name == "binary":
            return f"binary ({self.classes[0]} is negative, {self.classes[1]} positive)"
        return self.name


def resolve_tasks(classes: list[str], asked: list[str], binary: list[str]) -> list[Task]:
    """The tasks that were asked for, or by default all that these classes allow."""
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
        return tuple(sorted(classes, key=lambda name: name.lower() not in _USUAL_NEGATIVES))
    return ()
