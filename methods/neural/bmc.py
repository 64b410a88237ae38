"""Bayesian model combination (Monteith et al. 2011).

Bayesian model averaging assumes that one member is the true model, so with enough data one member
gets all the weight. Here the posterior is over mixtures of the members, under a Dirichlet prior.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, setting
from uqsweep.methods.core.averaging import average
from uqsweep.methods.training import descriptions

_HELD_OUT_EVERY = 8  # one training group in this many is kept from the members, to weight them


@register("bmc")
@dataclass(frozen=True)
class ModelCombination(Method):
    """Bayesian model combination of sgd networks, weighted on training images that they skipped."""

    members: PositiveInt = setting(5, descriptions.MEMBERS)
    concentration: PositiveFloat = setting(
        1.0,
        "Dirichlet prior's parameter for each member, in pseudo-counts. 1 is uniform; larger "
        "favours equal weights.",
    )
    combinations: PositiveInt = setting(
        5000, "Number of mixtures drawn from the prior to estimate the weights."
    )

    def parents(self, arch: str) -> list[Parent]:
        """One sgd fit for each member, all trained without the held-out groups."""
        return [Parent("sgd", member, _kept) for member in range(self.members)]

    def fit(self, context: Context) -> Parts:
        """Weight the members by their likelihood on the held-out training images."""
        # Validation images are used to compare methods, so the weights are not fitted on them.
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
        """The posterior mean of the mixture weights, by importance sampling from the prior.

        `likelihoods` is members × images: the probability given to the true class. The estimate
        converges as `combinations` grows. It assumes independent images that no member trained on.
        """
        prior = np.full(len(likelihoods), self.concentration)
        mixtures = np.random.default_rng(seed).dirichlet(prior, self.combinations)
        evidence = np.array([np.log((w @ likelihoods).clip(1e-12)).sum() for w in mixtures])
        return np.average(mixtures, axis=0, weights=np.exp(evidence - evidence.max()))

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Each member's draw, with its mixture weight."""
        for weight, member in zip(state["weights"], state.parents, strict=True):
            yield from (draw._replace(weight=weight) for draw in member.draws(seed))

    def stored_values(self, weights: int) -> float:
        """Nothing: the members store the networks."""
        return 0.0


def is_held_out(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Every eighth group of each class, from its second on, so that members meet every class."""
    distinct, first = np.unique(groups, return_index=True)
    chosen = [distinct[labels[first] == c][1::_HELD_OUT_EVERY] for c in np.unique(labels)]
    return np.isin(groups, np.concatenate(chosen))


def _kept(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    return np.flatnonzero(~is_held_out(groups, labels))
