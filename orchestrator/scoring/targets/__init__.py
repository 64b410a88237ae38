"""How each kind of label is calibrated, stored, scored and decided on. One module is one kind."""

from uqsweep.orchestrator.planning.tasks import kind_of
from uqsweep.orchestrator.scoring.targets.base import Arrays, Target, Temperature
from uqsweep.orchestrator.scoring.targets.classification import Classification
from uqsweep.orchestrator.scoring.targets.multilabel import Multilabel
from uqsweep.orchestrator.scoring.targets.regression import Regression
from uqsweep.orchestrator.scoring.targets.segmentation import Segmentation

__all__ = ["TARGETS", "Arrays", "Target", "Temperature", "target_for"]
_ALL: tuple[type[Target], ...] = (Classification, Regression, Multilabel, Segmentation)
TARGETS = {target.kind: target for target in _ALL}


def target_for(task: str) -> Target:
    """The target of the task with this name."""
    return TARGETS[kind_of(task)](task)
