"""The receipt by which a finished sweep is recognised without planning it."""

import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from support.pictures import picture, save, write_class_folders
from support.running import sweep, sweep_arguments
from support.without_ray import without_ray

from uqsweep.data.audit import findings
from uqsweep.orchestrator.config.settings import resolve_settings
from uqsweep.orchestrator.sweep import finished

ARGUMENTS = "--methods", "nb", "--archs", "pixels", "--tasks", "multiclass"


@pytest.fixture
def root(tmp_path, monkeypatch):
    write_class_folders(tmp_path / "data", count=20)
    monkeypatch.setattr(finished, "write_report_if_stale", mock.Mock())
    monkeypatch.setattr(findings, "floors", mock.Mock(return_value=[]))  # they take seconds
    finish(tmp_path)
    return tmp_path


def finish(root, *more):
    with without_ray(), mock.patch("uqsweep.orchestrator.cli.app._print_report"):
        return sweep(root / "data", root / "run", *ARGUMENTS, "--store", root / "store", *more)


def is_recognised(root, **more):
    flags = {"data": str(root / "data"), "store": str(root / "store"), "preset": "smoke"}
    flags |= {"methods": "nb", "archs": "pixels", "tasks": "multiclass"}
    return finished.repeated(root / "run", resolve_settings(flags | more))


def flip_a_bit(file):
    """Its size and its time of writing stay the same."""
    before, content = file.stat(), bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_it_holds_only_for_the_same_command_code_and_data(root):
    assert is_recognised(root)
    assert not is_recognised(root, seeds=2)
    with mock.patch.object(finished, "source_stamp", return_value="another release"):
        assert not is_recognised(root)
    with mock.patch.dict(os.environ, WANDB_MODE="offline"):
        assert not is_recognised(root)
    assert is_recognised(root)
    save(picture(999), next((root / "data").rglob("*.png")))
    assert not is_recognised(root)


def test_any_change_to_the_run_or_its_store_voids_it(root):
    changes = [
        lambda: flip_a_bit(next(root.glob("store/files/*/*"))),
        lambda: flip_a_bit(next(root.glob("run/predictions/*"))),
        lambda: shutil.rmtree(root / "run/predictions"),
        lambda: flip_a_bit(root / "run/.finished"),
    ]
    for change in changes:
        assert is_recognised(root)
        change()
        assert not is_recognised(root)
        assert finish(root).code == 0


def test_a_sweep_with_a_plugin_leaves_none(root):
    (plugin := root / "plugin.py").write_text("")
    assert finish(root, "--plugin", plugin).code == 0
    assert not is_recognised(root, plugins=[str(plugin)])
    assert not is_recognised(root)


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
def test_a_repeated_command_prints_the_results_without_importing_torch(pictures, tmp_path):
    first = sweep(pictures, tmp_path / "run", *ARGUMENTS)
    command = [sys.executable, "-X", "importtime", "-m", "uqsweep.orchestrator"]
    command += sweep_arguments(pictures, tmp_path / "run", *ARGUMENTS)
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "0 jobs are left to run" in again.stdout
    assert again.stdout[-500:] == first.output[-500:]
    assert " torch\n" not in again.stderr
