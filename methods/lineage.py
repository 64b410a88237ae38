"""Which repeat of a method a fit is, and the seed that follows from it."""

from uqsweep.methods.interface import Parent
from uqsweep.methods.randomness import derived_seed

# A fit's place in the ensembles above it, outermost first. A method's own trial is ().
Member = tuple[int, ...]


def parent_member(child: Member, parent: Parent) -> Member:
    return child if parent.member is None else (*child, parent.member)


def fit_seed(sweep_seed: int, member: Member, method: str) -> int:
    """Hashed, not added, so that no two seeds of a sweep share an ensemble member."""
    while member and member[-1] == 0:  # member 0 is the fit that everything else shares
        member = member[:-1]
    return derived_seed(sweep_seed, member, method)
