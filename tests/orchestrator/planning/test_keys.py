"""Stored work is found by its keys, so a release must compute them as earlier ones did."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pytest
from support.known_models import CPU
from support.planning import plan, run_folder_without_ray
from support.running import results, sweep

from uqsweep.methods import setting
from uqsweep.methods.core import registry
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.neural.sgd import Sgd
from uqsweep.orchestrator.planning.jobs import with_ancestors
from uqsweep.orchestrator.planning.trial_id import TrialId
from uqsweep.orchestrator.search.space import next_stage, pending_searches
from uqsweep.orchestrator.worker.execution import load_state


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Noise that no library's generator can change, with all four splits given."""
    arrays = {}
    for split in ("train", "val", "cal", "test"):
        pixels = b"".join(hashlib.sha256(f"{split} {n}".encode()).digest() for n in range(12 * 8))
        arrays[f"{split}_images"] = np.frombuffer(pixels, np.uint8).reshape(12, 16, 16)
        arrays[f"{split}_labels"] = np.arange(12) % 3
    np.savez(file := tmp_path_factory.mktemp("keys") / "noise.npz", **arrays)
    return file


@pytest.fixture(scope="module")
def trials(data):
    methods = [*registry.STUDY_METHODS, "hmc", "bmc", "bagging", "het", "lll", "sngp"]
    flags = {"methods": methods, "binary": "0,1", "seeds": 2, "shift": True}
    as_released = [f"{name}.pseudo_count=0" for name in ("knn", "dt", "rf", "nb")]
    as_released += [f"{name}.batch_norm_images=2048" for name in ("swag", "bbb", "livi")]
    as_released += ["livi.prior_precision=25", "gb.bins=256", "precision=float32"]
    return plan(data, data.with_name("run"), *as_released, preset="quick", **flags).trials


# The keys in the next three tests were printed by commit 06c93a9.
@pytest.mark.parametrize(
    ("method", "arch", "fit", "prediction", "file"),
    [
        ("sgd", "small", "aaaab6a0ab87e36d", "80c30de0c987cce3", "c4987741"),
        ("swag", "small", "f3dc39851c3b9da0", "5df38a7856ee4191", "3bf057f6"),
        ("kfl", "small", "6a37af389da4f8ff", "7925c730f7d6279a", "86ecaa75"),
        ("gb", "pixels", "a1fb8d29bde25d10", "5be2d0a5cc92a5c8", "4bc6616e"),
        ("gb", "small", "8159c2eb61e69f2f", "1b81bbdc4cfeece3", "60388724"),
    ],
)
def test_released_keys(trials, method, arch, fit, prediction, file):
    (trial,) = [t for t in trials if t.id == TrialId("multiclass", method, "base", arch, 0, "test")]
    assert (trial.fit.key[:16], trial.held_out.key[:16]) == (fit, prediction)
    assert trial.id.slug == f"multiclass-{method}-{arch}-0-{file}"


@pytest.mark.parametrize(
    ("arch", "expected"), [("small", "51cdd97e641c6a3e"), ("pixels", "b4ddab97a64a08d5")]
)
def test_every_released_key_and_file_name_together(trials, arch, expected):
    names = sorted(
        {
            name
            for t in trials
            if t.id.arch == arch
            for name in [t.id.slug, *with_ancestors(*t.predictions, t.held_out)]
        }
    )
    assert hashlib.sha256(" ".join(names).encode()).hexdigest()[:16] == expected


def test_a_released_search_key(data, tmp_path):
    planned = plan(data, tmp_path, "precision=float32", preset="quick", search=3)
    (search,) = next_stage(planned.planner, pending_searches(planned.planner, planned.tasks))
    assert search.key == "c230b70fbd7ec32c289e4e127745b728"


@pytest.mark.parametrize("default", [False, True])
def test_a_run_goes_on_as_it_began_when_its_method_gains_a_setting(
    pictures, tmp_path, monkeypatch, default
):
    first = run_folder_without_ray(pictures, run := tmp_path / "run")

    @dataclass(frozen=True)
    class Later(Sgd):
        __module__ = Sgd.__module__  # built in, so that its source is not hashed
        nesterov: bool = setting(default, "Look ahead.", earlier=False)

    monkeypatch.setitem(registry._METHODS, "sgd", Later)
    old_key = first.trials[0].fit.key
    for value in (False, True):
        fresh = plan(pictures, tmp_path / "new", f"sgd.nesterov={value}")
        assert (fresh.trials[0].fit.key == old_key) is not value
    assert load_state(first.store, old_key, CPU).method.nesterov is False

    mixed = sweep(pictures, run, "--methods", "mcd", "--set", "sgd.nesterov=true")
    assert (mixed.code, "sgd.nesterov was False, and is now True" in mixed.output) == (2, True)
    for _ in range(2):
        grown = run_folder_without_ray(pictures, run, methods="sgd,mcd")
        assert grown.trials[1].fit.parents[0].key == old_key
    assert results(run)["status"].tolist() == ["ok"] * 4


def test_a_field_added_to_the_model_or_the_trial_counts_only_once_it_is_used(trials):
    @dataclass(frozen=True)
    class LaterSpec(ModelSpec):
        depth: int = setting(1, "Slices of an image.", earlier=1)

    job = trials[0].fit
    spec = LaterSpec(**vars(job.problem))
    assert replace(job, problem=spec).key == job.key
    assert replace(job, problem=replace(spec, depth=2)).key != job.key

    fields = [*TrialId.__annotations__.items(), ("reader", int)]

    class LaterId(NamedTuple("Fields", fields)):
        _field_defaults = {"fold": 0, "reader": 0}  # noqa: RUF012
        identifying, slug = TrialId.identifying, TrialId.slug

    assert LaterId(*trials[0].id, 0).slug == trials[0].id.slug != LaterId(*trials[0].id, 1).slug
