"""The user's three steps, with a real `ray up` on two SSH hosts."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import logical_gpus_file
from support.lab import LAPTOP, lab
from support.running import results, wait_until
from support.wandb_server import API_KEY, WandbServer

from uqsweep.data.cache import cache_folder

pytestmark = pytest.mark.cluster
CHECKOUT, BIN = Path(__file__).parents[4], Path(sys.executable).parent
HEAD, WORKER = "10.77.0.2", "10.77.0.3"


def write_checkout(folder, root):
    for name in ("data", "methods", "orchestrator"):
        shutil.copytree(CHECKOUT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "constraints.txt", "install.sh", ".python-version"):
        shutil.copy(CHECKOUT / name, folder)
    (folder / "data" / "mine").mkdir()
    for name in ("PRIVATE.txt", "data/PRIVATE.png", "data/mine/PRIVATE.png"):
        (folder / name).touch()
    text = (CHECKOUT / "examples" / "lab-cluster.yaml").read_text()
    blanks = {
        "WORKER_IPS": WORKER,
        "USER_NAME": "root",
        "KEY_FILE": root / "key",
        "SHARED_FOLDER": root / "shared",
    }
    for blank, value in blanks.items():
        text = text.replace(blank, str(value))
    config = yaml.safe_load(
        text.replace("$RAY_HEAD_IP", "@").replace("HEAD_IP", HEAD).replace("@", "$RAY_HEAD_IP")
    )
    # The hosts have no package index, so they use this environment. Only the worker has cores.
    config["setup_commands"] = [f"echo 'export PATH={BIN}:$PATH' > ~/.bashrc"]
    config["head_start_ray_commands"][-1] += " --num-cpus=0 --object-store-memory=100000000"
    config["worker_start_ray_commands"][-1] += " --num-gpus=1 --object-store-memory=100000000"
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))


def test_ray_up_sweep_watch_stop_resume_export_and_ray_down(pictures):
    with lab(HEAD, WORKER) as root:
        folder, server = root / "laptop", WandbServer(LAPTOP)
        (folder / "tmp").mkdir(parents=True)
        write_checkout(folder, root)
        variables = {
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "PATH": f"{BIN}:{os.environ['PATH']}",
        }
        laptop = {"cwd": folder, "env": os.environ | server.environment | variables, "text": True}
        laptop |= {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }

        def run(command, code=0):
            done = subprocess.run(shlex.split(command), timeout=600, **laptop)
            assert done.returncode == code, done.stdout
            return done.stdout

        run("ray up cluster.yaml --yes")
        wait_until(lambda: "/1.0 GPU" in run("ray exec cluster.yaml 'ray status'"), 45)
        # As if the X-rays had been downloaded to this folder.
        (cache_folder() / "covid-folder.txt").write_text(str(pictures))
        first_line = run("orchestrate sweep --methods nb --dry-run").splitlines()[0]
        assert (
            f"Running on the cluster of {folder}/cluster.yaml with the study preset" in first_line
        )

        sweep = f"orchestrate sweep --methods de,lr --preset smoke --seeds 8 --data {pictures}"
        sweep += f" --out run --set sgd.epochs=200 --plugin {logical_gpus_file}"
        assert "--cluster cluster.yaml to upload them" in run(sweep, code=2)
        sweep += " --cluster cluster.yaml"
        with subprocess.Popen(sweep.split(), **laptop) as following:
            wait_until(lambda: list(root.glob("shared/records/*")) or following.poll() is not None)
            assert following.poll() is None, following.stdout.read()
            following.kill()  # the laptop closes
        assert "Running on the cluster" in run("orchestrate status run")
        assert "Another sweep is writing" in run(f"{sweep} --thresholds 0.2", code=2)
        assert "Stopped" in run("orchestrate stop run")
        assert "Stopped before the end" in run("orchestrate status run")

        assert "Multiclass" in run(sweep)
        assert results(folder / "run")["status"].tolist() == ["ok"] * 48
        assert server.summaries[server.run_named("summary")]["trials_done"] == 24
        assert len(list((root / WORKER).glob(".cache/uqsweep/pixels-*.npy"))) == 1
        run("orchestrate export run --method de --out model")
        assert API_KEY not in run("ray exec cluster.yaml 'ray job list'")

        run("ray down cluster.yaml --yes")
        assert "Multiclass" in run("orchestrate report run")
        assert "40 images" in run(f"orchestrate predict model {pictures / 'ant'} --out new.csv")
        assert run("orchestrate sweep --methods nb --preset quick --dry-run").startswith(
            "Running on this machine"
        )
        files = [file for file in root.rglob("*") if file.is_file()]
        assert [file for file in files if API_KEY.encode() in file.read_bytes()] == []
        assert [f for f in files if "PRIVATE" in f.name and not f.is_relative_to(folder)] == []
        assert (root / WORKER / "uqsweep-source" / "data" / "splitting" / "split.py").exists()
