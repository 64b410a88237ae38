"""A model that predicts a number."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from uqsweep.orchestrator.export.targets.base import TableExporter
from uqsweep.orchestrator.scoring.decisions import Array
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.scoring.rules.regression import REASONS, IntervalRule, Intervals


class Regression(TableExporter):
    """All its numbers are in the label's unit."""

    rule_type = IntervalRule
    reasons = REASONS
    unused_promises = ("per_class", "target_error", "assurance", "min_dice")

    def columns(self, table: pd.DataFrame, decided: Intervals) -> dict[str, Any]:
        """The mean, its spread with the two parts of that, and the conformal interval."""
        spread = {name: table[name] for name in ("mean", "sd", "aleatoric", "epistemic")}
        return spread | {"lower": decided.lower, "upper": decided.upper}

    def named(self, values: Array, decided: Intervals) -> dict[str, Array]:
        """In float64, since a label can be large beside its spread."""
        ends = {"lower": decided.lower, "upper": decided.upper}
        return {"mean": values[:, 0], "sd": values[:, 1], **ends}

    def facts(self, rule: IntervalRule, counts: dict[str, int]) -> Iterator[str]:
        """The label's name, and the number of training images."""
        yield f"It predicts {self.classes[0]}, with an interval, in that label's own unit"
        yield f"Training images: {counts.get(self.classes[0], 0):,}"

    def promises(self, rule: IntervalRule, asked: Promises) -> Iterator[str]:
        """Coverage, and the widest interval that is answered."""
        yield (
            f"The interval from lower to upper holds the label for {asked.coverage:.1%} of images, "
            "on average over calibration sets, and is calibrated to do so for the answered ones "
            "too. That does not hold within each range of the label"
        )
        yield f"It refers an interval that is {rule.max_width:.4g} wide or more"
