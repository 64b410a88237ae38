"""The time that a sweep is said to take."""

from unittest import mock

import pytest
import torch
from support.hub import CNN, VIT
from support.planning import jobs_of, plan
from support.running import sweep

from uqsweep.orchestrator.planning.jobs import FitJob
from uqsweep.orchestrator.scheduling import probing
from uqsweep.orchestrator.scheduling.costs import Costs, Rates, load_of, network_of
from uqsweep.orchestrator.scheduling.resources import Capacity, Node
from uqsweep.orchestrator.sweep import forecast
from uqsweep.orchestrator.sweep.progress import Meter

RATES = Rates(forward=0.01, step=0.5, image=0.1)
CORES = Capacity((Node(2, 0, 1e11),))


@pytest.fixture(autouse=True)
def _forecasting(monkeypatch, tmp_path):
    monkeypatch.delenv("UQSWEEP_FORECAST")
    monkeypatch.setattr(forecast, "_machine", lambda: str(tmp_path))  # no rates are known for it


def said(planned, capacity, capsys):
    found = planned.describe()
    found.start(capacity)
    for network in list(found.probes):
        found.answered(network, RATES)
    return capsys.readouterr().out.splitlines()[-1]


def test_a_dry_run_probes_once_and_leaves_no_trace(pictures, tmp_path):
    random_state, threads = torch.get_rng_state(), torch.get_num_threads()
    with mock.patch.object(forecast, "measured", wraps=probing.measured) as probes:
        first, second = (
            sweep(pictures, tmp_path / "run", "--methods", "sgd,lr", "--dry-run") for _ in range(2)
        )
    assert "It should take about" in first.output
    assert second.output == first.output
    assert probes.call_count == 1  # the tasks' networks differ only in their outputs
    assert not (tmp_path / "run").exists()
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.get_num_threads() == threads


def test_a_failed_probe_stops_nothing_and_is_not_kept(pictures, tmp_path):
    arguments = pictures, tmp_path / "run", "--methods", "sgd", "--dry-run"
    with mock.patch.object(probing, "run_fit", side_effect=RuntimeError):
        failed = sweep(*arguments)
    assert failed.code == 0
    assert "The time is not known" in failed.output
    assert "It should take about" in sweep(*arguments).output


def test_a_fit_costs_its_steps_and_a_chain_of_fits_cannot_be_shared(pictures, tmp_path):
    settings = "sgd.epochs=3", "sgd.batch_size=10"
    jobs = jobs_of(plan(pictures, tmp_path / "run", *settings, tasks="multiclass"))
    fit = next(job for job in jobs.values() if isinstance(job, FitJob))
    costs, images = Costs({network_of(fit): RATES}), len(fit.train.rows)
    epoch = -(-images // 10) * 0.5 + images * 0.1 + len(fit.validation.rows) * 0.01
    assert costs.seconds(fit) == pytest.approx(3 * epoch, abs=0.1)
    load = load_of(jobs, costs, CORES, [])
    assert load.cores / 2 < costs.seconds(fit) < load.wall(CORES) < load.cores

    meter = Meter(jobs, Costs())
    meter.finished(fit)
    meter.weigh(costs)
    assert meter.status({}).fraction == pytest.approx(costs.seconds(fit) / load.cores)


def test_a_cluster_is_probed_each_time_and_its_gpu_hours_count_searches(pictures, tmp_path, capsys):
    cluster = Capacity((Node(4, 1, 1e11, count=2),), attached=True)
    hours = []
    for search in (0, 8):
        planned = plan(pictures, tmp_path / "run", "sgd.epochs=500", search=search)
        line = said(planned, cluster, capsys)
        assert "once the cluster has its 2 GPUs" in line
        hours.append(float(line.split()[-2]))
    assert 0 < 5 * hours[0] < hours[1]
    (found := planned.describe()).start(cluster)
    assert found.probes


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray", "hub")
@pytest.mark.parametrize("more", [(), ("--search=2", "--seeds=2", "--set=keep_seeds=1")])
def test_workers_probe_every_kind_of_network(pictures, tmp_path, more):
    archs = "small" if more else f"small,{VIT}@frozen,{CNN}@finetuned"
    arguments = (
        "--methods",
        "sgd",
        "--archs",
        archs,
        "--image-size",
        "32",
        "--tasks",
        "multiclass",
        *more,
    )
    outcome = sweep(pictures, tmp_path / "run", *arguments)
    assert outcome.code == 0
    assert outcome.output.count("It should take about") == 1
