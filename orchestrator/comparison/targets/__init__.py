"""By which metrics each kind of label's models are compared. One module is one kind."""

from uqsweep.orchestrator.comparison.targets.base import Criteria
from uqsweep.orchestrator.comparison.targets.classification import ClassCriteria
from uqsweep.orchestrator.comparison.targets.multilabel import LabelCriteria
from uqsweep.orchestrator.comparison.targets.regression import NumberCriteria
from uqsweep.orchestrator.comparison.targets.segmentation import OutlineCriteria
from uqsweep.orchestrator.planning.tasks import kind_of

__all__ = ["PRIORITIES", "Criteria", "criteria_for"]
_ALL: tuple[Criteria, ...] = (ClassCriteria(), NumberCriteria(), LabelCriteria(), OutlineCriteria())
# The metric that judges each priority, of any kind.
PRIORITIES = {name: metric for criteria in _ALL for name, metric in criteria.priorities.items()}


def criteria_for(task: str) -> Criteria:
    """The criteria of the task with this name."""
    return next(criteria for criteria in _ALL if criteria.kind == kind_of(task))
