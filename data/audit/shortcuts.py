"""How well the class can be told without looking at the subject."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from uqsweep.data.cache import cached_value
from uqsweep.data.dataset import Dataset
from uqsweep.data.digest import digest

LARGEST_CLASS = "always the largest class"
_MOST_TRAINING_IMAGES = 20_000  # bounds the time that the forests take


class Floor(BaseModel):
    """A score on the test images that any method should beat."""

    cue: str
    accuracy: float
    balanced_accuracy: float


def floors(dataset: Dataset, classes: Sequence[str]) -> list[Floor]:
    """The test scores of the largest class, and of forests that see only an irrelevant cue.

    Each forest is fitted on training images and scored on test images. A high score shows that a
    shortcut exists; a low one does not show that there is none.
    """
    stated = dataset.table[["storage", "site"]].to_numpy().tolist()
    key = digest("floors", dataset.fingerprint, stated, sorted(classes))
    found = cached_value(key, lambda: [floor.model_dump() for floor in _measured(dataset, classes)])
    return [Floor(**floor) for floor in found]


def _measured(dataset: Dataset, classes: Sequence[str]) -> list[Floor]:
    from sklearn.ensemble import RandomForestClassifier

    train, test = (dataset.select(classes, [split]) for split in ("train", "test"))
    if test.empty:
        return []
    train = train.sample(min(len(train), _MOST_TRAINING_IMAGES), random_state=0)
    both = pd.concat([train, test])
    cues = {
        "the border alone": _border(dataset.thumbnails[both.index]),
        "size, mode and format alone": np.column_stack(
            [both["width"], both["height"], both["channels"], pd.factorize(both["storage"])[0]]
        ),
    }
    if both["site"].nunique() > 1:
        cues["the site alone"] = pd.factorize(both["site"])[0][:, None]
    labels = train["label"].to_numpy(str)
    guesses = {LARGEST_CLASS: np.full(len(test), train["label"].mode()[0])}
    for cue, values in cues.items():
        leaves = min(2000, 100_000 // len(classes))  # each leaf holds a number for every class
        forest = RandomForestClassifier(
            100, min_samples_leaf=2, max_leaf_nodes=leaves, n_jobs=-1, random_state=0
        )
        guesses[cue] = forest.fit(values[: len(train)], labels).predict(values[len(train) :])
    hits = {cue: test["label"] == guess for cue, guess in guesses.items()}
    return [
        Floor(
            cue=cue, accuracy=hit.mean(), balanced_accuracy=hit.groupby(test["label"]).mean().mean()
        )
        for cue, hit in hits.items()
    ]


def _border(thumbnails: np.ndarray) -> np.ndarray:
    """The 28 outer cells of an 8×8 grid."""
    cells = thumbnails.reshape(len(thumbnails), 8, 4, 8, 4).mean(axis=(2, 4), dtype=np.float32)
    return cells[:, np.pad(np.zeros((6, 6), bool), 1, constant_values=True)]
