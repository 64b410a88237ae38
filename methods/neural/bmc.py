"""Bayesian model combination (Monteith et al. 2011).

Bayesian model averaging asks which one member made the data, and soon gives it all the weight.
This asks which mixture did: the posterior is over mixture weights, under a Dirichlet prior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register
from uqsweep.methods.core.averaging import average

_HELD_OUT_EVERY = 8


@register("bmc")
@dataclass(frozen=True)
class ModelCombination(Method):
    """Bayesian model combination of sgd networks, weighted on training images that they skipped."""

    members: PositiveInt = 5
    concentration: PositiveFloat = 1.0
    combinations: PositiveInt = 5000

    def parents(self, arch: str) -> list[Parent]:
        return [Parent("sgd", member, _kept) for member in range(self.members)]

    def fit(self, context: Context) -> Parts:
        # Validation images will judge the weights, so they must not also fit them.
        train = context.train
        held_out = train.subset(
            np.flatnonzero(is_held_out(train.groups, train.labels.cpu().numpy()))
        )
        true_class = np.arange(len(held_out)), held_out.labels.cpu().numpy()
        likelihoods = [
            average(m.draws(0), held_out).probabilities[true_class] for m in context.parents
        ]
        return {"weights": self.mixture_weights(np.array(likelihoods), context.seed).tolist()}

    def mixture_weights(self, likelihoods: np.ndarray, seed: int) -> np.ndarray:
        """The posterior mean, from each member's probability of each image's true class."""
        prior = np.full(len(likelihoods), self.concentration)
        mixtures = np.random.default_rng(seed).dirichlet(prior, self.combinations)
        evidence = np.array([np.log((w @ likelihoods).clip(1e-12)).sum() for w in mixtures])
        return np.average(mixtures, axis=0, weights=np.exp(evidence - evidence.max()))

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        for weight, member in zip(state["weights"], state.parents, strict=True):
            yield from (draw._replace(weight=weight) for draw in member.draws(seed))

    def stored_values(self, weights: int) -> float:
        return 0.0


def is_held_out(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Every eighth group of each class, from its second on, so that members meet every class."""
    distinct, first = np.unique(groups, return_index=True)
    chosen = [distinct[labels[first] == c][1::_HELD_OUT_EVERY] for c in np.unique(labels)]
    return np.isin(groups, np.concatenate(chosen))


def _kept(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    return np.flatnonzero(~is_held_out(groups, labels))
