import torch

from uqsweep.orchestrator.config.settings import resolve_settings
from uqsweep.orchestrator.planning.jobs import with_ancestors
from uqsweep.orchestrator.sweep.run import Sweep
from uqsweep.orchestrator.worker.execution import Workbench, run_job
from uqsweep.orchestrator.worker.pixels import Pixels


def plan(data, out, *assignments, **flags):
    flags = {"data": str(data), "preset": "smoke", "methods": "sgd"} | flags
    return Sweep.plan(resolve_settings(flags, assignments), out)


def bench_for(sweep, **options):
    pixels = Pixels(sweep.workspace().pixels, sweep.store)
    return Workbench(sweep.store, pixels, torch.device("cpu"), **options)


def jobs_of(sweep):
    return with_ancestors(*(job for trial in sweep.trials for job in trial.predictions))


def run_without_ray(sweep):
    bench = bench_for(sweep)
    for job in jobs_of(sweep).values():
        run_job(job, bench)
    return sweep


def run_folder_without_ray(data, out, *assignments, **flags):
    """A finished run folder, quickly: with every job in the store, the sweep only collects."""
    sweep = plan(data, out, *assignments, **{"store": f"{out}-store"} | flags)
    assert run_without_ray(sweep).execute()
    return sweep
