"""The report's opening: when is deep learning worth it, when Bayesian, and which method?"""

from collections.abc import Iterator, Mapping

import numpy as np

from uqsweep.orchestrator.comparison.aggregation import (
    FINE_TUNED,
    FROZEN,
    NO_NETWORK,
    SCRATCH,
    approach,
)
from uqsweep.orchestrator.comparison.evidence import HIGHER_IS_BETTER, Candidate, Evidence
from uqsweep.orchestrator.comparison.recommendation import METRIC_NAMES, interval_text, recommend
from uqsweep.orchestrator.comparison.statistics import LEVEL, holm
from uqsweep.orchestrator.scoring.uncertainty import REFERRED

Question = tuple[str, Candidate, Candidate, str]  # the question's text, challenger, rival, metric
_APPROACH_QUESTIONS = (
    ("Is deep learning worth it?", (SCRATCH, FROZEN, FINE_TUNED), (NO_NETWORK,)),
    ("Do pretrained weights beat training from scratch?", (FROZEN, FINE_TUNED), (SCRATCH,)),
    ("Does fine-tuning beat a frozen backbone?", (FINE_TUNED,), (FROZEN,)),
)


def answers(by_task: Mapping[str, Evidence]) -> Iterator[tuple[str, str]]:
    """The questions that this run can answer, each with its answer in words."""
    if main := by_task.get("multiclass") or by_task.get("binary"):
        recommendation = recommend(main)
        yield "Which method?", str(recommendation)
        yield from _verdicts(main, list(_questions(main)))
        kept = main.records[recommendation.choice].means["accuracy_after_referral"]
        yield (
            "Does it know when it is unsure?",
            f"Referring its least confident {REFERRED:.0%} of images to a person leaves an "
            f"accuracy of {kept:.3f} on the rest.",
        )
    if (ood := by_task.get("ood")) and ood.has("ood_auroc") and ood.has("ood_auroc", "validation"):
        leader = ood.ranked("ood_auroc", ood.unscaled)[0]
        _, low, _ = ood.interval(leader, "ood_auroc")
        lead = "Not reliably" if low < 0.8 else "Mostly"
        yield (
            "Are unseen classes noticed?",
            f"{lead}. The best on validation images, {leader}, tells them from known classes with "
            f"an AUROC of {interval_text(ood, leader, 'ood_auroc')}, where 0.5 is chance.",
        )


def _questions(evidence: Evidence) -> Iterator[Question]:
    ranked = evidence.ranked("accuracy", evidence.unscaled)
    for question, *sides in _APPROACH_QUESTIONS:
        challenger, rival = (
            next((c for c in ranked if approach(c.arch) in s), None) for s in sides
        )
        if challenger and rival:
            yield question, challenger, rival, "accuracy"
    averaging = [
        candidate
        for candidate, record in evidence.records.items()
        if record.detail("draws") > 1 and not record.detail("classical")
    ]
    if averaging:
        challenger = evidence.ranked("nll", averaging)[0]
        plain = [c for c in evidence.records if (c.method, c.arch) == ("sgd", challenger.arch)]
        if scaled := [c for c in plain if c.is_scaled]:
            question = "Does a Bayesian method or ensemble beat temperature scaling?"
            yield question, challenger, evidence.ranked("nll", scaled)[0], "nll"


def _verdicts(evidence: Evidence, questions: list[Question]) -> Iterator[tuple[str, str]]:
    gaps = [evidence.difference(a, b, metric) for _, a, b, metric in questions]
    adjusted = holm(np.array([gap.p_value for gap in gaps]))
    for (words, challenger, rival, metric), gap, p in zip(questions, gaps, adjusted, strict=True):
        ahead = gap.value * HIGHER_IS_BETTER[metric] > 0
        verdict = "It is a tie on this evidence" if p > LEVEL else "Yes" if ahead else "No"
        ours, theirs = (evidence.estimate(c, metric).value for c in (challenger, rival))
        cost = evidence.records[challenger].seconds / max(evidence.records[rival].seconds, 1e-3)
        yield (
            words,
            f"{verdict}. Test {METRIC_NAMES[metric]} is {ours:.3f} for {challenger} and "
            f"{theirs:.3f} for {rival}, a difference of {gap.value:+.3f} ± {gap.half_width:.3f}, "
            f"for {cost:,.{int(cost < 10)}f} times the compute. Each led its kind on validation "
            "images.",
        )
