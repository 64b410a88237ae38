"""The contract between a method and everything that runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from pydantic import Field
from torch import Tensor

if TYPE_CHECKING:
    from uqsweep.methods.context import Context
    from uqsweep.methods.state import State

PIXELS = "pixels"  # the `arch` of a classical method that uses no network

# What a fit learned, by name. `parts.py` lists the types a part may have.
Parts = dict[str, Any]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Number = TypeVar("Number", int, float)


class Diverged(Exception):
    """The numbers blew up. Trying again with the same settings would not help."""


class Draw(NamedTuple):
    """One member of a model average."""

    # Deterministic: images (batch × channels × size × size, in [0, 1]) to log-probabilities.
    log_probabilities: Callable[[Tensor], Tensor]
    weight: float = 1.0  # relative to the other draws
    chain: int | None = None  # set by samplers, for their diagnostics
    # A first stage whose output `log_probabilities` takes in place of the images. Consecutive
    # draws that hold the same one run as a batch, so asking for a later draw must not change them.
    shared: Callable[[Tensor], Tensor] | None = None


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

    def parents(self, arch: str) -> Sequence[Parent]:
        return ()

    @abstractmethod
    def fit(self, context: Context) -> Parts: ...

    @abstractmethod
    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Yield lazily. A draw with no `shared` stage need only last until the next is made."""

    def earliest_stop(self) -> int | None:
        """The epoch from which a search may prune by validation NLL; None if never."""
        return None

    def effort(self) -> float:
        """Rough cost of `fit` in training epochs, to order jobs and estimate the time left."""
        return float(getattr(self, "epochs", 1))

    def stored_values(self, weights: int) -> float:
        """Disk that `fit` needs, in float32 values, for a network with this many weights."""
        return 0.0 if self.classical else weights


class SearchRange(NamedTuple):
    low: float
    high: float
    log: bool


def searchable(
    default: Number,
    *,
    log: tuple[Number, Number] | None = None,
    linear: tuple[Number, Number] | None = None,
) -> Number:
    """A setting with the range that a search explores."""
    bounds = log or linear
    if bounds is None or not bounds[0] <= default <= bounds[1]:
        raise ValueError(f"searchable({default}) needs a log= or linear= range that holds it")
    return field(default=default, metadata={"search": SearchRange(*bounds, log is not None)})
