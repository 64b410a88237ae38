"""The `orchestrate` command. Commands import what they need, so that `--help` is instant."""

import errno
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from uqsweep.data.errors import InputError

app = typer.Typer(
    help="Compare Bayesian, deep and classical image classifiers in one sweep.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Text = str | None
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A sweep's run folder.")]
Plugins = Annotated[list[str] | None, _option("FILE.py", "Load methods from a file.", "--plugin")]


@app.command()
def sweep(
    all_methods: Annotated[bool, typer.Option("--all", help="The study's 22 methods.")] = False,
    methods: Annotated[Text, _option("A,B", "These methods, or `everything`.")] = None,
    data: Annotated[Text, _option("covid|digits|PATH", "The images. Default: covid.")] = None,
    preset: Annotated[Text, _option("smoke|quick|study", "Default: study with a GPU.")] = None,
    archs: Annotated[Text, _option("A,B", "Architectures.")] = None,
    seeds: Annotated[Text, _option("N", "Repeats of each trial.")] = None,
    thresholds: Annotated[Text, _option("T,U", "Binary decision thresholds.")] = None,
    tasks: Annotated[Text, _option("binary,multiclass,ood", "Default: all that apply.")] = None,
    binary: Annotated[Text, _option("NEGATIVE,POSITIVE", "The binary task's classes.")] = None,
    assignments: Annotated[
        list[str] | None, _option("KEY=VALUE", "A setting, as in sgd.epochs=30.", "--set")
    ] = None,
    config: Annotated[Path | None, _option("FILE.yaml", "Settings; flags override them.")] = None,
    plugins: Plugins = None,
    out: Annotated[Path | None, _option("RUN", "Default: runs/<data>-<preset>.")] = None,
    store: Annotated[Text, _option("URL", "Where fits are kept. Default: RUN/store.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan only.")] = False,
) -> None:
    """Run every trial and print the results. Repeat the command to resume."""
    from uqsweep.orchestrator.commands.sweep import sweep_command

    if all_methods and methods:
        raise InputError("Pass --all or --methods, not both. `--methods all,NAME` adds to the 22.")
    flags = {
        "methods": "all" if all_methods else methods,
        "data": data,
        "preset": preset,
        "archs": archs,
        "seeds": seeds,
        "thresholds": thresholds,
        "tasks": tasks,
        "binary": binary,
        "plugins": plugins,
        "store": store,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    raise typer.Exit(sweep_command(given, assignments or [], config, out, dry_run))


@app.command()
def report(run: Run) -> None:
    """Aggregate a run again from its stored predictions."""
    from uqsweep.orchestrator.commands.report import report_command

    report_command(run)


@app.command("methods")
def list_methods(plugins: Plugins = None) -> None:
    """List the registered methods with their settings, and the architectures."""
    from uqsweep.orchestrator.commands.methods import methods_command

    methods_command(plugins or [])


def main() -> None:
    # A scheduler's stop signal should end Ray as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _refuse("The disk is full. Free some space and repeat the command to resume.")
        if not isinstance(error, PermissionError | NotADirectoryError | IsADirectoryError):
            raise
        _refuse(f"Cannot use {error.filename}: {error.strerror}.")


def _refuse(message: str) -> None:
    from uqsweep.orchestrator.terminal import say

    say(f"Error: {message}", error=True)
    sys.exit(2)
