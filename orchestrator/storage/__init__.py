"""The store of finished jobs, and the run folder."""
