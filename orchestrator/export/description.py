"""`model.json`: everything about an exported model except its weights."""

import json
from pathlib import Path

from pydantic import BaseModel, Field

from uqsweep.data.decoding.decode import DECODER_VERSION
from uqsweep.data.errors import InputError
from uqsweep.orchestrator.scoring.decisions import plain_threshold

MODEL_FORMAT = 2


class Description(BaseModel):
    """The content of `model.json`: the classes, the fit, and the calibrated decision rule."""

    format: int = MODEL_FORMAT
    decoder: int = 1  # the version that decoded the training images; new images use it too
    task: str
    classes: list[str]
    fit: str = Field(pattern="^[0-9a-f]+$")  # the key of the fit in the folder's store
    temperature: float | None
    threshold: float | list[float] | None  # see `decisions.Threshold`
    coverage: float
    per_class: bool
    conformal_cutoffs: list[float]
    target_error: float
    referral_threshold: float | None  # None: the target is out of reach, so all are referred

    @classmethod
    def read(cls, folder: Path) -> "Description":
        """Read an exported folder's description, refusing one that is damaged or too new."""
        try:
            content = json.loads((folder / "model.json").read_bytes())
            if content["format"] > MODEL_FORMAT or content.get("decoder", 1) > DECODER_VERSION:
                raise InputError(f"{folder} was made by a newer uqsweep. Upgrade to open it.")
            # Formats 1 and 2 have no threshold, and predict the most probable class.
            return cls(**{"threshold": plain_threshold(content["task"])} | content)
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder} is not a folder made by `orchestrate export`.") from None

    def caveats(self) -> list[str]:
        """A sentence for each promise that the calibration images could not support."""
        caveats = []
        if self.referral_threshold is None:
            caveats.append(
                f"No confidence threshold reached an error rate of {self.target_error:g} on the "
                "calibration images, so every image is referred. Export with a higher "
                "--target-error, or sweep with more images."
            )
        cutoffs = zip(self.classes, self.conformal_cutoffs, strict=True)
        if always := [name for name, cutoff in cutoffs if cutoff == 0]:
            caveats.append(
                f"The calibration images are too few, or too often missed, to rule these out at a "
                f"coverage of {self.coverage:g}, so they are in every set: {', '.join(always)}."
            )
        return caveats
