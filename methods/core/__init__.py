"""The contract that every method follows, and what is written once on top of it."""

from uqsweep.methods.core.context import Context
from uqsweep.methods.core.draws import Diverged, Draw
from uqsweep.methods.core.method import Method, Parent
from uqsweep.methods.core.parts import Parts
from uqsweep.methods.core.registry import register
from uqsweep.methods.core.settings import searchable, setting
from uqsweep.methods.core.state import State

__all__ = [
    "Context",
    "Diverged",
    "Draw",
    "Method",
    "Parent",
    "Parts",
    "State",
    "register",
    "searchable",
    "setting",
]
