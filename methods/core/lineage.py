"""Which repeat of a method a fit is, and the seed that follows from it."""

import numpy as np

from uqsweep.methods.core.method import Parent
from uqsweep.methods.core.randomness import derived_seed

# A fit's place in the ensembles above it, outermost first. A method's own trial is ().
Member = tuple[int, ...]


def parent_place(
    parent: Parent,
    sweep_seed: int,
    child: Member,
    child_rows: np.ndarray | None,
    groups: np.ndarray,
    labels: np.ndarray,
) -> tuple[Member, np.ndarray | None]:
    """A parent's member, and which of the training images it gets. None is all of them."""
    member = child if parent.member is None else (*child, parent.member)
    if parent.training_rows is None:
        return member, child_rows
    rows = np.arange(len(labels)) if child_rows is None else child_rows
    seed = fit_seed(sweep_seed, member, parent.method)
    return member, rows[parent.training_rows(groups[rows], labels[rows], seed)]


def fit_seed(sweep_seed: int, member: Member, method: str) -> int:
    """The seed of one fit.

    The member is hashed with the sweep's seed, not added to it. Otherwise member 1 of seed 0 would
    be member 0 of seed 1, and repeats of an ensemble would not be independent.
    """
    while member and member[-1] == 0:  # member 0 is the same fit as the method's own trial
        member = member[:-1]
    return derived_seed(sweep_seed, member, method)
