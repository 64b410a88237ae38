"""The study's 22 methods as independent Ray Tune trials, against a sweep of the same trials.

Both sides run our jobs with the same seeds, so they differ only in sharing and in processes.
"""

import pickle
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune

from benchmarks.speed.common import (
    Measurement,
    fresh_folder,
    job_seconds,
    planned,
    sweep_seconds,
    timed,
)
from uqsweep.orchestrator import api
from uqsweep.orchestrator.planning.jobs import Job
from uqsweep.orchestrator.scheduling.embedded import embedded_ray
from uqsweep.orchestrator.scoring.metrics import log_losses
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.sweep.run import Sweep
from uqsweep.orchestrator.worker.execution import read_arrays, run_job
from uqsweep.orchestrator.worker.setup import WorkerConfig

# `quick` with its own epochs and draws, on fewer pixels and one training, to end in minutes.
SMALLER, FLAGS = "image_size=32", {"methods": "all", "tasks": "binary,ood"}


def one_trial(config: dict[str, Any], worker_config: WorkerConfig, work: dict[str, bytes]) -> None:
    """A Tune trial that runs all of one model's jobs, with a store that it shares with no other."""
    own_store = Path(worker_config.store_url, config["fit"], "store")
    runtime = replace(worker_config, store_url=str(own_store)).open(cpus=1)
    for job in pickle.loads(work[config["fit"]]):
        run_job(job, runtime)


def run_independently(sweep: Sweep, folder: Path) -> None:
    """One Tune trial serves a model's thresholds and `ood`."""
    jobs: dict[str, dict[str, Job]] = defaultdict(dict)
    for trial in sweep.trials:
        jobs[trial.fit.key] |= trial.jobs
    work = {key: pickle.dumps(list(needed.values())) for key, needed in jobs.items()}
    worker_config = replace(sweep.worker_config(), store_url=str(folder))
    with embedded_ray(gpus=0):
        results = tune.Tuner(
            tune.with_parameters(one_trial, worker_config=worker_config, work=work),
            param_space={"fit": tune.grid_search(list(work))},
            run_config=tune.RunConfig(storage_path=str(folder / "tune"), verbose=0),
        ).fit()
    if results.errors:
        raise results.errors[0]


def mean_test_nll(sweep: Sweep, folder: Path) -> float:
    """The mean test NLL of the independent binary trials, from their stores under `folder`."""
    values = []
    for trial in sweep.trials:
        if trial.task.name == "binary":
            job, store = trial.held_out, Store(str(folder / trial.fit.key / "store"))
            losses = log_losses(read_arrays(store, job.key)["probabilities"], job.images.labels)
            values.append(losses[(trial.held_out_table["split"] == "test").to_numpy()].mean())
    return float(np.mean(values))


def measure(data: Path) -> Measurement:
    """The independent trials' time as a multiple of the sweep's."""
    run, apart = fresh_folder("shared"), fresh_folder("independent")
    sweep = planned(data, run, SMALLER, **FLAGS)
    ours = sweep_seconds(data, run, SMALLER, **FLAGS)
    theirs = timed(run_independently, sweep, apart)[0]
    rows = api.results(run).query("variant == 'base' and task == 'binary'")
    details = {
        "ours": {"seconds": ours, "job_seconds": job_seconds(run), "mean_nll": rows["nll"].mean()},
        "independent": {
            "seconds": theirs,
            "job_seconds": sum(job_seconds(store.parent) for store in apart.glob("*/store")),
            "mean_nll": mean_test_nll(sweep, apart),
        },
    }
    return Measurement(theirs / ours, details)
