"""Linearised implicit variational inference."""

# Importing a method registers it.
from uqsweep.methods.neural.livi import inference

__all__ = ["inference"]
