"""Networks, the training loop and the methods. A plugin needs only the names below."""

from uqsweep.methods.architectures import register_architecture
from uqsweep.methods.checks import check_method
from uqsweep.methods.context import Context
from uqsweep.methods.interface import Diverged, Draw, Method, Parent, Parts, searchable
from uqsweep.methods.registry import register
from uqsweep.methods.state import State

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
]
