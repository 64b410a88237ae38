"""Folds and subgroups, from a manifest of patients to an exported model."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support.hub import VIT
from support.pictures import picture, save, write_class_folders, write_table
from support.planning import jobs_of, plan, run_folder_without_ray
from support.running import orchestrate, results, sweep

from uqsweep.orchestrator import api
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import recommend
from uqsweep.orchestrator.planning.jobs import EncodeJob
from uqsweep.orchestrator.search.space import next_stage, pending_searches
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.tracker import payloads

COLUMNS = "image,label,patient,sex,age,hospital,ward,note"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """120 patients with two images each. A fifth are ill, and patient 0 went to two hospitals."""
    root, rows = tmp_path_factory.mktemp("patients"), []
    for patient in range(120):
        ill = patient % 5 == 0
        for view in range(2):
            save(
                picture([patient, view], 1 if ill else None),
                root / (name := f"{patient}{'ab'[view]}.png"),
            )
            sex = "ONLY-ONE" if patient == 7 else "" if patient == 8 else ["f", "=m"][patient % 2]
            hospital = "ABC"[(patient + (view and not patient)) % 3]
            ward = "ill" if ill else "xy"[patient % 2]
            label = "ill" if ill else "healthy"
            rows.append(
                [
                    name,
                    label,
                    f"SECRET{patient}",
                    sex,
                    20 + patient / 2,
                    hospital,
                    ward,
                    f"n{patient}",
                ]
            )
    return write_table(root / "labels.csv", COLUMNS, rows)


@pytest.fixture(scope="module")
def run(manifest, tmp_path_factory):
    flags = {"methods": "sgd,lr", "folds": 5, "subgroups": "sex,age", "seeds": 2}
    return run_folder_without_ray(manifest, tmp_path_factory.mktemp("folds") / "run", **flags).run


def held_out(run, **identity):
    """The test predictions of one method and seed, from all folds."""
    rows = results(run.path).query("threshold == 0.5 and variant == 'temperature'")
    rows = rows[(rows[list(identity)] == pd.Series(identity)).all(axis=1)]
    tables = (run.predictions(row).assign(fold=row.fold) for row in rows.itertuples())
    return pd.concat(tables, ignore_index=True).query("split == 'test'")


def test_each_image_is_tested_once_and_no_patient_crosses_parts(run, manifest):
    split = pd.read_csv(run.path / "split.csv")[["image", "label", "split", "fold"]]
    split = split.merge(pd.read_csv(manifest)[["image", "patient"]])
    tested = split[split["split"] == "test"]
    assert len(split) == 5 * 240
    assert sorted(tested["image"]) == sorted(pd.read_csv(manifest)["image"])
    assert split.groupby(["fold", "patient"])["split"].nunique().max() == 1
    assert (
        split.value_counts(["fold", "split", "label"]).unstack([1, 2]) > 0
    ).to_numpy().sum() == 40
    assert set(tested[tested["label"] == "ill"].value_counts("fold")) == {8, 10}
    assert split[split["split"] == "validation"]["patient"].nunique() > 30
    predicted = held_out(run, method="sgd", seed=0)
    assert set(zip(predicted["image"], predicted["fold"], strict=True)) == set(
        zip(tested["image"], tested["fold"], strict=True)
    )


def test_no_fit_sees_a_patient_of_its_folds_test_images(manifest, tmp_path):
    planned = plan(manifest, tmp_path, folds="5")
    patients = planned.planner.dataset.images["patient"]
    assert len({trial.fit.key for trial in planned.trials}) == 5
    for trial in planned.trials:
        tested = patients[trial.held_out_table.query("split == 'test'").index]
        assert not {*patients[[*trial.fit.train.rows, *trial.fit.validation.rows]]} & {*tested}


def test_subgroup_figures_are_those_of_the_stored_predictions(run, manifest):
    choice, split = api.recommend(run.path).iloc[0], pd.read_csv(run.path / "split.csv")
    share = (
        split.query("split == 'train'").groupby("fold")["label"].agg(lambda x: (x == "ill").mean())
    )
    rows = held_out(run, method=choice["method"], arch=choice["arch"])
    rows = rows.merge(pd.read_csv(manifest)[["image", "sex"]]).query("sex == 'f'")
    right = (rows["p:ill"] >= rows["fold"].map(share)) == (rows["label"] == "ill")
    table = pd.read_csv(run.path / "tables" / "binary-subgroups.csv", keep_default_na=False)
    cells = table.set_index(["column", "value"])
    women = cells.loc["sex", "f"]
    assert women["sensitivity"].startswith(f"{right[rows['label'] == 'ill'].mean():.3f} [")
    assert women["specificity"].startswith(f"{right[rows['label'] != 'ill'].mean():.3f} [")
    assert (women["images"], women["cases"], women["caveat"]) == (118, 59, "")
    assert all("[" in women[name] for name in ("ECE", "NLL", "share referred"))
    assert cells.loc["sex"].index.tolist() == ["'=m", "f", "(not given)", "(rare values)"]
    assert cells.loc["age"].index[[0, -1]].tolist() == ["up to 34.9", "over 64.6"]
    assert set(cells.loc["age", "caveat"]) == {"too small to judge"}
    assert len(cells.loc["the fold"]) == 5


def test_nothing_shared_names_a_patient_or_a_rare_value(run):
    shared = [run.path / "report.html", run.path / "answer.json", *run.path.glob("tables/*")]
    assert [f for f in shared if re.search(rb"(?i)SECRET\d|ONLY-ONE|\.png", f.read_bytes())] == []


def test_the_answer_pools_the_folds_and_allows_for_their_overlap(run):
    answer = json.loads((run.path / "answer.json").read_bytes())
    assert "On 240 test images in 5 folds" in answer["replies"]["How good is it?"]
    assert "fold 1" in answer["about_command"]
    assert any("Choosing within each fold" in line for line in answer["distrust"])
    size = Evidence(run, "binary").sample("test").size("accuracy")
    assert size[:3] == pytest.approx((120, 120, 2.25))
    assert re.search(r"sgd +small +2 ", orchestrate("report", run.path).output)


def test_the_choice_within_folds_takes_each_folds_own_validation_leader(run):
    found = recommend(Evidence(run, "binary"), "calibration")
    rows = results(run.path).query("threshold == 0.5").set_index(["method", "variant", "arch"])
    rows = rows.loc[list(map(tuple, found.considered))].reset_index()
    means = rows.groupby(["fold", "method", "variant", "arch"])[["validation_nll", "nll"]].mean()
    best = means.loc[means.groupby("fold")["validation_nll"].idxmin(), "nll"]
    sizes = held_out(run, method="sgd", seed=0).groupby("fold").size()
    assert found.chosen_within_folds().value == pytest.approx(np.average(best, weights=sizes))


@pytest.mark.parametrize(("arguments", "fold"), [([], 1), (["--fold", "3"], 3)])
def test_the_export_is_one_folds_model_with_that_folds_threshold(
    run, manifest, tmp_path, arguments, fold
):
    outcome = orchestrate("export", run.path, "--out", tmp_path, *arguments)
    assert f"model of fold {fold} of 5" in outcome.output
    choice = api.recommend(run.path).iloc[0]
    expected = held_out(run, method=choice["method"], arch=choice["arch"], seed=0, fold=fold)
    found = api.predict(tmp_path, [manifest.parent / name for name in expected["image"]])
    np.testing.assert_allclose(found["p:ill"], expected["p:ill"], atol=1e-4)
    train = pd.read_csv(run.path / "split.csv").query("split == 'train' and fold == @fold")
    threshold = json.loads((tmp_path / "model.json").read_bytes())["threshold"]
    assert threshold == pytest.approx((train["label"] == "ill").mean())
    assert ((found["prediction"] == "ill") == (found["p:ill"] >= threshold)).all()


def test_a_model_of_format_2_and_the_accuracy_priority_predict_from_a_half(run, manifest, tmp_path):
    for name, priority in (("new", "balanced"), ("old", "balanced"), ("plain", "accuracy")):
        api.export(run.path, tmp_path / name, method="sgd", priority=priority)
    content = json.loads((file := tmp_path / "old" / "model.json").read_bytes())
    del content["threshold"]
    file.write_text(json.dumps(content | {"format": 2}))
    (tmp_path / "old" / "SHA256SUMS").unlink()
    for name in ("new", "old", "plain"):
        found = api.predict(tmp_path / name, sorted(manifest.parent.glob("*.png")))
        assert ((found["prediction"] == "ill") == (found["p:ill"] >= 0.5)).all() == (name != "new")


def test_a_seed_that_lacks_a_fold_is_not_scored(run):
    copy = RunFolder(run.path)
    for trial in copy.index.finished:
        if (trial.id.method, trial.id.fold) == ("sgd", 2):
            trial.status = "failed"
    assert {candidate.method for candidate in Evidence(copy, "binary").records} == {"lr"}


def test_the_run_resumes_keeps_its_subgroups_and_refuses_other_folds(run, manifest):
    again = ["--methods", "sgd", "--dry-run"]
    assert "0 jobs are left" in sweep(manifest, run.path, *again, "--folds", "5").output
    assert plan(manifest, run.path, folds="5").planner.settings.subgroups == ["sex", "age"]
    assert "folds was 5, and is now none" in sweep(manifest, run.path, *again).output
    refusal = sweep(manifest, run.path.with_name("new"), *again, "--split-from", run.path)
    assert "has folds" in refusal.output


def test_a_column_leaves_out_one_site_at_a_time(manifest, tmp_path):
    planned = plan(manifest, tmp_path, folds="hospital")
    split = planned.planner.dataset.split_table
    assert (
        (split["split"] == "test") == (split["hospital"] == split["fold"].map(" ABC".__getitem__))
    ).all()
    assert split.groupby(["fold", "group"])["split"].nunique().max() == 1
    assert len(split) == 3 * 240 - 2
    assert any("under another hospital" in line for line in planned.planner.dataset.cautions)
    sent = [(payloads.run_name(trial.id), payloads.run_config(trial)) for trial in planned.trials]
    assert len({name for name, _ in sent}) == 3
    assert "hospital" not in str(sent)


def test_every_task_and_test_set_is_reported_with_folds(pictures, tmp_path):
    outside = write_class_folders(tmp_path / "outside", count=6, seed=1)
    flags = {"binary": "ant,bee", "external": [str(outside)], "shift": True, "archs": "pixels"}
    run = run_folder_without_ray(pictures, tmp_path / "run", methods="lr", folds=2, **flags).run
    rows = results(run.path)
    assert rows.groupby(["task", "test_set"])["fold"].nunique().eq(2).all()
    assert {"test", "blur-1", "external:outside"} < set(rows["test_set"])
    assert "On external:outside" in (run.path / "answer.json").read_text()
    assert "--task binary" in api.recommend(run.path, "unseen")["reason"].item()


def test_each_fold_searches_on_its_own_validation_images(manifest, tmp_path):
    planned = plan(manifest, tmp_path, folds="3", search=2)
    searches = next_stage(planned.planner, pending_searches(planned.planner, planned.tasks))
    assert [s.start.validation.key for s in searches] == [
        t.fit.validation.key for t in planned.trials
    ]
    tuned = planned.planner.with_settings(
        tuned={searches[1].id.task: {"small": {"sgd": {"lr": 0.123}}}}
    )
    assert [t.fit.settings["lr"] == 0.123 for t in tuned.trials(planned.tasks)] == [
        False,
        True,
        False,
    ]


def test_an_external_set_loses_its_copies_of_any_folds_images(manifest, tmp_path):
    for number in range(20):
        save(
            picture([number, 0], 1 if number % 5 == 0 else None),
            tmp_path / f"x/healthy/{number}.png",
        )
    save(picture(999), tmp_path / "x/healthy/new.png")
    planned = plan(manifest, tmp_path / "run", folds="5", external=[str(tmp_path / "x")])
    assert planned.planner.inputs.externals["external:x"].table["image"].tolist() == [
        "healthy/new.png"
    ]


def test_frozen_features_are_shared_by_all_folds(manifest, tmp_path, hub):
    def encodings(**flags):
        planned = plan(manifest, tmp_path, archs=f"{VIT}@frozen", **flags)
        return {key for key, job in jobs_of(planned).items() if isinstance(job, EncodeJob)}

    assert encodings(folds="5") == encodings() != set()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--folds 1", "from 2 to 20"),
        ("--folds hospitl", "Did you mean 'hospital'"),
        ("--folds sex", "needs a value for every image"),
        ("--folds note", "Merge values"),
        ("--folds ward", "Without ward ill"),
        ("--folds 5 --split-from x", "not both"),
        ("--subgroups note", "has 120 values"),
        ("--subgroups patient", "names patients"),
    ],
)
def test_refusals(manifest, tmp_path, arguments, message):
    outcome = sweep(manifest, tmp_path / "run", "--methods", "lr", *arguments.split())
    assert (outcome.code, message in outcome.output) == (2, True), outcome.output
    assert not (tmp_path / "run").exists()


def test_folders_have_no_columns(pictures, tmp_path):
    outcome = sweep(pictures, tmp_path / "run", "--methods", "lr", "--subgroups", "sex")
    assert "needs a manifest" in outcome.output
