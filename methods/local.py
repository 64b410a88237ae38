"""Fit a method and its parents in this process, with no Ray and no store."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from uqsweep.methods.averaging import Prediction, average
from uqsweep.methods.context import Context, Curve, run_fit
from uqsweep.methods.images import FeatureRows, Images
from uqsweep.methods.interface import Method
from uqsweep.methods.lineage import Member, fit_seed, parent_member
from uqsweep.methods.network import Problem
from uqsweep.methods.registry import create
from uqsweep.methods.state import State


@dataclass
class MemoryShelf:
    files: dict[str, bytes] = field(default_factory=dict)
    checkpoint: dict[str, Any] | None = None

    def write(self, name: str, content: bytes) -> str:
        self.files[name] = content
        return name

    def read(self, file: str) -> bytes:
        return self.files[file]

    def report(self, curve: Curve) -> None:
        pass

    def checkpoint_due(self) -> bool:
        return False

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.checkpoint = copy.deepcopy(checkpoint)

    def load_checkpoint(self) -> dict[str, Any] | None:
        return copy.deepcopy(self.checkpoint)

    def pretrained_weights(self, weights_hash: str) -> Mapping[str, Tensor]:
        raise ValueError("pretrained weights are fetched by a sweep")


def predict(state: State, images: Images, seed: int = 0) -> Prediction:
    from uqsweep.methods.classical.features import reduce_images  # which imports this package

    if state.method.classical:
        return average(state.draws(seed), FeatureRows(reduce_images(state.parents[0], images)))
    return average(state.draws(seed), images)


@dataclass
class LocalFits:
    """Fits on one problem that share their parents, with the seeds a sweep would give them."""

    problem: Problem
    train: Images
    validation: Images
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    _fitted: dict[int, State] = field(default_factory=dict)

    def fitted(self, name: str, member: Member = ()) -> State:
        seed = fit_seed(self.seed, member, name)
        if seed not in self._fitted:
            method = create(name, self.settings.get(name, {}))
            self._fitted[seed] = run_fit(method, self.context(method, member))
        return self._fitted[seed]

    def context(self, method: Method, member: Member = ()) -> Context:
        parents = [
            self.fitted(parent.method, parent_member(member, parent))
            for parent in method.parents(self.problem.arch)
        ]
        seed = fit_seed(self.seed, member, getattr(method, "name", ""))
        return Context(
            self.problem, self.train, self.validation, parents, seed, self.device, MemoryShelf()
        )
