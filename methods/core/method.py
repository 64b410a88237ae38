"""The contract between a method and everything that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from uqsweep.methods.core.context import Context
from uqsweep.methods.core.draws import Draw
from uqsweep.methods.core.parts import Parts, StoredParts
from uqsweep.methods.core.state import State
from uqsweep.methods.core.widening import keep_noise_factor
from uqsweep.methods.networks.images import Images, Inputs
from uqsweep.methods.networks.precision import tf32_convolutions
from uqsweep.methods.networks.targets import Classification
from uqsweep.methods.networks.views import View


class Parent(NamedTuple):
    """A fit to build on. It runs once, however many methods ask for it."""

    method: str
    # Independent repeats are numbered from 0, which is the method's own trial.
    member: int | None = None
    # Picks its training images: from their groups, their labels and its seed, to their indices.
    training_rows: Callable[[np.ndarray, np.ndarray, int], np.ndarray] | None = None


class Method(ABC):
    """A frozen dataclass whose fields are the method's settings."""

    name: ClassVar[str]  # set by `register`
    version: ClassVar[int] = 1  # raise it when equal settings would give another result
    classical: ClassVar[bool] = False  # see `OnFeatures`; also runs on pixels, and holds no GPU
    helper: ClassVar[bool] = False  # serves as a parent only, and has no trial
    embeds_training_data: ClassVar[bool] = False  # its parts hold training images' features
    widens_noise: ClassVar[bool] = False  # a regression's, where validation errors are larger
    # Its spread grows as it trains, so that a search on a short schedule would mislead.
    searched_in_full: ClassVar[bool] = False
    # For a setting and a value of it, the other defaults that suit that value.
    implied_defaults: ClassVar[Mapping[tuple[str, Any], Mapping[str, Any]]] = {}
    # The kinds of label that it can learn: see `data.kinds.KINDS`.
    targets: ClassVar[tuple[str, ...]] = (Classification.kind,)

    def __init_subclass__(cls) -> None:
        # A plugin that extends a built-in method may assume classes, so it must declare the others.
        declarer = next(base for base in cls.__mro__ if "targets" in vars(base))
        if declarer.__module__.startswith("uqsweep.") and not cls.__module__.startswith("uqsweep."):
            cls.targets = Method.targets

    def parents(self, arch: str) -> Sequence[Parent]:
        """The fits that this one builds on. They arrive in this order as `context.parents`."""
        return ()

    @abstractmethod
    def fit(self, context: Context) -> Parts:
        """Learn from `context.train`, and return by name all that `draws` will need."""

    @abstractmethod
    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Yield the models to average, lazily. The same state and seed must give the same draws.

        A draw with no `shared` stage is used before the next is made, so all can reuse one network.
        """

    def inputs(self, state: State, images: Images) -> Inputs:
        """What its draws take for these images. `OnFeatures` gives their features instead."""
        return images

    def views(self) -> Sequence[View]:
        """Views of the image that its draws use. Behind an encoder they then get `EncodedViews`."""
        return ()

    def earliest_stop(self) -> int | None:
        """The epoch from which a search may prune by validation NLL; None if never."""
        return None

    def effort(self) -> float:
        """Rough cost of `fit` in training epochs, to order jobs and estimate the time left."""
        return float(getattr(self, "epochs", 1))

    def stored_values(self, weights: int) -> float:
        """Disk that `fit` needs, in float32 values, for a network with this many weights."""
        return 0.0 if self.classical else weights


def run_fit(method: Method, context: Context) -> State:
    """Seed torch, fit the method with TF32 off, and store the parts that it returns."""
    torch.manual_seed(context.seed)
    with tf32_convolutions(False):
        learned = method.fit(context)
    for name, part in learned.items():
        context.keep(name, part)
    stored = StoredParts(context.files, context.storage.read)
    state = State(method, context.problem, stored, context.parents, context.device)
    if method.widens_noise and context.target.learns_noise:
        keep_noise_factor(context, state)
    return state
