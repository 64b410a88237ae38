import dataclasses
import textwrap
from pathlib import Path
from typing import Any

from uqsweep.methods.core.plugins import PluginFile, load_plugins
from uqsweep.methods.core.registry import STUDY_METHODS, method_classes, summary_of
from uqsweep.methods.networks.architectures import architecture_names
from uqsweep.orchestrator.terminal import say


def methods_command(plugins: list[str]) -> None:
    load_plugins([PluginFile.read(Path(file)) for file in plugins])
    classes: Any = method_classes()
    for name in dict.fromkeys([*STUDY_METHODS, *classes]):
        say(f"{name:8} {summary_of(classes[name])}")
        settings = " ".join(_described(field) for field in dataclasses.fields(classes[name]))
        say(textwrap.fill(settings, 100, initial_indent=" " * 9, subsequent_indent=" " * 9))
    say("\nChange one with --set METHOD.KEY=VALUE. Brackets give the range of a search.")
    say(f"Architectures: {', '.join(architecture_names())}, timm/NAME")


def _described(field: dataclasses.Field[Any]) -> str:
    search = field.metadata.get("search")
    return f"{field.name}={field.default}" + (
        f"[{search.low:g}..{search.high:g}]" if search else ""
    )
