"""sgd, mcd, de, swag and sghmc in torch-uncertainty, as an expert in a hurry would write them.

It takes a folder in which `peer.py` has saved the network, the tensors and the recipes. Each
network trains once, and each core has a process, which suits small networks better than threads.
"""

import copy
import json
import logging
import math
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR
from torch_uncertainty import TUTrainer
from torch_uncertainty.methods import SWAG, CheckpointCollector, deep_ensembles, mc_dropout
from torch_uncertainty.optim import SGHMC
from torch_uncertainty.routines import ClassificationRoutine

from uqsweep.methods.training.augmentation import randomly_translated

INPUT_FILE, OUTPUT_FILE = "input.pt", "output.json"
Scores = dict[str, float]


@dataclass
class Batches:
    """Batches of one tensor in memory, which is much faster than a DataLoader."""

    images: Tensor
    labels: Tensor
    size: int
    shuffle: bool = False
    shift: float = 0.0
    passes: int = 1

    def __len__(self) -> int:
        return self.passes * math.ceil(len(self.labels) / self.size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for _ in range(self.passes):
            order = (torch.randperm if self.shuffle else torch.arange)(len(self.labels))
            for rows in order.tensor_split(len(self) // self.passes):
                images = randomly_translated(self.images[rows], self.shift)
                yield images.contiguous(memory_format=torch.channels_last), self.labels[rows]


class Peer:
    """The five methods. All but `train` start from saved networks, and return their test scores."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.given: dict[str, Any] = torch.load(folder / INPUT_FILE, weights_only=False, mmap=True)

    def train(self, seed: int, member: int) -> Scores:
        """Train one plain network, and save it."""
        recipe, network = self.given["sgd"], self._network()
        batches, optimizer = self._training(recipe), self._sgd(network, recipe)
        steps = recipe["epochs"] * len(batches)
        schedule = OneCycleLR(optimizer, recipe["lr"], steps, cycle_momentum=False)
        self._fit(network, batches, recipe["epochs"], schedule)
        torch.save(network.state_dict(), self._folder / f"{seed}-{member}.pt")
        return {}

    def sgd(self, seed: int) -> Scores:
        """The first member alone."""
        return self._test(self._trained(seed), ensemble=False)

    def mcd(self, seed: int) -> Scores:
        """Dropout on the first member. The layers before the first dropout run once."""
        network = self._trained(seed)
        first = [isinstance(layer, nn.Dropout) for layer in network].index(True)
        rest = mc_dropout(network[first:], self.given["mcd"]["samples"])
        return self._test(nn.Sequential(network[:first], rest))

    def de(self, seed: int) -> Scores:
        """The trained members."""
        members = [self._trained(seed, member) for member in range(self.given["de"]["members"])]
        return self._test(deep_ensembles(members))

    def swag(self, seed: int) -> Scores:
        """SWAG from the first member. It draws, and measures BatchNorm, only at the end."""
        recipe, network = self.given["swag"], self._trained(seed)
        epochs, rank = recipe["epochs"], min(recipe["rank"], recipe["epochs"])
        # SWAG cannot flatten weights that have channels last, so it watches a plain copy.
        plain = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
        model = SWAG(plain, 0, 1, recipe["scale"], max_num_models=rank, num_estimators=0)

        def collect(epoch: int) -> None:
            plain.load_state_dict(network.state_dict())
            model.num_estimators = recipe["samples"] * (epoch + 1 == epochs)
            model.update_wrapper(epoch + 1)

        constant = LambdaLR(self._sgd(network, recipe), lambda step: 1.0)
        self._fit(network, self._training(recipe), epochs, constant, collect)
        for draw in model.samples:
            draw.eval().to(memory_format=torch.channels_last)
        images, labels = self.given["train"]
        some = torch.randperm(len(labels))[: self.given["batch_norm_images"]]
        with self._autocast():
            model.bn_update(Batches(images[some], labels[some], 64), None)
        return self._test(model)

    def sghmc(self, seed: int) -> Scores:
        """SGHMC from the first member. With no adaptation, its update is ours for h = lr²."""
        recipe, network = self.given["sghmc"], self._trained(seed)
        for layer in network.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0.0
        batches, images = self._training(recipe), len(self.given["train"][1])
        optimizer = SGHMC(
            network.parameters(),
            lr=math.sqrt(recipe["lr"]),
            friction=1 - recipe["momentum"],
            burn_in_steps=0,
            noise_factor=math.sqrt(recipe["temperature"] / images),
            weight_decay=recipe["prior_precision"] / images,
        )
        burn_in, cycle = recipe["burn_in"], recipe["cycle"]
        start, period = burn_in * len(batches), cycle * len(batches)
        # The square root of half a cosine wave from 1 to 0.
        schedule = LambdaLR(
            optimizer, lambda t: math.cos((t - start) % period / period * math.pi / 2)
        )
        model = CheckpointCollector(network, burn_in + cycle - 1, cycle, use_final_model=False)
        epochs = burn_in + cycle * recipe["samples"]
        self._fit(network, batches, epochs, schedule, model.update_wrapper)
        return self._test(model)

    def _network(self) -> nn.Sequential:
        network = torch.load(self._folder / "network.pt", weights_only=False)
        for layer in network.modules():
            getattr(layer, "reset_parameters", lambda: None)()
        return network.to(memory_format=torch.channels_last).train()

    def _trained(self, seed: int, member: int = 0) -> nn.Sequential:
        network = self._network()
        network.load_state_dict(torch.load(self._folder / f"{seed}-{member}.pt"))
        return network

    def _training(self, recipe: dict[str, Any]) -> Batches:
        batches = Batches(*self.given["train"], recipe["batch_size"], True, recipe["shift"])
        batches.passes = math.ceil(recipe.get("least_steps", 1) / len(batches))
        return batches

    def _sgd(self, network: nn.Module, recipe: dict[str, Any]) -> torch.optim.Optimizer:
        shared = {key: recipe[key] for key in ("lr", "momentum", "weight_decay")}
        return torch.optim.SGD(network.parameters(), fused=True, **shared)

    def _autocast(self) -> torch.autocast:
        return torch.autocast("cpu", enabled=self.given["bfloat16"])

    def _trainer(self, **options: Any) -> TUTrainer:
        precision = "bf16-mixed" if self.given["bfloat16"] else "32-true"
        return TUTrainer(accelerator="cpu", precision=precision, **options)

    def _fit(
        self,
        network: nn.Module,
        batches: Batches,
        epochs: int,
        schedule: LRScheduler,
        after_epoch: Callable[[int], None] = lambda epoch: None,
    ) -> None:
        """Train, with a curve of validation NLL as ours has, and none of the library's metrics."""
        curve = []

        @torch.no_grad()
        def epoch_ended(trainer: TUTrainer, routine: ClassificationRoutine) -> None:
            network.eval()
            after_epoch(trainer.current_epoch)
            images, labels = self.given["validation"]
            with self._autocast():
                outputs = torch.cat([network(batch) for batch in images.split(self.given["batch"])])
            curve.append(nn.functional.cross_entropy(outputs.float(), labels).item())
            network.train()

        each_step = {"scheduler": schedule, "interval": "step"}
        routine = ClassificationRoutine(
            network,
            self.given["classes"],
            nn.CrossEntropyLoss(),
            optim_recipe={"optimizer": schedule.optimizer, "lr_scheduler": each_step},
        )
        callbacks = [LambdaCallback(on_train_epoch_end=epoch_ended)]
        self._trainer(barebones=True, max_epochs=epochs, callbacks=callbacks).fit(routine, batches)

    def _test(self, model: nn.Module, ensemble: bool = True) -> Scores:
        model.register_forward_hook(lambda layer, inputs, outputs: outputs.float())
        routine = ClassificationRoutine(model, self.given["classes"], is_ensemble=ensemble)
        routine.test_num_flops = 0  # or it runs the first batch twice, to count them
        trainer = self._trainer(logger=False, enable_progress_bar=False)
        batches = Batches(*self.given["test"], self.given["batch"])
        found = trainer.test(routine, batches, verbose=False)[0]
        return {"accuracy": found["test/cls/Acc"], "nll": found["test/cls/NLL"]}


def run_task(folder: Path, name: str, *numbers: int) -> dict[str, Any]:
    """Run one of `Peer`'s methods in this process, and return its scores and its CPU time."""
    started = time.process_time()  # a clock would count the time for which it is suspended
    torch.manual_seed(hash((len(name), *numbers)))
    scores = getattr(Peer(folder), name)(*numbers)
    return {"method": name, "seed": numbers[0], "seconds": time.process_time() - started, **scores}


def main(folder: Path) -> None:
    """Run every task once its networks are trained, those on the longest path first."""
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    given = Peer(folder).given
    seeds, members, cores = range(given["seeds"]), range(given["de"]["members"]), given["cores"]
    tasks: dict[tuple, list[tuple]] = {("train", seed, 0): [] for seed in seeds}
    tasks |= {("sghmc", seed): [("train", seed, 0)] for seed in seeds}
    tasks |= {("train", seed, member): [] for seed in seeds for member in members}
    tasks |= {(name, s): [("train", s, 0)] for name in ("swag", "mcd", "sgd") for s in seeds}
    tasks |= {("de", seed): [("train", seed, member) for member in members] for seed in seeds}
    done: dict[tuple, dict[str, Any]] = {}
    running: dict[Future, tuple] = {}
    # Forked, so that the imports are paid for once.
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        while len(done) < len(tasks):
            waiting = (task for task in tasks if task not in done and task not in running.values())
            ready = [task for task in waiting if all(need in done for need in tasks[task])]
            for task in ready[: cores - len(running)]:
                running[pool.submit(run_task, folder, *task)] = task
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                done[running.pop(future)] = future.result()
            # The tasks that train take nearly all of the time.
            long = [task in done for task in tasks if task[0] in ("train", "sghmc", "swag")]
            (folder / "status.json").write_text(json.dumps({"fraction": sum(long) / len(long)}))
    (folder / OUTPUT_FILE).write_text(json.dumps(list(done.values())))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
