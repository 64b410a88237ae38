"""The FLOPs of a planned job: its passes through the network, each counted by torch.

Only matrix products and convolutions count. Classical estimators, decompositions and livi's
generator are left out. Every release is priced by these same rules.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.func import functional_call, jvp
from torch.utils.flop_counter import FlopCounterMode

from uqsweep.methods.networks.architectures import PIXELS
from uqsweep.methods.networks.network import ModelSpec, Network
from uqsweep.methods.training.loop import batch_norms
from uqsweep.methods.training.weights import _MOST_BATCH_NORM_IMAGES, Weights, layers_within

Described = dict[str, Any]  # see `study_plan.described`
_LAPLACE = ("kfl", "dl", "ll", "sl")
_TUNING_PASSES = 12 * 8  # over the validation images: about 12 precisions, with 8 draws each
_EXTRA_VECTORS = 10  # that ll adds to its rank


class Passes(NamedTuple):
    """FLOPs for one image."""

    forward: float
    step: float  # forward and backward
    linearised: float
    dense: float  # the forward pass's dense layers, which mcd repeats for each draw
    layers: list[tuple[int, int, float]]  # each layer's inputs, outputs and positions
    weights: int
    batch_norm: bool


def counted(action: Callable[[], object]) -> int:
    """The FLOPs of a call."""
    with FlopCounterMode(display=False) as counter:
        action()
    return counter.get_total_flops()


@cache
def passes(arch: str, classes: int, size: int, max_weights: int | None = None) -> Passes:
    """Count each kind of pass, with gradients for the last layers that fit in `max_weights`."""
    with torch.device("meta"):
        network, image = Network(ModelSpec(arch, classes, 1, size)), torch.zeros(1, 1, size, size)
    names = layers_within(network, max_weights) if max_weights else None
    weights = Weights(network.eval(), names).freeze_the_rest()
    point = {name: tensor.detach() for name, tensor in weights.tensors.items()}
    layers: list[tuple[int, int, float]] = []

    def note(layer: nn.Module, inputs: Any, output: torch.Tensor) -> None:
        outputs, width = layer.weight.flatten(1).shape
        layers.append((width, outputs, output.numel() / outputs))

    maps = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    hooks = [layer.register_forward_hook(note) for layer in maps]
    forward = counted(lambda: network(image))
    for hook in hooks:
        hook.remove()
    return Passes(
        forward=forward,
        step=counted(lambda: network(image).sum().backward()),
        linearised=counted(
            lambda: jvp(lambda at: functional_call(network, at, (image,)), (point,), (point,))
        ),
        dense=sum(2 * layer.weight.numel() for layer in maps if isinstance(layer, nn.Linear)),
        layers=layers,
        weights=len(weights),
        batch_norm=bool(batch_norms(network)),
    )


@dataclass(frozen=True)
class Prices:
    """FLOPs at an image size, were the data `scale` times as large as it was planned on."""

    size: int
    scale: float = 1.0

    def job(self, job: Described) -> float:
        """A fit, a prediction, or a pass for features or novelty."""
        if job["arch"] == PIXELS or job["classical"]:
            return 0.0
        if job["kind"] == "FitJob":
            return self.epochs(job, job["epochs"]) + self._besides_epochs(job)
        each = self._draws(job) if job["kind"] == "PredictJob" else self._passes(job).forward
        return self.scale * job["images"] * each

    def search(self, search: Described, pruned: float) -> float:
        """A search in which this share of the points after the first stop as early as they may."""
        fit, stop = search["fit"], search.get("earliest_stop")
        stopped = pruned * (search["points"] - 1) if stop else 0
        point = sum(self.job(search[part]) for part in ("fit", "prediction") if part in search)
        whole = (search["points"] - stopped) * point
        return whole + (stopped * self.epochs(fit, stop) if stopped else 0)

    def epochs(self, fit: Described, count: int) -> float:
        """Training, with a pass over the validation images after each epoch."""
        each = self._passes(fit)
        return self.scale * count * (fit["train"] * each.step + fit["validation"] * each.forward)

    def _passes(self, job: Described) -> Passes:
        return passes(job["arch"], job["classes"], self.size, job["settings"].get("max_weights"))

    def _besides_epochs(self, fit: Described) -> float:
        name, each, train = fit["method"], self._passes(fit), self.scale * fit["train"]
        if name in _LAPLACE:
            tuning = 0 if fit["settings"]["prior_precision"] else _TUNING_PASSES
            validation = self.scale * fit["validation"]
            return train * self._curvature(fit) + tuning * validation * each.linearised
        if name in ("swag", "bbb", "livi", "swa"):
            draws = fit["settings"].get("samples", 1) * each.batch_norm
            images = fit["settings"].get("batch_norm_images", _MOST_BATCH_NORM_IMAGES)
            return draws * min(train, images) * each.forward
        return {"features": 2, "novelty": 1}.get(name, 0) * train * each.forward

    def _curvature(self, fit: Described) -> float:
        each, settings, roots = self._passes(fit), fit["settings"], fit["classes"] - 1
        if fit["method"] == "kfl":
            factors = sum(
                2 * positions * (inputs**2 + roots * outputs**2)
                for inputs, outputs, positions in each.layers
                if max(inputs, outputs) <= settings["max_factor"]
            )
            return (1 + roots) * each.forward + factors
        products = 2 * settings.get("size", 0) ** 2
        if fit["method"] == "ll":
            products = 4 * each.weights * (settings["rank"] + _EXTRA_VECTORS)
        return settings.get("passes", 1) * (each.forward + roots * (each.step + products))

    def _draws(self, fit: Described) -> float:
        each, settings = self._passes(fit), fit["settings"]
        if "members" in settings:
            return settings["members"] * self._draws(fit["parent"])
        if fit["method"] == "mcd":
            return each.forward + settings["samples"] * each.dense
        if fit["method"] in _LAPLACE:  # a pair of draws shares a pass
            return settings["samples"] / 2 * each.linearised
        return settings.get("samples", 1) * each.forward
