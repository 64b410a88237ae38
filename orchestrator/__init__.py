"""Settings to plan to Ray actors to store to metrics to W&B and the report."""
