"""Defaults that depend on the architecture or on another setting."""

import pytest
import yaml
from support.planning import plan, run_folder_without_ray
from support.running import sweep

from uqsweep.methods import register_architecture
from uqsweep.methods.networks import architectures
from uqsweep.orchestrator.config.settings import resolve_settings
from uqsweep.orchestrator.sweep.run import Sweep


@pytest.fixture
def define(monkeypatch):
    """Registers `tiny`, as a release with these defaults for sgd would."""
    monkeypatch.setattr(architectures, "_ARCHITECTURES", dict(architectures._ARCHITECTURES))

    def tiny(**defaults):
        architectures._ARCHITECTURES.pop("tiny", None)
        build = architectures.architecture("small").build
        register_architecture("tiny", defaults={"sgd": defaults} if defaults else {})(build)

    return tiny


def recipes(planned):
    settings = {(t.id.arch, t.id.variant): t.fit.settings for t in planned.trials}
    return {key: (s["optimizer"], s["lr"], s["weight_decay"]) for key, s in settings.items()}


def test_each_architecture_brings_its_defaults_and_set_values_beat_them(pictures, tmp_path):
    assert recipes(plan(pictures, tmp_path, archs="small,resnet50")) == {
        ("small", "base"): ("sgd", 0.03, 5e-4),
        ("resnet50", "base"): ("adamw", 1e-3, 0.05),
    }
    assert recipes(plan(pictures, tmp_path, "sgd.lr=0.002", archs="resnet50")) == {
        ("resnet50", "base"): ("adamw", 0.002, 0.05)
    }


def test_each_optimizer_gets_a_rate_that_suits_it_and_a_search_moves_with_it(pictures, tmp_path):
    planned = plan(pictures, tmp_path, "sgd.optimizer=sgd,adamw", archs="small,resnet50")
    assert recipes(planned) == {
        (arch, f"optimizer={recipe[0]}"): recipe
        for arch in ("small", "resnet50")
        for recipe in (("sgd", 0.03, 5e-4), ("adamw", 1e-3, 0.05))
    }
    sources = plan(pictures, tmp_path, archs="small,resnet50").planner.sources
    assert sources.search_ranges("sgd", "small")["lr"][:2] == (0.003, 0.3)
    assert sources.search_ranges("sgd", "resnet50")["lr"][:2] == pytest.approx((1e-4, 1e-2))


def test_a_run_with_several_recipes_resumes_and_its_config_repeats_it(pictures, tmp_path, define):
    define(optimizer="adamw", lr=0.002)
    run, given = tmp_path / "run", ("sgd.optimizer=adamw,sgd", "sgd.epochs=1")
    first = run_folder_without_ray(pictures, run, *given, archs="tiny,small")
    run_folder_without_ray(pictures, run, *given, archs="tiny,small", seeds=2)
    again = Sweep.plan(resolve_settings({"seeds": 1}, [], run / "config.yaml"), tmp_path / "new")
    assert [t.fit.key for t in again.trials] == [t.fit.key for t in first.trials]


def test_a_run_keeps_the_defaults_that_it_began_with(pictures, tmp_path, define):
    define()
    run = run_folder_without_ray(pictures, tmp_path / "run", archs="tiny").run.path
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["arch_defaults"]  # as format 1 wrote it
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"pretrained": False}))
    old = {("tiny", "base"): ("sgd", 0.03, 5e-4)}

    define(optimizer="adamw", lr=0.002)
    assert recipes(plan(pictures, tmp_path / "new", archs="tiny")) != old
    repeated = Sweep.plan(resolve_settings({}, [], run / "config.yaml"), tmp_path / "new")
    assert recipes(repeated) == old
    assert recipes(run_folder_without_ray(pictures, run, archs="tiny", seeds=2)) == old


def test_a_setting_of_one_architecture_is_never_mixed(pictures, tmp_path, define):
    define(lr=0.002)
    run_folder_without_ray(pictures, tmp_path / "run", archs="tiny")
    changed = ["--methods", "mcd", "--archs", "tiny", "--set", "sgd.lr=0.1"]
    outcome = sweep(pictures, tmp_path / "run", *changed)
    assert (outcome.code, "sgd.lr on tiny was 0.002, and is now 0.1" in outcome.output) == (2, True)
