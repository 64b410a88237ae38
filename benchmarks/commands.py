"""`make bench-commands`: time every command and API call, for each kind of label and two sizes."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION
from uqsweep.orchestrator import api

BUILD = Path("build/commands").resolve()
SIZES = (120, 1200)
SOURCES = {
    CLASSIFICATION: "covid-128",
    REGRESSION: "bone-age",
    MULTILABEL: "leaves",
    SEGMENTATION: "nodules",
}
_POLL_SECONDS = 0.1
Step = tuple[str, Callable[[], object]]


def sampled(source: Path, count: int, folder: Path) -> Path:
    """Copy some of a set's images, with their masks, and return the table that lists them."""
    if (source / "labels.csv").exists():
        table = pd.read_csv(source / "labels.csv", dtype=str).drop(columns="sex", errors="ignore")
    else:
        files = [file.relative_to(source) for file in sorted(source.glob("*/images/*"))]
        table = pd.DataFrame({"image": map(str, files), "label": [f.parts[0] for f in files]})
    table = table.sample(count, random_state=0)
    for column in table.filter(regex="^(image|mask)"):
        (folder / column).mkdir(parents=True)
        for name in table[column]:
            shutil.copy(source / name, folder / column)
        table[column] = [f"{column}/{Path(name).name}" for name in table[column]]
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def orchestrate(*arguments: object) -> None:
    """Run a command in a new process, with its output in a log."""
    command = [sys.executable, "-m", "uqsweep.orchestrator", *map(str, arguments)]
    with (BUILD / "log.txt").open("a") as log:
        subprocess.run(command, stdout=log, stderr=log, check=True)


def sweep_settings(kind: str) -> dict[str, Any]:
    """A cheap sweep, so that the times are mostly those around the training."""
    methods = "sgd,mcd" if kind == SEGMENTATION else "sgd,mcd,lr"
    return {
        "preset": "smoke",
        "methods": methods,
        "tasks": None if kind == CLASSIFICATION else kind,
    }


def outputs_of(run: Path) -> pd.DataFrame:
    """One trial's predictions, as a table that another program might have written."""
    rows = api.results(run).query("method == 'sgd' and task not in ('binary', 'ood')")
    table = pd.read_parquet(run / rows["predictions"].iloc[0])
    return table.filter(regex="^(image|label|split|mean|sd|p:.*)$")


def commands(kind: str, data: Path) -> Iterator[Step]:
    """Each needs the output of those before it."""
    folder = data.parent.parent
    run, model = folder / "run", folder / "model"
    flags = [f"--{name}={value}" for name, value in sweep_settings(kind).items() if value]
    sweep = partial(orchestrate, "sweep", "--local", "--data", data, "--out", run, *flags)
    tasks = [flag for flag in flags if flag.startswith("--tasks")]
    yield "audit", lambda: orchestrate("audit", data, "--out", folder / "audit.json", *tasks)
    yield "sweep", sweep
    yield "sweep, repeated", sweep
    yield "sweep --dry-run", lambda: sweep("--dry-run", "--seeds=2")
    for name in ("status", "report", "recommend"):
        yield name, partial(orchestrate, name, run)
    export = partial(orchestrate, "export", run, "--method=mcd", "--out")
    yield "export", lambda: export(model)
    yield "export --onnx", lambda: export(folder / "onnx", "--onnx")
    out = folder / ("masks" if kind == SEGMENTATION else "predictions.csv")
    yield "predict", lambda: orchestrate("predict", model, data.parent / "image", "--out", out)
    if kind != SEGMENTATION:
        outputs_of(run).to_csv(table := folder / "other.csv", index=False)
        yield "evaluate", lambda: orchestrate("evaluate", table, "--out", folder / "other", *tasks)
    yield "clean", lambda: orchestrate("clean", run, "--yes")
    yield "methods", lambda: orchestrate("methods")


def calls(kind: str, data: Path) -> Iterator[Step]:
    """The same from Python, after the commands, whose decoded images and audit they find."""
    folder, settings = data.parent.parent, sweep_settings(kind)
    run, model, tasks = folder / "api-run", folder / "api-model", settings["tasks"] or ""
    sweep = partial(api.sweep, data, out=run, local=True, quiet=True, **settings)
    yield "api.audit", lambda: api.audit(data, tasks=tasks)
    yield "api.sweep", sweep
    yield "api.sweep, repeated", sweep
    yield "api.sweep, dry run", lambda: sweep(dry_run=True, seeds=2)
    for call in (api.results, api.compare, api.recommend):
        yield f"api.{call.__name__}", partial(call, run)
    yield "api.export", lambda: api.export(run, model, method="mcd")
    yield "api.predict", lambda: api.predict(model, [data.parent / "image"])
    if kind != SEGMENTATION:
        table, other = outputs_of(run), folder / "api-other"
        evaluate = partial(api.evaluate, out=other, tasks=tasks, quiet=True)
        yield "api.evaluate", lambda: evaluate({"other": table})
        if kind == REGRESSION:
            arrays = {name: table[name].to_numpy() for name in ("mean", "sd")}
        else:
            arrays = {"probabilities": table.filter(like="p:").to_numpy()}
        yield "api.decide", lambda: api.decide(other, **arrays)


def timed(step: Callable[[], object]) -> tuple[float, float]:
    """Its wall seconds, and the processor seconds of this process and all that it starts.

    Nothing waits for Ray's workers, so the others' times are polled. Each can be a poll short.
    """
    own, done, seen = psutil.Process(), threading.Event(), dict[int, float]()
    earlier = set(own.children(recursive=True))

    def poll() -> None:
        while not done.wait(_POLL_SECONDS):
            for child in set(own.children(recursive=True)) - earlier:
                with suppress(psutil.Error):
                    seen[child.pid] = sum(child.cpu_times()[:2])
        seen[own.pid] = -time.thread_time()

    started, before = time.perf_counter(), time.process_time()
    (polling := threading.Thread(target=poll)).start()
    try:
        step()
    finally:
        wall = time.perf_counter() - started
        done.set()
        polling.join()
    return wall, max(0.0, time.process_time() - before + sum(seen.values()))


def markdown(times: dict[str, dict[str, tuple[float, float]]], which: int) -> str:
    """A row for each step and a column for each kind, with the small and the large input's time."""
    kinds = list(dict.fromkeys(case.split()[0] for case in times))
    lines = [["", *kinds], ["---"] * (1 + len(kinds))]
    for step in dict.fromkeys(step for own in times.values() for step in own):
        found = ([times[f"{kind} {size}"].get(step) for size in SIZES] for kind in kinds)
        cells = (" / ".join(f"{t[which]:.1f}" for t in both if t) for both in found)
        lines.append([f"`{step}`", *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    """Print a table of wall seconds and one of processor seconds, and keep both as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds {', '.join(SOURCES.values())}")
    parser.add_argument("kinds", nargs="*", help=f"some of {', '.join(SOURCES)}; default all")
    arguments = parser.parse_args()
    for kind in (kinds := arguments.kinds or list(SOURCES)):
        if kind not in SOURCES or not (arguments.data / SOURCES[kind]).is_dir():
            parser.error(f"{arguments.data} has no data for {kind}.")
    warnings.simplefilter("ignore")  # that so few images can promise little
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled once
    os.environ.update(WANDB_MODE="offline", CUDA_VISIBLE_DEVICES="")
    shutil.rmtree(BUILD, ignore_errors=True)
    BUILD.mkdir(parents=True)
    os.environ["UQSWEEP_CACHE"] = str(BUILD / "cache")
    orchestrate("methods")
    import_module("uqsweep.orchestrator.cluster.launching")  # torch, as in a notebook that has it
    times: dict[str, dict[str, tuple[float, float]]] = {}
    for kind in kinds:
        for size in SIZES:
            data = sampled(arguments.data / SOURCES[kind], size, BUILD / f"{kind}-{size}" / "data")
            own = times[f"{kind} {size}"] = {}
            for steps in (commands, calls):
                for name, step in steps(kind, data):
                    own[name] = wall, processor = timed(step)
                    print(f"{kind} {size}, {name}: {wall:.1f} s, {processor:.1f} s", flush=True)
            (BUILD / "times.json").write_text(json.dumps(times, indent=1))
    for which, name in enumerate(("Wall", "Processor")):
        print(f"\n{name} seconds, for {SIZES[0]} / {SIZES[1]:,} images\n\n{markdown(times, which)}")


if __name__ == "__main__":
    main()
