"""Bagging (Breiman 1996)."""

from dataclasses import dataclass

import numpy as np

from uqsweep.methods.core import Parent, register
from uqsweep.methods.neural.ensembles import Ensemble


@register("bagging")
@dataclass(frozen=True)
class Bagging(Ensemble):
    """An ensemble of sgd networks, each trained on a bootstrap resample of the training groups."""

    def parents(self, arch: str) -> list[Parent]:
        """One sgd fit for each member, each on its own bootstrap resample."""
        return [Parent("sgd", member, bootstrap) for member in range(self.members)]


def bootstrap(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Indices of the images in a resample of the groups, drawn with replacement.

    It assumes that groups are independent. Images of one patient are not, so they move together.
    """
    distinct, group = np.unique(groups, return_inverse=True)
    drawn = np.random.default_rng(seed).integers(len(distinct), size=len(distinct))
    return np.repeat(np.arange(len(groups)), np.bincount(drawn, minlength=len(distinct))[group])
