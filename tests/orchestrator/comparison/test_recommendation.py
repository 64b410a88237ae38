import numpy as np
import pytest
from support.made_up_runs import made_up_run
from support.running import orchestrate

from uqsweep.orchestrator import api
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.report.answer import answers
from uqsweep.orchestrator.report.charts import pareto_front

METHODS = {
    ("de", "small"): (0.90, 0.85, 500),
    ("sgd", "small"): (0.89, 0.84, 100),
    ("swag", "small"): (0.80, 0.99, 50),
    ("gb", "pixels"): (0.60, 0.60, 1),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return made_up_run(tmp_path_factory.mktemp("made-up"), METHODS)


def test_the_cheapest_of_the_validation_ties_is_chosen_whatever_the_test_says(run):
    choice = api.recommend(run.path).iloc[0]
    assert (choice["method"], choice["accuracy"]) == ("sgd", 0.84)
    for words in (
        "cheapest of the 2",
        "0.890 against 0.900 for de on small",
        "accuracy 0.840 [",
        "one seed",
    ):
        assert words in choice["reason"]


def test_limits_and_priorities(run):
    assert api.recommend(run.path, max_train_seconds=60)["method"].item() == "swag"
    assert api.recommend(run.path, max_predict_ms=0.1)["method"].item() == "gb"
    # de is right on 90% of validation images, at a probability of 0.8, and gives 0.1 otherwise.
    nll = -(0.9 * np.log(0.8) + 0.1 * np.log(0.1))
    reason = api.recommend(run.path, "calibration")["reason"].item()
    assert "best validation NLL" in reason
    assert f"{nll:.3f}" in reason
    for arguments, message in [
        ("--max-train-seconds 0.5", "The quickest trains in 1 s"),
        ("--priority acuracy", "Did you mean 'accuracy'"),
        ("--priority unseen", "no finished ood trial"),
    ]:
        outcome = orchestrate("recommend", run.path, *arguments.split())
        assert (outcome.code, message in outcome.output) == (2, True)


def test_the_leader_comes_from_validation_and_ties_are_called_ties(run):
    verdicts = api.compare(run.path).set_index("method")["verdict"].to_dict()
    assert verdicts == {"de": "leader", "sgd": "tied", "swag": "better", "gb": "worse"}


def test_a_method_that_failed_on_a_seed_does_not_lead_on_the_others(tmp_path):
    run = made_up_run(tmp_path, METHODS, seeds=2)
    for trial in run.index.trials.values():
        if (trial.id.method, trial.id.seed) == ("de", 1):
            trial.status = "failed"
    run.save()
    assert api.compare(tmp_path)["method"].tolist() == ["sgd", "swag", "gb", "de"]


@pytest.mark.parametrize(
    ("on_pixels", "verdict"), [(0.6, "Yes"), (0.84, "It is a tie"), (0.99, "No")]
)
def test_whether_deep_learning_is_worth_it(tmp_path, on_pixels, verdict):
    run = made_up_run(tmp_path, METHODS | {("gb", "pixels"): (0.6, on_pixels, 1)})
    found = dict(answers({"multiclass": Evidence(run, "multiclass")}))
    assert found["Is deep learning worth it?"].startswith(verdict)


def test_the_pareto_front():
    assert pareto_front(np.array([0.6, 0.5, 0.8, 0.8, 0.7, 0.9])).tolist() == [0, 2, 5]
