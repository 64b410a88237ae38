"""Hand a sweep to a cluster as a Ray job, follow it, and bring its results back."""
