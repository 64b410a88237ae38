"""Five methods in torch-uncertainty and in a sweep, with one network, epochs and draws.

The peer trains with Adam and no augmentation, and gets its images as one tensor. Its imports are
not timed, while our time is the whole command, with Ray's start and the report.
"""

import copy
import logging
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torch_uncertainty import TUTrainer
from torch_uncertainty.methods import SWAG, CheckpointCollector, deep_ensembles, mc_dropout
from torch_uncertainty.optim import SGHMC
from torch_uncertainty.routines import ClassificationRoutine
from torch_uncertainty.transforms import RepeatTarget

from benchmarks.speed.common import Measurement, fresh_folder, planned, sweep_seconds, timed
from benchmarks.speed.loop import as_tensor
from uqsweep.methods.networks.network import Network
from uqsweep.orchestrator import api
from uqsweep.orchestrator.planning.jobs import ImageSet
from uqsweep.orchestrator.scheduling.resources import this_machine
from uqsweep.orchestrator.sweep.run import Sweep

EPOCHS, MEMBERS, DRAWS, SWAG_EPOCHS, BURN_IN = 15, 3, 16, 5, 5
METHODS = ("sgd", "mcd", "de", "swag", "sghmc")
OURS = [
    *(f"sgd.epochs={EPOCHS}", f"mcd.samples={DRAWS}", f"de.members={MEMBERS}"),
    *(f"swag.epochs={SWAG_EPOCHS}", f"swag.samples={DRAWS}"),
    *("sghmc.cycle=1", f"sghmc.burn_in={BURN_IN}", f"sghmc.samples={EPOCHS - BURN_IN}"),
]
Optimiser = Callable[[Iterable[Tensor]], torch.optim.Optimizer]
Scores = dict[str, float]


class Peer:
    """The five methods in torch-uncertainty, on a sweep's split. Each returns its test scores."""

    def __init__(self, sweep: Sweep) -> None:
        trial, runtime = sweep.trials[0], sweep.worker_config().open(this_machine().cpus)
        self._problem = trial.fit.problem
        self._training_images = runtime.images(trial.fit.train, trial.fit)

        def loader(chosen: ImageSet, shuffle: bool = False) -> DataLoader:
            images = runtime.images(chosen, trial.fit)
            pixels = as_tensor(images).clone(memory_format=torch.contiguous_format)
            return DataLoader(TensorDataset(pixels, images.labels), 64, shuffle)

        self._train, self._validation = loader(trial.fit.train, True), loader(trial.fit.validation)
        self._test = loader(sweep.planner.images(trial.task, trial.task.classes, ("test",))[1])
        self._plain = self._network()

    def sgd(self) -> Scores:
        """Train the plain network. Call it before `mcd` and `sghmc`, which reuse that network."""
        return self._scores(self._plain, EPOCHS, ensemble=False)

    def mcd(self) -> Scores:
        """Monte Carlo dropout on the trained plain network."""
        return self._scores(mc_dropout(self._plain, DRAWS), epochs=0)

    def de(self) -> Scores:
        """A deep ensemble of new networks."""
        members = deep_ensembles([self._network() for _ in range(MEMBERS)])
        return self._scores(members, EPOCHS, targets=RepeatTarget(MEMBERS))

    def swag(self) -> Scores:
        """SWAG on a new network, collecting iterates after the plain network's epochs."""
        model = SWAG(self._network(), cycle_start=EPOCHS - 1, cycle_length=1, num_estimators=DRAWS)
        return self._scores(model, EPOCHS + SWAG_EPOCHS)

    def sghmc(self) -> Scores:
        """SGHMC from the trained plain network."""
        start = copy.deepcopy(self._plain).train()  # a warm start, as ours has by default
        model = CheckpointCollector(start, BURN_IN, 1, use_final_model=False)
        return self._scores(model, EPOCHS, optimiser=SGHMC)

    def _network(self) -> Network:
        network = Network(self._problem)
        network.normalise_like(self._training_images)
        return network.train()

    def _scores(
        self,
        model: nn.Module,
        epochs: int,
        ensemble: bool = True,
        targets: nn.Module | None = None,
        optimiser: Optimiser = torch.optim.Adam,
    ) -> Scores:
        routine = ClassificationRoutine(
            model,
            self._problem.classes,
            nn.CrossEntropyLoss(),
            is_ensemble=ensemble,
            format_batch_fn=targets,
            optim_recipe=optimiser(model.parameters()),
        )
        trainer = TUTrainer(
            accelerator="cpu",
            max_epochs=epochs,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        if epochs:
            trainer.fit(routine, self._train, self._validation)
        found = trainer.test(routine, self._test, verbose=False)[0]
        return {"accuracy": found["test/cls/Acc"], "nll": found["test/cls/NLL"]}


def measure(data: Path) -> Measurement:
    """The peer's time as a multiple of ours, and whether our NLL is as low for every method."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    run, flags = fresh_folder("peer"), {"methods": ",".join(METHODS), "tasks": "multiclass"}
    torch.manual_seed(0)
    peer, theirs = Peer(planned(data, run, *OURS, **flags)), {}
    our_seconds = sweep_seconds(data, run, *OURS, **flags)
    rows = api.results(run).query("variant == 'base'").set_index("method")
    ours = rows[["accuracy", "nll"]].to_dict("index")
    with warnings.catch_warnings(action="ignore"):
        for name in METHODS:
            seconds, scores = timed(getattr(peer, name))
            theirs[name] = scores | {"seconds": seconds}
    their_seconds = sum(scores["seconds"] for scores in theirs.values())
    details = {
        "ours": {"seconds": our_seconds, **ours},
        "torch-uncertainty": {"seconds": their_seconds, **theirs},
        "condition_met": all(ours[name]["nll"] <= theirs[name]["nll"] for name in METHODS),
    }
    return Measurement(their_seconds / our_seconds, details)
