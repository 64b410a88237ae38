"""How the `study` preset saves work, and that runs from before it did go on as they were."""

import subprocess

import pandas as pd
import pytest
import yaml
from support.planning import plan
from support.releases import release_environment
from support.running import COMMAND, orchestrate, record_times, results

from uqsweep.orchestrator.search.priors import pending_priors
from uqsweep.orchestrator.search.space import next_stage, pending_searches, tasks_served

SMALL = ("archs=small", "image_size=16", "binary=ant,bee")


def test_networks_are_searched_briefly_and_on_the_binary_task(pictures, tmp_path):
    planned = plan(pictures, tmp_path, *SMALL, preset="study", methods="sghmc,lr", seeds=1)
    pending, stages = pending_searches(planned.planner, planned.tasks), []
    while stage := next_stage(planned.planner, pending):
        stages.append({search.id: search for search in stage})
        pending = {key: task for key, task in pending.items() if key not in stages[-1]}
    first, second = ({key for key in stage if key.arch == "small"} for stage in stages)
    assert first == {("binary", "small", "sgd")}
    assert second == {
        ("binary", "small", "sghmc"),
        *((task, "small", "lr") for task in ("binary", "multiclass")),
    }
    chain = stages[1]["binary", "small", "sghmc"]
    assert tasks_served(planned.planner, planned.tasks, chain.id) == ["binary", "multiclass"]
    assert (chain.start.instance.epochs, chain.earliest_stop) == (8, 5)
    assert chain.start.parents[0].settings["epochs"] == 20  # the whole network, which trials reuse


def test_bbb_is_searched_at_its_whole_length(pictures, tmp_path):
    fixed = "sgd.lr=0.03", "sgd.weight_decay=0.001"  # so that it waits for no other search
    planned = plan(pictures, tmp_path, *SMALL, *fixed, preset="study", methods="bbb", seeds=1)
    (search,) = next_stage(planned.planner, pending_searches(planned.planner, planned.tasks))
    assert search.start.settings == planned.trials[0].fit.settings


def test_corruptions_meet_the_first_seed_and_a_fixed_prior_is_left_alone(pictures, tmp_path):
    fixed = "dl.prior_precision=0"
    planned = plan(pictures, tmp_path, *SMALL, fixed, preset="study", methods="kfl,dl", seeds=2)
    assert {t.id.seed for t in planned.trials if t.id.test_set != "test"} == {0}
    assert {t.id.seed for t in planned.trials} == {0, 1}
    assert {key.method for key in pending_priors(planned.planner, planned.tasks)} == {"kfl"}


def study(pictures, run, *arguments):
    settings = [f"--set={setting}" for setting in SMALL]
    common = ["sweep", "--local", "--preset=study", f"--data={pictures}", f"--out={run}"]
    return [*common, *settings, "--seeds=2", *arguments]


@pytest.mark.slow
def test_a_small_study_shares_its_choices_and_repeats_without_work(pictures, tmp_path, shared_ray):
    command = study(pictures, run := tmp_path / "run", "--methods=kfl", "--search=2")
    command += ["--set=sgd.epochs=2", "--set=kfl.samples=2", "--tasks=multiclass,binary"]
    outcome = orchestrate(*command)
    assert outcome.code == 0, outcome.output
    tuned = yaml.safe_load((run / "chosen.yaml").read_text())["tuned"]
    assert tuned["binary"]["small"]["sgd"] == tuned["multiclass"]["small"]["sgd"]
    assert set(pd.read_csv(run / "searches.csv")["task"]) == {"binary"}
    rows = results(run).query("task == 'multiclass'")
    assert set(rows["seed"]) == {0, 1}
    prior = tuned["multiclass"]["small"]["kfl"]["prior_precision"]
    assert rows["prior_precision"].to_numpy() == pytest.approx(prior)
    assert len(list(run.glob("store/files/*/*curvature.safetensors"))) == 2  # one seed's
    times = record_times(run)
    for again in (command, ["sweep", "--config", run / "config.yaml", "--out", run]):
        assert " 0 jobs are left" in orchestrate(*again).output
    assert record_times(run) == times
    assert "search_budget was 0.3" in orchestrate(*command, "--set=search_budget=1").output


@pytest.mark.slow
def test_an_earlier_releases_study_keeps_its_recipe_and_weights(pictures, tmp_path, shared_ray):
    run = tmp_path / "run"
    command = study(pictures, run, "--tasks=binary", "--search=0", "--methods=swag")
    subprocess.run([*COMMAND, *command], env=release_environment("0.3.0", tmp_path), check=True)
    before = results(run)
    for _ in range(2):  # the first writes today's config.yaml
        outcome = orchestrate(*command)
        assert outcome.code == 0, outcome.output
        assert " 0 jobs are left" in outcome.output
    pd.testing.assert_series_equal(results(run)["nll"], before["nll"])
    assert (
        orchestrate("export", run, "--seed=1", "--method=swag", "--out", tmp_path / "m").code == 0
    )
    added = plan(pictures, run, *SMALL, preset="study", methods="bbb", search=0).trials[0].fit
    assert (added.settings["epochs"], added.parents[0].settings["epochs"]) == (20, 30)
