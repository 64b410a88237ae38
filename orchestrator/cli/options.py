"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from uqsweep.orchestrator.config.descriptions import DESCRIPTIONS


def option(metavar: str, text: str, *names: str) -> Any:
    """An option that takes a value."""
    return typer.Option(*names, metavar=metavar, help=text)


def flag(name: str, text: str) -> Any:
    """An option that takes none."""
    return typer.Option(name, help=text)


Text = str | None
Texts = list[str] | None
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A sweep's run folder.")]
Plugins = Annotated[Texts, option("FILE.py", DESCRIPTIONS["plugins"], "--plugin")]
External = Annotated[Texts, option("PATH", DESCRIPTIONS["external"], "--external")]
ImageColumn = Annotated[Text, option("NAME", DESCRIPTIONS["image_column"])]
LabelColumn = Annotated[Text, option("NAME", DESCRIPTIONS["label_column"])]
MaskColumn = Annotated[Text, option("A,B", DESCRIPTIONS["mask_column"])]
GroupColumn = Annotated[Text, option("NAME|none", DESCRIPTIONS["group_column"])]
GroupPattern = Annotated[Text, option("REGEX", DESCRIPTIONS["group_pattern"])]
FeatureColumns = Annotated[Text, option("A,B*", DESCRIPTIONS["feature_columns"])]
IgnoreColumns = Annotated[Text, option("A,B*", DESCRIPTIONS["ignore_columns"])]
SplitFrom = Annotated[Text, option("RUN", DESCRIPTIONS["split_from"])]
Skip = Annotated[bool, flag("--skip-unreadable", DESCRIPTIONS["skip_unreadable"])]
TaskName = Annotated[Text, option("multiclass|binary", "Default: multiclass, if it was run.")]
Priority = Annotated[
    Text,
    option(
        "P",
        "What matters: balanced (the default for classes), auroc (for several labels), mae (for a "
        "number), rmse, sensitivity, accuracy, calibration or unseen.",
    ),
]
Margin = Annotated[
    float | None,
    option("M", "The loss accepted for a much cheaper method. Default: 0.01, or 2% of an error."),
]
