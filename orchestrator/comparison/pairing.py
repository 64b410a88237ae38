"""Line up several trials' predictions by image, so that row i is the same image in all of them."""

import numpy as np
import pandas as pd
import pyarrow as pa

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.scoring.predicted import IDENTITY, Predicted
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult


class PairedPredictions:
    """Reads the predictions of one task, test set and fold, always in the order of `images`.

    That order comes from the run's `groups.parquet`, so no result depends on the order of a file's
    rows. A trial whose images, labels, splits or classes differ from `reference`'s is refused.
    """

    def __init__(self, run: RunFolder, reference: TrialResult) -> None:
        self._run, self._reference = run, reference
        table = run.prediction_table(reference)
        self._stored = table.select(IDENTITY)
        rows = self._by_image(reference, table)
        groups = run.groups()
        groups = groups[groups["test_set"] == reference.id.test_set]
        position = pd.Index(groups["image"]).get_indexer(rows.index)
        if (position < 0).any():
            image = rows.index[position < 0][0]
            raise self._refusal(f"{reference.id} predicts {image}, which the run lacks", reference)
        # Test images come last, as a sweep writes them.
        self._order = np.lexsort((position, rows["split"] == "test"))
        kept = groups.columns.drop(["image", "test_set"])
        rows = rows.assign(**{name: groups[name].to_numpy()[position] for name in kept})
        # Indexed by image, with the columns label, split and group, and the run's subgroups.
        self.images: pd.DataFrame = rows.iloc[self._order]
        # The same groups as numbers, in their sorted order.
        self.group_numbers: np.ndarray = pd.factorize(self.images["group"], sort=True)[0]
        self._template = target_for(reference.id.task).read(
            table.take(self._order), reference.details
        )
        self.classes = self._template.classes

    def images_in(self, split: str) -> pd.DataFrame:
        """The rows of `images` in one split, in the order of `Predicted.in_split`."""
        return self.images[self.images["split"] == split]

    def table(self, trial: TrialResult) -> pd.DataFrame:
        """All columns of a trial's predictions."""
        table = self._run.prediction_table(trial)
        return table.take(self._order_of(trial, table)).to_pandas()

    def read(self, trial: TrialResult) -> Predicted:
        """A trial's predictions as arrays, which is much quicker than `table`."""
        table = self._run.prediction_table(trial, without=("entropy",))
        order = self._order_of(trial, table)
        return self._template.with_outputs(table, order)

    def _order_of(self, trial: TrialResult, table: pa.Table) -> np.ndarray:
        """For each row of `images`, its row in the trial's table."""
        classes = target_for(trial.id.task).classes_in(table.column_names, trial.details)
        if classes != self.classes:
            raise self._mismatch(trial, f"their classes are {self.classes} and {classes}")
        # A sweep writes every file in one order, so this quick comparison nearly always suffices.
        if table.select(IDENTITY).equals(self._stored):
            return self._order
        rows = self._by_image(trial, table)
        for lacking, images in (
            (trial, self.images.index.difference(rows.index)),
            (self._reference, rows.index.difference(self.images.index)),
        ):
            if len(images):
                raise self._mismatch(trial, f"{lacking.id} has no prediction for {images[0]}")
        order = rows.index.get_indexer(self.images.index)
        for column in ("label", "split"):
            ours, theirs = self.images[column].to_numpy(), rows[column].to_numpy()[order]
            if len(differing := np.flatnonzero(ours != theirs)):
                row = differing[0]
                raise self._mismatch(
                    trial,
                    f"the {column} of {self.images.index[row]} is {ours[row]} in the first and "
                    f"{theirs[row]} in the second",
                )
        return order

    def _by_image(self, trial: TrialResult, table: pa.Table) -> pd.DataFrame:
        rows = table.select(IDENTITY).to_pandas().set_index("image")
        if not rows.index.is_unique:
            image = rows.index[rows.index.duplicated()][0]
            raise self._refusal(f"{trial.id} predicts {image} more than once", trial)
        return rows

    def _mismatch(self, trial: TrialResult, cause: str) -> InputError:
        problem = f"Cannot compare {self._reference.id} with {trial.id}: {cause}"
        return self._refusal(problem, self._reference, trial)

    def _refusal(self, problem: str, *trials: TrialResult) -> InputError:
        files = " and ".join(str(self._run.path / trial.predictions) for trial in trials)
        return InputError(f"{problem}. Delete {files}, and repeat the sweep to restore the rows.")
