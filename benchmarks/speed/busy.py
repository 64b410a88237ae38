"""The share of the workers' time that the `quick` sweep spends inside jobs."""

from pathlib import Path

from benchmarks.speed.common import Measurement, fresh_folder, job_seconds, planned, sweep_seconds
from uqsweep.orchestrator import api
from uqsweep.orchestrator.scheduling.resources import Capacity, this_machine


def measure(data: Path) -> Measurement:
    """Workers are charged for the whole command: start-up, the last straggler and the report."""
    run, capacity = fresh_folder("quick"), Capacity((this_machine(),))
    workers = capacity.slots(capacity.request_for(planned(data, run, methods="sgd").trials[0].fit))
    seconds, inside = sweep_seconds(data, run, methods="all"), job_seconds(run)
    rows = api.results(run).query("variant == 'base' and task != 'ood'")
    unshared = rows.drop_duplicates(["task", "method", "arch"])[["fit_seconds", "predict_seconds"]]
    details = {
        "workers": workers,
        "command_seconds": seconds,
        "job_seconds": inside,
        "job_seconds_if_no_parent_were_shared": unshared.to_numpy().sum(),
        "repeat_seconds": sweep_seconds(data, run, methods="all"),
    }
    return Measurement(inside / (workers * seconds), details)
