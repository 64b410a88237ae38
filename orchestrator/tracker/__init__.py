"""Mirror a sweep to W&B. Only numbers and the names of tasks, methods and networks are sent."""

from uqsweep.orchestrator.tracker.mirror import Tracker

__all__ = ["Tracker"]
