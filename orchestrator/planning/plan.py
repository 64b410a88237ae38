"""Turn method × architecture × seed into trials, and trials into a graph of shared jobs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.data.dataset import Dataset
from uqsweep.data.decoding.corruptions import CORRUPTIONS
from uqsweep.data.errors import InputError
from uqsweep.data.kinds import SEGMENTATION
from uqsweep.methods.classical.novelty import NOVELTY, Novelty
from uqsweep.methods.classical.projection import PROJECTION, Projection
from uqsweep.methods.classical.scaling import SCALING
from uqsweep.methods.core.lineage import Member, fit_seed, parent_place
from uqsweep.methods.core.plugins import method_version, source_version
from uqsweep.methods.core.registry import method_class, settings_of
from uqsweep.methods.networks.architectures import FEATURES, PIXELS
from uqsweep.methods.networks.checkpoints import is_checkpoint
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.transfer import CHECKPOINT, is_frozen
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.config.validation import builds_on_sgd
from uqsweep.orchestrator.planning.backbones import Pretrained
from uqsweep.orchestrator.planning.encoding import encode_jobs
from uqsweep.orchestrator.planning.inputs import Inputs
from uqsweep.orchestrator.planning.jobs import (
    EncodeJob,
    FitJob,
    ImageSet,
    Job,
    NoveltyJob,
    PredictJob,
    lineage,
    with_ancestors,
)
from uqsweep.orchestrator.planning.method_settings import Overrides, SettingSources
from uqsweep.orchestrator.planning.suitability import require_support
from uqsweep.orchestrator.planning.tasks import Scale, Task
from uqsweep.orchestrator.planning.trial_id import TrialId
from uqsweep.orchestrator.planning.views import outline_jobs, prediction_job

HELD_OUT = ("validation", "calibration", "test")
MAX_TRIALS = 200_000
# Some images: their rows of the data's table, and the same as a worker is given them.
Selection = tuple[pd.DataFrame, ImageSet]


@dataclass(frozen=True, eq=False)
class Trial:
    """One row of the results, or in the binary task one row for each threshold."""

    id: TrialId
    task: Task
    fit: FitJob
    predictions: tuple[PredictJob, ...]
    novelty: tuple[NoveltyJob, ...]  # on the same images
    tables: tuple[pd.DataFrame, ...]  # the images of each prediction job
    held_out: PredictJob  # whose validation images give the temperature
    held_out_table: pd.DataFrame
    recipe: dict[str, Any]  # the settings that all of a run's trials must agree on
    details: dict[str, Any]  # of the data, which its export needs

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """All the jobs that it needs, by key, each after those that it needs itself."""
        return with_ancestors(*self.predictions, self.held_out, *self.novelty)


@dataclass
class Planner:
    """Makes trials and jobs from settings, reusing one object for each distinct fit."""

    settings: Settings
    inputs: Inputs
    backbones: Mapping[str, Pretrained] = field(default_factory=dict)  # by architecture
    _sets: dict[tuple[Any, ...], Selection] = field(default_factory=dict)
    _encodings: dict[tuple[Any, ...], tuple[EncodeJob, ...]] = field(default_factory=dict)
    _fits: dict[tuple[Any, ...], FitJob] = field(default_factory=dict)
    _problems: dict[tuple[Any, ...], ModelSpec] = field(default_factory=dict)
    _recipes: dict[tuple[Any, ...], dict[str, Any]] = field(default_factory=dict)
    _scales: dict[Task, Scale] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.outlines:
            self.backbones = {arch: found.with_maps() for arch, found in self.backbones.items()}

    @property
    def outlines(self) -> bool:
        """Whether the labels are masks."""
        return self.dataset.kind == SEGMENTATION

    @property
    def dataset(self) -> Dataset:
        """The main data set."""
        return self.inputs.dataset

    @property
    def sources(self) -> SettingSources:
        """Where the methods' settings come from."""
        return SettingSources(self.settings)

    def with_settings(self, **changes: Any) -> "Planner":
        """A planner for the same data with some settings replaced."""
        settings = self.settings.model_copy(update=changes)
        return replace(self, settings=settings, _fits={}, _problems={}, _recipes={})

    def trials(self, tasks: list[Task]) -> list[Trial]:
        """A trial for each seed, task, method, architecture, variant and test set."""
        cells = [
            (task, name, arch, overrides)
            for task in tasks
            for name in self.settings.methods
            for arch in self.archs_of(name)
            for overrides in self._variants(name, arch)
        ]
        for task, name, arch, _ in cells:
            require_support(self.ancestry(name, arch), task.kind, needed_by=name)
        if len(cells) * self.settings.seeds > MAX_TRIALS:
            raise InputError(f"That is over {MAX_TRIALS:,} trials, the limit. Ask for fewer.")
        # Corruptions multiply the cost of predicting, so only the first task meets them.
        corrupted = tasks[0].name if self.settings.shift else None
        test_sets = {task: dict(self._test_sets(task, task.name == corrupted)) for task in tasks}
        return [
            trial
            for seed in range(self.settings.seeds)
            for cell in cells
            for trial in self._trials(*cell, seed, test_sets[cell[0]])
        ]

    def archs_of(self, name: str) -> list[str]:
        """The architectures that a method runs on. A classical one also runs on any pixels."""

        def suits(arch: str) -> bool:
            method_of = partial(self.sources.method, arch=arch, overrides={})
            return not is_checkpoint(arch) or builds_on_sgd(name, arch, method_of)

        networks = [arch for arch in self.settings.archs if arch != PIXELS and suits(arch)]
        on_pixels = method_class(name).classical and not self.dataset.features
        return [PIXELS, *networks] if on_pixels else networks

    def fit(
        self,
        task: Task,
        name: str,
        arch: str,
        overrides: Overrides,
        seed: int,
        member: Member = (),
        rows: np.ndarray | None = None,
    ) -> FitJob:
        """The job that fits a method, with its parents.

        `member` is its place in an ensemble, and `rows` picks some of the training images.
        """
        if (name := _fitted_as(name, arch)) == CHECKPOINT:
            seed = 0  # all seeds share the one network
        own_seed = fit_seed(seed, member, name)
        whole = self.images(task, task.classes, ("train",))[1]
        train = whole if rows is None else whole.subset(rows)
        identity = (task.tuning, arch, repr(overrides), own_seed, train.key)
        if identity not in self._fits:
            method = self.sources.method(name, arch, overrides, task)
            places = [
                (p.method, parent_place(p, seed, member, rows, whole.groups, whole.labels))
                for p in method.parents(arch)
            ]
            parents = tuple(self.fit(task, n, arch, overrides, seed, *place) for n, place in places)
            problem, projection = self._input(task, name, arch, overrides)
            which = f" member {'.'.join(map(str, member))}" if any(member) else ""
            self._fits[identity] = FitJob(
                method=name,
                version=method_version(type(method)),
                settings=settings_of(method),
                problem=problem,
                train=self._as_seen_by(arch, train),
                validation=self._as_seen_by(
                    arch, self.images(task, task.classes, ("validation",))[1]
                ),
                seed=own_seed,
                parents=parents,
                projection=projection,
                label=f"{name}{which} ({task.tuning}, {arch}, seed {seed})",
                instance=method,
                classical=method.classical,
            )
        return self._fits[identity]

    def _input(
        self, task: Task, name: str, arch: str, overrides: Overrides
    ) -> tuple[ModelSpec, FitJob | None]:
        """The model that a method fits, and any fit, shared by all seeds, that makes its input."""
        problem, scaling = self._problem(task, arch), None
        if problem.features and name != SCALING:
            scaling = self.fit(task, SCALING, arch, {}, seed=0)
        if not problem.is_projected or name in (SCALING, PROJECTION, NOVELTY):
            return problem, scaling
        projection = self.fit(task, PROJECTION, arch, overrides, seed=0)
        count = Projection(**projection.settings).count(
            len(projection.train.rows), problem.channels
        )
        # Where nothing would be dropped, a table keeps its own columns.
        first = scaling if scaling and count == problem.channels else projection
        return replace(problem, channels=count, features=()), first

    def novelty(self, task: Task, fit: FitJob) -> FitJob:
        """The job that summarises the training images, as the fit's first network sees them."""
        arch = fit.problem.arch
        parents = () if arch == PIXELS or is_frozen(arch) else (next(lineage(fit)),)
        identity = (NOVELTY, task.tuning, arch, *(parent.key for parent in parents))
        if identity not in self._fits:
            whole = self.images(task, task.classes, ("train",))[1]
            self._fits[identity] = FitJob(
                method=NOVELTY,
                version=method_version(Novelty),
                settings={},
                problem=self._problem(task, arch),
                train=self._as_seen_by(arch, whole),
                validation=fit.validation,
                seed=0,
                parents=parents,
                projection=self._input(task, NOVELTY, arch, {})[1],
                label=f"{NOVELTY} ({task.tuning}, {arch})",
                instance=Novelty(),
                classical=False,
            )
        return self._fits[identity]

    def images(self, task: Task, classes: tuple[str, ...], splits: tuple[str, ...]) -> Selection:
        """The images of some classes in some splits, labelled for a task."""
        identity = (task.fold, task.classes, classes, splits)
        if identity not in self._sets:
            self._sets[identity] = self._selected(
                self.dataset.folds[task.fold], task, classes, splits
            )
        return self._sets[identity]

    def ancestry(self, name: str, arch: str, path: tuple[str, ...] = ()) -> list[str]:
        """The names of a method's ancestors, each after its own, and then the method's."""
        if (name := _fitted_as(name, arch)) in path:
            raise InputError(f"The method {name} is its own parent: {' > '.join([*path, name])}.")
        method = self.sources.method(name, arch, {})
        parents = dict.fromkeys(parent.method for parent in method.parents(arch))
        above = [a for parent in parents for a in self.ancestry(parent, arch, (*path, name))]
        projected = is_frozen(arch) and not self.outlines
        return list(dict.fromkeys([*[PROJECTION] * projected, *above, name]))

    def _selected(
        self, dataset: Dataset, task: Task, classes: tuple[str, ...], splits: tuple[str, ...]
    ) -> Selection:
        table = dataset.select(classes, splits)
        labels = task.labels(table["label"].tolist(), self._scale(task))
        masks = dataset.masks_key if self.outlines else ""
        return table, ImageSet.of(table, labels, dataset.pixels_key, masks)

    def _scale(self, task: Task) -> Scale:
        if task not in self._scales:
            train = self.dataset.folds[task.fold].select(task.classes, ("train",))
            self._scales[task] = task.scale(train["label"].tolist())
        return self._scales[task]

    def _as_seen_by(self, arch: str, images: ImageSet) -> ImageSet:
        """The images, with the jobs that encode them if this architecture has a frozen part."""
        if not (encoder := self.backbones[arch].encoder if arch in self.backbones else None):
            return images
        identity = (arch, images.source, images.key if images.corruption else "")
        if identity not in self._encodings:
            datasets = {d.pixels_key: d for d in self.inputs.by_test_set.values()}
            # All of a data set is encoded, whatever a task needs, so that any later sweep finds it.
            table = datasets[images.source].images
            table = table.loc[images.rows] if images.corruption else table
            jobs = encode_jobs(encoder, table, datasets[images.source], images.corruption)
            self._encodings[identity] = jobs
        return replace(images, encodings=self._encodings[identity])

    def _test_sets(self, task: Task, corruptions: bool) -> Iterator[tuple[str, list[Selection]]]:
        held_out = [
            self.images(task, some, HELD_OUT) for some in (task.classes, task.unseen) if some
        ]
        if lacking := set(HELD_OUT) - set(held_out[0][0]["split"]):
            where = f"Fold {task.fold}" if task.fold else "The given split"
            raise InputError(f"{where} has no {min(lacking)} {task.missing_images}")
        if self.outlines:  # the validation images come first, since scoring the others needs them
            held_out = [self.images(task, task.classes, p) for p in (HELD_OUT[:1], HELD_OUT[1:])]
        yield "test", [selection for selection in held_out if len(selection[0])]
        for name, external in self.inputs.externals.items():
            parts = task.external_classes(external.classes, self.dataset.classes)
            if selection := [self._selected(external, task, some, ("test",)) for some in parts]:
                yield name, selection
        if corruptions and not task.unseen:
            table, images = self.images(task, task.classes, ("test",))
            yield from (
                (corruption, [(table, images.under(corruption))]) for corruption in CORRUPTIONS
            )

    def _trials(
        self,
        task: Task,
        name: str,
        arch: str,
        overrides: Overrides,
        seed: int,
        test_sets: Mapping[str, list[Selection]],
    ) -> Iterator[Trial]:
        fit = self.fit(task, name, arch, overrides, seed)
        variant = ",".join(f"{k.removeprefix(f'{name}.')}={v}" for k, v in overrides.items())
        if (identity := (task, name, arch, repr(overrides))) not in self._recipes:  # for all seeds
            self._recipes[identity] = dict(
                pair for f in lineage(fit) for pair in self.sources.recipe(task, f, overrides)
            )
        predictions = {
            test_set: tuple(
                prediction_job(fit, self._as_seen_by(arch, images), self.inputs)
                for _, images in selection
            )
            for test_set, selection in test_sets.items()
        }
        if self.outlines:
            predictions = outline_jobs(predictions)
        novelty = self.novelty(task, fit)
        for test_set, selection in test_sets.items():
            yield Trial(
                id=TrialId(task.name, name, variant or "base", arch, seed, test_set, task.fold),
                task=task,
                fit=fit,
                predictions=predictions[test_set],
                novelty=tuple(NoveltyJob(novelty, job.images) for job in predictions[test_set]),
                tables=tuple(table for table, _ in selection),
                held_out=predictions["test"][0],
                held_out_table=test_sets["test"][0][0],
                recipe=self._recipes[identity],
                details={"mask_coding": self.dataset.mask_coding} if self.outlines else {},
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

    def _problem(self, task: Task, arch: str) -> ModelSpec:
        if (identity := (task.fold, task.classes, arch)) not in self._problems:
            # Only training images decide whether a model sees colour.
            channels = int(self.images(task, task.classes, ("train",))[0]["channels"].max())
            size, resizing = self.settings.image_size, self.dataset.resizing
            problem = ModelSpec(arch, len(task.classes), channels, size, resizing=resizing)
            problem = replace(problem, target=task.kind, label_scale=self._scale(task))
            if (arch == FEATURES) != bool(self.dataset.features):
                raise InputError(f"{FEATURES} is for data that is features. Change --archs.")
            if arch == FEATURES:
                problem = replace(problem, size=1, features=self.dataset.features)
            elif arch in self.backbones:
                outputs = map(self.settings.classes.index, task.classes)  # if it is a checkpoint
                problem = self.backbones[arch].applied_to(problem, outputs)
            elif arch != PIXELS:
                problem = replace(
                    problem, arch_version=source_version(problem.architecture().build)
                )
            # A head's few small products gain nothing from it.
            if self.settings.precision == "mixed" and arch != PIXELS and not problem.is_projected:
                problem = replace(problem, mixed_precision=True)
            self._problems[identity] = problem
        return self._problems[identity]


def _fitted_as(method: str, arch: str) -> str:
    """A checkpoint takes the place of sgd, as a trial and as a parent."""
    return CHECKPOINT if method == "sgd" and is_checkpoint(arch) else method
