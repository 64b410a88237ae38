"""Architectures, the classifier built on one, and its input as tensors."""
