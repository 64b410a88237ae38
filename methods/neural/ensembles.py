"""Mixtures of independent fits, and deep ensembles (Lakshminarayanan et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pydantic import PositiveInt

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register
from uqsweep.methods.core.randomness import derived_seed


@dataclass(frozen=True)
class Ensemble(Method):
    """An equal mixture of `members` fits of one method, each from its own random start."""

    member_method: ClassVar[str]
    members: PositiveInt = 5

    def parents(self, arch: str) -> list[Parent]:
        return [Parent(self.member_method, member) for member in range(self.members)]

    def fit(self, context: Context) -> Parts:
        if context.problem.pretrained:
            context.note("members start from one pretrained body")
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        for number, member in enumerate(state.parents):
            yield from member.draws(derived_seed(seed, number))

    def stored_values(self, weights: int) -> float:
        return 0.0


@register("de")
@dataclass(frozen=True)
class DeepEnsemble(Ensemble):
    """Deep ensemble: several sgd networks, each trained on all the training images."""

    member_method = "sgd"
