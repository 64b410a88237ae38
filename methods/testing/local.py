"""Fit a method and its parents in this process, with no Ray and no store."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqsweep.methods.core.context import Context, Curve
from uqsweep.methods.core.lineage import Member, fit_seed, parent_place
from uqsweep.methods.core.method import Method, run_fit
from uqsweep.methods.core.registry import create
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.network import ModelSpec


@dataclass
class MemoryStorage:
    """A `FitStorage` that keeps files and the checkpoint in memory."""

    files: dict[str, bytes] = field(default_factory=dict)
    checkpoint: dict[str, Any] | None = None

    def write(self, name: str, content: bytes) -> str:
        """Keep the content under its own name."""
        self.files[name] = content
        return name

    def read(self, file: str) -> bytes:
        """The content written under this name."""
        return self.files[file]

    def report(self, curve: Curve) -> None:
        """Do nothing: the curve is also in `Context.curve`."""
        pass

    def checkpoint_due(self) -> bool:
        """Never, because a checkpoint in memory would not outlive the process."""
        return False

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Keep a deep copy, because training goes on changing the tensors."""
        self.checkpoint = copy.deepcopy(checkpoint)

    def load_checkpoint(self) -> dict[str, Any] | None:
        """A deep copy of the last checkpoint, or None."""
        return copy.deepcopy(self.checkpoint)

    def pretrained_weights(self, weights_hash: str) -> Mapping[str, Tensor]:
        """Refuse: only a sweep fetches pretrained weights."""
        raise ValueError("pretrained weights are fetched by a sweep")


@dataclass
class LocalFits:
    """Fits on one problem that share their parents, with the seeds a sweep would give them."""

    problem: ModelSpec
    train: Images
    validation: Images
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    _fitted: dict[tuple[int, bytes], State] = field(default_factory=dict)

    def fitted(self, name: str, member: Member = (), rows: np.ndarray | None = None) -> State:
        """The named method's fit, made on first use. `rows` picks its training images."""
        key = fit_seed(self.seed, member, name), b"" if rows is None else rows.tobytes()
        if key not in self._fitted:
            method = create(name, self.settings.get(name, {}))
            self._fitted[key] = run_fit(method, self.context(method, member, rows))
        return self._fitted[key]

    def context(
        self, method: Method, member: Member = (), rows: np.ndarray | None = None
    ) -> Context:
        """A new context for fitting this method, with its parents already fitted."""
        groups, labels = self.train.groups, self.train.labels.cpu().numpy()
        parents = [
            self.fitted(
                parent.method, *parent_place(parent, self.seed, member, rows, groups, labels)
            )
            for parent in method.parents(self.problem.arch)
        ]
        train = self.train if rows is None else self.train.subset(rows)
        seed = fit_seed(self.seed, member, getattr(method, "name", ""))
        return Context(
            self.problem, train, self.validation, parents, seed, self.device, MemoryStorage()
        )
