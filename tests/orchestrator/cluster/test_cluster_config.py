import json
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from support.planning import plan
from support.running import orchestrate, sweep

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.cluster.discovery import launched_cluster
from uqsweep.orchestrator.cluster.heads import LauncherHead
from uqsweep.orchestrator.cluster.staging import stage
from uqsweep.orchestrator.scheduling import capacity
from uqsweep.orchestrator.scheduling.resources import Capacity, Node, Request
from uqsweep.orchestrator.sweep.run import Sweep

CHECKOUT = Path(__file__).parents[3]


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/lab-cluster.yaml"])
def test_cluster_configs_are_valid_pinned_and_private(name):
    config = prepare_config(yaml.safe_load((CHECKOUT / name).read_text()))
    validate_config(config)
    installing = {"./install.sh", "./constraints.txt", "./.python-version"}
    assert installing <= set(config["file_mounts"].values())
    for commands in (config["head_setup_commands"], config["worker_setup_commands"]):
        assert "uqsweep-source/install.sh" in " ".join(commands)
        assert "pip install" not in " ".join(commands)
        assert "ray-wheels" not in " ".join(commands)
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all((CHECKOUT / source).exists() for source in config["file_mounts"].values())
    for package in CHECKOUT.glob("data/*/__init__.py"):
        assert f"./data/{package.parent.name}" in config["file_mounts"].values()


def test_a_cluster_at_zero_workers_is_planned_for_the_gpus_it_can_start(shared_ray, monkeypatch):
    monkeypatch.setattr(capacity, "_LAUNCHER_CONFIG", str(CHECKOUT / "cluster.yaml"))
    found = capacity.cluster_capacity(attached=True)
    assert (found.gpus, found.slots(Request(1, 1.0))) == (8, 8)
    assert capacity.cluster_capacity(attached=False).gpus == 0


def test_a_request_that_no_node_can_meet_is_an_error():
    with pytest.raises(InputError, match="No node has 1 CPUs and 1 GPUs"):
        Capacity((Node(4, 0, 1e10), Node(0, 1, 1e10))).require([Request(1), Request(1, 1.0)])


@pytest.fixture
def folder_with_config(tmp_path, monkeypatch):
    (tmp_path / "cluster.yaml").write_bytes((CHECKOUT / "cluster.yaml").read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_without_traces_of_ray_up_nothing_is_asked(folder_with_config, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: pytest.fail("asked the cloud"))
    other = {"config": {"cluster_name": "other", "provider": {"type": "aws"}}}
    (folder_with_config / "ray-config-0").write_text(json.dumps(other))
    assert launched_cluster(folder_with_config) is None


def test_own_images_need_consent_to_go_to_a_launched_cluster(
    folder_with_config, pictures, monkeypatch
):
    (folder_with_config / ".ssh").mkdir()
    (folder_with_config / ".ssh" / "uqsweep-us-west-2.pem").touch()
    monkeypatch.setattr(LauncherHead, "is_up", lambda head: True)
    refused = sweep(pictures, "run", "--all", "--dry-run")
    assert (
        refused.code,
        "--cluster cluster.yaml to upload them, or --local" in refused.output,
    ) == (2, True)
    assert sweep(pictures, "run", "--all", "--dry-run", "--local").output.startswith(
        "Running on this machine"
    )
    assert sweep("digits", "run", "--all", "--dry-run").output.startswith(
        "Running on the cluster of"
    )


def test_only_the_package_and_the_request_are_staged(pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("secret-notes.txt").touch()
    settings = plan(pictures, tmp_path / "run").planner.settings
    stage(tmp_path / "staged", settings, None, tmp_path / "run", {"WANDB_API_KEY": "key"})
    files = {f.relative_to("staged").as_posix() for f in Path("staged").rglob("*") if f.is_file()}
    assert {f for f in files if not f.startswith("code/uqsweep/")} == {
        "request/settings.json",
        "request/wandb.json",
    }
    assert "code/uqsweep/orchestrator/report/templates/report.html.jinja" in files
    assert os.stat("staged/request/wandb.json").st_mode & 0o777 == 0o600  # noqa: PTH116


@pytest.mark.parametrize(
    ("data", "gpus", "preset"),
    [("covid", 8, "study"), ("covid", 0, "transfer"), ("digits", 8, "transfer")],
)
def test_only_the_x_rays_on_a_gpu_cluster_default_to_the_study(
    folder_with_config, monkeypatch, data, gpus, preset
):
    monkeypatch.setattr(LauncherHead, "call", lambda head, operation: gpus)
    monkeypatch.setattr(Sweep, "plan", mock.Mock())
    arguments = ["--all", "--data", data, "--cluster", "cluster.yaml", "--dry-run"]
    assert f"with the {preset} preset" in orchestrate("sweep", *arguments).output
