import contextlib
import io
import signal
import sys
import time
from dataclasses import dataclass
from unittest import mock

import pandas as pd

from uqsweep.orchestrator import cli

COMMAND = [sys.executable, "-m", "uqsweep.orchestrator"]


@dataclass
class Outcome:
    code: int
    output: str


def orchestrate(*arguments):
    """Run the command line in this process, on the shared Ray if the test asked for it."""
    output = io.StringIO()
    handler = signal.getsignal(signal.SIGTERM)
    with (
        mock.patch.object(sys, "argv", ["orchestrate", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            cli.main()
        except SystemExit as exit:
            return Outcome(exit.code or 0, output.getvalue())
        finally:
            signal.signal(signal.SIGTERM, handler)


def sweep_arguments(data, out, *arguments):
    return ["sweep", "--preset", "smoke", *map(str, ["--data", data, "--out", out, *arguments])]


def sweep(data, out, *arguments):
    return orchestrate(*sweep_arguments(data, out, *arguments))


def results(run):
    return pd.read_csv(run / "results.csv")


def record_times(run):
    """When each finished job was committed."""
    return {
        f.parent.name: f.stat().st_mtime_ns for f in run.glob("store/records/[!.]*/record.json")
    }


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value
