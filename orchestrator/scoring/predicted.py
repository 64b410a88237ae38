"""A prediction table as arrays, since a report reads thousands and pandas would take minutes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from uqsweep.data.kinds import CLASSIFICATION, label_values
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import Threshold, confidence_in_decision, decide
from uqsweep.orchestrator.scoring.novelty import PREFIX, SCORES, uncertainty_scores

IDENTITY = ["image", "label", "split"]  # the columns that say which image a row is of
_ALL = slice(None)


class Scored(NamedTuple):
    """Probabilities (images × classes) and the true class numbers of the same images.

    For another kind of label they are its target's `values` and `labels`, and the methods below
    do not apply.
    """

    probabilities: np.ndarray
    labels: np.ndarray  # -1 for a class that the model does not know

    @property
    def known(self) -> "Scored":
        """Only the images of classes that the model was trained on."""
        known = self.labels >= 0
        return self if known.all() else Scored(*(values.compress(known, 0) for values in self))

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
    # Those of the columns `blank`, `novelty` and `novelty:<score>` that the table has.
    familiarity: dict[str, np.ndarray]
    columns: list[str]  # of the table, that `scored.probabilities` holds
    kind: str
    # `with_outputs` passes it on, so that thousands of trials compare their splits' names once.
    _rows: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        table: pa.Table,
        kind: str = CLASSIFICATION,
        classes: list[str] | None = None,
        columns: list[str] | None = None,
    ) -> "Predicted":
        """Convert a prediction table. `Target.read` knows the other arguments for any kind."""
        classes = classes or classes_of(table.column_names)
        columns = columns or [f"p:{name}" for name in classes]
        labels, split = (table[c].combine_chunks().dictionary_encode() for c in ("label", "split"))
        numbers = label_values(kind, labels.dictionary.to_pylist(), classes)
        splits = np.array(split.dictionary.to_pylist())[split.indices.to_numpy()]
        scored = Scored(_matrix(table, columns), numbers[labels.indices.to_numpy()])
        return cls(classes, scored, splits, **_outputs(table), columns=columns, kind=kind)

    def with_outputs(self, table: pa.Table, order: np.ndarray | slice = _ALL) -> "Predicted":
        """Another model's predictions, from a table whose rows in `order` are the same images."""
        scored = Scored(_matrix(table, self.columns)[order], self.scored.labels)
        return replace(self, scored=scored, **_outputs(table, order))

    @property
    def novelty(self) -> np.ndarray:
        """The score that finds unseen classes. Predictions that have none go by their entropy."""
        if "novelty" in self.familiarity:
            return self.familiarity["novelty"]
        return metrics.entropy(self.scored.probabilities)

    @cached_property
    def novelty_rank(self) -> np.ndarray:
        """`novelty` in the same order, on a scale that folds share whatever score each chose."""
        if "novelty" not in self.familiarity:
            return self.novelty
        order, ranks = self.novelty.argsort(), np.empty(len(self.novelty))
        ranked = self.novelty[order]
        familiar = ranked[self.scored.labels[order] >= 0]
        ranks[order] = metrics.beaten(familiar, ranked) / max(1, len(familiar))
        return ranks

    @property
    def novelty_scores(self) -> dict[str, np.ndarray]:
        """Every score that the table gives, by name."""
        stored = {s: self.familiarity[PREFIX + s] for s in SCORES if PREFIX + s in self.familiarity}
        return stored or uncertainty_scores(metrics.entropy(self.scored[0]), self.epistemic)

    @property
    def chosen_score(self) -> str | None:
        """Which of `novelty_scores` is `novelty`. None if no image is of an unseen class."""
        if self.kind != CLASSIFICATION or not (self.scored.labels < 0).any():
            return None
        scores = self.novelty_scores
        return next(name for name in scores if np.array_equal(scores[name], self.novelty))

    def in_split(self, name: str) -> Scored:
        """The images of one split: validation, calibration or test."""
        return Scored(*(values.take(self.rows(name), 0) for values in self.scored))

    def rows(self, split: str) -> np.ndarray:
        """The positions of a split's images."""
        if split not in self._rows:
            self._rows[split] = np.flatnonzero(self.split == split)
        return self._rows[split]


def classes_of(columns: Iterable[str]) -> list[str]:
    """The class names in a prediction table's `p:<class>` columns, in their order."""
    return [column.removeprefix("p:") for column in columns if column.startswith("p:")]


def _matrix(table: pa.Table, columns: list[str]) -> np.ndarray:
    if pa.types.is_list(table.schema.field(columns[0]).type):  # one column holds them all
        cells = table[columns[0]].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        return cells.reshape(len(table), -1).astype(float)
    return np.column_stack([table[column].to_numpy() for column in columns])


def _outputs(table: pa.Table, order: np.ndarray | slice = _ALL) -> dict[str, Any]:
    further = [c for c in table.column_names if c in ("blank", "novelty") or c.startswith(PREFIX)]
    return {
        **{column: table[column].to_numpy()[order] for column in ("aleatoric", "epistemic")},
        "familiarity": {column: table[column].to_numpy()[order] for column in further},
    }
