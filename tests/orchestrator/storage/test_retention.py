"""`keep_seeds`: later seeds leave their predictions, and not their weights."""

import pandas as pd
import pytest
from support.planning import plan
from support.running import record_times
from support.without_ray import without_ray

from uqsweep.orchestrator import api
from uqsweep.orchestrator.planning.jobs import FitJob
from uqsweep.orchestrator.scheduling.resources import disk_needed
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.sweep.retention import Retention

SHORT = ("sgd.epochs=1", "swag.epochs=2", "swag.samples=2", "tasks=multiclass")


def fits(pictures, run, *assignments, methods="swag", seeds=2, **flags):
    """Sweep, and return the labels of the fits that ran, in order, without their task."""
    with without_ray() as done:
        assert plan(
            pictures, run, *SHORT, *assignments, methods=methods, seeds=seeds, **flags
        ).execute()
    labels = (job.label for job in done if isinstance(job, FitJob) and job.method != "novelty")
    return [label.replace("(multiclass, small, seed ", "").rstrip(")") for label in labels]


def swag_files(store):
    """How many swag fits have tensors on the disk."""
    return len(list(store.glob("files/*/*moments.safetensors")))


def test_later_seeds_give_up_their_weights(pictures, tmp_path):
    run = tmp_path / "run"
    assert fits(pictures, run, "keep_seeds=1") == ["sgd 1", "swag 1", "sgd 0", "swag 0"]
    assert swag_files(run / "store") == 1
    times = record_times(run)
    assert not fits(pictures, run)  # the run remembers the setting
    assert record_times(run) == times


@pytest.mark.slow
def test_a_dropped_seed_is_exported_once_it_is_kept(pictures, tmp_path):
    fits(pictures, run := tmp_path / "run", "keep_seeds=1")
    before = api.results(run)
    api.export(run, tmp_path / "first", method="swag")
    with pytest.raises(api.InputError, match=r"weights were not kept.*keep_seeds=N"):
        api.export(run, tmp_path / "second", method="swag", seed=1)

    assert fits(pictures, run, "keep_seeds=2") == ["swag 1"]
    pd.testing.assert_series_equal(api.results(run)["nll"], before["nll"])
    api.export(run, tmp_path / "second", method="swag", seed=1)


@pytest.mark.slow
def test_an_addition_makes_again_only_what_it_needs(pictures, tmp_path):
    run = tmp_path / "run"
    fits(pictures, run, "keep_seeds=1")
    assert fits(pictures, run, methods="swag,mcd") == ["mcd 1", "mcd 0"]
    assert fits(pictures, run, methods="swa") == ["swag 1", "swa 1", "swa 0"]
    assert swag_files(run / "store") == 2  # until swag's own row is that of the new fit
    assert not fits(pictures, run, methods="swag,mcd,swa")
    assert swag_files(run / "store") == 1
    assert not fits(pictures, run, methods="swag,mcd,swa")
    assert api.results(run).query("variant == 'base'")["status"].tolist() == ["ok"] * 6


@pytest.mark.slow
def test_weights_that_another_run_keeps_are_not_dropped(pictures, tmp_path):
    store = tmp_path / "store"
    fits(pictures, tmp_path / "keeping", store=str(store))
    assert not fits(pictures, tmp_path / "dropping", "keep_seeds=1", store=str(store))
    assert swag_files(store) == 2


@pytest.mark.slow
def test_a_run_that_keeps_all_remakes_what_another_dropped(pictures, tmp_path):
    store, methods = tmp_path / "store", "mswag,sl"
    fits(pictures, tmp_path / "dropping", "keep_seeds=1", methods=methods, store=str(store))
    assert len(Store(str(store)).without_weights()) == 3
    fits(pictures, tmp_path / "keeping", methods=methods, store=str(store))
    assert not fits(pictures, tmp_path / "dropping", methods=methods, store=str(store))
    assert not Store(str(store)).without_weights()
    api.export(tmp_path / "dropping", tmp_path / "model", method="mswag", seed=1)


@pytest.mark.slow
def test_the_study_fits_in_100_gb_at_its_peak(pictures, tmp_path):
    trials = plan(pictures, tmp_path, preset="study", methods="all", binary="ant,bee").trials
    jobs = {key: job for trial in trials for key, job in trial.jobs.items()}
    assert Retention(trials, 0).peak_disk(jobs) == disk_needed(jobs.values()) > 200e9
    assert Retention(trials, 1).peak_disk(jobs) < 100e9
