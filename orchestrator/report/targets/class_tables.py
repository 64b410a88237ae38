"""The report's tables of all methods, for one class an image."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.orchestrator.comparison.aggregation import at_usual_threshold, networks_in, over_seeds
from uqsweep.orchestrator.comparison.candidates import Candidate
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.measures import MEASURES, Outcome
from uqsweep.orchestrator.report.cells import (
    VERDICTS,
    WORK,
    Column,
    candidate_cells,
    cost_columns,
    interval_columns,
    number_text,
    ranking_columns,
)
from uqsweep.orchestrator.report.referrals import errors_if_answered
from uqsweep.orchestrator.report.tables import (
    Table,
    mean_cells,
    name_cells,
    rank_table,
    with_floors,
)
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import plain_threshold
from uqsweep.orchestrator.scoring.guarantees import least_for_coverage
from uqsweep.orchestrator.scoring.novelty import FOR_REFERRAL, SCORES
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.scoring.uncertainty import CONFIDENT, REFERRED, confident_misses

_AS_EXPORTED = "Each method has its temperature and the default threshold, as when it is exported."


def summary_tables(task: str, rows: pd.DataFrame, floors: list[Floor]) -> list[Table]:
    """The means over seeds of one task's rows of `results.csv`."""
    if task == "ood":
        means = over_seeds(rows).sort_values("ood_auroc", ascending=False)
        cells = mean_cells(means, ["ood_auroc", "ood_fpr95", "ood_confidence"])
        return [Table(task, "Unseen classes, on test images", cells)]
    ranks, title = [], "Multiclass by the likeliest class"
    shown = [*target_for(task).headline, "fit_seconds"]
    if task == "binary":
        ranks = [rank_table(rows, network) for network in networks_in(rows)]
        rows = at_usual_threshold(rows)
        title = f"Binary at threshold {rows['threshold'].iloc[0]:g}"
        shown = ["accuracy", "mcc", "sensitivity", "specificity", "nll"]
    cells = mean_cells(over_seeds(rows).sort_values("accuracy", ascending=False), shown)
    return [*ranks, Table(task, f"{title}, on test images", with_floors(cells, floors))]


def balanced_table(evidence: Evidence, floors: list[Floor]) -> Table:
    """Each candidate's balanced accuracy as exported, with its verdict and costs."""
    metric = "balanced_accuracy"
    verdicts = evidence.verdicts(metric, evidence.scaled)
    columns = ranking_columns(evidence, metric, verdicts)
    if evidence.task == "binary":
        columns |= interval_columns(evidence, "sensitivity", "specificity", "auroc")
    columns |= cost_columns(evidence)
    cells = candidate_cells(evidence, list(verdicts), columns, as_exported=True)
    known = [
        floor.model_copy(update={"balanced_accuracy": floor.thresholded})
        for floor in floors
        if floor.thresholded is not None
    ]
    note = f"{_AS_EXPORTED} {VERDICTS} {WORK}"
    return Table(f"{evidence.task}-balanced", "Balanced accuracy", with_floors(cells, known), note)


def accuracy_table(evidence: Evidence, floors: list[Floor]) -> Table:
    """Each candidate's accuracy when it predicts the most probable class, above the floors."""
    verdicts = evidence.verdicts("accuracy", evidence.unscaled)
    cells = candidate_cells(
        evidence, list(verdicts), ranking_columns(evidence, "accuracy", verdicts)
    )
    threshold = plain_threshold(evidence.task)
    title = "Accuracy " + (f"at threshold {threshold}" if threshold else "of the likeliest class")
    return Table(f"{evidence.task}-accuracy", title, with_floors(cells, floors), VERDICTS)


def calibration_table(evidence: Evidence) -> Table:
    """NLL, ECE and mean confidences, with and without temperature scaling."""
    verdicts = evidence.verdicts("nll", evidence.records)
    columns: dict[str, Column] = {
        **interval_columns(evidence, "nll"),
        "against the leader": verdicts.__getitem__,
        **interval_columns(evidence, "ece"),
        "ECE if perfect": _mean_column(evidence, "calibrated_ece"),
        "confidence when right": _mean_column(evidence, "confidence_correct"),
        "confidence when wrong": _mean_column(evidence, "confidence_incorrect"),
    }
    note = (
        f"{VERDICTS} ECE is above 0 even for a perfectly calibrated model; compare it with what "
        "one would score on this many images. Its interval allows for that, so it is lopsided."
    )
    cells = candidate_cells(evidence, list(verdicts), columns)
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
        f"more. Conformal sets aim to cover {Promises.coverage:.0%} of each class's images. A "
        f"class with under {least_for_coverage(Promises.coverage)} calibration cases is in every "
        "set."
    )
    candidates = evidence.ranked("accuracy", evidence.unscaled)
    cells = candidate_cells(evidence, candidates, columns)
    return Table(f"{evidence.task}-uncertainty", "Uncertainty", cells, note)


def referral_table(evidence: Evidence) -> Table:
    """How much each method's default export would refer, and its errors among the rest."""
    cells = candidate_cells(
        evidence,
        sorted(evidence.scaled, key=lambda c: evidence.value(c, "referred")),
        _referral_columns(evidence),
        as_exported=True,
    )
    note = (
        f"{_AS_EXPORTED} Its rule keeps errors within {Promises.target_error:.0%} for "
        f"{Promises.assurance:.0%} of calibration sets, and refers every image if it cannot show "
        "that. Brackets are 95% intervals. Errors are over the seeds that answer any image."
    )
    return Table(f"{evidence.task}-referral", "Referral", cells, note)


def class_table(evidence: Evidence) -> Table:
    """Sensitivity, specificity and confident misses in each class, as means over seeds."""
    rows = []
    for candidate in evidence.ranked("balanced_accuracy", evidence.scaled):
        pooled = Outcome.joined(evidence.outcomes(candidate))
        sensitivity, specificity = metrics.class_rates(pooled.confusion)
        missed = confident_misses(*metrics.top_class(pooled.probabilities, pooled.labels))
        seeds = len(evidence.records[candidate].seeds)
        for label, name in enumerate(evidence.classes):
            misses = missed[pooled.labels == label].sum() / seeds
            values = [
                number_text(sensitivity[label]),
                number_text(specificity[label]),
                number_text(misses, 1),
            ]
            rows.append([*candidate.unscaled, name, *values])
    table = pd.DataFrame(
        rows,
        columns=[*Candidate._fields, "class", "sensitivity", "specificity", "confident misses"],
    )
    cells = name_cells(table).join(table.iloc[:, 3:])
    return Table(f"{evidence.task}-classes", "Each class", cells, _AS_EXPORTED)


def ood_tables(evidence: Evidence) -> Iterator[Table]:
    """How well unseen classes are detected, and which known class they are mistaken for."""
    verdicts = evidence.verdicts("ood_auroc", evidence.unscaled)
    columns: dict[str, Column] = {
        "AUROC": lambda c: str(evidence.interval(c, "ood_auroc")),
        "against the leader": verdicts.__getitem__,
        "score": lambda c: _chosen_scores(evidence, c),
        "FPR at 95% TPR": _mean_column(evidence, "ood_fpr95"),
        "confidence on unseen": _mean_column(evidence, "ood_confidence"),
    }
    cells = candidate_cells(evidence, list(verdicts), columns)
    note = f"Each model's novelty score was chosen on validation images. {VERDICTS}"
    yield Table("ood-detection", "Detecting unseen classes", cells, note)

    columns = {name: _mean_column(evidence, f"ood_auroc_{name}") for name in SCORES}
    columns["unseen referred"] = lambda c: number_text(_unseen_referred(evidence, c.scaled))
    note = (
        f"The AUROC of each score. An exported model refers by {FOR_REFERRAL} and by its "
        "confidence, and the last column is the share of unseen images that it would refer."
    )
    yield Table(
        "ood-scores", "Each novelty score", candidate_cells(evidence, list(verdicts), columns), note
    )

    negative, positive = evidence.classes
    names = evidence.images("test", True)["label"].to_numpy(str)
    # Seeds × images: 1 where the image is called positive.
    called = {
        c: np.array([seed.most_probable for seed in evidence.outcomes(c, "test", True, "accuracy")])
        for c in verdicts
    }
    by_class: dict[str, Column] = {
        f"{name} called {positive}": lambda c, name=name: number_text(
            called[c][:, names == name].mean()
        )  # type: ignore[misc]
        for name in sorted(set(names) - set(evidence.classes))
    }
    note = (
        f"The share of each unseen class that is called {positive}. The rest is called {negative}."
    )
    cells = candidate_cells(evidence, list(verdicts), by_class)
    yield Table("ood-mistaken", "What unseen images are mistaken for", cells, note)


def external_table(evidence: Evidence, number: int) -> Table:
    """The metrics on one external test set. `number` tells its files from the other sets'."""
    rates = ["sensitivity", "specificity"] * (evidence.task == "binary")
    shown = ["balanced_accuracy", *rates, "accuracy", "auroc", "nll", "ece", "ood_auroc"]
    columns = interval_columns(evidence, *filter(evidence.has, shown))
    if evidence.has("accuracy"):
        columns |= _referral_columns(evidence)
    if evidence.has("ece") and len(evidence.paired) == 1:  # folds would count each image again
        columns["ECE if perfect"] = _mean_column(evidence, "calibrated_ece")
    note = (
        "Brackets are 95% intervals. Accuracy is that of the likeliest class, and the other rates "
        "are at the default threshold."
    )
    cells = candidate_cells(evidence, list(evidence.records), columns)
    return Table(f"external-{number}", f"{evidence.test_set}, {evidence.task}", cells, note)


def _referral_columns(evidence: Evidence) -> dict[str, Column]:
    return interval_columns(evidence, "referred") | {
        MEASURES["errors_if_answered"].name: lambda c: errors_if_answered(
            evidence.sample("test"), evidence.outcomes(c)
        )
    }


def _chosen_scores(evidence: Evidence, candidate: Candidate) -> str:
    trials = (trial for folds in evidence.records[candidate].seeds.values() for trial in folds)
    return ", ".join(sorted({trial.details.get("ood_score", "entropy") for trial in trials}))


def _unseen_referred(evidence: Evidence, candidate: Candidate) -> float:
    said = Outcome.joined(evidence.outcomes(candidate, "test", True))
    return metrics.mean(said.referred[said.labels < 0])


def _mean_column(evidence: Evidence, name: str, digits: int = 3) -> Column:
    return lambda candidate: number_text(evidence.means(candidate).get(name, math.nan), digits)
