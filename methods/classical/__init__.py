"""Classifiers on reduced pixels or on a trained network's features."""
