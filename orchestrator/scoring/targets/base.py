"""What scoring asks of a kind of label."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from uqsweep.data.kinds import label_values
from uqsweep.orchestrator.scoring.decisions import Array, Threshold
from uqsweep.orchestrator.scoring.predicted import Predicted, classes_of
from uqsweep.orchestrator.scoring.referral import Cases, Promises

Arrays = Mapping[str, Array]  # a model's average over its draws, as in `Prediction.arrays`
Temperature = float | Sequence[float]  # one number, or one for each label
Scores = list[dict[str, float | None]]
# Gives what the trial's default rule decides on its test images, or None if it has no rule yet.
Decided = Callable[[], Any]


@dataclass(frozen=True)
class Target(ABC):
    """One task's calibration, prediction table, metrics and decision rule.

    `classes` are always the names of the outputs, and `labels` come from `self.labels`.
    """

    task: str
    kind: ClassVar[str]
    counted_by: ClassVar[str]  # what a row of the audit's counts of images is
    # Columns of results.csv: those that sum a trial up, with the one to rank by first, and those
    # that show it under shift.
    headline: ClassVar[Sequence[str]]
    under_shift: ClassVar[Sequence[str]]
    ranks_upwards: ClassVar[bool] = False  # whether the lowest of the first is best
    scores_need_rule: ClassVar[bool] = False  # whether `score` calls `decided`

    @property
    def only_detects(self) -> bool:
        """Whether the task just finds unseen images, with another task's model."""
        return False

    def labels(self, texts: Iterable[str], classes: Sequence[str]) -> np.ndarray:
        """Labels as numbers; see `label_values`."""
        return label_values(self.kind, texts, classes)

    def is_unseen(self, texts: pd.Series, classes: Sequence[str]) -> np.ndarray:
        """True for each label that the model has no output for."""
        return np.zeros(len(texts), bool)

    @abstractmethod
    def fit_temperature(self, arrays: Arrays, labels: np.ndarray) -> Temperature:
        """The calibration that minimises the NLL on these images, which are validation images."""

    @abstractmethod
    def values(self, arrays: Arrays, temperature: Temperature | None, xp: Any = np) -> Array:
        """The matrix that the decision rule reads, of NumPy arrays or with `xp=torch` tensors."""

    @abstractmethod
    def table(
        self,
        images: pd.DataFrame,
        classes: Sequence[str],
        arrays: Arrays,
        draws: int,
        temperature: Temperature | None = None,
    ) -> pd.DataFrame:
        """The table that a prediction file holds. `images` has `image`, `label` and `split`."""

    def value_columns(self, classes: Sequence[str]) -> list[str]:
        """The table's columns that hold `values`."""
        return [f"p:{name}" for name in classes]

    def details(self, classes: Sequence[str]) -> dict[str, Any]:
        """What a trial's details must hold for `classes_in`."""
        return {}

    def fitted(self, arrays: Arrays, temperature: Temperature | None) -> dict[str, Any]:
        """For a trial's details: what its validation images chose, besides the temperature."""
        return {}

    def classes_in(self, columns: Iterable[str], details: Mapping[str, Any]) -> list[str]:
        """The outputs' names, from a trial's columns and details."""
        return classes_of(columns)

    def read(self, table: pa.Table, details: Mapping[str, Any]) -> Predicted:
        """A trial's table as arrays."""
        classes = self.classes_in(table.column_names, details)
        return Predicted.of(table, self.kind, classes, self.value_columns(classes))

    @abstractmethod
    def score(self, predicted: Predicted, thresholds: Sequence[float], decided: Decided) -> Scores:
        """A trial's entries in `results.csv`."""

    def counts(self, texts: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
        """What a run records of its training labels: for each output, the images that have it."""
        return dict(Counter(texts).most_common())

    def threshold(self, counts: Mapping[str, int], classes: Sequence[str]) -> Threshold:
        """The default threshold of a model whose training labels have these `counts`."""
        return None

    def plain_threshold(self, classes: Sequence[str]) -> Threshold:
        """The threshold that predicts whatever is most probable."""
        return None

    def is_class_weighted(
        self, arrays: Arrays, labels: np.ndarray, counts: Mapping[str, int], classes: Sequence[str]
    ) -> bool:
        """Whether validation images show that a model was trained with balanced classes."""
        return False

    @abstractmethod
    def rule(
        self, calibration: Cases, validation: Cases, threshold: Threshold, promises: Promises
    ) -> Any:
        """The calibrated decision rule, which has `apply(values, novelty, blank, xp)`."""


def identity_columns(images: pd.DataFrame) -> dict[str, np.ndarray]:
    """The columns that start every prediction table."""
    return {column: images[column].to_numpy() for column in ("image", "label", "split")}
