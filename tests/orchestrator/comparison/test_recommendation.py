import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from support import simulations
from support.made_up_runs import add_images, add_screener, made_up_run, screening_images
from support.running import orchestrate

from uqsweep.orchestrator import api
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import recommend
from uqsweep.orchestrator.report.charts import pareto_front
from uqsweep.orchestrator.report.clinical import clinical_tables
from uqsweep.orchestrator.report.questions import further_answers
from uqsweep.orchestrator.storage.run_folder import RunFolder

METHODS = {
    ("de", "small"): (0.90, 0.85, 500),
    ("sgd", "small"): (0.89, 0.84, 100),
    ("swag", "small"): (0.80, 0.99, 50),
    ("gb", "pixels"): (0.60, 0.60, 1),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return made_up_run(tmp_path_factory.mktemp("made-up"), METHODS)


def test_the_validation_leader_is_kept_when_the_data_cannot_tell_whatever_the_test_says(run):
    choice = api.recommend(run.path).iloc[0]
    assert (choice["method"], choice["accuracy"], choice["usable"]) == ("de", 0.85, True)
    for words in (
        "best validation balanced accuracy, 0.900",
        "400 validation cases cannot tell the leader from 1 other method",
        "noise between seeds is unknown",
        f"orchestrate export {run.path} --method de --arch small --out model",
    ):
        assert words in choice["reason"]


def test_the_cases_that_it_asks_for_settle_the_comparison(tmp_path):
    methods = {("de", "small"): (0.9, 0.9, 9), ("sgd", "small"): (0.875, 0.9, 1)}
    reason = api.recommend(made_up_run(tmp_path / "few", methods).path)["reason"].item()
    more = int(re.search(r"about ([\d,]+) more", reason)[1].replace(",", ""))
    for factor, settled in ((0.7, False), (1.3, True)):
        grown = made_up_run(tmp_path / str(factor), methods, count=round(factor * (400 + more)))
        assert ("cannot tell" not in api.recommend(grown.path)["reason"].item()) is settled


def test_a_cheaper_method_is_taken_once_it_is_shown_to_be_within_the_margin(run):
    reason = orchestrate("recommend", run.path, "--margin", "0.06").output
    assert reason.startswith("Use sgd on small")
    assert "shown to be within 0.06 of the best (0.900 for de on small)" in reason
    assert api.recommend(run.path, margin=0.03)["method"].item() == "de"


@pytest.mark.parametrize(("detail", "expected"), [("fit_seconds", "sgd"), ("work", "de")])
def test_the_cost_is_counted_work_and_not_time(tmp_path, detail, expected):
    run = made_up_run(tmp_path, METHODS)
    for trial in run.index.finished:
        trial.details[detail] = 1 / trial.details[detail]
    run.save()
    assert api.recommend(tmp_path, margin=0.06)["method"].item() == expected


def test_a_cheap_method_that_is_worse_by_more_than_the_margin_is_seldom_taken():
    assert simulations.cheap_picks(30, 1500, loss=0.02, margin=0.01) <= 0.05
    assert simulations.cheap_picks(30, 1500, loss=0.005, margin=0.02) >= 0.8


@pytest.mark.parametrize("prevalence", [0.02, 0.05])
def test_an_always_negative_model_never_wins(prevalence):
    assert simulations.always_negative_wins(30, prevalence, 60) == 0


@pytest.mark.parametrize("priority", ["auroc", "sensitivity", "accuracy", "calibration"])
def test_nor_does_it_under_another_priority(priority):
    assert simulations.always_negative_wins(5, 0.05, 400, priority) == 0


def test_a_method_that_holds_training_data_is_named_but_not_chosen(tmp_path):
    methods = {("svm", "small"): (0.95, 0.9, 1)}
    reason = api.recommend(made_up_run(tmp_path / "alone", methods).path)["reason"].item()
    assert "--method svm --arch small --include-training-data" in reason
    choice = api.recommend(made_up_run(tmp_path / "all", METHODS | methods).path).iloc[0]
    assert choice["method"] == "de"
    assert "apart from svm on small, which holds training data" in choice["reason"]


@pytest.fixture
def screening(tmp_path):
    """A run with no trial yet, at 5% prevalence, and its images."""
    run, (images, ill) = RunFolder(tmp_path), screening_images(0.05, 400)
    add_images(run, images)
    return run, images, ill


def test_a_model_that_misses_a_whole_class_is_neither_recommended_nor_exported(screening):
    run, images, ill = screening
    p = np.where(ill | (np.arange(len(ill)) % 30 > 0), 1e-4, 0.9)
    add_screener(run, "blind", images, p, temperature=1)
    run.save()
    choice = api.recommend(run.path).iloc[0]
    assert not choice["usable"]
    assert choice["reason"].startswith("Use none of these")
    with pytest.raises(api.InputError, match=r"finds no validation image of ill.*--method blind"):
        api.export(run.path, run.path / "model")


def test_each_priority_chooses_by_its_own_metric(screening):
    run, images, ill = screening
    rng = np.random.default_rng(0)
    # One ranks well throughout. The other is sure of most cases, and puts the rest last.
    add_screener(run, "even", images, simulations.screener(rng, ill, 0.05, 0.88))
    sure = np.where(np.arange(len(ill)) % 5 > 0, 0.9, 1e-3)
    add_screener(run, "sure", images, np.where(ill, sure, rng.uniform(0.005, 0.02, len(ill))))
    run.save()
    chosen = {p: api.recommend(run.path, p)["method"].item() for p in ("auroc", "sensitivity")}
    assert chosen == {"auroc": "even", "sensitivity": "sure"}
    assert api.compare(run.path, "auroc")["metric"].tolist() == ["auroc"] * 2


def test_the_clinical_figures_are_scikit_learns_at_the_share_of_the_training_images(screening):
    run, images, ill = screening
    p = simulations.screener(np.random.default_rng(0), ill, 0.05)
    add_screener(run, "good", images, p, temperature=1)
    run.index.training_counts = {0: {"well": 960, "ill": 40}}
    figures, confusion = clinical_tables(recommend(Evidence(run, "binary")))
    truth, scores = ill[800:], p[800:]
    called = scores >= 0.04
    expected = {
        "sensitivity": sk.recall_score(truth, called),
        "specificity": sk.recall_score(~truth, ~called),
        "PPV": sk.precision_score(truth, called),
        "NPV": sk.precision_score(~truth, ~called),
        "AUROC": sk.roc_auc_score(truth, scores),
        "average precision": sk.average_precision_score(truth, scores),
    }
    cells = figures.cells.set_index("figure")
    for name, value in expected.items():
        assert cells.loc[name, "value"].startswith(f"{value:.3f} [")
    assert cells.loc["PPV", "images"] == f"{(truth & called).sum()} of {called.sum()}"
    counts = confusion.cells.iloc[:, 1:].astype(int)
    np.testing.assert_equal(counts.to_numpy(), sk.confusion_matrix(truth, called))
    run.save()
    rows = api.results(run.path)
    pd.testing.assert_series_equal(
        rows["average_precision"], pd.Series([expected["average precision"]] * 2), check_names=False
    )


def test_limits_and_priorities(run):
    assert api.recommend(run.path, max_train_seconds=60)["method"].item() == "swag"
    assert api.recommend(run.path, max_predict_ms=0.1)["method"].item() == "gb"
    # de is right on 90% of validation images, at a probability of 0.8, and gives 0.1 otherwise.
    nll = -(0.9 * np.log(0.8) + 0.1 * np.log(0.1))
    reason = api.recommend(run.path, "calibration")["reason"].item()
    assert f"best validation NLL, {nll:.3f}" in reason
    assert "--uncalibrated" in reason
    for arguments, message in [
        ("--max-train-seconds 0.5", "The quickest trains in 1 s"),
        ("--priority acuracy", "Did you mean 'accuracy'"),
        ("--priority unseen", "no finished ood trial"),
        ("--margin 2", "from 0 to 1"),
    ]:
        outcome = orchestrate("recommend", run.path, *arguments.split())
        assert (outcome.code, message in outcome.output) == (2, True)


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_leader_comes_from_validation_and_no_verdict_is_a_tie(tmp_path, seeds):
    verdicts = api.compare(made_up_run(tmp_path, METHODS, seeds).path).set_index("method")
    assert verdicts["verdict"].to_dict() == {
        "de": "leader",
        "sgd": "not shown to differ",
        "swag": "better",
        "gb": "worse",
    }


def test_a_method_that_failed_on_a_seed_does_not_lead_on_the_others(tmp_path):
    run = made_up_run(tmp_path, METHODS, seeds=2)
    for trial in run.index.trials.values():
        if (trial.id.method, trial.id.seed) == ("de", 1):
            trial.status = "failed"
    run.save()
    assert api.compare(tmp_path)["method"].tolist() == ["sgd", "swag", "gb", "de"]
    assert api.recommend(tmp_path)["method"].item() == "sgd"


@pytest.mark.parametrize(
    ("on_pixels", "verdict"), [(0.6, "Yes"), (0.84, "The data cannot tell"), (0.99, "No")]
)
def test_whether_deep_learning_is_worth_it(tmp_path, on_pixels, verdict):
    run = made_up_run(tmp_path, METHODS | {("gb", "pixels"): (0.6, on_pixels, 1)})
    found = dict(further_answers(recommend(Evidence(run, "multiclass")), None))
    assert found["Is deep learning worth it?"].startswith(verdict)


def test_the_pareto_front():
    assert pareto_front(np.array([0.6, 0.5, 0.8, 0.8, 0.7, 0.9])).tolist() == [0, 2, 5]


def test_a_method_that_is_unfit_in_one_fold_still_competes_in_the_others(tmp_path):
    run, (images, ill) = RunFolder(tmp_path), screening_images(0.5, 100)
    add_images(run, images)
    run.index.fold_names = ["1", "2", "3"]
    is_wrong = np.arange(300) % 5 == 0
    for fold in (1, 2, 3):
        own = images.assign(split=np.roll(images["split"], 100 * fold))
        add_screener(run, "sgd", own, np.where(ill ^ is_wrong, 0.8, 0.2), fold=fold)
        de = np.full(300, 0.5) if fold == 1 else np.where(ill, 0.9, 0.1)
        add_screener(run, "de", own, de, fold=fold)
    run.save()
    found = recommend(Evidence(run, "binary"), "accuracy")
    assert [candidate.method for candidate in found.ranked] == ["sgd"]
    assert found.chosen_within_folds().value == pytest.approx((0.8 + 1 + 1) / 3)
    assert "Choosing within each fold" in api.recommend(run.path, "accuracy")["reason"].item()
