"""What a comparison asks of a kind of label."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.comparison.measures import Outcome, Sample
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.predicted import Predicted


class Criteria(ABC):
    """A kind's metrics and priorities, and what makes one of its models unfit for use."""

    kind: ClassVar[str]
    sample: ClassVar[type[Sample]]  # which holds the metrics
    priorities: ClassVar[Mapping[str, str]]  # the metric that judges each; the first is the default
    quoted: ClassVar[Sequence[str]]  # the metrics that `recommend` prints
    tabled: ClassVar[Sequence[str]]  # and those that are columns of its row

    @property
    def metric(self) -> str:
        """The metric of the default priority."""
        return next(iter(self.priorities.values()))

    def metric_for(self, priority: str | None) -> str:
        """The metric that judges a priority, or for None the default one."""
        if priority is not None and priority not in self.priorities:
            usual, *others = self.priorities
            raise InputError(
                f"The priority {priority} does not apply to a {self.kind} run. Pass --priority "
                f"{usual}, which is the default, or one of {', '.join(others)}."
            )
        return self.metric if priority is None else self.priorities[priority]

    @abstractmethod
    def outcome(
        self, predicted: Predicted, split: str, threshold: Threshold, plain: Threshold, decided: Any
    ) -> Outcome:
        """What a trial said of one split. `decided` is its rule's verdict, or None for no rule."""

    def needs_rule(self, metric: str) -> bool:
        """Whether the metric reads what a trial's rule decided. Calibrating that takes time."""
        return True

    def known(self, outcome: Outcome) -> Outcome:
        """Without the images of classes that the model does not know."""
        return outcome

    def missed(
        self, outcome: Outcome, threshold: Threshold, classes: Sequence[str], least: int
    ) -> list[str]:
        """What it never finds, though at least `least` of these images show it."""
        return []

    @abstractmethod
    def is_flat(self, outcome: Outcome, threshold: Threshold) -> bool:
        """Whether it gives all these images nearly the same answer."""


def referrals(shape: Sequence[int], decided: Any, field: str = "refer") -> np.ndarray:
    """The rule's referrals, or none where there is no rule."""
    return np.zeros(shape, bool) if decided is None else getattr(decided, field)
