"""How well the label can be told without looking at the subject."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel

from uqsweep.data.audit.outlines import mean_mask_scores
from uqsweep.data.audit.records import Sparse
from uqsweep.data.cache import cached_value
from uqsweep.data.dataset import Dataset
from uqsweep.data.digest import digest
from uqsweep.data.kinds import (
    CLASSIFICATION,
    MULTILABEL,
    REGRESSION,
    SEGMENTATION,
    label_values,
    rated_labels,
)

LARGEST_CLASS = "always the largest class"
# The floor that looks at no image, which comes first.
BLIND = {
    CLASSIFICATION: LARGEST_CLASS,
    REGRESSION: "always the median",
    MULTILABEL: "always the prevalence",
    SEGMENTATION: "always the mean mask",
}
_MOST_TRAINING_IMAGES = 20_000  # bounds the time that the forests take


class Floor(Sparse, BaseModel):
    """A score on the test images that any method should beat."""

    cue: str
    accuracy: float | None = None  # these three are for classes
    balanced_accuracy: float | None = None
    # The balanced accuracy with a threshold that favours rare classes, as the methods have.
    thresholded: float | None = None
    # `mae` and `rmse` for numbers; `auroc` for several labels; `dice` and `iou` for masks
    metrics: dict[str, float] = {}

    omitted = ("metrics",)


def floors(dataset: Dataset, classes: Sequence[str]) -> list[Floor]:
    """The test scores of a blind guess, and of forests that see only an irrelevant cue.

    Each forest is fitted on training images and scored on test images, in each fold. A high score
    shows that a shortcut exists; a low one does not show that there is none.
    """
    stated = dataset.table[["storage", "site"]].to_numpy().tolist()
    key = digest("floors 3", dataset.fingerprint, stated, sorted(classes))
    key = digest(key, dataset.masks_key) if dataset.masks_key else key
    found = cached_value(key, lambda: [floor.model_dump() for floor in _measured(dataset, classes)])
    return [Floor(**floor) for floor in found]


def _measured(dataset: Dataset, classes: Sequence[str]) -> list[Floor]:
    folds = [fold for fold in dataset.folds.values() if len(fold.select(classes, ["test"]))]
    if not folds:
        return []
    if dataset.kind == SEGMENTATION:
        scores = mean_mask_scores(folds)
        return [Floor(cue=BLIND[SEGMENTATION], metrics=scores)] if scores else []
    if dataset.kind != CLASSIFICATION:
        return _numeric_floors(folds)
    guesses = pd.concat(guess for fold in folds for guess in _guesses(fold, classes))

    def balanced(rows: pd.DataFrame, column: str) -> float:
        return (rows["label"] == rows[column]).groupby(rows["label"]).mean().mean()

    return [
        Floor(
            cue=cue,
            accuracy=(rows["label"] == rows["likeliest"]).mean(),
            balanced_accuracy=balanced(rows, "likeliest"),
            thresholded=balanced(rows, "thresholded"),
        )
        for cue, rows in guesses.groupby("cue", sort=False)
    ]


def _guesses(dataset: Dataset, classes: Sequence[str]) -> Iterator[pd.DataFrame]:
    """For each cue, the test images' labels, and its guesses with and without a threshold."""
    from sklearn.ensemble import RandomForestClassifier

    train, test, cues = _cues(dataset, classes)
    labels = train["label"].to_numpy(str)
    names, counts = np.unique(labels, return_counts=True)
    truth, largest = test[["label"]].reset_index(drop=True), names[counts.argmax()]
    yield truth.assign(cue=LARGEST_CLASS, likeliest=largest, thresholded=largest)
    for cue, values in cues.items():
        leaves = min(2000, 100_000 // len(classes))  # each leaf holds a number for every class
        forest = RandomForestClassifier(
            100, min_samples_leaf=2, max_leaf_nodes=leaves, n_jobs=-1, random_state=0
        )
        p = forest.fit(values[: len(train)], labels).predict_proba(values[len(train) :])
        likeliest, thresholded = names[p.argmax(1)], names[(p / counts).argmax(1)]
        yield truth.assign(cue=cue, likeliest=likeliest, thresholded=thresholded)


def _numeric_floors(folds: list[Dataset]) -> list[Floor]:
    """Errors over all folds' test images, or the mean AUROC over labels and folds."""
    by_cue = defaultdict(list)
    for fold in folds:
        for cue, truth, guess in _estimates(fold):
            by_cue[cue].append((truth, guess))
    scores = _errors if folds[0].kind == REGRESSION else _auroc
    found = [Floor(cue=cue, metrics=scores(pairs)) for cue, pairs in by_cue.items()]
    return [floor for floor in found if floor.metrics]


def _estimates(dataset: Dataset) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """For each cue, the test images' labels and its estimates of them, as images × outputs."""
    from sklearn.ensemble import RandomForestRegressor

    train, test, cues = _cues(dataset, [])
    labels, truth = (
        label_values(dataset.kind, rows["label"].tolist(), dataset.outputs).reshape(len(rows), -1)
        for rows in (train, test)
    )
    known = pd.DataFrame(labels)
    usual = known.median() if dataset.kind == REGRESSION else known.mean().fillna(0)
    yield BLIND[dataset.kind], truth, np.broadcast_to(usual.to_numpy(), truth.shape)
    # On 0 and 1, squared error is the Gini impurity. An unknown label counts as its prevalence.
    filled = known.fillna(usual).to_numpy()
    for cue, values in cues.items():
        forest = RandomForestRegressor(
            100,
            min_samples_leaf=5,
            max_features="sqrt",
            max_leaf_nodes=min(2000, 100_000 // truth.shape[1]),
            n_jobs=-1,
            random_state=0,
        )
        forest.fit(values[: len(train)], filled if truth.shape[1] > 1 else filled[:, 0])
        yield cue, truth, forest.predict(values[len(train) :]).reshape(truth.shape)


def _errors(pairs: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    errors = np.concatenate([guess - truth for truth, guess in pairs])
    return {"mae": np.abs(errors).mean(), "rmse": np.sqrt(np.square(errors).mean())}


def _auroc(pairs: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    from sklearn.metrics import roc_auc_score

    by_label, rated = defaultdict(list), rated_labels(np.concatenate([own for own, _ in pairs]))
    for truth, guess in pairs:
        for at, known in enumerate(~np.isnan(truth.T)):
            if rated[at] and len(np.unique(truth[known, at])) == 2:
                # Threads add the trees in any order, and that noise must not break ties.
                by_label[at].append(roc_auc_score(truth[known, at], guess[known, at].round(9)))
    return {"auroc": np.mean([np.mean(own) for own in by_label.values()])} if by_label else {}


def _cues(
    dataset: Dataset, classes: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, np.ndarray]]:
    """The training and test rows, and each cue's values for the first and then the second."""
    train, test = (dataset.select(classes, [split]) for split in ("train", "test"))
    train = train.sample(min(len(train), _MOST_TRAINING_IMAGES), random_state=0)
    both = pd.concat([train, test])
    cues = {}
    if not dataset.features:
        cues["the border alone"] = _border(dataset.thumbnails[both.index])
        cues["size, mode and format alone"] = np.column_stack(
            [both["width"], both["height"], both["channels"], pd.factorize(both["storage"])[0]]
        )
    if both["site"].nunique() > 1:
        cues["the site alone"] = pd.factorize(both["site"])[0][:, None]
    return train, test, cues


def _border(thumbnails: np.ndarray) -> np.ndarray:
    """The 28 outer cells of an 8×8 grid."""
    cells = thumbnails.reshape(len(thumbnails), 8, 4, 8, 4).mean(axis=(2, 4), dtype=np.float32)
    return cells[:, np.pad(np.zeros((6, 6), bool), 1, constant_values=True)]
