"""What a method is given to fit with."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from uqsweep.methods.core import parts
from uqsweep.methods.core.draws import Diverged
from uqsweep.methods.core.parts import Parts
from uqsweep.methods.core.randomness import derived_seed
from uqsweep.methods.core.state import State, on_device
from uqsweep.methods.networks.heartbeat import beat
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.network import ModelSpec, Network, build_network
from uqsweep.methods.networks.targets import Target, target_of

Curve = list[dict[str, float]]
# A training loss above this many nats counts as divergence. Guessing among 1,000 classes costs 7.
_DIVERGED_LOSS = 1e4
_MONITORED_PIXELS = 2**21


class FitStorage(Protocol):
    """Where one fit keeps its files."""

    def write(self, name: str, content: bytes) -> str:
        """Store a file and return the name to read it by."""

    def read(self, file: str) -> bytes:
        """The content of a file that `write` named."""

    def report(self, curve: Curve) -> None:
        """Publish the learning curve so far."""

    def checkpoint_due(self) -> bool:
        """Whether to save a checkpoint now. Asked after every epoch."""

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Replace the fit's checkpoint."""

    def load_checkpoint(self) -> dict[str, Any] | None:
        """The last checkpoint, or None if the fit starts from the beginning."""

    def pretrained_weights(self, weights_hash: str) -> Mapping[str, Tensor]:
        """The `state_dict` of the pretrained body that has this hash."""


@dataclass
class Context:
    """The input of `Method.fit`: images, fitted parents, a seed, a device and storage.

    It holds no calibration or test images, so a method cannot learn from them.
    """

    problem: ModelSpec
    train: Images
    validation: Images
    parents: Sequence[State]
    seed: int
    device: torch.device
    storage: FitStorage
    files: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    curve: Curve = field(default_factory=list)

    @cached_property
    def target(self) -> Target:
        """The head and likelihood of the labels' kind. A method with a loss of its own sets it."""
        return target_of(self.problem)

    @cached_property
    def monitored(self) -> Images:
        """The validation images whose outputs are held at once: all, unless those are maps."""
        if not self.target.per_pixel:
            return self.validation
        fitting = _MONITORED_PIXELS // self.problem.image_size**2
        return self.validation.sample(min(max(fitting, 16), 128), 0)

    def new_network(self) -> Network:
        """A network at its random or pretrained start, normalised as its architecture asks."""
        start = self.problem.pretrained
        published = self.storage.pretrained_weights(start) if start else None
        network = build_network(self.problem, self.device, published=published)
        if self.problem.architecture().standardise:
            network.normalise_like(self.train)
        self.target.start(network.head, self.train.labels)
        return network

    def nll(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The negative log-likelihood of the labels given outputs, in nats, as a batch mean."""
        return self.target.nll(outputs, labels)

    def epochs(self, count: int, **stateful: Any) -> Iterator[int]:
        """The epochs still to run, each with its own seed. Use it once in a fit.

        `stateful` is all that the loop changes: tensors, and objects with `state_dict`. It is
        saved between epochs and restored after an interruption.
        """
        start = 0
        if checkpoint := self.storage.load_checkpoint():
            start, self.files, self.curve = (checkpoint[k] for k in ("epoch", "files", "curve"))
            for name, thing in stateful.items():
                if isinstance(thing, Tensor):
                    thing.detach().copy_(checkpoint["state"][name])
                else:
                    thing.load_state_dict(checkpoint["state"][name])
            del checkpoint
        for epoch in range(start, count):
            torch.manual_seed(derived_seed(self.seed, "epoch", epoch))
            beat()
            yield epoch
            if self.storage.checkpoint_due():
                state = {
                    name: thing.detach() if isinstance(thing, Tensor) else thing.state_dict()
                    for name, thing in stateful.items()
                }
                self.storage.save_checkpoint(
                    {"epoch": epoch + 1, "files": self.files, "curve": self.curve, "state": state}
                )
        torch.manual_seed(derived_seed(self.seed, "after the epochs"))

    def stage(self, compute: Callable[[], Parts]) -> None:
        """Keep the parts from a long first step, which an interrupted fit then does not repeat.

        For fits that have no `epochs`.
        """
        if checkpoint := self.storage.load_checkpoint():
            self.files, self.notes = checkpoint["files"], checkpoint["notes"]
            return
        for name, part in compute().items():
            self.keep(name, part)
        self.storage.save_checkpoint({"files": self.files, "notes": self.notes})

    def report(self, **metrics: float) -> None:
        """Record one epoch's metrics. Fails the fit if they show that it diverged."""
        epoch = len(self.curve) + 1
        for name, value in metrics.items():
            if not math.isfinite(value) or (name == "train_nll" and value > _DIVERGED_LOSS):
                raise Diverged(f"{name} was {value:.3g} in epoch {epoch}; lower the step size")
        self.curve.append({"epoch": epoch, **{k: float(v) for k, v in metrics.items()}})
        self.storage.report(self.curve)
        beat()

    def progress(self) -> None:
        """Say that the fit is advancing, where it waits or loops with no epoch, batch or part."""
        beat()

    def keep(self, name: str, part: Any) -> None:
        """Store a part now, as it is now, instead of holding it until `fit` returns."""
        suffix, content = parts.encode(part)
        self.files[name] = self.storage.write(f"{name}.{suffix}", content)
        beat()

    def kept(self, name: str) -> Any:
        """Load a part that `keep` stored, with its tensors on `device`."""
        return on_device(parts.StoredParts(self.files, self.storage.read)[name], self.device)

    def note(self, restriction: str) -> None:
        """Declare a departure from the published method. It appears in the trial's row."""
        if restriction not in self.notes:
            self.notes.append(restriction)
