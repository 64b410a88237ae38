"""`api.evaluate` and `api.decide`: a model that is known only by its predictions."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.orchestrator.api.runs import Run
from uqsweep.orchestrator.api.sources import AnyPath, plain
from uqsweep.orchestrator.cluster.remote import Remote
from uqsweep.orchestrator.comparison.recommendation import evidence_for
from uqsweep.orchestrator.exits import explained_os_errors
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.storage.run_folder import RunFolder, RunInUse
from uqsweep.orchestrator.terminal import silenced

_UNNAMED = "model"
_KINDS = (CLASSIFICATION, REGRESSION, MULTILABEL)
_LONGEST_NAME = 100  # in bytes; a method's name is part of its files' names


@explained_os_errors()
def evaluate(
    *tables: Any,
    out: AnyPath,
    probabilities: Any = None,
    logits: Any = None,
    mean: Any = None,
    sd: Any = None,
    low: Any = None,
    high: Any = None,
    labels: Any = None,
    class_names: Sequence[str] | None = None,
    names: Any = None,
    patients: Any = None,
    split: Any = None,
    metadata: Any = None,
    tasks: str | Sequence[str] = (),
    binary: str | Sequence[str] = (),
    unseen: str | Sequence[str] = (),
    subgroups: str | Sequence[str] = (),
    thresholds: str | Sequence[float] = (),
    image_column: str = "",
    label_column: str = "",
    group_column: str = "",
    group_pattern: str = "",
    quiet: bool = False,
) -> Run:
    """Score predictions that were made anywhere, as `orchestrate evaluate` does. It starts no Ray.

    Each of `tables` is a path, a DataFrame, a list of paths, or a dict from a method's name to a
    path or DataFrame. `out` is a new folder, or a run on the same split.

    Arrays go in `probabilities` or `logits`, alone or in such a dict, in the shape (images,
    classes), (draws, images, classes), or for the second of two classes (images,). Their columns
    are `class_names`, or else the sorted labels. `labels`, `names`, `patients`, `split` and the
    columns of `metadata` then have a value for each image. With several labels an image, `labels`
    has a row of 1, 0 and NaN for each, or a list of names.

    A regression's arrays go in `mean`, with `sd`, `low` and `high` if it has them, in the shape
    (images,) or (draws, images). `tasks` is "regression" or "multilabel", where that is in doubt.
    """
    from uqsweep.orchestrator.api.memory.predictions import prediction_frames
    from uqsweep.orchestrator.evaluation import run

    arrays = {"p": _by_name(probabilities), "logit": _by_name(logits)}
    numbers = {"mean": mean, "sd": sd, "low": low, "high": high}
    arrays |= {name: _by_name(values) for name, values in numbers.items()}
    if SEGMENTATION in (kinds := _listed(tasks)):
        raise InputError("`evaluate` reads tables, which hold no masks. Use `orchestrate sweep`.")
    if len(kinds) > 1 or not {*kinds} <= {*_KINDS}:
        raise InputError(f"--tasks takes one of {', '.join(_KINDS)}, and got '{','.join(kinds)}'.")
    kind = "".join(kinds) or REGRESSION * (mean is not None)
    frames = prediction_frames(arrays, labels, class_names, names, patients, split, metadata)
    sources: dict[str, Path | pd.DataFrame] = {}
    for name, source in [*_named(tables), *frames]:
        if name in sources:
            raise InputError(f"Two tables are called {name}. Give each model its own name.")
        if not 0 < len(name.encode(errors="replace")) <= _LONGEST_NAME or not name.isprintable():
            raise InputError(f"'{name}' cannot name a method. Use a short, printable name.")
        sources[name] = source
    if not sources:
        raise InputError("Say what to evaluate: tables, or probabilities= or logits= with labels=.")
    request = run.Request(
        ReadOptions(
            image_column, label_column, group_column, group_pattern=group_pattern, kind=kind
        ),
        _listed(binary),
        _listed(unseen),
        _listed(subgroups),
        [*map(_threshold, _listed(thresholds))],
    )
    folder = Path(out).expanduser()
    if (remote := Remote.of(folder)) and remote.job:  # its results would replace these
        raise RunInUse(
            f"A sweep on {remote} is writing to {folder}. Repeat that command until it has ended, "
            "or pass another --out."
        )
    with silenced(quiet):
        run.evaluate(sources, folder, request)
    return Run(out)


def decide(
    run: AnyPath,
    *,
    probabilities: Any = None,
    logits: Any = None,
    mean: Any = None,
    sd: Any = None,
    low: Any = None,
    high: Any = None,
    method: str | None = None,
    seed: int | None = None,
    task: str | None = None,
    **promises: Any,
) -> pd.DataFrame:
    """Apply an imported model's temperature and referral rule to its outputs for new images.

    The arrays have the columns and draws that the model's table had. `promises` are `coverage`,
    `per_class`, `target_error`, `assurance`, `target_sensitivity` and `max_width`, as in `export`.
    The rule sees no pixels, so it cannot refer an image for being blank or unfamiliar.
    """
    from uqsweep.orchestrator.api.memory.predictions import as_draws, number_draws
    from uqsweep.orchestrator.evaluation.deciding import decisions, imported_trial

    shares = {"probabilities": probabilities, "logits": logits}
    numbers = {"mean": mean, "sd": sd, "low": low, "high": high}
    if sum(values is not None for values in (probabilities, logits, mean)) != 1:
        raise InputError("Pass one of probabilities= and logits=, or for regression mean=.")
    valid = vars(Promises()).keys() - {"familiar"}
    if wrong := promises.keys() - valid:
        raise unknown("keyword", min(wrong), sorted(valid))
    folder, asked = RunFolder.existing(Path(run)), Promises(**promises)
    finished = {trial.id.task for trial in folder.index.finished}
    two_sided = MULTILABEL if MULTILABEL in finished else "binary"
    if asked.target_sensitivity and (
        REGRESSION in finished or (task := task or two_sided) != two_sided
    ):
        raise InputError("target_sensitivity needs a model of two classes. Drop it.")
    if task is None and method:
        own = {t.id.task for t in folder.index.finished if t.is_imported and t.id.method == method}
        task = "binary" if "binary" in own else None
    evidence = evidence_for(folder, None, task)
    trial = imported_trial(evidence, method, seed)
    name, draws = trial.id.method, trial.details["draws"]
    given = {k: as_draws(own, name) for k, own in shares.items() if own is not None}
    given |= {
        k: number_draws(own, name, draws=draws) for k, own in numbers.items() if own is not None
    }
    return decisions(evidence, trial, given, asked)


def _by_name(values: Any) -> Mapping[Any, Any]:
    return {} if values is None else values if isinstance(values, Mapping) else {_UNNAMED: values}


def _named(tables: Sequence[Any]) -> list[tuple[str, Path | pd.DataFrame]]:
    named = []
    for table in tables:
        if isinstance(table, list | tuple):
            named += _named(table)
        elif isinstance(table, str | os.PathLike):
            named.append((Path(table).stem, _source(table)))
        else:
            named += [(str(name), _source(own)) for name, own in _by_name(table).items()]
    return named


def _source(table: Any) -> Path | pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser()
    raise InputError(
        f"A table is a path or a DataFrame, and not a {type(table).__name__}. Pass arrays as "
        "probabilities= or logits=."
    )


def _listed(values: Any) -> list[str]:
    values = values.split(",") if isinstance(values, str) else plain(values)
    texts = (str(value).strip() for value in (values if isinstance(values, list) else [values]))
    return list(dict.fromkeys(filter(None, texts)))


def _threshold(text: str) -> float:
    if not 0 < (value := pd.to_numeric(text, errors="coerce")) < 1:
        raise InputError(f"--thresholds takes numbers between 0 and 1, and got '{text}'.")
    return float(value)
