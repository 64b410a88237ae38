"""Networks, the training loop and the methods. A plugin needs only the names below."""

from uqsweep.methods.core import (
    Context,
    Diverged,
    Draw,
    Method,
    Parent,
    Parts,
    State,
    register,
    searchable,
    setting,
)
from uqsweep.methods.networks.architectures import register_architecture
from uqsweep.methods.testing.checks import check_method

__all__ = [
    "Context",
    "Diverged",
    "Draw",
    "Method",
    "Parent",
    "Parts",
    "State",
    "check_method",
    "register",
    "register_architecture",
    "searchable",
    "setting",
]
