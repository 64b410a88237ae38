"""A model that gives each image one class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.orchestrator.export.targets.base import TableExporter, joined
from uqsweep.orchestrator.report.clinical import shown_classes
from uqsweep.orchestrator.report.targets.base import in_parentheses
from uqsweep.orchestrator.report.targets.classification import tested
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import REASONS, Array, Decisions, Rule, threshold_text
from uqsweep.orchestrator.scoring.referral import Cases, Promises


class Classification(TableExporter):
    """It answers with a class, where the conformal set holds just that one."""

    rule_type = Rule
    reasons = REASONS
    unused_promises = ("max_width", "min_dice")

    def columns(self, table: pd.DataFrame, decided: Decisions) -> dict[str, Any]:
        """The class, each class's probability, and the conformal set."""
        return {
            "prediction": np.array(self.classes)[decided.prediction],
            **{f"p:{name}": table[f"p:{name}"] for name in self.classes},
            "conformal_set": [joined(self.classes, included) for included in decided.sets],
            **{name: table[name] for name in ("aleatoric", "epistemic")},
        }

    def named(self, values: Array, decided: Decisions) -> dict[str, Array]:
        """The same, by the classes' positions."""
        return {
            "probabilities": values,
            "prediction": decided.prediction,
            "conformal_set": decided.sets,
        }

    def facts(self, rule: Rule, counts: dict[str, int]) -> Iterator[str]:
        """The classes, their training images, and the threshold."""
        yield f"Classes: {', '.join(self.classes)}"
        if counts:
            each = (f"{name} {counts.get(name, 0):,}" for name in self.classes)
            yield f"Training images: {', '.join(each)}"
        yield f"It {threshold_text(rule.threshold, self.classes)}"

    def figures(self, rule: Rule, test: Cases) -> dict[str, Iterator[str]]:
        """The clinical figures over all images, and what referral leaves."""
        return {
            **super().figures(rule, test),
            "Referral on test images": self._referrals(rule, test),
        }

    def promises(self, rule: Rule, asked: Promises) -> Iterator[str]:
        """The error target, each class's misses, and any target sensitivity."""
        if rule.referral_threshold is not None:
            yield (
                f"At most {asked.target_error:.1%} of the answered images are wrong, at this "
                f"data's mix of classes. That holds for {asked.assurance:.0%} of calibration sets. "
                f"It answers from a confidence of {rule.referral_threshold:.3f}"
            )
        whose = "each class's" if asked.per_class else "all"
        yield (
            f"At most {1 - asked.coverage:.1%} of {whose} images are answered wrongly, on average "
            "over calibration sets, since it answers only where the conformal set is exactly the "
            "prediction"
        )
        if asked.target_sensitivity:
            yield (
                f"At least {asked.target_sensitivity:.1%} of {self.classes[1]} images are called "
                f"so{'' if rule.conformal_cutoffs[1] else ' or referred'}. That holds for "
                f"{asked.assurance:.0%} of calibration sets"
            )

    def _referrals(self, rule: Rule, test: Cases) -> Iterator[str]:
        (sample, said), decided = tested(rule, test, self.classes), rule.apply(*test[:3])
        answered, wrong = ~said.referred, said.decisions != said.labels
        causes = ", ".join(
            f"{n:,} {r}" for r, n in zip(REASONS, decided.failed.sum(0), strict=True)
        )
        yield (
            f"Share referred {in_parentheses(sample.interval('referred', [said]))}, "
            f"{_of(said.referred)}. An image can have several reasons: {causes}"
        )
        if answered.any():
            errors = sample.interval("errors_if_answered", [said])
            yield f"Errors among the rest {in_parentheses(errors)}, {_of(wrong[answered])}"
        for label in sample.present if sample.classes == 2 else shown_classes(sample, [said]):
            own = said.labels == label
            passed = sample.among(own).interval("answered_wrongly", [said.among(own)])
            yield (
                f"{self.classes[label]}: {_of(said.referred[own])} referred; passed as "
                f"another class {in_parentheses(passed)}, {_of((answered & wrong)[own])}"
            )
        sets = metrics.set_metrics(decided.sets, said.labels)
        yield (
            f"Conformal sets covered {sets['coverage']:.1%}, with {sets['set_size']:.2f} classes "
            "on average"
        )


def _of(marked: np.ndarray) -> str:
    return f"{marked.sum():,} of {len(marked):,}"
