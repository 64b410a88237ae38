"""The report's tables that need more than `results.csv`."""

import math
from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.orchestrator.comparison.aggregation import APPROACHES, approach
from uqsweep.orchestrator.comparison.evidence import Candidate, Evidence
from uqsweep.orchestrator.comparison.recommendation import METRIC_NAMES, interval_text
from uqsweep.orchestrator.report.tables import Table, name_cells, with_floors
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.calibration import least_calibration_images
from uqsweep.orchestrator.scoring.decisions import BINARY_THRESHOLD, decide
from uqsweep.orchestrator.scoring.uncertainty import CONFIDENT, COVERAGE, REFERRED, confident_misses

Column = Callable[[Candidate], str]
_VERDICTS = (
    "Brackets are 95% intervals. The leader was chosen on validation images; the others are "
    "compared with it on test images, with Holm's correction. Tied means not told apart."
)


def accuracy_table(evidence: Evidence, floors: list[Floor]) -> Table:
    """Each candidate's test accuracy, verdict against the leader and costs, above the floors."""
    verdicts = evidence.verdicts("accuracy", evidence.unscaled)
    columns: dict[str, Column] = {
        "accuracy": lambda c: interval_text(evidence, c, "accuracy"),
        "against the leader": verdicts.__getitem__,
        "on validation": lambda c: f"{evidence.estimate(c, 'accuracy', 'validation').value:.3f}",
        "train seconds": lambda c: f"{evidence.records[c].detail('fit_seconds'):.1f}",
        "ms an image": lambda c: f"{evidence.records[c].predict_ms:.3f}",
    }
    cells = with_floors(_cells(evidence, list(verdicts), columns), floors)
    title = "Accuracy" + (f" at threshold {evidence.threshold}" if evidence.threshold else "")
    return Table(f"{evidence.task}-accuracy", title, cells, _VERDICTS)


def approach_tables(evidence: Evidence) -> list[Table]:
    """Each architecture's best method side by side, if the run has more than one architecture."""
    ranked = evidence.ranked("accuracy", evidence.unscaled)
    best = {candidate.arch: candidate for candidate in reversed(ranked)}
    if len(best) < 2:
        return []
    verdicts = evidence.verdicts("accuracy", best.values())
    shown = sorted(verdicts, key=lambda c: APPROACHES.index(approach(c.arch)))

    def encoder_seconds(candidate: Candidate) -> float:
        return evidence.records[candidate].trials[0].details.get("encoder_seconds") or 0.0

    columns: dict[str, Column] = {
        "approach": lambda c: approach(c.arch),
        "accuracy": lambda c: interval_text(evidence, c, "accuracy"),
        "against the leader": verdicts.__getitem__,
        "NLL, with a temperature": lambda c: interval_text(evidence, c.scaled, "nll"),
        "encoder seconds, once": lambda c: _text(encoder_seconds(c) or math.nan, 1),
        "other seconds, a seed": lambda c: _text(
            evidence.records[c].seconds - encoder_seconds(c), 1
        ),
    }
    note = (
        "Each architecture's most accurate method on validation images. A frozen encoder runs "
        f"once, for all methods, seeds and tasks. {_VERDICTS}"
    )
    title = "Side by side: " + ", ".join(dict.fromkeys(approach(c.arch) for c in shown))
    return [Table(f"{evidence.task}-approaches", title, _cells(evidence, shown, columns), note)]


def calibration_table(evidence: Evidence) -> Table:
    """NLL, ECE and mean confidences, with and without temperature scaling."""
    verdicts = evidence.verdicts("nll", evidence.records)
    columns: dict[str, Column] = {
        "NLL": lambda c: interval_text(evidence, c, "nll"),
        "against the leader": verdicts.__getitem__,
        "ECE": lambda c: interval_text(evidence, c, "ece"),
        "ECE if perfect": _mean_column(evidence, "calibrated_ece"),
        "confidence when right": _mean_column(evidence, "confidence_correct"),
        "confidence when wrong": _mean_column(evidence, "confidence_incorrect"),
    }
    note = (
        f"{_VERDICTS} ECE is above 0 even for a perfectly calibrated model; compare it with what "
        "one would score on this many images."
    )
    cells = _cells(evidence, list(verdicts), columns)
    return Table(f"{evidence.task}-calibration", "Calibration", cells, note)


def uncertainty_table(evidence: Evidence) -> Table:
    """Entropies, confident misses, and the results of referral and conformal sets."""
    columns = {
        "aleatoric": _mean_column(evidence, "aleatoric"),
        "epistemic": _mean_column(evidence, "epistemic"),
        "confident misses": _mean_column(evidence, "confident_misses", 1),
        f"accuracy after referring {REFERRED:.0%}": _mean_column(
            evidence, "accuracy_after_referral"
        ),
        "set coverage": _mean_column(evidence, "coverage"),
        "worst class": _mean_column(evidence, "worst_class_coverage"),
        "set size": _mean_column(evidence, "set_size", 2),
    }
    note = (
        f"Entropies are in nats. A confident miss is wrong with a probability of {CONFIDENT} or "
        f"more. Conformal sets aim to cover {COVERAGE:.0%} of each class's images."
    )
    candidates = evidence.ranked("accuracy", evidence.unscaled)
    counts = evidence.paired.images_in("calibration")["label"].value_counts()
    least = least_calibration_images(COVERAGE)
    if few := [name for name in evidence.classes if counts.get(name, 0) < least]:
        note += f" With under {least} calibration images, these are in every set: {', '.join(few)}."
    cells = _cells(evidence, candidates, columns)
    return Table(f"{evidence.task}-uncertainty", "Uncertainty", cells, note)


def class_table(evidence: Evidence) -> Table:
    """Sensitivity, specificity and confident misses in each class, as means over seeds."""
    rows = []
    for candidate in evidence.ranked("accuracy", evidence.unscaled):
        pooled = evidence.pooled(candidate)
        sensitivity, specificity = metrics.class_rates(pooled.confusion(evidence.threshold))
        missed = confident_misses(pooled)
        seeds = len(evidence.records[candidate].trials)
        for label, name in enumerate(evidence.classes):
            misses = missed[pooled.labels == label].sum() / seeds
            values = [_text(sensitivity[label]), _text(specificity[label]), _text(misses, 1)]
            rows.append([*candidate, name, *values])
    table = pd.DataFrame(
        rows,
        columns=[*Candidate._fields, "class", "sensitivity", "specificity", "confident misses"],
    )
    cells = name_cells(table).join(table.iloc[:, 3:])
    return Table(f"{evidence.task}-classes", "Each class", cells)


def ood_tables(evidence: Evidence) -> Iterator[Table]:
    """How well unseen classes are detected, and which known class they are mistaken for."""
    verdicts = evidence.verdicts("ood_auroc", evidence.unscaled)
    columns: dict[str, Column] = {
        "AUROC": lambda c: interval_text(evidence, c, "ood_auroc"),
        "against the leader": verdicts.__getitem__,
        "FPR at 95% TPR": _mean_column(evidence, "ood_fpr95"),
        "confidence on unseen": _mean_column(evidence, "ood_confidence"),
    }
    cells = _cells(evidence, list(verdicts), columns)
    yield Table("ood-detection", "Detecting unseen classes", cells, _VERDICTS)

    negative, positive = evidence.classes
    names = evidence.paired.images_in("test")["label"].to_numpy(str)
    # Seeds × images: 1 where the image is called positive.
    called = {
        c: decide(evidence.pooled(c).probabilities, BINARY_THRESHOLD).reshape(-1, len(names))
        for c in verdicts
    }
    by_class: dict[str, Column] = {
        f"{name} called {positive}": lambda c, name=name: _text(called[c][:, names == name].mean())  # type: ignore[misc]
        for name in sorted(set(names) - set(evidence.classes))
    }
    note = (
        f"The share of each unseen class that is called {positive}. The rest is called {negative}."
    )
    cells = _cells(evidence, list(verdicts), by_class)
    yield Table("ood-mistaken", "What unseen images are mistaken for", cells, note)


def external_table(evidence: Evidence, number: int) -> Table:
    """The metrics on one external test set. `number` tells its files from the other sets'."""
    columns: dict[str, Column] = {
        name: lambda c, metric=metric: interval_text(evidence, c, metric)  # type: ignore[misc]
        for metric, name in METRIC_NAMES.items()
        if evidence.has(metric)
    }
    if evidence.has("ece"):
        columns["ECE if perfect"] = _mean_column(evidence, "calibrated_ece")
    note = "Brackets are 95% intervals. AUROC is for telling unknown classes from known ones."
    cells = _cells(evidence, list(evidence.records), columns)
    return Table(f"external-{number}", f"{evidence.test_set}, {evidence.task}", cells, note)


def _cells(
    evidence: Evidence, candidates: list[Candidate], columns: Mapping[str, Column]
) -> pd.DataFrame:
    cells = name_cells(pd.DataFrame(candidates, columns=Candidate._fields))
    cells["seeds"] = [
        f"{len(evidence.records[c].trials)}{'' if evidence.is_reliable(c) else ', others failed'}"
        for c in candidates
    ]
    return cells.assign(**{name: list(map(column, candidates)) for name, column in columns.items()})


def _mean_column(evidence: Evidence, name: str, digits: int = 3) -> Column:
    return lambda candidate: _text(evidence.records[candidate].means[name], digits)


def _text(value: float, digits: int = 3) -> str:
    return "" if math.isnan(value) else f"{value:.{digits}f}"
