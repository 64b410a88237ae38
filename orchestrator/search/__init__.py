"""Hyperparameter search: what to search, how to score a point, and the outcome."""
