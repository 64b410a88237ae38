import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray
from sklearn.datasets import load_digits
from support.running import record_times, results

from uqsweep.orchestrator import api
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.storage.run_folder import RunFolder

X, Y = (values[:500] for values in load_digits(n_class=2, return_X_y=True))
X = X.reshape(-1, 8, 8) / 16
NAMES = ["<b>zero</b>", "one"]


def sweep(out, **settings):
    usual = {"methods": ["nb"], "archs": ("pixels",), "preset": "smoke", "class_names": NAMES}
    return api.sweep(images=X, labels=Y, out=out, binary=NAMES, **usual | settings)


def test_a_sweep_of_arrays_resumes_exports_and_leaves_the_caller_as_it_was(
    shared_ray, tmp_path, capfd, monkeypatch
):
    before = dict(os.environ), signal.getsignal(signal.SIGTERM), ray.put("the caller's")
    monkeypatch.chdir(tmp_path)
    flipped = X[:, ::-1], np.array(NAMES)[Y]
    run = sweep("run", quiet=True, seeds=np.int64(1), external={"flipped": flipped})
    assert capfd.readouterr().out == ""
    assert run.ok
    times = record_times(run.path)
    assert sweep(Path("run")).results.equals(run.results)
    assert record_times(run.path) == times
    assert "0 jobs are left" in capfd.readouterr().out
    assert (dict(os.environ), signal.getsignal(signal.SIGTERM)) == before[:2]
    assert ray.get(before[2]) == "the caller's"

    monkeypatch.chdir(tmp_path.parent)
    assert set(run.results["test_set"]) == {"test", "external:flipped"}
    pd.testing.assert_series_equal(run.results["nll"], results(run.path)["nll"])
    assert run.recommend("auroc").equals(api.recommend(run, "auroc"))
    assert run.export(tmp_path / "model", calibrated=False).is_file()
    again = api.predict(tmp_path / "model", X[:40])
    assert again["image"].tolist() == [f"{row:07d}" for row in range(40)]
    stored = pd.read_parquet(
        run.path
        / run.results.query("variant == 'base' and test_set == 'test'")["predictions"].iloc[0]
    )
    stored = stored.assign(image=stored["image"].str[-7:]).merge(again, on="image")
    assert len(stored) > 5
    assert stored["p:one_x"].to_numpy() == pytest.approx(stored["p:one_y"], abs=1e-6)
    view = run._repr_html_()
    assert "Use nb on pixels" in view
    assert "&lt;b&gt;zero" in view
    assert "<b>" not in view


def test_every_setting_is_a_keyword(tmp_path, monkeypatch):
    from uqsweep.orchestrator.sweep.run import Sweep

    planned = []
    monkeypatch.setattr(Sweep, "dry_run", lambda self: planned.append(self.planner.settings))
    settings = {"nb": {}, "sgd": {"epochs": np.int32(2)}}
    run = sweep(
        tmp_path / "run", dry_run=True, thresholds=np.array([0.2]), folds=2, settings=settings
    )
    (asked,) = planned
    assert (asked.thresholds, asked.folds, asked.settings["sgd"]["epochs"]) == ([0.2], "2", 2)
    assert not run.path.exists()
    own = api.sweep.__wrapped__.__kwdefaults__
    assert not own.keys() & Settings.model_fields.keys()


def test_errors_are_raised_with_their_types(tmp_path):
    with pytest.raises(api.InputError, match="Did you mean 'seeds'"):
        sweep(tmp_path / "run", seed=3)
    with RunFolder(tmp_path / "run").locked(), pytest.raises(api.RunInUse):
        sweep(tmp_path / "run")
    (tmp_path / "file").touch()
    with pytest.raises(api.InputError, match="file"):
        api.audit("digits", out=tmp_path / "file" / "below" / "audit.json")
