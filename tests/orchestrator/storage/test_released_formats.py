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
from support.running import COMMAND, orchestrate, results

from uqsweep.data.reading.sources import list_source
from uqsweep.orchestrator import api

CHECKOUT = Path(__file__).parents[3]
RELEASES = {"0.1.0": "8b2786c11cf5053de84ef99dc7c98f3bbe83e77e"}


@pytest.fixture(scope="module", params=RELEASES)
def made_by_release(request, tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("made")
    archive = ["git", "archive", "--prefix=uqsweep/", "-o", code / "release.zip"]
    if subprocess.run([*archive, RELEASES[request.param]], cwd=CHECKOUT).returncode:
        pytest.skip("needs the git history")
    shutil.unpack_archive(code / "release.zip", code)
    for command in (
        "sweep --local --data digits --preset smoke --methods sgd,mcd,gb,rf --tasks binary "
        "--binary 3,8 --out run",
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
    assert readings == {"model": 1, "unchanged": 1, "repeated": 2}


def test_a_model_of_a_later_decoder_is_refused(released):
    file = released / "model" / "model.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"decoder": 99}))
    with pytest.raises(api.InputError, match="newer uqsweep"):
        api.predict(file.parent, [file])
