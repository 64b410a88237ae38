"""Segmentation, from masks to a referral."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.hub import CNN, VIT
from support.outlines import write_outlines
from support.planning import plan, run_folder_without_ray
from support.running import orchestrate, results, sweep

from uqsweep.data.errors import InputError
from uqsweep.orchestrator import api
from uqsweep.orchestrator.scoring.outlines import measuring

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # a small run's caveats
SHAPE = (24, 40)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("discs")
    return write_outlines(root, 140, SHAPE, classes=2, readers=3, patients=120, empty=14)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outlined") / "run"
    run_folder_without_ray(data, folder, "sgd.epochs=14", methods=["sgd", "mcd"])
    return folder


@pytest.fixture(scope="module")
def model(run):
    return api.export(run, run.parent / "model", method="mcd").parent


def pixels(file):
    return np.asarray(Image.open(file))


def scaled_row(run, method):
    return api.results(run).query(f"method == '{method}' and variant == 'temperature'").iloc[0]


def test_the_sweep_learns_and_reports(run):
    rows = api.results(run)
    assert (rows["status"] == "ok").all()
    assert rows["dice"].min() > 0.7
    assert rows[["iou", "nll", "ece", "aurc", "ged", "outer_missed"]].notna().all(axis=None)
    gallery, report = ((run / name).read_text() for name in ("gallery.html", "report.html"))
    assert all(f"{sort} outlines" in gallery for sort in ("Best", "Typical", "Worst"))
    assert gallery.count("<img") == 12
    assert "images/" not in report


def test_the_written_masks_have_the_reported_figures(data, run, model, tmp_path):
    outcome = orchestrate("predict", model, data.parent / "images", "--out", out := tmp_path / "p")
    assert outcome.code == 0, outcome.output
    dice, missed = [[], []], [[], []]
    tested = pd.read_csv(run / "split.csv").query("split == 'test'")["image"].str[-7:]
    for name in tested:
        read = np.stack([pixels(data.parent / f"reader{n}" / name) for n in (1, 2, 3)])
        assert pixels(out / "uncertainty" / name).shape == SHAPE
        for label in (1, 2):
            truth, said = (read == label).sum(0) >= 2, pixels(out / "masks" / name) == label
            outer = pixels(out / f"outer/{label}" / name) > 0
            assert outer[said].all()
            if (truth | said).any():
                dice[label - 1].append(2 * (truth & said).sum() / (truth.sum() + said.sum()))
            if truth.any():
                missed[label - 1].append(1 - outer[truth].mean())
    row = scaled_row(run, "mcd")
    assert np.mean([*map(np.mean, dice)]) == pytest.approx(row["dice"], abs=1e-4)
    assert np.mean([*map(np.mean, missed)]) == pytest.approx(row["outer_missed"], abs=1e-4)
    written = pd.read_csv(out / "predictions.csv").set_index("mask").loc["masks/" + tested]
    swept = pd.read_parquet(run / row["predictions"]).query("split == 'test'")
    np.testing.assert_allclose(written["uncertainty"], swept["uncertainty"], atol=1e-4)


def test_awkward_files_keep_their_own_masks_and_are_referred(data, model, tmp_path):
    (new := tmp_path / "new" / "deep").mkdir(parents=True)
    Image.open(data.parent / "images/050.png").resize((333, 70)).save(new / "a.jpg")
    Image.open(data.parent / "images/051.png").resize((41, 40)).save(new / "a.png")
    Image.new("L", (9, 9)).save(new / "b.png")
    (new.parent / "torn.png").write_bytes(b"torn")
    assert "is a folder" in orchestrate("predict", model, new, "--out", tmp_path / "p.csv").output
    assert "inside the input" in orchestrate("predict", model, new, "--out", new / "p").output
    out = tmp_path / "p"
    assert orchestrate("predict", model, new.parent, "--out", out).code == 0
    rows = pd.read_csv(out / "predictions.csv").sort_values("image", ignore_index=True)
    assert [pixels(out / name).shape for name in rows["mask"][:3]] == [(70, 333), (40, 41), (9, 9)]
    assert [reason[:5] for reason in rows["reason"][2:]] == ["blank", "unrea"]
    assert "already exists" in orchestrate("predict", model, new, "--out", out).output
    outline = api.predict(model, new / "a.jpg")["outline"][0]
    assert np.array_equal(outline.mask, pixels(out / rows["mask"][0]))
    assert outline.outer.shape == (2, *outline.epistemic.shape)


def test_what_does_not_apply_is_refused(data, run, tmp_path):
    with pytest.raises(InputError, match="kfl is for classification"):
        plan(data, tmp_path / "run", methods=["kfl"])
    with pytest.raises(InputError, match="--max-width means nothing"):
        api.export(run, tmp_path / "model", max_width=1)
    with pytest.raises(InputError, match="masks"):
        api.evaluate(run / "split.csv", out=tmp_path / "e", tasks="segmentation")
    assert {"ssn", "lll", "tta", "sghmc"} < set(
        plan(data, tmp_path, methods="all").planner.settings.methods
    )


@pytest.mark.slow
def test_an_edited_mask_is_other_data(data, run, tmp_path):
    edited = shutil.copytree(data.parent, tmp_path / "data")
    Image.fromarray(pixels(file := edited / "reader1/050.png")[::-1]).save(file)
    with pytest.raises(InputError, match="the data was"):
        plan(edited / data.name, run, "sgd.epochs=14", methods=["sgd"]).describe()


@pytest.mark.slow
def test_taking_the_images_in_parts_changes_no_row(data, run, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_IMAGES_IN_A_PART", (15, 15))
    run_folder_without_ray(data, again := tmp_path / "run", "sgd.epochs=14", methods=["sgd"])
    whole, parts = (pd.read_parquet(r / scaled_row(r, "sgd")["predictions"]) for r in (run, again))
    pd.testing.assert_frame_equal(*(t.drop(columns=["figures", "maps"]) for t in (whole, parts)))
    truths = ([pixels(io.BytesIO(m))[:, :16] for m in t["maps"] if m] for t in (whole, parts))
    assert np.array_equal(*truths)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["small", f"{VIT}@frozen", f"{CNN}@frozen", f"{CNN}@finetuned"])
def test_every_method_runs_and_converts_to_onnx(data, tmp_path, arch, hub):
    import onnxruntime

    run_folder_without_ray(data, run := tmp_path / "run", methods="all", archs=arch, image_size=32)
    rows = api.results(run)
    assert (rows["status"] == "ok").all()
    assert rows["dice"].min() > 0.3  # the mean mask gets 0.16
    images = np.stack([np.resize(pixels(data.parent / "images/050.png"), (32, 32))] * 2)
    for method in ("mcd", "swag", "sghmc", "lll", "tta", "ssn"):
        model = api.export(run, tmp_path / method, method=method, onnx=True).parent
        session = onnxruntime.InferenceSession(model / "model.onnx")
        given = images[..., None].repeat(session.get_inputs()[0].shape[3], 3)
        mask, refer = session.run(["mask", "refer"], {"images": given})
        expected = api.predict(model, images)
        assert (mask[0] == expected["outline"][0].mask).mean() > 0.998
        assert refer.tolist() == expected["refer"].tolist()


@pytest.mark.slow
def test_folds_shifts_searches_subgroups_and_an_external_set_on_ray(data, tmp_path, shared_ray):
    other = write_outlines(tmp_path / "other", 30, 32, classes=2, seed=1)
    table = pd.read_csv(data).assign(side=lambda rows: np.where(rows.index % 2, "left", "right"))
    table.to_csv(sided := data.with_name("sided.csv"), index=False)
    asked = ["--methods", "sgd,ssn", "--shift", "--folds", 2, "--search", 2, "--subgroups", "side"]
    outcome = sweep(sided, run := tmp_path / "run", *asked, "--external", other)
    assert outcome.code == 0, outcome.output
    rows = results(run)
    assert rows["test_set"].nunique() > 3
    assert rows[["dice", "outer_missed"]].notna().all(axis=None)
    assert "left" in (run / "tables/segmentation-subgroups.csv").read_text()
    for priority in ("dice", "calibration", "aurc"):
        assert orchestrate("recommend", run, "--priority", priority).code == 0
