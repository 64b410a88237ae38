"""`run.json`: what a run folder holds, and the facts that all its results share."""

import uuid
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from uqsweep.orchestrator.planning.trial_id import IMPORTED, TrialId

RUN_FORMAT = 4


class TrialResult(BaseModel):
    """How one trial ended, with its scores if it has any."""

    id: TrialId
    status: Literal["ok", "failed", "skipped"]
    reason: str = ""
    error: str = ""  # a version of the reason that holds no path
    fit: str  # the fit's key in the store; empty for imported predictions
    recipe: dict[str, Any]
    predictions: str = ""
    # Costs, notes and diagnostics: columns of the results that predictions do not give.
    details: dict[str, Any] = {}
    # Metrics for each threshold. `orchestrate report` brings them up to date.
    scores: list[dict[str, float | None]] = []

    @property
    def is_imported(self) -> bool:
        """Whether it came from a table of predictions, and so has no weights and no costs."""
        return self.id.arch == IMPORTED


class SearchId(NamedTuple):
    """What a search tunes."""

    task: str
    arch: str
    method: str

    def __str__(self) -> str:
        return f"{self.method} ({self.task}, {self.arch})"


class SearchPoint(BaseModel):
    """One setting that a search tried, with its validation NLL if it ran to the end."""

    settings: dict[str, Any]
    nll: float | None = None
    epochs: int = 0
    seconds: float = 0.0
    failure: str = ""

    @property
    def status(self) -> str:
        """`ok`, `pruned` or `failed`."""
        return "failed" if self.failure else "pruned" if self.nll is None else "ok"


class SearchResult(BaseModel):
    """A finished search."""

    id: SearchId
    chosen: dict[str, Any]
    points: list[SearchPoint]

    @property
    def seconds(self) -> float:
        """The time spent on all its points."""
        return sum(point.seconds for point in self.points)


class RunIndex(BaseModel):
    """The content of `run.json`."""

    format: int = RUN_FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:8])
    decoder: int = 1  # the DECODER_VERSION that its results were made with
    shared: dict[str, Any] = {}  # the data's hash, the image size and the like
    backbones: dict[str, dict[str, str]] = {}  # by architecture: source, revision and sha256
    complete: bool = False  # the last command ran to its end
    thresholds: list[float] = []
    fold_names: list[str] = []  # what each leaves out, such as "site A"; empty for random folds
    subgroups: list[str] = []
    training_counts: dict[int, dict[str, int]] = {}  # by fold and class
    trials: dict[str, TrialResult] = {}  # by slug
    searches: dict[str, SearchResult] = {}

    @property
    def folds(self) -> int:
        """How many folds the data is divided into; 0 is one fixed split."""
        return len(self.fold_names)

    @property
    def finished(self) -> list[TrialResult]:
        """The trials that gave a result."""
        return [trial for trial in self.trials.values() if trial.status == "ok"]
