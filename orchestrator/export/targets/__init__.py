"""What an exported model gives and says for each kind of label. One module is one kind."""

from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION
from uqsweep.orchestrator.export.targets.base import Exporter
from uqsweep.orchestrator.export.targets.classification import Classification
from uqsweep.orchestrator.export.targets.multilabel import Multilabel
from uqsweep.orchestrator.export.targets.regression import Regression
from uqsweep.orchestrator.export.targets.segmentation import Segmentation
from uqsweep.orchestrator.planning.tasks import kind_of

__all__ = ["Exporter", "exporter_for"]
_BY_KIND: dict[str, type[Exporter]] = {
    CLASSIFICATION: Classification,
    REGRESSION: Regression,
    MULTILABEL: Multilabel,
    SEGMENTATION: Segmentation,
}


def exporter_for(task: str, classes: list[str]) -> Exporter:
    """The exporter of a task whose outputs have these names."""
    return _BY_KIND[kind_of(task)](task, classes)
