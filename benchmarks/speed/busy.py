"""The share of the workers' time that the `quick` sweep spends inside jobs."""

from pathlib import Path

from benchmarks.speed.common import Measurement, fresh_folder, job_seconds, planned
from benchmarks.speed.release import timed_sweep
from uqsweep.orchestrator import api
from uqsweep.orchestrator.scheduling.resources import Capacity, this_machine


def measure(data: Path) -> Measurement:
    """Workers are charged for the whole command: start-up, the last straggler and the report."""
    (side, seconds), capacity = timed_sweep(data, "quick"), Capacity((this_machine(),))
    run, inside = side.folder, job_seconds(side.folder)
    fit = planned(data, fresh_folder("busy"), methods="sgd").trials[0].fit
    workers = capacity.slots(capacity.request_for(fit))
    rows = api.results(run).query("variant == 'base' and task != 'ood'")
    unshared = rows.drop_duplicates(["task", "method", "arch"])[["fit_seconds", "predict_seconds"]]
    details = {
        "workers": workers,
        "command_seconds": seconds,
        "job_seconds": inside,
        "job_seconds_if_no_parent_were_shared": unshared.to_numpy().sum(),
        "repeat_seconds": side.seconds(),
    }
    return Measurement(inside / (workers * seconds), details)
