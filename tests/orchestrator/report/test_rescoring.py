"""The report scores predictions again whenever, and only when, that could change a score."""

from unittest import mock

import pandas as pd
import pytest
from support.planning import run_folder_without_ray
from support.running import orchestrate, results

from uqsweep.orchestrator.report import rescoring
from uqsweep.orchestrator.storage.run_folder import RunFolder


@pytest.fixture
def run(pictures, tmp_path):
    return run_folder_without_ray(
        pictures, tmp_path / "run", "sgd.epochs=1", tasks="multiclass"
    ).run


def test_a_sweeps_scores_stand_until_a_file_or_the_code_changes(run, pictures):
    assert rescoring.scores_are_current(run)
    before = (run.path / "results.csv").read_bytes()
    (run.path / "results.csv").unlink()
    assert not rescoring.scores_are_current(run)
    orchestrate("report", run.path)
    assert (run.path / "results.csv").read_bytes() == before
    assert rescoring.scores_are_current(run)

    with mock.patch.object(rescoring, "source_stamp", return_value="another release"):
        assert not rescoring.scores_are_current(run)
        # That release's sweep keeps the earlier scores, so it may not vouch for them.
        run_folder_without_ray(pictures, run.path, "sgd.epochs=1", tasks="multiclass", seeds=2)
        assert not rescoring.scores_are_current(RunFolder(run.path))


def test_replaced_predictions_are_scored(run):
    trial = next(trial for trial in run.index.finished if trial.id.variant == "base")
    table = pd.read_parquet(file := run.path / trial.predictions)
    table[[column for column in table if column.startswith("p:")]] = 1 / 3
    table.to_parquet(file)
    orchestrate("report", run.path)
    assert results(run.path).query("variant == 'base'")["nll"].item() == pytest.approx(1.0986, 1e-4)
