"""Score a run's trials from their stored predictions, whatever their kind of label."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from uqsweep.orchestrator.scoring.predicted import IDENTITY, Predicted
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.scoring.targets.base import Scores
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult


def scores_of_each(run: RunFolder, trials: Iterable[TrialResult]) -> Iterator[Scores]:
    """`scores_of` each trial. It is quickest where neighbours have the same images."""
    before: Any = None
    for trial in trials:
        target, table = target_for(trial.id.task), run.prediction_table(trial)
        layout = (
            target,
            target.classes_in(table.column_names, trial.details),
            table.select(IDENTITY),
        )
        if layout != before:
            before, template = layout, target.read(table, trial.details)
        yield scores_of(run, trial, table, template.with_outputs(table))


def scores_of(
    run: RunFolder,
    trial: TrialResult,
    table: pa.Table | None = None,
    predicted: Predicted | None = None,
) -> Scores:
    """A trial's entries in `results.csv`. Passing its `table`, and that as `predicted`, saves time.

    On a shifted or external set, the metrics of a rule use the calibration images of the trial's
    twin on the main test set. They are undefined until that has finished.
    """
    target = target_for(trial.id.task)
    own = run.prediction_table(trial) if table is None else table
    predicted = predicted or target.read(own, trial.details)

    def decided() -> Any:
        twin, main = trial, own
        if trial.id.test_set != "test":
            found = run.index.trials.get(trial.id._replace(test_set="test").slug)
            if not (found and (run.path / found.predictions).is_file()):
                return None
            twin, main = found, run.prediction_table(found)
        groups = run.groups().query("test_set == 'test'").set_index("image")["group"]
        patients = groups.loc[main["image"].to_pylist()].to_numpy()
        held = predicted if twin is trial else target.read(main, twin.details)
        calibration, validation = (
            Cases.of(held, patients, split) for split in ("calibration", "validation")
        )
        rule = target.rule(calibration, validation, None, Promises())
        return rule.apply(*Cases.of(predicted, np.zeros(len(own)), "test")[:3])

    return target.score(predicted, run.index.thresholds, decided)
