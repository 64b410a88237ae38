import numpy as np
import pandas as pd
import pytest
from support.made_up_runs import made_up_run

from uqsweep.orchestrator import api
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence

METHODS = {("de", "small"): (0.9, 0.85, 500), ("sgd", "small"): (0.8, 0.7, 100)}
DE, SGD = (Candidate(method, "base", arch) for method, arch in METHODS)


@pytest.fixture
def run(tmp_path):
    return made_up_run(tmp_path, METHODS, count=60)


def rewrite(run, method, change):
    """Apply `change` to the prediction table of the method's unscaled trial."""
    (trial,) = (t for t in run.index.finished if (t.id.method, t.id.variant) == (method, "base"))
    run.write(trial.predictions, change(run.predictions(trial)).to_parquet(index=False))
    return trial


@pytest.mark.parametrize("shuffled", [["de"], ["sgd"], ["de", "sgd"]])
def test_the_order_of_a_files_rows_changes_nothing(run, shuffled):
    def read():
        evidence = Evidence(run, "multiclass")
        each = [(evidence.outcomes(c), evidence.means(c)) for c in (DE, SGD)]
        return evidence.difference(DE, SGD, "accuracy"), each

    gap, each = read()
    for seed, method in enumerate(shuffled):
        rewrite(run, method, lambda table, seed=seed: table.sample(frac=1, random_state=seed))
    assert read()[0] == gap
    np.testing.assert_equal(read()[1], each)


def test_the_same_predictions_in_another_order_differ_by_exactly_nothing(run):
    same = run.predictions(rewrite(run, "de", lambda table: table))
    rewrite(run, "sgd", lambda _: same[::-1])
    gap = Evidence(run, "multiclass").difference(DE, SGD, "accuracy")
    assert (gap.value, gap.standard_error) == (0, 0)


def with_value(column, value):
    return lambda table: table.assign(**{column: table[column].mask(table.index == 150, value)})


@pytest.mark.parametrize("method", ["de", "sgd"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.drop(150), "{trial} has no prediction for 150"),
        (lambda table: pd.concat([table, table[150:151]]), "{trial} predicts 150 more than once"),
        (with_value("image", "151"), "{trial} predicts 151 more than once"),
        (with_value("label", "b"), "the label of 150 is"),
        (with_value("split", "validation"), "the split of 150 is"),
        (lambda table: table.rename(columns={"p:a": "p:b", "p:b": "p:a"}), "their classes are"),
    ],
)
def test_trials_on_different_images_are_refused(run, method, change, cause):
    trial = rewrite(run, method, change)
    with pytest.raises(api.InputError, match="repeat the sweep") as refusal:
        api.compare(run.path, "accuracy")
    assert cause.format(trial=trial.id) in str(refusal.value)
    assert str(run.path / trial.predictions) in str(refusal.value)


def test_an_image_that_the_run_does_not_have_is_refused(run):
    rewrite(run, "de", with_value("image", "stranger"))
    with pytest.raises(api.InputError, match="predicts stranger, which the run lacks"):
        api.compare(run.path, "accuracy")
