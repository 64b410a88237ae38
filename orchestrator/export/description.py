"""`model.json`: everything about an exported model except its weights."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from uqsweep.data.decoding.decode import DECODER_VERSION
from uqsweep.data.errors import InputError
from uqsweep.orchestrator.export.targets import Exporter, exporter_for
from uqsweep.orchestrator.export.targets.base import Fitted
from uqsweep.orchestrator.scoring.decisions import plain_threshold

MODEL_FORMAT = 4


class Description(BaseModel, extra="allow"):
    """The content of `model.json`: the classes, the fits, and the fields of the `rule`."""

    format: int = MODEL_FORMAT
    decoder: int = 1  # the version that decoded the training images; new images use it too
    task: str
    classes: list[str]
    # The keys of fits in the folder's store.
    fit: str = Field(pattern="^[0-9a-f]+$")
    novelty_fit: str = Field("", pattern="^[0-9a-f]*$")
    temperature: float | list[float] | None
    details: dict[str, Any] = {}  # see `Exporter.kept_details`
    caveats: tuple[str, ...] = ()  # the promises that the calibration images could not support

    @cached_property
    def exporter(self) -> Exporter:
        """What its kind of label gives and says."""
        return exporter_for(self.task, self.classes)

    @cached_property
    def rule(self) -> Any:
        """The calibrated decision rule, of the exporter's `rule_type`."""
        return self.exporter.rule_type.model_validate(self.model_extra)

    @property
    def fitted(self) -> Fitted:
        """What its exporter decides with."""
        return Fitted(self.temperature, self.details, self.rule)

    @classmethod
    def read(cls, folder: Path) -> "Description":
        """Read an exported folder's description, refusing one that is damaged or too new."""
        try:
            content = json.loads((folder / "model.json").read_bytes())
            if content["format"] > MODEL_FORMAT or content.get("decoder", 1) > DECODER_VERSION:
                raise InputError(f"{folder} was made by a newer uqsweep. Upgrade to open it.")
            if content["format"] < 3:  # these refer by confidence alone, and may lack a threshold
                earlier = {"threshold": plain_threshold(content["task"]), "novelty_cutoff": None}
                content = earlier | content | {"refers_by_set": False}
            description = cls(**content)
            _ = description.rule  # so that one that lacks a field is refused here
            return description
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder} is not a folder made by `orchestrate export`, or is damaged. Copy or "
                "export it again."
            ) from None
