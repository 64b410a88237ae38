"""The options of `orchestrate export` and `orchestrate predict`."""

from pathlib import Path
from typing import Annotated

import typer

from uqsweep.orchestrator.cli.options import (
    Margin,
    Plugins,
    Priority,
    Run,
    TaskName,
    Text,
    flag,
    option,
)


def export(
    run: Run,
    out: Annotated[Path, option("MODEL", "The folder to create.")],
    method: Annotated[Text, option("M", "Default: the recommended one.")] = None,
    arch: Annotated[Text, option("A", "Default: the method's recommended one.")] = None,
    variant: Annotated[Text, option("V", "One of several settings compared.")] = None,
    task: TaskName = None,
    seed: Annotated[int | None, option("S", "Default: the first.")] = None,
    fold: Annotated[int | None, option("K", "In a run with folds. Default: 1.")] = None,
    priority: Priority = None,
    margin: Margin = None,
    uncalibrated: Annotated[bool, flag("--uncalibrated", "Apply no temperature.")] = False,
    coverage: Annotated[float, option("P", "Of the sets, intervals or outer masks.")] = 0.9,
    marginal: Annotated[bool, flag("--marginal", "Cover on average, not each class.")] = False,
    target_error: Annotated[float, option("P", "Among images not referred.")] = 0.05,
    assurance: Annotated[float, option("P", "The probability that the targets hold.")] = 0.9,
    familiar: Annotated[float, option("Q", "Refer beyond this quantile of novelty.")] = 0.98,
    target_sensitivity: Annotated[
        float | None, option("S", "Set a binary model's threshold to reach this.")
    ] = None,
    threshold: Annotated[float | None, option("T", "Call positive from this probability.")] = None,
    max_width: Annotated[
        float | None, option("W", "Refer a regression's interval from this width.")
    ] = None,
    min_dice: Annotated[float, option("D", "Refer an outline expected to fall below this.")] = 0.7,
    onnx: Annotated[bool, flag("--onnx", "Add model.onnx, which needs only onnxruntime.")] = False,
    include_training_data: Annotated[
        bool, flag("--include-training-data", "Allow knn and svm, which embed it.")
    ] = False,
    store: Annotated[Text, option("URL", "Where the run's store is, if it has moved.")] = None,
) -> None:
    """Write one trial's model as a self-contained folder."""
    from uqsweep.orchestrator import api
    from uqsweep.orchestrator.terminal import say

    card = api.export(
        run,
        out,
        method=method,
        arch=arch,
        variant=variant,
        task=task,
        seed=seed,
        fold=fold,
        priority=priority,
        margin=margin,
        calibrated=not uncalibrated,
        coverage=coverage,
        per_class=not marginal,
        target_error=target_error,
        assurance=assurance,
        familiar=familiar,
        target_sensitivity=target_sensitivity,
        threshold=threshold,
        max_width=max_width,
        min_dice=min_dice,
        onnx=onnx,
        store=store or "",
        include_training_data=include_training_data,
    )
    say(f"{card.read_text('utf-8')}\nWritten to {out}")


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An exported folder.")],
    images: Annotated[list[Path], typer.Argument(metavar="IMAGES...", help="Files or folders.")],
    out: Annotated[Path, option("FILE.csv|FOLDER", "Where to write; for masks, a new folder.")],
    plugins: Plugins = None,
    skip_unreadable: Annotated[
        bool, flag("--skip-unreadable", "Give unreadable files no row.")
    ] = False,
) -> None:
    """Predict new images, and say which to refer to a person."""
    from uqsweep.orchestrator.cli.predict import predict_command

    predict_command(model, images, out, plugins or [], skip_unreadable)
