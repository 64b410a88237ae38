"""constraints.txt, and which Python and torch install.sh asks for."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[1]
VERSION = (CHECKOUT / ".python-version").read_text().strip()
CPU_BUILDS = "https://download.pytorch.org/whl/cpu"


def test_every_dependency_is_pinned_within_its_bounds():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()[1:]
    pins = {canonicalize_name(name): pin for name, pin in (line.split("==") for line in lines)}
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for need in map(Requirement, project["dependencies"] + extras["aws"] + extras["dev"]):
        assert pins[canonicalize_name(need.name)] in need.specifier, "run `make constraints`"
    assert [name for name in pins if name.startswith("nvidia") or "+" in pins[name]] == []


def install(
    folder, system="Linux", gpu=False, pip_config="", failing="nothing", venv="", **variables
):
    """The exit status of install.sh, and its calls to a pip that only writes them down."""
    programs = {
        f"python{VERSION}": f"echo {VERSION}",
        "older": "echo 3.11",
        "python": "",
        "uname": f"echo {system}",
        "nvidia-smi": f"exit {int(not gpu)}",
        "pip": f'[ "$1" = config ] && echo "{pip_config}" && exit\n'
        f'echo "$*" >> {folder}/calls\ncase "$*" in *{failing}*) exit 1;; esac',
    }
    (folder / "bin").mkdir()
    (folder / "calls").touch()
    for name, text in programs.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / "bin" / name).chmod(0o755)
    for name in ("dirname", "grep"):
        (folder / "bin" / name).symlink_to(shutil.which(name))
    command = ["/bin/sh", CHECKOUT / "install.sh", venv or folder, "PROJECT"]
    done = subprocess.run(command, env={"PATH": str(folder / "bin")} | variables)
    return done.returncode, (folder / "calls").read_text().splitlines()


@pytest.mark.parametrize(
    ("machine", "index"),
    [
        ({}, CPU_BUILDS),
        ({"failing": "index-url"}, CPU_BUILDS),
        ({"gpu": True}, None),
        ({"system": "Darwin"}, None),
        ({"pip_config": "global.index-url='file:///mirror'"}, None),
        ({"TORCH_INDEX": "default"}, None),
        ({"TORCH_INDEX": "file:///builds", "gpu": True}, "file:///builds"),
    ],
)
def test_torch_comes_without_cuda_only_on_linux_without_a_gpu(tmp_path, machine, index):
    code, calls = install(tmp_path, **machine)
    assert code == 0
    assert all(f"--constraint {CHECKOUT}/constraints.txt " in call for call in calls)
    assert calls[-1].endswith("constraints.txt PROJECT")
    sources = [call.partition("--index-url ")[2] for call in calls[:-1]]
    assert sources == ([f"{index} torch torchvision"] if index else [])


@pytest.mark.parametrize("failing", ["index-url", "PROJECT"])
def test_a_failed_install_fails(tmp_path, failing):
    assert install(tmp_path, failing=failing, TORCH_INDEX="file:///builds")[0] == 1


@pytest.mark.parametrize("python", ["older", "missing"])
def test_another_python_is_refused_before_anything_is_installed(tmp_path, capfd, python):
    assert install(tmp_path, PYTHON=python) == (1, [])
    assert capfd.readouterr().err.startswith(f"uqsweep needs Python {VERSION}, and `{python}`")


def test_an_environment_of_another_python_is_left_alone(tmp_path, capfd):
    (venv := tmp_path / "venv").mkdir()
    (venv / "pyvenv.cfg").touch()
    assert install(tmp_path, venv=venv) == (1, [])
    assert "Delete it, and install again" in capfd.readouterr().err
    assert [file.name for file in venv.iterdir()] == ["pyvenv.cfg"]


def test_an_environment_of_the_same_python_is_installed_into(tmp_path):
    (tmp_path / "pyvenv.cfg").touch()
    assert install(tmp_path)[0] == 0
