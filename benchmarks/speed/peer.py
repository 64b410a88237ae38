"""Five methods in torch-uncertainty and in a sweep, with one network, recipe, epochs and draws.

Each side is a new process, timed from start to exit with its imports. The peer starts from ready
tensors, and scores test images. The sweep also starts Ray, scores validation and calibration
images, and writes its report.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.speed.common import (
    Measurement,
    fresh_folder,
    job_seconds,
    nll_by_method,
    planned,
    sweep_side,
)
from benchmarks.speed.invocation import INVOCATION
from benchmarks.speed.loop import as_tensor, bfloat16_speedup
from benchmarks.speed.peer_program import INPUT_FILE, OUTPUT_FILE
from benchmarks.speed.sides import Side, interleaved, nll_condition
from uqsweep.methods.networks.network import Network
from uqsweep.methods.training.prior import shared_precision
from uqsweep.methods.training.tempering import tempering
from uqsweep.methods.training.weights import _MOST_BATCH_NORM_IMAGES
from uqsweep.orchestrator.planning.jobs import FitJob, ImageSet, with_ancestors
from uqsweep.orchestrator.scheduling.resources import this_machine, weights_of
from uqsweep.orchestrator.sweep.run import Sweep
from uqsweep.orchestrator.worker.execution import run_job

FLAGS = {"methods": "sgd,mcd,de,swag,sghmc", "tasks": "multiclass"}
_FROM_SCRATCH = (
    *("sgd.epochs=15", "mcd.samples=16", "de.members=3", "swag.epochs=5", "swag.samples=16"),
    *("sghmc.cycle=1", "sghmc.burn_in=5", "sghmc.samples=10"),
)
# The peer has no way to limit sghmc's step, so both sides take one that is stable without it.
_FROZEN = ("sghmc.step_limit=0", "sghmc.lr=0.02")
_REHEARSAL = ("seeds=2", "sgd.epochs=4", "de.members=2", "sghmc.samples=3", "swag.samples=4")


def from_scratch(data: Path) -> Measurement:
    """The peer's time as a multiple of ours, for one seed of `quick`'s network."""
    return _compared(data, "peer", "quick", *_FROM_SCRATCH)


def frozen(data: Path) -> Measurement:
    """The same for five seeds of `transfer`, at its own settings, with the features cached."""
    return _compared(data, "peer_frozen", "transfer", *_FROZEN)


def _compared(data: Path, name: str, preset: str, *assignments: str) -> Measurement:
    assignments += _REHEARSAL * INVOCATION.rehearsal
    run, folder = fresh_folder(name), fresh_folder(f"{name}-theirs")
    flags = FLAGS | {"preset": preset}
    speedup = _prepare(planned(data, folder / "run", *assignments, **flags), folder)
    peer = Side([sys.executable, "-m", "benchmarks.speed.peer_program", str(folder)], folder)
    ours = sweep_side(data, run, *assignments, **flags)
    ours.seconds("--dry-run")
    their_seconds, (our_seconds,) = interleaved(peer, [ours])
    if isinstance(our_seconds, Exception):
        raise our_seconds
    tasks = pd.read_json(folder / OUTPUT_FILE)
    details = {
        "seconds": {"ours": our_seconds, "theirs": their_seconds},
        "job_seconds": {"ours": job_seconds(run, False), "theirs": tasks["seconds"].sum()},
        "their_job_seconds": tasks.groupby("method")["seconds"].sum().to_dict(),
        "their_bfloat16": {"speedup": speedup, "used": speedup > 1},
        **nll_condition(
            nll_by_method(run),
            tasks.query("method != 'train'").groupby("method")["nll"].mean(skipna=False).to_dict(),
        ),
    }
    return Measurement(their_seconds / our_seconds, details)


def _prepare(sweep: Sweep, folder: Path) -> float:
    """Save the sweep's network, inputs and recipes for the peer. Returns its gain from bfloat16."""
    fits = {trial.id.method: trial.fit for trial in sweep.trials}
    trial, fit, cores = sweep.trials[0], fits["sgd"], this_machine().cpus
    sweep.store.initialise()
    sweep.stage_weights()
    runtime = sweep.worker_config().open(cores)
    for job in with_ancestors(*fit.needs).values():  # any features, and their projection
        run_job(job, runtime)
    network = Network(fit.problem)
    if fit.problem.architecture().standardise:
        network.normalise_like(runtime.images(fit.train, fit))

    def tensors(chosen: ImageSet) -> tuple[Tensor, Tensor]:
        images = runtime.images(chosen, fit)
        return (as_tensor(images) - network.mean) / network.deviation, images.labels

    test = trial.held_out.images.subset(
        (trial.held_out_table["split"] == "test").values.nonzero()[0]
    )
    sets = {"train": fit.train, "validation": fit.validation, "test": test}
    given: dict[str, Any] = {name: tensors(images) for name, images in sets.items()}
    plain = nn.Sequential(*network.body, network.dropout, network.head)
    torch.save(plain, folder / "network.pt")
    torch.set_num_threads(1)
    speedup = bfloat16_speedup(plain, *given["train"], fit.settings["batch_size"])
    given |= {name: _recipe(job) for name, job in fits.items()} | {
        "seeds": sweep.planner.settings.seeds,
        "classes": fit.problem.classes,
        "cores": cores,
        "bfloat16": speedup > 1,
        "batch": len(next(runtime.images(fit.train, fit).batches())[1]),  # for predicting
        "batch_norm_images": _MOST_BATCH_NORM_IMAGES,
    }
    torch.save(given, folder / INPUT_FILE)
    return speedup


def _recipe(fit: FitJob) -> dict[str, Any]:
    """A fit's settings, with numbers for those that follow from the network or from sgd."""
    recipe = dict(fit.settings)
    if "lr" in recipe:
        recipe["lr"] *= fit.problem.lr_scale
    if "temperature" in recipe:
        usual = fit.instance.usual_temperature
        recipe["temperature"] = tempering(recipe["temperature"], usual, weights_of(fit.problem))
    if recipe.get("prior_precision") == "sgd":
        recipe["prior_precision"] = shared_precision(fit.parents[0].instance, len(fit.train.rows))
    return recipe
