"""`run.json`: what a run folder holds, and the facts that all its results share."""

import re
import uuid
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from uqsweep.data.digest import digest

RUN_FORMAT = 1
SCALED = "temperature"


def scaled_variant(variant: str) -> str:
    return SCALED if variant == "base" else f"{variant},{SCALED}"


def is_scaled(variant: str) -> bool:
    return variant.rpartition(",")[2] == SCALED


def unscaled_variant(variant: str) -> str:
    return (variant.rpartition(",")[0] or "base") if is_scaled(variant) else variant


class TrialId(NamedTuple):
    task: str
    method: str
    variant: str
    arch: str
    seed: int
    test_set: str

    @property
    def slug(self) -> str:
        """A file name of this trial's own."""
        readable = re.sub(r"[^\w-]+", "_", f"{self.task}-{self.method}-{self.arch}-{self.seed}")
        return f"{readable}-{digest(self)[:8]}"

    @property
    def scaled(self) -> "TrialId":
        """The temperature-scaled form of this trial."""
        return self._replace(variant=scaled_variant(self.variant))

    def __str__(self) -> str:
        extras = [x for x in (self.variant, self.test_set) if x not in ("base", "test")]
        details = ", ".join([self.task, self.arch, *extras, f"seed {self.seed}"])
        return f"{self.method} ({details})"


class TrialResult(BaseModel):
    id: TrialId
    status: Literal["ok", "failed", "skipped"]
    reason: str = ""
    error: str = ""  # a version of the reason that holds no path
    fit: str  # the fit's key in the store
    recipe: dict[str, Any]
    predictions: str = ""
    # Costs, notes and diagnostics: columns of the results that predictions do not give.
    details: dict[str, Any] = {}
    # Metrics for each threshold. `orchestrate report` computes them again.
    scores: list[dict[str, float | None]] = []


class SearchId(NamedTuple):
    task: str
    arch: str
    method: str

    def __str__(self) -> str:
        return f"{self.method} ({self.task}, {self.arch})"


class SearchPoint(BaseModel):
    settings: dict[str, Any]
    nll: float | None = None
    epochs: int = 0
    seconds: float = 0.0
    failure: str = ""

    @property
    def status(self) -> str:
        return "failed" if self.failure else "pruned" if self.nll is None else "ok"


class SearchResult(BaseModel):
    id: SearchId
    chosen: dict[str, Any]
    points: list[SearchPoint]

    @property
    def seconds(self) -> float:
        return sum(point.seconds for point in self.points)


class Manifest(BaseModel):
    format: int = RUN_FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])
    decoder: int = 1  # the DECODER_VERSION that its results were made with
    shared: dict[str, Any] = {}  # the data's hash, the image size and the like
    complete: bool = False  # the last command ran to its end
    thresholds: list[float] = []
    trials: dict[str, TrialResult] = {}  # by slug
    searches: dict[str, SearchResult] = {}

    @property
    def finished(self) -> list[TrialResult]:
        return [trial for trial in self.trials.values() if trial.status == "ok"]
