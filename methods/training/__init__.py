"""The training loop, and tools for posteriors over a network's weights."""
