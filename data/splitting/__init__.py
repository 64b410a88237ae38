"""Assign each image to training, validation, calibration or test."""
