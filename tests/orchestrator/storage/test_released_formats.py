"""Run folders and models that each release's own code makes still open, whole."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.releases import RELEASES, release_environment
from support.running import COMMAND, orchestrate, record_times, results

from uqsweep.data.reading.sources import list_source
from uqsweep.methods.networks import architectures
from uqsweep.orchestrator import api

SWEEP = (
    "sweep --local --data digits --preset smoke --methods sgd,mcd,gb,rf --tasks binary --binary 3,8"
)


def run_release(release, folder, *commands):
    """Run `orchestrate` commands in a folder, with a release's own code."""
    with tempfile.TemporaryDirectory() as code:
        environment = release_environment(release, Path(code))
        for command in commands:
            subprocess.run([*COMMAND, *command.split()], cwd=folder, env=environment, check=True)


# 0.1.0 has the format of 0.2.0, and each release takes a minute.
@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name == "0.1.0")) for name in RELEASES],
)
def made_by_release(request, tmp_path_factory):
    folder, export = tmp_path_factory.mktemp("made"), "export run --method rf --arch pixels"
    run_release(request.param, folder, f"{SWEEP} --out run", f"{export} --out model")
    return folder


@pytest.fixture
def released(made_by_release, tmp_path):
    return shutil.copytree(made_by_release, tmp_path / "copy")


def before_novelty(released):
    return json.loads((released / "run" / "run.json").read_bytes())["format"] < 3


def test_a_run_folder_reports_the_same_rows_and_resumes_without_work(released):
    run, before, is_early = released / "run", results(released / "run"), before_novelty(released)
    assert orchestrate("report", run).code == 0
    pd.testing.assert_frame_equal(results(run)[before.columns], before)
    again = ["--config", run / "config.yaml", "--store", run / "store", "--dry-run"]
    assert " 0 jobs are left" in orchestrate("sweep", *again, "--out", run).output
    elsewhere = orchestrate("sweep", *again, "--out", released / "new", "--split-from", run)
    # Only the novelty of the network and of the pixels may be new.
    assert f" {4 * is_early} jobs are left" in elsewhere.output


def test_an_interrupted_run_resumes_and_repeats_no_finished_job(released, shared_ray):
    run, expected = released / "run", results(released / "run")
    # As if it had stopped before mcd and rf were fitted, and before any trial was scored.
    records = {f.parent: json.loads(f.read_bytes()) for f in run.glob("store/records/*/*.json")}
    for folder, record in records.items():
        if record["method"] in ("mcd", "rf"):
            shutil.rmtree(folder)
    shutil.rmtree(run / "predictions")
    index = json.loads((run / "run.json").read_bytes())
    index.pop("checksum", None)
    (run / "run.json").write_text(json.dumps(index | {"trials": {}, "complete": False}))
    kept, left = record_times(run), 7 if before_novelty(released) else 3

    outcome = orchestrate(
        "sweep", "--config", run / "config.yaml", "--out", run, "--store", run / "store"
    )
    assert (outcome.code, f" {left} jobs are left" in outcome.output) == (0, True), outcome.output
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


def test_a_model_names_the_command_that_gives_it_the_whole_rule(released):
    if not before_novelty(released):
        pytest.skip("its models have the whole rule")
    noise = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)
    Image.fromarray(noise).save(file := released / "noise.png")
    said = orchestrate("predict", released / "model", file, "--out", released / "old.csv").output
    command = re.search("orchestrate (export RUN .* --out NEW)", said)[1]
    command = command.replace("RUN", str(released / "run")).replace("NEW", str(released / "new"))
    assert orchestrate(*command.split()).code == 0
    old, new = pd.read_csv(released / "old.csv"), api.predict(released / "new", file)
    np.testing.assert_allclose(new["p:8"], old["p:8"])
    assert ("unfamiliar" in str(old["reason"][0]), "unfamiliar" in new["reason"][0]) == (
        False,
        True,
    )

    config = released / "run" / "config.yaml"
    config.write_text(config.read_text().replace("data: digits", f"data: {released / 'gone'}"))
    card = api.export(released / "run", released / "without", method="sgd").read_text("utf-8")
    assert "does not notice unfamiliar images" in card


def test_rows_that_are_added_to_a_run_are_scored_as_its_own_were(released, shared_ray):
    run, command = released / "run", SWEEP.replace("sgd,mcd,gb,rf", "lr").split()
    assert orchestrate(*command, "--out", run, "--store", run / "store").code == 0
    columns = {tuple(pd.read_parquet(run / file)) for file in results(run)["predictions"]}
    assert (len(columns), "lr" in set(results(run)["method"])) == (1, True)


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


PRETRAINED_PLUGIN = """
from torch import nn
from uqsweep.methods import register_architecture

@register_architecture("mine", has_pretrained=True, rgb_only=True)
def mine(channels, size, pretrained):
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, 16), nn.ReLU())
"""


@pytest.mark.slow
def test_a_run_with_pretrained_true_reports_and_exports_and_is_never_mixed(pictures, tmp_path):
    (tmp_path / "mine.py").write_text(PRETRAINED_PLUGIN)
    command = f"sweep --local --data {pictures} --preset smoke --archs mine --out {tmp_path}/run"
    command += f" --plugin {tmp_path}/mine.py --methods"
    run_release("0.2.0", tmp_path, f"{command} sgd --set pretrained=true")
    run, before = tmp_path / "run", results(tmp_path / "run")
    assert orchestrate("report", run).code == 0
    pd.testing.assert_frame_equal(results(run)[before.columns], before)

    api.export(run, tmp_path / "model", method="sgd", calibrated=False)
    expected = pd.read_parquet(run / before["predictions"][0])
    files = [pictures / name for name in expected["image"]]
    with mock.patch.dict(architectures._ARCHITECTURES):
        found = api.predict(tmp_path / "model", files, plugins=[tmp_path / "mine.py"])
        from_scratch = orchestrate(*command.split(), "mcd")
    np.testing.assert_allclose(found["p:ant"], expected["p:ant"], atol=1e-4)
    assert (from_scratch.code, "weights of mine was" in from_scratch.output) == (2, True)
    assert "@finetuned" in orchestrate("sweep", "--config", run / "config.yaml").output
