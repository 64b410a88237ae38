import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.running import COMMAND, results, sweep_arguments

CHECKOUT = Path(__file__).parents[3]
EXAMPLE = CHECKOUT / "examples" / "plugin"
CHECK = """from uqsweep.methods import check_method
from uqsweep_jitter import Jitter

check_method(Jitter())
"""


def test_the_documented_plugin_installs_passes_the_checks_and_is_swept(pictures, tmp_path):
    page = (CHECKOUT / "docs" / "plugins.md").read_text()
    for shown in (
        CHECK,
        *((EXAMPLE / f).read_text() for f in ("uqsweep_jitter.py", "pyproject.toml")),
    ):
        assert shown in page
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run(
        [*pip, "--target", tmp_path / "site", shutil.copytree(EXAMPLE, tmp_path / "source")],
        check=True,
    )
    installed = {
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        "cwd": tmp_path,
        "check": True,
    }
    subprocess.run([sys.executable, "-c", CHECK], **installed)
    subprocess.run(
        [*COMMAND, *sweep_arguments(pictures, "run", "--methods", "jitter")], **installed
    )
    row = results(tmp_path / "run").iloc[0]
    assert (row["method"], row["status"], row["draws"], row["collapsed"]) == (
        "jitter",
        "ok",
        10,
        False,
    )
