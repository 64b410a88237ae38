"""The command as users run it: in a process of its own, with a Ray of its own."""

import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pandas as pd
import psutil
import pytest
from support.pictures import write_class_folders
from support.running import COMMAND, record_times, results, sweep_arguments, wait_until


def survivors(mark):
    """Ray renames its workers, which wipes their environment, so look at their folder."""
    return [p for p in psutil.process_iter(["cwd", "name"]) if p.info["cwd"] == str(mark)]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_sweep_stays_on_loopback_leaks_no_name_and_leaves_no_process(tmp_path):
    canary = uuid.uuid4().hex
    data = write_class_folders(tmp_path / canary, [f"{canary}-{c}" for c in "ab"], 10, stem=canary)
    environment = {k: v for k, v in os.environ.items() if k not in ("WANDB_MODE", "WANDB_BASE_URL")}
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmmsg", "-o", trace]
    # With no --out, the run folder's own name holds the canary too.
    arguments = ["sweep", "--methods", "sgd", "--preset", "smoke", "--data", data]
    # `-D` lets this wait for the sweep alone, where strace would wait for its leftovers too.
    subprocess.run(
        [*strace, "-D", *COMMAND, *arguments],
        env=environment,
        cwd=tmp_path,
        check=True,
        stdin=subprocess.DEVNULL,
    )

    assert [p for p in survivors(tmp_path) if p.info["name"] != "strace"] == []
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    recorded = [
        f for f in (tmp_path / "runs" / f"{canary}-smoke" / "wandb").rglob("*") if f.is_file()
    ]
    assert any(b"accuracy@0.9" in file.read_bytes() for file in recorded if file.suffix == ".wandb")
    for secret in (canary, str(tmp_path), sys.prefix):
        assert [file for file in recorded if secret.encode() in file.read_bytes()] == []


def test_ctrl_c_stops_cleanly_and_the_same_command_resumes(pictures, tmp_path):
    run = tmp_path / "run"
    arguments = ["--methods", "sgd", "--seeds", "8", "--set", "sgd.epochs=30"]
    command = [*COMMAND, *sweep_arguments(pictures, run, *arguments)]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        start_new_session=True,
        # A shell has its background jobs ignore Ctrl-C, and pytest may be one.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        wait_until(lambda: record_times(run) or process.poll() is not None)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 130
    assert "Repeat the command to resume" in output
    assert "Traceback" not in output
    assert survivors(tmp_path) == []
    before = record_times(run)
    assert len(before) < 16

    subprocess.run(command, cwd=tmp_path, check=True)
    assert before.items() < record_times(run).items()
    assert results(run)["status"].tolist() == ["ok"] * 16


@pytest.mark.slow
def test_a_wheel_runs_beside_the_users_own_data_and_methods(pictures, tmp_path):
    source = tmp_path / "source"
    checkout = Path(__file__).parents[3]
    for folder in ("data", "methods", "orchestrator"):
        shutil.copytree(checkout / folder, source / folder)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(checkout / file, source)
    site, home = tmp_path / "site", tmp_path / "home"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--quiet", "--target", site, source], check=True)
    (home / "methods").mkdir(parents=True)
    for file in ("data.py", "methods/__init__.py", "orchestrator.py"):
        (home / file).write_text("raise SystemExit('the user\\'s own file was imported')")
    (home / "where.py").write_text(
        f"import uqsweep.methods\nassert uqsweep.methods.__file__.startswith({str(site)!r})"
    )
    arguments = sweep_arguments(pictures, "run", "--methods", "lr", "--plugin", "where.py")
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [site / "bin" / "orchestrate", *arguments], cwd=home, env=environment, check=True
    )
    assert pd.read_csv(home / "run" / "results.csv")["status"].tolist() == ["ok"] * 4
    assert (home / "run" / "report.html").exists()
