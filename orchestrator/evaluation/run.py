"""One evaluation, from tables to a finished run folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from uqsweep.data.dataset import Dataset
from uqsweep.data.digest import digest, digest_bytes
from uqsweep.data.errors import InputError, some, unknown
from uqsweep.data.kinds import CLASSIFICATION
from uqsweep.data.reading.listing import SPLITS, ReadOptions
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.evaluation.beside import places_in, run_dataset, run_labels, with_details
from uqsweep.orchestrator.evaluation.classes import common_labels, spelt_alike
from uqsweep.orchestrator.evaluation.folder import (
    add_subgroups,
    require_same_data,
    start_folder,
    subgroup_columns,
)
from uqsweep.orchestrator.evaluation.kinds import READERS
from uqsweep.orchestrator.evaluation.kinds.base import COLUMNS
from uqsweep.orchestrator.evaluation.matching import joined, require_all
from uqsweep.orchestrator.evaluation.parts import split_dataset
from uqsweep.orchestrator.evaluation.tables import Imported, read_table
from uqsweep.orchestrator.planning.tasks import Task, resolve_tasks
from uqsweep.orchestrator.planning.trial_id import IMPORTED, TrialId
from uqsweep.orchestrator.report.rescoring import rescore
from uqsweep.orchestrator.report.writing import write_report_if_stale
from uqsweep.orchestrator.scoring.targets import Arrays, target_for
from uqsweep.orchestrator.scoring.trials import scores_of
from uqsweep.orchestrator.storage.checksums import sealed_parquet
from uqsweep.orchestrator.storage.outputs import require_apart
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult
from uqsweep.orchestrator.terminal import say

_HELD_OUT = SPLITS[1:]
_DEFAULT_THRESHOLDS = Settings.model_fields["thresholds"].default
_CONTENT = "the predictions"  # the key of their hash in a trial's details


@dataclass(frozen=True)
class Request:
    """What an evaluation is asked for, apart from its tables."""

    options: ReadOptions
    binary: Sequence[str]
    unseen: Sequence[str]
    subgroups: Sequence[str]
    thresholds: Sequence[float]  # if empty, the run's own or the default ones


@dataclass(frozen=True)
class _Trial:
    id: TrialId
    task: Task
    images: pd.DataFrame
    arrays: Arrays
    draws: int
    table: Imported
    notes: list[str]

    @property
    def content(self) -> str:
        # Probabilities stand for all the arrays, as they do in the hashes that runs hold.
        hashed = [self.arrays[k] for k in self.arrays.keys() & {"probabilities"}]
        values = np.column_stack(hashed or [np.nan_to_num(own) for own in self.arrays.values()])
        # In single precision, since equal logits may give other last digits on another machine.
        return digest(digest_bytes(values.astype(np.float32).tobytes()), self.draws)


@dataclass(frozen=True)
class _Plan:
    dataset: Dataset
    is_new: bool
    subgroups: pd.DataFrame
    trials: list[_Trial]


def evaluate(sources: Mapping[str, Path | pd.DataFrame], out: Path, request: Request) -> None:
    """Score each table as the method of its name, and write the report.

    `out` is a new folder, or a run on the same split. A refusal leaves it as it was.
    """
    require_apart(out, [source for source in sources.values() if isinstance(source, Path)])
    run = RunFolder(out)
    tables = _read(run, sources, request)
    plan, before = _planned(run, tables, request), run.index.model_dump(exclude={"id"})
    with run.locked():
        if run.index.model_dump(exclude={"id"}) != before:  # another command came between
            plan = _planned(run, tables, request)
        for table in tables:
            say(_described(table))
        for line in [*plan.dataset.how_read, *(f"Warning: {c}" for c in plan.dataset.cautions)]:
            say(line)
        if plan.is_new:
            start_folder(run, plan.dataset, [trial.task for trial in plan.trials])
        add_subgroups(run, plan.subgroups)
        _set_thresholds(run, request.thresholds)
        for trial in plan.trials:
            _record(run, trial)
        run.index.complete |= run.settings() is None
        run.save()
        write_report_if_stale(run)


def _read(
    run: RunFolder, sources: Mapping[str, Path | pd.DataFrame], request: Request
) -> list[Imported]:
    usual, outputs = run_labels(run)
    kind = request.options.kind or CLASSIFICATION * bool(request.binary or request.unseen)
    options = replace(request.options, kind=kind, known_classes=tuple(outputs))
    return [read_table(n, s, options, request.subgroups, usual) for n, s in sources.items()]


def _planned(run: RunFolder, tables: Sequence[Imported], request: Request) -> _Plan:
    dataset, (kind, outputs) = run_dataset(run), common_labels(tables)
    if dataset and (dataset.kind, dataset.outputs) != (kind, outputs):
        raise InputError(
            f"{tables[0].origin.title} was read as {kind}, and {run.path} is a {dataset.kind} run "
            f"of {some(dataset.classes)}. Pass a new --out."
        )
    if kind == CLASSIFICATION:
        held = dataset.classes if dataset else []
        tables, tasks_of = spelt_alike(tables, run, held, request.binary, request.unseen)
    elif flags := [f for f in ("binary", "unseen", "thresholds") if getattr(request, f)]:
        raise InputError(f"--{flags[0]} means nothing in the {kind} task. Leave it out.")
    if is_new := dataset is None:
        images, places = joined(tables)
        options = replace(request.options, kind=kind, known_classes=tuple(outputs))
        dataset = split_dataset(images, options)
        require_same_data(run, dataset)
    else:
        places = [places_in(run, dataset, table) for table in tables]
        dataset = with_details(dataset, tables, places)
    tasks = (
        tasks_of(dataset.classes)
        if kind == CLASSIFICATION
        else [resolve_tasks(outputs, [], [], kind=kind)] * len(tables)
    )
    everyone = list(zip(tables, places, strict=True))
    trials: list[_Trial] = []
    for (table, at), own in zip(everyone, tasks, strict=True):
        unproven = run.settings() is not None and not any(table.images["split"].unique())
        notes = [
            "its table has no split, so nothing shows that it never saw the test images"
        ] * unproven
        for task in own:
            needed = dataset.select([*task.classes, *task.unseen], _HELD_OUT)
            READERS[kind].require_scorable(needed, task)
            trials += _trials(table, task, needed, require_all(needed, table, at, everyone), notes)
    if request.binary and not any(trial.task.name == "binary" for trial in trials):
        raise InputError("--binary orders the classes of a two-class table, and none is. Drop it.")
    _require_unchanged(run, trials)
    asked = dict.fromkeys(name for table in tables for name in table.subgroups)
    if lacking := [name for name in asked if name not in dataset.details]:
        others = [*dataset.details, *(name for table in tables for name in table.others)]
        raise unknown("column for --subgroups", lacking[0], others)
    held_subgroups = [] if is_new else run.index.subgroups
    subgroups = subgroup_columns(dataset, [name for name in asked if name not in held_subgroups])
    read = dict.fromkeys(note for table in tables for note in table.notes)
    dataset = replace(dataset, how_read=[*read, *dataset.how_read])
    return _Plan(dataset, is_new, subgroups, trials)


def _trials(
    table: Imported, task: Task, images: pd.DataFrame, rows: np.ndarray, notes: list[str]
) -> Iterator[_Trial]:
    for seed, (arrays, draws) in table.seeds.items():
        identity = TrialId(task.name, table.origin.name, "base", IMPORTED, seed, "test")
        own = READERS[table.kind].arranged(_among(arrays, rows), table.classes, task.classes)
        yield _Trial(identity, task, images, own, draws, table, notes)


def _among(arrays: Arrays, rows: np.ndarray) -> Arrays:
    return {name: own[rows] for name, own in arrays.items()}


def _require_unchanged(run: RunFolder, trials: Sequence[_Trial]) -> None:
    for trial in trials:
        held = run.index.trials.get(trial.id.slug)
        if held and held.details.get(_CONTENT) != trial.content:
            raise InputError(
                f"{run.path} holds other predictions for {trial.id}. Give the new ones another "
                "name, or pass a new --out."
            )


def _set_thresholds(run: RunFolder, asked: Sequence[float]) -> None:
    usual = run.index.thresholds or asked or _DEFAULT_THRESHOLDS
    if (thresholds := sorted({*usual, *asked})) != run.index.thresholds:
        run.index.thresholds = thresholds
        rescore(run, lambda trial: trial.id.task == "binary")


def _record(run: RunFolder, trial: _Trial) -> None:
    target, reader = target_for(trial.task.name), READERS[trial.task.kind]
    texts, classes = trial.images["label"], trial.task.classes
    labels = target.labels(texts.tolist(), classes)
    chosen = (trial.images["split"] == "validation").to_numpy() & ~target.is_unseen(texts, classes)
    learnt = reader.learnt(_among(trial.arrays, chosen), labels[chosen], trial.table.layout)
    arrays = reader.completed(trial.arrays, learnt)
    validation = _among(arrays, chosen), labels[chosen]
    details = {
        "draws": trial.draws,
        "summary": "Imported predictions",
        "classical": False,
        "embeds_training_data": False,
        "class_weighted": target.is_class_weighted(*validation, run.training_counts(0), classes),
        "predicted_images": len(trial.images),
        "notes": "; ".join(trial.notes + reader.caveats(arrays, labels, learnt)),
        COLUMNS: trial.table.classes,
        _CONTENT: trial.content,
        **learnt,
        **target.details(classes),
    }
    temperature = target.fit_temperature(*validation)
    for identity, applied in ((trial.id, None), (trial.id.scaled, temperature)):
        table = target.table(trial.images, classes, arrays, trial.draws, applied)
        run.write(file := f"predictions/{identity.slug}.parquet", sealed_parquet(table))
        result = TrialResult(
            id=identity,
            status="ok",
            fit="",
            recipe={},
            predictions=file,
            details=details | {"temperature": applied},
        )
        result.scores = scores_of(run, result, pa.table(table))
        run.index.trials[identity.slug] = result


def _described(table: Imported) -> str:
    draws = max(average.draws for average in table.seeds.values())
    counts = {"images": len(table.images), "seeds": len(table.seeds), "draws": draws}
    sizes = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count > 1)
    roles = ", ".join(f"{name} as {role}" for role, name in table.columns.items())
    return f"{table.origin.name}: {sizes}. Columns: {roles}."
