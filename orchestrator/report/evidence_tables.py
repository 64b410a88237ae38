"""The report's tables that need more than `results.csv`."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.orchestrator.comparison.evidence import Candidate, Evidence
from uqsweep.orchestrator.comparison.recommendation import METRIC_NAMES, interval_text
from uqsweep.orchestrator.report.tables import Table, name_cells, with_floors
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.calibration import least_calibration_images
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.uncertainty import CONFIDENT, COVERAGE, REFERRED

Column = Callable[[Candidate], str]
_VERDICTS = (
    "Brackets are 95% intervals. The leader was chosen on validation images; the others are "
    "compared with it on test images, with Holm's correction. Tied means not told apart."
)


def accuracy_table(evidence: Evidence, floors: list[Floor]) -> Table:
    verdicts = evidence.verdicts("accuracy", evidence.unscaled)
    columns: dict[str, Column] = {
        "accuracy": lambda c: interval_text(evidence, c, "accuracy"),
        "against the leader": verdicts.__getitem__,
        "on validation": lambda c: f"{evidence.estimate(c, 'accuracy', 'validation').value:.3f}",
        "train seconds": lambda c: f"{evidence.records[c].detail('fit_seconds'):.1f}",
        "ms an image": lambda c: f"{evidence.records[c].predict_ms:.3f}",
    }
    cells = with_floors(_cells(evidence, list(verdicts), columns), floors)
    title = "Accuracy" + (" at threshold 0.5" if evidence.task == "binary" else "")
    return Table(f"{evidence.task}-accuracy", title, cells, _VERDICTS)


def calibration_table(evidence: Evidence) -> Table:
    verdicts = evidence.verdicts("nll", evidence.records)
    columns: dict[str, Column] = {
        "NLL": lambda c: interval_text(evidence, c, "nll"),
        "against the leader": verdicts.__getitem__,
        "ECE": lambda c: interval_text(evidence, c, "ece"),
        "ECE if perfect": _figure(evidence, "calibrated_ece"),
        "confidence when right": _figure(evidence, "confidence_correct"),
        "confidence when wrong": _figure(evidence, "confidence_incorrect"),
    }
    note = (
        f"{_VERDICTS} ECE is above 0 even for a perfectly calibrated model; compare it with what "
        "one would score on this many images."
    )
    cells = _cells(evidence, list(verdicts), columns)
    return Table(f"{evidence.task}-calibration", "Calibration", cells, note)


def uncertainty_table(evidence: Evidence) -> Table:
    columns = {
        "aleatoric": _figure(evidence, "aleatoric"),
        "epistemic": _figure(evidence, "epistemic"),
        "confident misses": _figure(evidence, "confident_misses", 1),
        f"accuracy after referring {REFERRED:.0%}": _figure(evidence, "accuracy_after_referral"),
        "set coverage": _figure(evidence, "coverage"),
        "worst class": _figure(evidence, "worst_class_coverage"),
        "set size": _figure(evidence, "set_size", 2),
    }
    note = (
        f"Entropies are in nats. A confident miss is wrong with a probability of {CONFIDENT} or "
        f"more. Conformal sets aim to cover {COVERAGE:.0%} of each class's images."
    )
    candidates = evidence.ranked("accuracy", evidence.unscaled)
    first = Predicted.read(evidence.run, evidence.records[candidates[0]].trials[0])
    counts = np.bincount(first.in_split("calibration").labels, minlength=len(evidence.classes))
    least = least_calibration_images(COVERAGE)
    if few := [name for name, count in zip(evidence.classes, counts, strict=True) if count < least]:
        note += f" With under {least} calibration images, these are in every set: {', '.join(few)}."
    cells = _cells(evidence, candidates, columns)
    return Table(f"{evidence.task}-uncertainty", "Uncertainty", cells, note)


def class_table(evidence: Evidence) -> Table:
    rows = []
    for candidate in evidence.ranked("accuracy", evidence.unscaled):
        probabilities, labels = evidence.pooled(candidate)
        decisions = metrics.decide(probabilities, 0.5 if evidence.task == "binary" else None)
        rates = metrics.class_rates(
            metrics.confusion_matrix(labels, decisions, len(evidence.classes))
        )
        missed = (decisions != labels) & (probabilities.max(1) >= CONFIDENT)
        seeds = len(evidence.records[candidate].trials)
        for index, name in enumerate(evidence.classes):
            misses = missed[labels == index].sum() / seeds
            figures = [_text(rates[0][index]), _text(rates[1][index]), _text(misses, 1)]
            rows.append([*candidate, name, *figures])
    table = pd.DataFrame(
        rows,
        columns=[*Candidate._fields, "class", "sensitivity", "specificity", "confident misses"],
    )
    cells = name_cells(table).join(table.iloc[:, 3:])
    return Table(f"{evidence.task}-classes", "Each class", cells)


def ood_tables(evidence: Evidence) -> Iterator[Table]:
    verdicts = evidence.verdicts("ood_auroc", evidence.unscaled)
    columns: dict[str, Column] = {
        "AUROC": lambda c: interval_text(evidence, c, "ood_auroc"),
        "against the leader": verdicts.__getitem__,
        "FPR at 95% TPR": _figure(evidence, "ood_fpr95"),
        "confidence on unseen": _figure(evidence, "ood_confidence"),
    }
    cells = _cells(evidence, list(verdicts), columns)
    yield Table("ood-detection", "Detecting unseen classes", cells, _VERDICTS)

    negative, positive = evidence.classes
    first = evidence.run.predictions(evidence.records[next(iter(verdicts))].trials[0])
    names = first.loc[first["split"] == "test", "label"].to_numpy(str)
    called = {
        c: (evidence.pooled(c).probabilities[:, 1] >= 0.5).reshape(-1, len(names)) for c in verdicts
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
    columns: dict[str, Column] = {
        name: lambda c, metric=metric: interval_text(evidence, c, metric)  # type: ignore[misc]
        for metric, name in METRIC_NAMES.items()
        if evidence.has(metric)
    }
    if evidence.has("ece"):
        columns["ECE if perfect"] = _figure(evidence, "calibrated_ece")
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


def _figure(evidence: Evidence, name: str, digits: int = 3) -> Column:
    return lambda candidate: _text(evidence.records[candidate].means[name], digits)


def _text(value: float, digits: int = 3) -> str:
    return "" if math.isnan(value) else f"{value:.{digits}f}"
