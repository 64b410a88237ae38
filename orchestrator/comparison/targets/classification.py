"""Comparing classifiers. Their metrics are `measures.MEASURES`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from uqsweep.data.kinds import CLASSIFICATION
from uqsweep.orchestrator.comparison.measures import OF_REFERRAL, Outcome, Sample
from uqsweep.orchestrator.comparison.targets.base import Criteria, referrals
from uqsweep.orchestrator.scoring.decisions import Threshold, decide
from uqsweep.orchestrator.scoring.predicted import Predicted

_LEAST_ABOVE_CHANCE = 0.05  # in the balanced accuracy that a model's own probabilities imply


class ClassCriteria(Criteria):
    """For one class an image."""

    kind = CLASSIFICATION
    sample = Sample
    priorities: ClassVar[Mapping[str, str]] = {
        "balanced": "balanced_accuracy",
        "auroc": "auroc",
        "sensitivity": "sensitivity_at_specificity",
        "accuracy": "accuracy",
        "calibration": "nll",
        "unseen": "ood_auroc",
    }
    quoted = ("balanced_accuracy", "accuracy", "nll")
    tabled = ("balanced_accuracy", "auroc", "accuracy", "ood_auroc", "nll", "ece")

    def outcome(
        self, predicted: Predicted, split: str, threshold: Threshold, plain: Threshold, decided: Any
    ) -> Outcome:
        """Its classes at both thresholds, its referrals and its novelty."""
        scored = predicted.in_split(split)
        # Ranking takes time, and only `ood_auroc` reads it, which needs unseen classes.
        has_unseen = (predicted.scored.labels < 0).any()
        novelty = predicted.novelty_rank if has_unseen else np.zeros(len(predicted.split))
        likeliest = decide(scored.probabilities, plain)
        return Outcome(
            *scored,
            likeliest if threshold == plain else decide(scored.probabilities, threshold),
            likeliest,
            referrals(scored.labels.shape, decided),
            novelty[predicted.rows(split)],
        )

    def needs_rule(self, metric: str) -> bool:
        """Only the metrics of referral do."""
        return metric in OF_REFERRAL

    def known(self, outcome: Outcome) -> Outcome:
        """Without the images of classes that the model does not know."""
        return outcome if (known := outcome.labels >= 0).all() else outcome.among(known)

    def missed(
        self, outcome: Outcome, threshold: Threshold, classes: Sequence[str], least: int
    ) -> list[str]:
        """The classes with at least `least` images, of which it finds none."""
        confusion = outcome._replace(decisions=decide(outcome.probabilities, threshold)).confusion
        missed = (confusion.diagonal() == 0) & (confusion.sum(1) >= least)
        return [classes[label] for label in np.flatnonzero(missed).tolist()]

    def is_flat(self, outcome: Outcome, threshold: Threshold) -> bool:
        """Whether it would be near chance even if its probabilities were right."""
        return is_near_chance(outcome.probabilities, threshold)


def is_near_chance(probabilities: np.ndarray, threshold: Threshold) -> bool:
    """By the balanced accuracy that the probabilities imply.

    This needs no labels, so it works when the images hold only one or two rare cases.
    """
    classes = probabilities.shape[1]
    found = (probabilities * np.eye(classes)[decide(probabilities, threshold)]).sum(0)
    implied = np.mean(found / np.maximum(probabilities.sum(0), 1e-300))
    return bool(implied < 1 / classes + _LEAST_ABOVE_CHANCE)
