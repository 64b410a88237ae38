"""The `orchestrate` command. Commands import what they need, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated

import typer

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.cli import clean, models
from uqsweep.orchestrator.cli.options import (
    External,
    FeatureColumns,
    GroupColumn,
    GroupPattern,
    IgnoreColumns,
    ImageColumn,
    LabelColumn,
    Margin,
    MaskColumn,
    Plugins,
    Priority,
    Run,
    Skip,
    SplitFrom,
    TaskName,
    Text,
    Texts,
    flag,
    option,
)
from uqsweep.orchestrator.config.descriptions import DESCRIPTIONS
from uqsweep.orchestrator.exits import exit_statuses
from uqsweep.orchestrator.starting import collector_paused, skip_last_collection

app = typer.Typer(
    help="Compare Bayesian, deep and classical image classifiers in one sweep.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


_WITHOUT_A_FLAG = (
    *("frozen_blocks", "checkpoint_prefix", "precision", "hang_seconds"),
    *("search_budget", "share_search", "shift_seeds", "keep_seeds"),
)
_SET_HELP = " ".join(
    [
        "A setting. `orchestrate methods NAME` explains those like sgd.epochs=30.",
        *(f"{key}: {DESCRIPTIONS[key]}" for key in _WITHOUT_A_FLAG),
    ]
)


@app.command()
def sweep(
    all_methods: Annotated[bool, flag("--all", "The study's 22 methods, and 3 controls.")] = False,
    methods: Annotated[Text, option("A,B", DESCRIPTIONS["methods"])] = None,
    data: Annotated[Text, option("covid|digits|PATH", DESCRIPTIONS["data"])] = None,
    preset: Annotated[Text, option("transfer|quick|smoke|study", DESCRIPTIONS["preset"])] = None,
    archs: Annotated[Text, option("A,B", DESCRIPTIONS["archs"])] = None,
    seeds: Annotated[Text, option("N", DESCRIPTIONS["seeds"])] = None,
    thresholds: Annotated[Text, option("T,U", DESCRIPTIONS["thresholds"])] = None,
    tasks: Annotated[Text, option("A,B", DESCRIPTIONS["tasks"])] = None,
    binary: Annotated[Text, option("NEGATIVE,POSITIVE", DESCRIPTIONS["binary"])] = None,
    search: Annotated[Text, option("N", DESCRIPTIONS["search"])] = None,
    assignments: Annotated[Texts, option("KEY=VALUE", _SET_HELP, "--set")] = None,
    config: Annotated[Path | None, option("FILE.yaml", "Settings; flags override them.")] = None,
    image_size: Annotated[Text, option("N", DESCRIPTIONS["image_size"])] = None,
    resize: Annotated[Text, option("N|HxW", DESCRIPTIONS["resize"])] = None,
    interpolation: Annotated[Text, option("NAME", DESCRIPTIONS["interpolation"])] = None,
    checkpoint: Annotated[Text, option("FILE", DESCRIPTIONS["checkpoint"])] = None,
    classes: Annotated[Text, option("A,B", DESCRIPTIONS["classes"])] = None,
    normalisation: Annotated[
        Text, option("NAME", DESCRIPTIONS["normalisation"], "--normalisation", "--normalization")
    ] = None,
    new_images: Annotated[bool, flag("--new-images", DESCRIPTIONS["new_images"])] = False,
    plugins: Plugins = None,
    external: External = None,
    shift: Annotated[bool, flag("--shift", DESCRIPTIONS["shift"])] = False,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    mask_column: MaskColumn = None,
    group_column: GroupColumn = None,
    group_pattern: GroupPattern = None,
    feature_columns: FeatureColumns = None,
    ignore_columns: IgnoreColumns = None,
    split_from: SplitFrom = None,
    folds: Annotated[Text, option("K|COLUMN", DESCRIPTIONS["folds"])] = None,
    subgroups: Annotated[Text, option("A,B", DESCRIPTIONS["subgroups"])] = None,
    skip_unreadable: Skip = False,
    out: Annotated[Path | None, option("RUN", "Default: runs/<data>-<preset>.")] = None,
    store: Annotated[Text, option("URL", DESCRIPTIONS["store"])] = None,
    cluster: Annotated[Path | None, option("FILE.yaml", "A cluster from `ray up`.")] = None,
    address: Annotated[Text, option("HOST:PORT|URL", "A running Ray, or its dashboard.")] = None,
    local: Annotated[bool, flag("--local", "Run here, even if a cluster is up.")] = False,
    dry_run: Annotated[bool, flag("--dry-run", "Print the plan only.")] = False,
) -> None:
    """Run every trial and print the results. Repeat the command to resume."""
    with collector_paused():
        from uqsweep.orchestrator import api

    if all_methods and methods:
        raise InputError("Pass --all or --methods, not both. `--methods all,NAME` adds to the 22.")
    run = api.sweep(
        methods="all" if all_methods else methods,
        data=data,
        preset=preset,
        archs=archs,
        seeds=seeds,
        thresholds=thresholds,
        tasks=tasks,
        binary=binary,
        search=search,
        image_size=image_size,
        resize=resize,
        interpolation=interpolation,
        checkpoint=checkpoint,
        classes=classes,
        normalisation=normalisation,
        new_images=new_images or None,
        plugins=plugins,
        external=external,
        shift=shift or None,
        image_column=image_column,
        label_column=label_column,
        mask_column=mask_column,
        group_column=group_column,
        group_pattern=group_pattern,
        feature_columns=feature_columns,
        ignore_columns=ignore_columns,
        split_from=split_from,
        folds=folds,
        subgroups=subgroups,
        skip_unreadable=skip_unreadable or None,
        store=store,
        assignments=assignments or [],
        config=config,
        out=out,
        cluster=cluster,
        address=address or "",
        local=local,
        dry_run=dry_run,
    )
    if not dry_run:
        _print_report(run.given_path)
    raise typer.Exit(0 if run.ok else 1)


@app.command()
def evaluate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="A table for each model, named after it. Columns: image, label, and p:<class> or "
            "logit:<class>, or for regression mean and perhaps sd; optionally split, seed, draw, "
            "patient and subgroups.",
        ),
    ],
    out: Annotated[Path, option("RUN", "A new folder, or a run on the same split.")],
    tasks: Annotated[Text, option("NAME", "Read tables as `regression` or `multilabel`.")] = None,
    binary: Annotated[Text, option("NEGATIVE,POSITIVE", "The order of two classes.")] = None,
    unseen: Annotated[Text, option("A,B", "Labels that a two-class model never saw.")] = None,
    thresholds: Annotated[Text, option("T,U", DESCRIPTIONS["thresholds"])] = None,
    subgroups: Annotated[Text, option("A,B", "Columns to divide the test images by.")] = None,
    image_column: ImageColumn = None,
    label_column: Annotated[Text, option("NAME", "The column of true labels.")] = None,
    group_column: GroupColumn = None,
    group_pattern: GroupPattern = None,
) -> None:
    """Score predictions that were made anywhere, and write the report."""
    from uqsweep.orchestrator import api

    run = api.evaluate(
        files,
        out=out,
        tasks=tasks or "",
        binary=binary or "",
        unseen=unseen or "",
        thresholds=thresholds or "",
        subgroups=subgroups or "",
        image_column=image_column or "",
        label_column=label_column or "",
        group_column=group_column or "",
        group_pattern=group_pattern or "",
    )
    _print_report(run.given_path)


def _print_report(run: Path) -> None:
    from uqsweep.orchestrator.report.writing import print_report
    from uqsweep.orchestrator.storage.run_folder import RunFolder

    print_report(RunFolder(run))


@app.command()
def status(run: Run) -> None:
    """Show a sweep's progress, failures and time left."""
    from uqsweep.orchestrator.cli.status import status_command

    status_command(run)


@app.command()
def stop(run: Run) -> None:
    """End a sweep that runs on a cluster."""
    from uqsweep.orchestrator.cli.status import stop_command

    stop_command(run)


@app.command()
def report(run: Run) -> None:
    """Aggregate a run again from its stored predictions."""
    from uqsweep.orchestrator.cli.report import report_command

    report_command(run)


@app.command()
def recommend(
    run: Run,
    priority: Priority = None,
    margin: Margin = None,
    task: TaskName = None,
    max_train_seconds: Annotated[float | None, option("S", "Limit for one training.")] = None,
    max_predict_ms: Annotated[float | None, option("MS", "Limit for one image.")] = None,
) -> None:
    """Say which method to use."""
    from uqsweep.orchestrator import api
    from uqsweep.orchestrator.terminal import say

    choice = api.recommend(
        run,
        priority,
        task=task,
        margin=margin,
        max_train_seconds=max_train_seconds,
        max_predict_ms=max_predict_ms,
    )
    say(choice["reason"].iloc[0])


app.command()(models.export)
app.command()(models.predict)
app.command()(clean.clean)


@app.command()
def audit(
    data: Annotated[str, typer.Argument(metavar="PATH", help="Anything that --data takes.")],
    external: External = None,
    tasks: Annotated[Text, option("NAME", "`regression`, `multilabel` or `segmentation`.")] = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    mask_column: MaskColumn = None,
    group_column: GroupColumn = None,
    group_pattern: GroupPattern = None,
    feature_columns: FeatureColumns = None,
    ignore_columns: IgnoreColumns = None,
    split_from: SplitFrom = None,
    skip_unreadable: Skip = False,
    out: Annotated[Path | None, option("FILE.json", "Default: runs/<data>-audit.json.")] = None,
) -> None:
    """Look for copies, leaks and shortcuts in a data set."""
    from uqsweep.orchestrator import api
    from uqsweep.orchestrator.config.settings import data_name
    from uqsweep.orchestrator.sweep.auditing import print_audit

    out = out or Path("runs", f"{data_name(str(Path(data).resolve()))}-audit.json")
    found = api.audit(
        data,
        external=external or [],
        tasks=tasks or "",
        image_column=image_column or "",
        label_column=label_column or "",
        mask_column=mask_column or "",
        group_column=group_column or "",
        group_pattern=group_pattern or "",
        feature_columns=feature_columns or "",
        ignore_columns=ignore_columns or "",
        split_from=split_from or "",
        skip_unreadable=skip_unreadable,
        out=out,
    )
    print_audit(found.details, out)


@app.command("methods")
def list_methods(
    names: Annotated[
        Texts, typer.Argument(metavar="[NAME]...", help="Explain these methods' settings.")
    ] = None,
    plugins: Plugins = None,
) -> None:
    """List the registered methods with their settings, and the architectures."""
    from uqsweep.orchestrator.cli.methods import methods_command

    methods_command(names or [], plugins or [])


def main() -> None:
    """Run the command line."""
    skip_last_collection()
    with exit_statuses():
        app()
