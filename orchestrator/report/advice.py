"""A recommendation in words, for `recommend` and for the report's first screen."""

import math
import shlex
from collections.abc import Iterator

from uqsweep.orchestrator.comparison.aggregation import PIXELS
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import Recommendation, threshold_for
from uqsweep.orchestrator.config.own_inputs import FEATURES
from uqsweep.orchestrator.report.targets import presenter_for
from uqsweep.orchestrator.terminal import duration_text

_LEARNT = "the network's features"
_HOPELESS = 1000  # times the data; beyond it an estimate of the cases needed means nothing


def advice(found: Recommendation, run: str) -> str:
    """All that `recommend` says. `run` is the run folder's path, for the command at the end."""
    evidence, record = found.evidence, found.evidence.records[found.choice]
    others = () if evidence.target.only_detects else evidence.criteria.quoted
    scores = "; ".join(
        f"{evidence.measures[metric].name} {evidence.text(found.choice, metric)}"
        for metric in dict.fromkeys([found.metric, *others])
        if evidence.has(metric) and evidence.text(found.choice, metric)
    )
    figures = f"On test images, with 95% intervals: {scores}."
    if record.first.is_imported:
        return "\n".join([which_model(found), figures, *doubts(found)])
    lines = [
        which_model(found),
        f"{figures} It trains in {duration_text(record.detail('fit_seconds'))} and predicts an "
        f"image in {record.predict_ms:.2g} ms.",
        *doubts(found),
        *([] if found.fault else [f"To export it: {export_command(found, run)}"]),
    ]
    return "\n".join(lines)


def which_model(found: Recommendation) -> str:
    """The choice, the reason for it, and how it decides."""
    evidence, name = found.evidence, found.evidence.measures[found.metric].name
    choice = found.choice if found.metric == "nll" else found.choice.unscaled
    if found.fault:
        return (
            f"Use none of these for the {evidence.task} task. Even the best, {choice}, "
            f"{found.fault}. Add images, or try other methods or a pretrained backbone."
        )
    ours, best = (
        evidence.value(c, found.metric, "validation") for c in (found.choice, found.leader)
    )
    form = evidence.sample("test").form(found.metric)
    why = f"It has the best validation {name}, {ours:{form}}"
    if found.choice != found.leader:
        saving = evidence.records[found.leader].work / evidence.records[found.choice].work
        why = (
            f"Its validation {name}, {ours:{form}}, is shown to be within {found.margin:g} of the "
            f"best ({best:{form}} for {found.leader.unscaled}), which is {saving:,.0f} "
            "times the work"
        )
    elif other := found.passed_over:
        record = evidence.records[other]
        cause = presenter_for(evidence.task).unfit
        cause = "holds training data" if record.embeds_training_data else cause
        why += (
            f", apart from {other.unscaled}, which {cause if record.is_reliable else 'once failed'}"
        )
    text = f"Use {choice} for the {evidence.task} task. {_explained(evidence, choice)} {why}."
    if evidence.target.only_detects:
        return text
    threshold = threshold_for(evidence, found.metric, evidence.records[choice].first)
    return f"{text} It {presenter_for(evidence.task).how_it_decides(threshold, evidence.classes)}."


def doubts(found: Recommendation) -> Iterator[str]:
    """A sentence for each reason to hold the choice loosely."""
    evidence, name = found.evidence, found.evidence.measures[found.metric].name
    form = evidence.sample("test").form(found.metric)
    if found.open_gaps and not found.fault:
        yield _cannot_tell(found)
    if len(evidence.records[found.choice].seeds) < 2:
        yield (
            "With one seed, the noise between seeds is unknown, and no interval or comparison "
            "covers it. Use three or more before publishing."
        )
    if len(evidence.paired) > 1 and len(found.considered) > 1 and evidence.has(found.metric):
        yield (
            "One fold's validation images are other folds' test images, which flatters the chosen "
            f"method. Choosing within each fold gives a test {name} of "
            f"{found.chosen_within_folds():{form}}: publish that."
        )


def export_command(found: Recommendation, run: str) -> str:
    """The command that exports exactly this choice."""
    choice, evidence = found.choice, found.evidence
    words = ["orchestrate", "export", run, "--method", choice.method, "--arch", choice.arch]
    if any(c[::2] == choice[::2] and c.unscaled != choice.unscaled for c in evidence.records):
        words += ["--variant", choice.unscaled.variant]
    words += presenter_for(evidence.task).export_options(evidence.task)
    words += ["--priority", "accuracy"] * (found.metric == "accuracy")
    words += ["--uncalibrated"] * (found.metric == "nll" and not choice.is_scaled)
    words += ["--include-training-data"] * evidence.records[choice].embeds_training_data
    return shlex.join([*words, "--out", "model"])


def _cannot_tell(found: Recommendation) -> str:
    evidence, count = found.evidence, len(found.open_gaps)
    cases = evidence.sample("validation", found.metric == "ood_auroc").bootstrap.groups
    text = (
        f"The {cases:,} validation cases cannot tell the leader from {count} other "
        f"method{'s' * (count > 1)}."
    )
    if (growth := found.growth_needed) >= _HOPELESS:
        return f"{text} They are too few to say how many would."
    can_fold = len(evidence.paired) == 1 and not evidence.records[found.choice].first.is_imported
    more = max(10, cases * (growth - 1))
    more = round(more, 1 - math.floor(math.log10(more)))  # two digits are more than is known
    return (
        f"{text} If its leads are real, about {more:,.0f} more like them would settle "
        f"{'half of them' if count > 1 else 'it'}."
        + (" --folds 5 validates on about four times as many." if can_fold else "")
    )


def _explained(evidence: Evidence, candidate: Candidate) -> str:
    record = evidence.records[candidate]
    name = record.first.details["summary"].partition(":")[0].rstrip(".")
    if not record.detail("classical"):
        return f"({name}.)"
    source = {PIXELS: "the pixels", FEATURES: "the given features"}
    return f"({name}, on {source.get(candidate.arch, _LEARNT)}.)"
