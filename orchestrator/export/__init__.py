"""Exported models: write one from a run, and predict with it anywhere."""
