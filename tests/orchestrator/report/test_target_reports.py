"""The reports of a number and of several labels."""

import numpy as np
import pandas as pd
import pytest
from support.made_up_runs import RunInMemory, add_images
from support.made_up_targets import (
    add_arrays,
    gaussian,
    images_of,
    multilabel_run,
    probabilities,
    regression_run,
)
from support.pictures import write_pictures, write_table
from support.planning import run_folder_without_ray

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.orchestrator import api
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import recommend
from uqsweep.orchestrator.planning.trial_id import TrialId
from uqsweep.orchestrator.report import rescoring
from uqsweep.orchestrator.report.charts import Chart
from uqsweep.orchestrator.report.targets import presenter_for
from uqsweep.orchestrator.report.writing import saved_answer, write_report
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.tracker.overview import overview
from uqsweep.orchestrator.tracker.payloads import result_metrics


@pytest.fixture
def undrawn(monkeypatch):
    """Charts are built but not rendered, which takes most of a report's time."""
    monkeypatch.setattr(Chart, "of", lambda name, caption, figure: Chart(name, caption, b"", b""))


def table(run, name):
    return pd.read_csv(run.path / f"tables/{name}.csv", dtype=str, keep_default_na=False)


def reported(run):
    run.index.subgroups = ["sex"]
    run.save()
    write_report(run)
    return run


def test_a_regression_report_is_in_the_labels_unit(tmp_path, undrawn):
    run = regression_run(RunFolder(tmp_path), {"sgd": (9, 1)}, unit=1e-4)
    regression_run(run, {"de": (2, 5)}, unit=1e-4)
    for trial in run.index.finished:
        trial.details["control"] = "sgd" if trial.id.method == "de" else None
    rows = reported(run).predictions(run.index.finished[-1]).query("split == 'test'")
    errors = (rows["mean"] - rows["label"].astype(float)).abs()
    assert f"off by {errors.mean():.5f} [" in saved_answer(run).replies["How good is it?"]
    figures = dict(table(run, "regression-figures").to_numpy())
    assert figures["epistemic"] == f"{rows['epistemic'].mean():.6f}"
    women = table(run, "regression-subgroups").set_index("value")["MAE"]["F"]
    assert women.startswith(f"{errors[::2].mean():.6f}")
    assert table(run, "regression-ranges")["images"].astype(int).sum() == len(rows)
    levels = table(run, "regression-levels").set_index("level")["conformal coverage"]
    assert levels["90%"] == figures["coverage"]
    assert float(levels["50%"][:5]) == pytest.approx(0.5, abs=0.12)
    assert table(run, "regression-controls")["method"].tolist() == ["de"]
    drawn = {file.stem for file in run.path.glob("figures/*.png")}
    assert drawn >= {f"regression-{name}" for name in ("predictions", "coverage", "risk")}
    assert "predicted 0.0" in (run.path / "gallery.html").read_text()
    assert "interval coverage" in overview(run.index)[1]["regression"]
    assert "age" not in result_metrics(run.index.finished[0]).values()


def test_rare_labels_are_marked_and_unknown_ones_counted(tmp_path, undrawn):
    run = reported(multilabel_run(RunFolder(tmp_path), {"sgd": (0.5, 1)}))
    labels = table(run, "multilabel-labels").set_index("label")
    assert labels["caveat"].tolist() == ["", "", "too few positives", "too few positives"]
    rows = run.predictions(run.index.finished[0]).query("split == 'test'")
    assert int(labels["unknown"]["common"]) == rows["label"].str.startswith("?").sum() > 0
    each = [float(text[:5]) for text in labels["AUROC"][:2]]
    assert api.results(run.path)["auroc"].tolist() == pytest.approx([np.mean(each)] * 2, abs=1e-3)
    assert "not in the mean: rare, never." in saved_answer(run).replies["What does it miss?"]
    assert table(run, "multilabel-subgroups")["caveat"].tolist() == ["", ""]
    rules = table(run, "multilabel-label-rules").set_index("label")
    assert float(rules["temperature"]["common"]) > 1.5 > 1 > float(rules["temperature"]["scarce"])
    assert float(rules["threshold"]["scarce"]) < 0.2
    assert "common" not in str([overview(run.index), *map(result_metrics, run.index.finished)])


@pytest.mark.parametrize(
    ("task", "labels", "arrays", "said"),
    [
        ("regression", np.arange(9.0), gaussian(np.arange(9.0), 1), "intervals are endless"),
        ("regression", np.ones(60), gaussian(np.ones(60), 1), "off by 0.00"),
        (
            "multilabel",
            np.tile([0, np.nan], (9, 1)),
            probabilities(np.eye(9, 2)),
            "cannot be judged",
        ),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_data_that_allows_few_figures_still_reports(tmp_path, undrawn, task, labels, arrays, said):
    run, images = RunFolder(tmp_path), images_of(task, labels)
    add_images(run, images)
    identity = TrialId(task, "own", "base", "imported", 0, "test")
    add_arrays(run, identity, images, ["a", "b"][: labels.ndim], arrays, draws=1)
    page = (reported(run).path / "report.html").read_text()
    assert said in page
    assert " nan" not in page


@pytest.mark.parametrize(
    ("border", "verdict"), [(30.0, "% less error. "), (12.0, "Not shown to beat it. ")]
)
def test_a_lower_error_is_above_the_floor(border, verdict):
    found = recommend(Evidence(regression_run(RunInMemory(), {"sgd": (2, 1)}), "regression"))
    cues = {"always the median": 35.0, "the border alone": border}
    floors = [Floor(cue=cue, metrics={"mae": mae}) for cue, mae in cues.items()]
    text = presenter_for("regression").above_floor(found, floors)
    assert verdict in text
    assert f"median gives 35.0. A model that sees the border alone gives {border}." in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "task", "metric"),
    [("age", "regression", "interval_coverage"), ("a,b", "multilabel", "auroc")],
)
def test_folds_shifts_and_an_external_set_are_scored(tmp_path, monkeypatch, column, task, metric):
    def listing(name, count):
        rng, names = np.random.default_rng(count), [f"{name}{n}.png" for n in range(count)]
        rows = [(n, rng.normal(-3, 2), *rng.choice(["0", "1", "1", ""], 2), "1") for n in names]
        rows = [(n, age, a, b or "0", rng.choice([*"FM"])) for n, age, a, b, _ in rows]
        root = write_pictures(tmp_path / name, names)
        return write_table(root / "labels.csv", "image,age,a,b,sex", rows)

    flags = {"label_column": column, "methods": "sgd,rf", "folds": 2, "subgroups": "sex"}
    flags |= {"shift": True, "external": [str(listing("other", 40))]}
    run = run_folder_without_ray(listing("main", 240), tmp_path / "run", **flags).run
    results = api.results(run.path)
    assert results["test_set"].nunique() > 3
    assert results[metric].notna().all()
    for trial in run.index.finished:
        trial.scores = []
    monkeypatch.setattr(rescoring, "processes_for", lambda run: 3)  # in shares, as a large run is
    rescoring.rescore(run)
    run.save()
    pd.testing.assert_frame_equal(api.results(run.path), results)
    for name in (f"{task}-shifts", f"{task}-subgroups", "external-1", "floors"):
        assert len(table(run, name))
    answer = saved_answer(run)
    assert "On external:" in answer.replies["How good is it?"]
    assert "How far above the shortcut floor?" in answer.replies
    assert any("Choosing within each fold" in doubt for doubt in answer.distrust)
