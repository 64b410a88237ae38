"""Run one job against the store. Needs no Ray."""
