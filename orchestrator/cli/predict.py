"""`orchestrate predict`."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from uqsweep.data.errors import InputError, listed
from uqsweep.data.reading.listing import counted
from uqsweep.orchestrator.api.models import predictions
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.export.inference import Predictions
from uqsweep.orchestrator.export.mask_files import MaskFiles
from uqsweep.orchestrator.storage.files import csv_text, new_folder, write_atomically
from uqsweep.orchestrator.storage.outputs import (
    require_apart,
    require_new_folder,
    require_output_file,
)
from uqsweep.orchestrator.terminal import duration_text, say


def predict_command(
    model: Path, images: list[Path], out: Path, plugins: list[str], skip_unreadable: bool
) -> None:
    """Write a model's predictions as CSV, or with masks as a new folder.

    Only an earlier file of predictions is replaced.
    """
    if coding := Description.read(model).details.get("mask_coding"):
        _require_folder(out, images)
    else:
        require_output_file(out, [model, *images, *plugins], "predictions")
    chunks = predictions(model, images, plugins=plugins, skip_unreadable=skip_unreadable)
    if coding:
        with new_folder(out) as folder:
            tables = map(MaskFiles(folder, chunks.names, coding).write, _with_progress(chunks))
            summary = _write(tables, folder / "predictions.csv")
    else:
        summary = _write(_with_progress(chunks), out)
    if chunks.skipped:
        say("Skipped:" + listed(chunks.skipped, 200))
    if chunks.set_aside:
        say(f"Set aside: {counted(chunks.set_aside)}.")
    for caveat in chunks.model.caveats:
        say(caveat)
    say(f"{summary}: {out}")


def _require_folder(out: Path, images: list[Path]) -> None:
    if out.suffix.lower() == ".csv":
        raise InputError(f"This model writes masks, so --out is a folder. Pass --out {out.stem}.")
    require_new_folder(out)
    require_apart(out, images)


def _write(tables: Iterable[pd.DataFrame], out: Path) -> str:
    """Returns how many images there were, and how many to refer, in words."""
    reasons: Counter[str] = Counter()
    rows = referred = 0
    with tempfile.TemporaryFile() as spool:
        for number, table in enumerate(tables):
            header = len(csv_text(table.iloc[:0])) if number else 0
            spool.write(csv_text(table)[header:].encode())
            rows, referred = rows + len(table), referred + int(table["refer"].sum())
            for reason in filter(None, table["reason"]):
                reasons.update(reason.partition(":")[0].split("|"))
        spool.seek(0)
        write_atomically(out, spool)
    causes = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    return f"{rows:,} images, {referred:,} of them to refer{f' ({causes})' * bool(causes)}"


def _with_progress(chunks: Predictions) -> Iterator[pd.DataFrame]:
    started, done = time.monotonic(), 0
    for table in chunks:
        yield table
        done += len(table)
        if left := len(chunks) - done - len(chunks.skipped):
            seconds = (time.monotonic() - started) * left / (len(chunks) - left)
            say(
                f"{done:,} of {len(chunks):,} images, about {duration_text(seconds)} left",
                error=True,
            )
