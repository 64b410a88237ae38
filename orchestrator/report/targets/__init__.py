"""Each kind of label's own words, tables and charts. One module is one kind."""

from uqsweep.orchestrator.planning.tasks import kind_of
from uqsweep.orchestrator.report.targets.base import Presenter
from uqsweep.orchestrator.report.targets.classification import ClassPresenter
from uqsweep.orchestrator.report.targets.multilabel import LabelPresenter
from uqsweep.orchestrator.report.targets.regression import NumberPresenter
from uqsweep.orchestrator.report.targets.segmentation import OutlinePresenter

__all__ = ["Presenter", "presenter_for"]
_ALL: tuple[Presenter, ...] = (
    ClassPresenter(),
    NumberPresenter(),
    LabelPresenter(),
    OutlinePresenter(),
)


def presenter_for(task: str) -> Presenter:
    """The presenter of the task with this name."""
    return next(presenter for presenter in _ALL if presenter.kind == kind_of(task))
