"""The real wandb client against a stand-in server."""

import json
import threading

import psutil
import pytest
from support import faulty_plugin_file
from support.pictures import write_class_folders
from support.planning import run_folder_without_ray
from support.running import results, sweep, wait_until
from support.wandb_server import API_KEY

from uqsweep.orchestrator.tracker import client, outbox


def epochs(server, name, metric="train_nll"):
    return [row["epoch"] for row in server.history[server.run_named(name)] if metric in row]


def test_each_trial_is_one_run_with_curves_and_thresholds_and_no_names(
    server, tmp_path, shared_ray
):
    classes = ["CANARY-a", "CANARY-b"]
    data = write_class_folders(tmp_path / "CANARY", classes, 10, stem="CANARY")
    run = tmp_path / "CANARY-run"
    arguments = ["--plugin", faulty_plugin_file, "--methods", "sgd,de,faulty"]
    assert sweep(data, run, *arguments, "--set", f"faulty.once={tmp_path / 'CANARY-x'}").code == 1

    assert len(server.runs) == 3 + 1
    assert len({run["groupName"] for run in server.runs.values()}) == 1
    assert epochs(server, "binary sgd small seed 0") == [1, 2, 3, 4, 5]
    assert epochs(server, "binary de small seed 0", "sgd-1/train_nll") == [1, 2, 3, 4, 5]
    sgd = server.run_named("binary sgd small seed 0")
    assert json.loads(server.runs[sgd]["config"])["settings"]["value"]["sgd"]["epochs"] == 5
    for row in results(run).query("method == 'sgd' and variant == 'base'").itertuples():
        assert server.summaries[sgd][f"accuracy@{row.threshold}"] == pytest.approx(row.accuracy)
    assert (
        server.summaries[server.run_named("binary faulty small seed 0")]["reason"] == "ValueError"
    )
    summary = server.summaries[server.run_named("summary")]
    assert (summary["trials_done"], summary["trials_failed"]) == (2, 1)
    assert any(b"Binary ranks" in content for content in server.files.values())
    assert any("progress" in row for row in server.history[server.run_named("summary")])

    everything = b"".join(server.received)
    assert b"CANARY" not in everything
    assert str(tmp_path).encode() not in everything
    assert not [f for f in run.rglob("*") if f.is_file() and API_KEY.encode() in f.read_bytes()]


def test_a_resumed_sweep_continues_the_same_runs(server, pictures, tmp_path):
    flags = {"tasks": "binary", "binary": "ant,bee"}
    run_folder_without_ray(pictures, tmp_path / "run", **flags)
    runs, requests = set(server.runs), len(server.received)
    run_folder_without_ray(pictures, tmp_path / "run", **flags)
    assert len(server.received) == requests

    run_folder_without_ray(pictures, tmp_path / "run", thresholds="0.6", **flags)
    assert set(server.runs) == runs
    assert epochs(server, "binary sgd small seed 0") == [1, 2, 3, 4, 5]
    summary = server.summaries[server.run_named("binary sgd small seed 0")]
    assert {"accuracy@0.5", "accuracy@0.6"} <= set(summary)
    steps = [row["_step"] for row in server.history[server.run_named("summary")]]
    assert steps == [0, 1]


@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_fails_no_trial_and_what_was_missed_is_sent_later(
    server, pictures, tmp_path, monkeypatch, status
):
    server.outage = status
    with monkeypatch.context() as patch:
        patch.setattr(client, "TIMEOUT_SECONDS", 2.0)
        run_folder_without_ray(pictures, tmp_path / "run")
    assert server.refused
    assert results(tmp_path / "run")["status"].tolist() == ["ok", "ok"]

    server.outage = None
    run_folder_without_ray(pictures, tmp_path / "run")
    assert epochs(server, "multiclass sgd small seed 0") == [1, 2, 3, 4, 5]
    assert "accuracy" in server.summaries[server.run_named("multiclass sgd small seed 0")]


def test_closing_ends_a_service_that_does_not_answer(server, tmp_path, monkeypatch):
    own = client.Client(tmp_path, "group")
    own.finish(own.open("run", "run", "trial", {}), failed=False)
    services = [c for c in psutil.Process().children() if c.name().startswith("wandb-core")]
    service = max(services, key=psutil.Process.create_time)
    service.suspend()
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.5)
    own.close()
    assert not service.is_running()


def test_trials_go_on_through_an_outage_and_are_sent_when_it_ends(
    server, pictures, tmp_path, monkeypatch, shared_ray
):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 2.0)
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0.2)
    server.outage, run = 503, tmp_path / "run"

    def recover_once_a_trial_has_finished():
        wait_until(lambda: server.refused and list(run.glob("predictions/*.parquet")))
        monkeypatch.setattr(client, "TIMEOUT_SECONDS", 60.0)
        server.outage = None

    recovery = threading.Thread(target=recover_once_a_trial_has_finished)
    recovery.start()
    outcome = sweep(pictures, run, "--methods", "sgd", "--seeds", "2")
    recovery.join()
    assert outcome.code == 0
    for seed in (0, 1):
        assert epochs(server, f"multiclass sgd small seed {seed}") == [1, 2, 3, 4, 5]
