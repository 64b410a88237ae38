"""Print docs/settings.md from the settings' own descriptions. `make docs` runs it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from uqsweep.methods.core.registry import method_classes, summary_of
from uqsweep.orchestrator.cli.methods import default_text
from uqsweep.orchestrator.config.descriptions import DESCRIPTIONS

_OPENING = """# Settings

Pass a setting as `--set KEY=VALUE` or `--set METHOD.KEY=VALUE`, or put it in a
[config file](sweeps.md#settings). `make docs` writes this page from the code.

## Of a sweep

| Key | Meaning |
|---|---|"""


def reference() -> str:
    """The page, as Markdown."""
    return "\n".join(_lines()) + "\n"


def _lines() -> Iterator[str]:
    yield _OPENING
    yield from (f"| `{key}` | {text} |" for key, text in DESCRIPTIONS.items())
    yield "\n## Of the methods\n\nBrackets give the range that a search explores."
    classes: Any = method_classes()
    for name in sorted(n for n, cls in classes.items() if cls.__module__.startswith("uqsweep.")):
        yield f"\n### {name}\n\n{summary_of(classes[name])}\n"
        yield "| Key | Default | Meaning |\n|---|---|---|"
        for field in dataclasses.fields(classes[name]):
            yield f"| `{field.name}` | {default_text(field)} | {field.metadata['description']} |"


if __name__ == "__main__":
    print(reference(), end="")
