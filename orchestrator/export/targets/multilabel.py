"""A model that finds several labels in an image."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.orchestrator.export.targets.base import TableExporter, joined
from uqsweep.orchestrator.scoring.decisions import REASONS, Array
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.scoring.rules.multilabel import LabelDecisions, LabelRules


class Multilabel(TableExporter):
    """Each label is answered or referred by itself."""

    rule_type = LabelRules
    reasons = REASONS
    unused_promises = ("max_width", "min_dice")

    def threshold(self, probability: float) -> list[float]:
        """The same for each label."""
        return [probability] * len(self.classes)

    def columns(self, table: pd.DataFrame, decided: LabelDecisions) -> dict[str, Any]:
        """The labels that are found, and each label's probability and referral."""
        refer = zip(self.classes, decided.refer_label.T, strict=True)
        return {
            "prediction": [joined(self.classes, found) for found in decided.prediction],
            **{f"p:{name}": table[f"p:{name}"] for name in self.classes},
            **{f"refer:{name}": marked for name, marked in refer},
            **{name: table[name] for name in ("aleatoric", "epistemic")},
        }

    def reason_texts(self, decided: LabelDecisions) -> list[str]:
        """The checks that any label failed."""
        return [joined(self.reasons, failed) for failed in np.any(decided.failed, 1)]

    def named(self, values: Array, decided: LabelDecisions) -> dict[str, Array]:
        """Each has a column for each label."""
        return {
            "probabilities": values,
            "prediction": decided.prediction,
            "refer_label": decided.refer_label,
        }

    def facts(self, rule: LabelRules, counts: dict[str, int]) -> Iterator[str]:
        """Each label's training images and threshold."""
        yield f"Labels: {', '.join(self.classes)}"
        for name, own in zip(self.classes, rule.rules, strict=True):
            yield (
                f"{name}: in {counts.get(name, 0):,} training images, and found from a probability "
                f"of {own.threshold:.3g}"
            )

    def promises(self, rule: LabelRules, asked: Promises) -> Iterator[str]:
        """Classification's, for one label at a time."""
        yield (
            "Each holds for one label at a time, and not for all labels of an image together. It "
            "assumes that blank and uncertain labels are no harder than the known ones"
        )
        yield (
            f"At most {asked.target_error:.1%} of a label's answers are wrong, at this data's "
            f"prevalence. That holds for {asked.assurance:.0%} of calibration sets"
        )
        whose = "its positives, and of its negatives," if asked.per_class else "its images"
        yield (
            f"At most {1 - asked.coverage:.1%} of {whose} are answered wrongly, on average over "
            "calibration sets"
        )
        if asked.target_sensitivity:
            yield (
                f"At least {asked.target_sensitivity:.1%} of its positives are found or referred. "
                f"That holds for {asked.assurance:.0%} of calibration sets"
            )
