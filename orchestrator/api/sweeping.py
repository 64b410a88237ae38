"""`api.sweep`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqsweep.orchestrator.api.runs import Run
from uqsweep.orchestrator.api.sources import (
    AnyPath,
    data_source,
    listed_sources,
    plain,
    weights_source,
)
from uqsweep.orchestrator.cluster.placing import Where, placed
from uqsweep.orchestrator.exits import explained_os_errors
from uqsweep.orchestrator.starting import collector_paused
from uqsweep.orchestrator.sweep.finished import repeated
from uqsweep.orchestrator.terminal import silenced


@explained_os_errors()
def sweep(
    data: Any = None,
    *,
    images: Any = None,
    embeddings: Any = None,
    labels: Any = None,
    class_names: Sequence[str] | None = None,
    patients: Any = None,
    split: Any = None,
    metadata: Any = None,
    out: AnyPath | None = None,
    config: AnyPath | None = None,
    assignments: Sequence[str] = (),
    cluster: AnyPath | None = None,
    address: str = "",
    local: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Run every trial, or resume, as `orchestrate sweep` does.

    `data` is a path, a DataFrame or a torch Dataset. Otherwise pass `images` or `embeddings` with
    `labels`. `patients`, `split` and the columns of `metadata` have a value for each image, and
    `class_names` names the labels 0, 1 and so on. `labels` may also be a number to regress on, or
    for several findings an image, lists of names or a matrix of 1, 0 and NaN for unknown.

    Any other keyword is a setting, as in `methods=["sgd"]`, `seeds=3` or
    `settings={"sgd": {"epochs": 30}}`. Those override `assignments`, which are the texts that
    `--set` takes, and the `config` file. `checkpoint` may be a torch module or a state dict.
    `quiet` prints no progress.

    A Ray that is already connected is used and left running. A trial that fails raises nothing:
    see the run's `ok` and `results`.
    """
    where = Where(_path(cluster), address, local)
    if (external := settings.get("external")) is not None:
        settings["external"] = listed_sources(external)
    if (checkpoint := settings.get("checkpoint")) is not None:
        settings["checkpoint"] = weights_source(checkpoint)
        if settings.get("classes") is None:  # the labels' numbers are those of the model's outputs
            settings["classes"] = class_names
    flags = {name: plain(value) for name, value in settings.items() if value is not None}
    if isinstance(pair := flags.get("binary"), list):
        flags["binary"] = [str(name) for name in pair]
    source = data_source(
        data,
        flags.get("image_column", ""),
        bool(flags.get("feature_columns")),
        images=images,
        embeddings=embeddings,
        labels=labels,
        class_names=class_names,
        patients=patients,
        split=split,
        metadata=metadata,
    )
    flags |= {"data": source} if source else {}
    with silenced(quiet):
        chosen = placed(flags, assignments, _path(config), _path(out), where)
        # With torch imported, planning the sweep again is quick enough.
        spares_torch = not (dry_run or chosen.remote or "torch" in sys.modules)
        if spares_torch and repeated(chosen.out, chosen.settings):
            return Run(chosen.out)
        with collector_paused():
            from uqsweep.orchestrator.cluster.launching import launch  # it imports torch

        return Run(chosen.out, launch(chosen, dry_run))


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
