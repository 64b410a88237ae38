"""What export and `predict` ask of a kind of label."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from uqsweep.orchestrator.report.targets import presenter_for
from uqsweep.orchestrator.scoring.decisions import Array, Threshold
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.targets import Arrays, Temperature, target_for


class Fitted(NamedTuple):
    """What held-out images chose for a model."""

    temperature: Temperature | None
    details: Mapping[str, Any]  # those of the trial's that `Exporter.kept_details` names
    rule: Any


class Said(NamedTuple):
    """What a model computed of some images, before its temperature and its rule."""

    arrays: Arrays
    novelty: Array
    blank: Array


@dataclass(frozen=True)
class Exporter(ABC):
    """One kind's columns in `predict`, outputs in ONNX, and lines in the model card.

    `rule` is always a calibrated `rule_type`, and `decided` what its `apply` gives.
    """

    task: str
    classes: list[str]
    rule_type: ClassVar[type[BaseModel]]
    reasons: ClassVar[Sequence[str]]  # the last axis of `decided.failed`
    unused_promises: ClassVar[Sequence[str]]  # fields of `Promises` that mean nothing here
    kept_details: ClassVar[Sequence[str]] = ()  # of the trial, which the model needs
    # Relative and absolute, for those of ONNX's outputs that may differ from torch's more widely.
    tolerances: ClassVar[Mapping[str, tuple[float, float]]] = {}

    def threshold(self, probability: float) -> Threshold:
        """The threshold that `--threshold` asks for."""
        return probability

    @abstractmethod
    def rows(
        self, model: Fitted, said: Said, draws: int, shapes: Sequence[tuple[int, int]]
    ) -> tuple[dict[str, Any], Any]:
        """The columns of `predict` between `image` and `refer`, and what the rule decided.

        `shapes` has each original image's height and width.
        """

    def reason_texts(self, decided: Any) -> list[str]:
        """For each image, the checks that it failed."""
        return [joined(self.reasons, failed) for failed in decided.failed]

    @abstractmethod
    def outputs(self, model: Fitted, said: Said, xp: Any) -> tuple[dict[str, Array], Any]:
        """ONNX's outputs, apart from `refer`, `reasons` and `novelty`, and the decisions."""

    @abstractmethod
    def facts(self, rule: Any, counts: dict[str, int]) -> Iterator[str]:
        """What the model predicts, from how many training images."""

    def figures(self, rule: Any, test: Cases) -> dict[str, Iterator[str]]:
        """What to expect on test images, by heading."""
        return {"On test images": presenter_for(self.task).model_figures(test, rule, self.classes)}

    @abstractmethod
    def promises(self, rule: Any, asked: Promises) -> Iterator[str]:
        """Each promise that the rule makes, apart from novelty's."""


class TableExporter(Exporter):
    """For a kind whose predictions are the same table in a sweep and in `predict`."""

    def rows(
        self, model: Fitted, said: Said, draws: int, shapes: Sequence[tuple[int, int]]
    ) -> tuple[dict[str, Any], Any]:
        """Its `columns` of that table."""
        images = pd.DataFrame("", range(len(said.blank)), ["image", "label", "split"])
        target = target_for(self.task)
        table = target.table(images, self.classes, said.arrays, draws, model.temperature)
        values = table[target.value_columns(self.classes)].to_numpy()
        decided = model.rule.apply(values, said.novelty, said.blank)
        return self.columns(table, decided), decided

    def outputs(self, model: Fitted, said: Said, xp: Any) -> tuple[dict[str, Array], Any]:
        """Its `named` values."""
        values = target_for(self.task).values(said.arrays, model.temperature, xp)
        decided = model.rule.apply(values, said.novelty, said.blank, xp)
        return self.named(values, decided), decided

    @abstractmethod
    def columns(self, table: pd.DataFrame, decided: Any) -> dict[str, Any]:
        """The columns for `rows`, from the prediction table."""

    @abstractmethod
    def named(self, values: Array, decided: Any) -> dict[str, Array]:
        """The arrays for `outputs`, from the target's values."""


def joined(names: Sequence[str], marked: np.ndarray) -> str:
    """The marked names, as one cell of a table."""
    return "|".join(itertools.compress(names, marked))
