"""Run folders and models that each release's own code makes still open, whole."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.running import COMMAND, orchestrate, record_times, results

from uqsweep.data.reading.sources import list_source
from uqsweep.orchestrator import api

CHECKOUT = Path(__file__).parents[3]
RELEASES = {
    "0.1.0": "8b2786c11cf5053de84ef99dc7c98f3bbe83e77e",
    "0.2.0": "06c93a9054a2c399fd16c07ff83c9fad3de2c5c7",
}
SWEEP = (
    "sweep --local --data digits --preset smoke --methods sgd,mcd,gb,rf --tasks binary --binary 3,8"
)


@pytest.fixture(scope="module", params=RELEASES)
def made_by_release(request, tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("made")
    archive = ["git", "archive", "--prefix=uqsweep/", "-o", code / "release.zip"]
    if subprocess.run([*archive, RELEASES[request.param]], cwd=CHECKOUT).returncode:
        pytest.skip("needs the git history")
    shutil.unpack_archive(code / "release.zip", code)
    for command in (
        f"{SWEEP} --out run",
        "export run --method rf --arch pixels --out model",
    ):
        environment = os.environ | {"PYTHONPATH": str(code)}
        subprocess.run([*COMMAND, *command.split()], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture
def released(made_by_release, tmp_path):
    return shutil.copytree(made_by_release, tmp_path / "copy")


def test_a_run_folder_reports_the_same_rows_and_resumes_without_work(released):
    run, before = released / "run", results(released / "run")
    assert orchestrate("report", run).code == 0
    pd.testing.assert_frame_equal(results(run)[before.columns], before)
    again = ["--config", run / "config.yaml", "--store", run / "store", "--dry-run"]
    for out in (run, released / "new"):
        assert "0 jobs are left" in orchestrate("sweep", *again, "--out", out).output


def test_an_interrupted_run_resumes_and_repeats_no_finished_job(released, shared_ray):
    run, expected = released / "run", results(released / "run")
    # As if it had stopped before mcd and rf were fitted, and before any trial was scored.
    records = {f.parent: json.loads(f.read_bytes()) for f in run.glob("store/records/*/*.json")}
    for folder, record in records.items():
        if record["method"] in ("mcd", "rf"):
            shutil.rmtree(folder)
    shutil.rmtree(run / "predictions")
    index = json.loads((run / "run.json").read_bytes())
    (run / "run.json").write_text(json.dumps(index | {"trials": {}, "complete": False}))
    kept = record_times(run)

    outcome = orchestrate(*SWEEP.split(), "--out", run, "--store", run / "store")
    assert (outcome.code, "3 jobs are left" in outcome.output) == (0, True), outcome.output
    assert kept.items() < record_times(run).items()
    columns = ["predictions", "accuracy", "nll"]
    pd.testing.assert_frame_equal(results(run)[columns], expected[columns], rtol=1e-4)


def test_a_model_and_new_exports_predict_what_their_trials_did(released):
    rows, digits = results(released / "run").query("threshold == 0.5"), list_source("digits")
    models = [(released / "model", rows.query("method == 'rf' and arch == 'pixels'").iloc[1])]
    for _, row in rows.query("variant == 'base' and arch == 'small'").iterrows():
        models.append((released / row["method"], row))
        api.export(
            released / "run", models[-1][0], method=row["method"], arch="small", calibrated=False
        )
    for model, row in models:
        expected = pd.read_parquet(released / "run" / row["predictions"]).head(20)
        for name in expected["image"]:
            Image.fromarray(digits.read(name)).save(released / f"{name}.png")
        found = api.predict(model, [released / f"{name}.png" for name in expected["image"]])
        np.testing.assert_allclose(found["p:8"], expected["p:8"], atol=1e-4)


def test_a_model_reads_images_as_the_release_that_trained_it_did(released):
    # The first decoder ignored a deep TIFF's white-is-zero tag, and its models learnt from that.
    digit = list_source("digits").read("0003") * np.uint16(16)
    files = [released / f"{kind}.tif" for kind in ("minisblack", "miniswhite")]
    for file in files:
        file.write_bytes(imagecodecs.tiff_encode(digit, photometric=file.stem))
    run, again = released / "run", ["--config", released / "run" / "config.yaml"]
    api.export(run, released / "unchanged", method="sgd")
    assert orchestrate("sweep", *again, "--store", run / "store", "--out", run).code == 0
    api.export(run, released / "repeated", method="sgd")
    readings = {
        model: api.predict(released / model, files)["p:8"].round(5).nunique()
        for model in ("model", "unchanged", "repeated")
    }
    as_trained = 2 if "decoder" in json.loads((released / "model/model.json").read_bytes()) else 1
    assert readings == {"model": as_trained, "unchanged": as_trained, "repeated": 2}


def test_a_model_of_a_later_decoder_is_refused(released):
    file = released / "model" / "model.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"decoder": 99}))
    with pytest.raises(api.InputError, match="newer uqsweep"):
        api.predict(file.parent, [file])
