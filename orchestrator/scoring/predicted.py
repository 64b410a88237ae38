"""A prediction table as arrays, since a report reads thousands and pandas would take minutes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import Threshold, confidence_in_decision, decide
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult


class Scored(NamedTuple):
    """Probabilities (images × classes) and the true class numbers of the same images."""

    probabilities: np.ndarray
    labels: np.ndarray  # -1 for a class that the model does not know

    @property
    def known(self) -> "Scored":
        """Only the images of classes that the model was trained on."""
        return Scored(self.probabilities[self.labels >= 0], self.labels[self.labels >= 0])

    def hits(self, threshold: Threshold) -> np.ndarray:
        """True for each image that `decide` gets right at this threshold."""
        return decide(self.probabilities, threshold) == self.labels

    def confidence(self, threshold: Threshold) -> np.ndarray:
        """The probability of the class that each image is given at this threshold."""
        return confidence_in_decision(self.probabilities, threshold)

    def confusion(self, threshold: Threshold) -> np.ndarray:
        """Counts of images: true classes in rows, decisions at this threshold in columns."""
        decisions = decide(self.probabilities, threshold)
        return metrics.confusion_matrix(self.labels, decisions, self.probabilities.shape[1])


@dataclass(frozen=True)
class Predicted:
    """One trial's predictions. Every array has one entry for each image."""

    classes: list[str]
    scored: Scored
    split: np.ndarray
    aleatoric: np.ndarray
    epistemic: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> "Predicted":
        """Convert a table with the columns that `results.prediction_table` makes."""
        classes = classes_of(table.column_names)
        labels, split = (table[c].combine_chunks().dictionary_encode() for c in ("label", "split"))
        numbers = [classes.index(n) if n in classes else -1 for n in labels.dictionary.to_pylist()]
        splits = np.array(split.dictionary.to_pylist())[split.indices.to_numpy()]
        probabilities, aleatoric, epistemic = _outputs(table, classes)
        scored = Scored(probabilities, np.array(numbers)[labels.indices.to_numpy()])
        return cls(classes, scored, splits, aleatoric, epistemic)

    @classmethod
    def read(cls, run: RunFolder, trial: TrialResult) -> "Predicted":
        """One trial's predictions in its file's order.

        To compare trials, use `PairedPredictions`.
        """
        return cls.of(run.prediction_table(trial, without=("image", "entropy")))

    def with_outputs(self, table: pa.Table) -> "Predicted":
        """Another model's predictions, from a table of the same images in the same order."""
        probabilities, aleatoric, epistemic = _outputs(table, self.classes)
        scored = Scored(probabilities, self.scored.labels)
        return replace(self, scored=scored, aleatoric=aleatoric, epistemic=epistemic)

    def in_split(self, name: str) -> Scored:
        """The images of one split: validation, calibration or test."""
        chosen = self.split == name
        return Scored(self.scored.probabilities[chosen], self.scored.labels[chosen])


def classes_of(columns: Iterable[str]) -> list[str]:
    """The class names in a prediction table's `p:<class>` columns, in their order."""
    return [column.removeprefix("p:") for column in columns if column.startswith("p:")]


def _outputs(table: pa.Table, classes: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    probabilities = np.column_stack([table[f"p:{name}"].to_numpy() for name in classes])
    return probabilities, table["aleatoric"].to_numpy(), table["epistemic"].to_numpy()
