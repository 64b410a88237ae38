"""Turn method × architecture × seed into trials, and trials into a graph of shared jobs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from uqsweep.data.dataset import Dataset
from uqsweep.data.errors import InputError
from uqsweep.methods.architectures import architecture
from uqsweep.methods.interface import PIXELS, Method
from uqsweep.methods.lineage import Member, fit_seed, parent_member
from uqsweep.methods.network import Problem
from uqsweep.methods.plugins import source_version
from uqsweep.methods.registry import create, method_class, settings_of
from uqsweep.orchestrator.jobs import FitJob, ImageSet, Job, PredictJob, lineage, with_ancestors
from uqsweep.orchestrator.manifest import TrialId
from uqsweep.orchestrator.settings import Settings
from uqsweep.orchestrator.tasks import Task

HELD_OUT = ("validation", "calibration", "test")
MAX_TRIALS = 200_000
# `method.setting` to the value that one variant gives it.
Overrides = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Trial:
    """One row of the results, or in the binary task one row for each threshold."""

    id: TrialId
    task: Task
    fit: FitJob
    predictions: tuple[PredictJob, ...]
    tables: tuple[pd.DataFrame, ...]  # the images of each prediction job
    chosen: Overrides  # settings that belong to this trial alone

    @cached_property
    def jobs(self) -> dict[str, Job]:
        return with_ancestors(*self.predictions)

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that all of a run's trials must agree on."""
        recipe: dict[str, Any] = {}
        for fit in lineage(self.fit):
            recipe[f"the version of {fit.method}"] = fit.version
            recipe |= {f"{fit.method}.{key}": value for key, value in fit.settings.items()}
        return {key: value for key, value in recipe.items() if key not in self.chosen}


@dataclass
class Planner:
    settings: Settings
    dataset: Dataset
    pretrained: Mapping[str, str] = field(default_factory=dict)  # architecture to weights' hash
    _sets: dict[tuple[Any, ...], tuple[pd.DataFrame, ImageSet]] = field(default_factory=dict)
    _fits: dict[tuple[Any, ...], FitJob] = field(default_factory=dict)

    def trials(self, tasks: list[Task]) -> list[Trial]:
        cells = [
            (task, name, arch, overrides)
            for task in tasks
            for name in self.settings.methods
            for arch in self.archs_of(name)
            for overrides in self._variants(name, arch)
        ]
        if len(cells) * self.settings.seeds > MAX_TRIALS:
            raise InputError(f"That is over {MAX_TRIALS:,} trials, the limit. Ask for fewer.")
        return [self._trial(*cell, seed) for seed in range(self.settings.seeds) for cell in cells]

    def archs_of(self, name: str) -> list[str]:
        networks = [arch for arch in self.settings.archs if arch != PIXELS]
        return [PIXELS, *networks] if method_class(name).classical else networks

    def fit(
        self, task: Task, name: str, arch: str, overrides: Overrides, seed: int, member: Member = ()
    ) -> FitJob:
        own_seed = fit_seed(seed, member, name)
        identity = (task.classes, arch, repr(overrides), own_seed)
        if identity not in self._fits:
            method = self.method(name, overrides)
            parents = tuple(
                self.fit(task, parent.method, arch, overrides, seed, parent_member(member, parent))
                for parent in method.parents(arch)
            )
            which = f" member {'.'.join(map(str, member))}" if any(member) else ""
            self._fits[identity] = FitJob(
                method=name,
                version=_version(method),
                settings=settings_of(method),
                problem=self._problem(task, arch),
                train=self.images(task, task.classes, ("train",))[1],
                validation=self.images(task, task.classes, ("validation",))[1],
                seed=own_seed,
                parents=parents,
                label=f"{name}{which} ({task.model}, {arch}, seed {seed})",
                instance=method,
                classical=method.classical,
            )
        return self._fits[identity]

    def method(self, name: str, overrides: Overrides) -> Method:
        given = self.settings.settings.get(name, {})
        values = {key: _values(value)[0] for key, value in given.items()}
        own = {
            k.removeprefix(f"{name}."): v for k, v in overrides.items() if k.startswith(f"{name}.")
        }
        return create(name, values | own)

    def images(
        self, task: Task, classes: tuple[str, ...], parts: tuple[str, ...]
    ) -> tuple[pd.DataFrame, ImageSet]:
        identity = (task.classes, classes, parts)
        if identity not in self._sets:
            table = self.dataset.select(classes, parts)
            self._sets[identity] = table, ImageSet.of(table, task.classes)
        return self._sets[identity]

    def ancestry(self, name: str, arch: str, path: tuple[str, ...] = ()) -> list[str]:
        """The names of a method's ancestors, each after its own, and then the method's."""
        if name in path:
            raise InputError(f"The method {name} is its own parent: {' > '.join([*path, name])}.")
        parents = dict.fromkeys(parent.method for parent in self.method(name, {}).parents(arch))
        above = [a for parent in parents for a in self.ancestry(parent, arch, (*path, name))]
        return list(dict.fromkeys([*above, name]))

    def _trial(self, task: Task, name: str, arch: str, overrides: Overrides, seed: int) -> Trial:
        fit = self.fit(task, name, arch, overrides, seed)
        shown = [self.images(task, c, HELD_OUT) for c in (task.classes, task.unseen) if c]
        variant = ",".join(f"{k.removeprefix(f'{name}.')}={v}" for k, v in overrides.items())
        return Trial(
            id=TrialId(task.name, name, variant or "base", arch, seed, "test"),
            task=task,
            fit=fit,
            predictions=tuple(PredictJob(fit, images) for _, images in shown),
            tables=tuple(table for table, _ in shown),
            chosen=overrides,
        )

    def _variants(self, name: str, arch: str) -> Iterator[Overrides]:
        varied = {
            f"{ancestor}.{key}": value
            for ancestor in self.ancestry(name, arch)
            for key, value in sorted(self.settings.settings.get(ancestor, {}).items())
            if isinstance(value, list)
        }
        for values in itertools.product(*varied.values()):
            yield dict(zip(varied, values, strict=True))

    def _problem(self, task: Task, arch: str) -> Problem:
        # Held-out images decide nothing about a model, not even whether it sees colour.
        channels = int(self.images(task, task.classes, ("train",))[0]["channels"].max())
        return Problem(
            arch=arch,
            classes=len(task.classes),
            channels=channels,
            size=self.settings.image_size,
            pretrained=self.pretrained.get(arch, ""),
            arch_version="" if arch == PIXELS else source_version(architecture(arch).build),
        )


def _version(method: Method) -> str:
    return "-".join(filter(None, [str(method.version), source_version(type(method))]))


def _values(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
