"""Laplace approximations: a Gaussian around sgd's weights, from the loss's curvature."""

# Importing a method registers it.
from uqsweep.methods.neural.laplace import approximations, last_layer

__all__ = ["approximations", "last_layer"]
