"""Print the tables of docs/results.md from its three run folders, and write results.csv here."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.findings.claims import comparisons
from uqsweep.orchestrator import api
from uqsweep.orchestrator.comparison.aggregation import (
    binary_ranks,
    over_seeds,
    study_rows,
    unscaled,
)
from uqsweep.orchestrator.comparison.statistics import LEVEL, holm
from uqsweep.orchestrator.report.formats import markdown
from uqsweep.orchestrator.report.tables import Table

HERE = Path(__file__).parent
KEPT = [
    *("run", "task", "method", "variant", "arch", "seed", "threshold"),
    *("validation_accuracy", "validation_nll", "validation_ece"),
    *("accuracy", "mcc", "nll", "ece", "ood_auroc", "ood_confidence"),
]


def beside_the_study(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's results on the `small` network, beside those that the study published."""
    study = pd.read_csv(HERE / "study.csv", index_col="method")
    tasks = dict(tuple(study_rows(rows, "small").groupby("task")))
    four, ood = (over_seeds(tasks[task]).set_index("method") for task in ("multiclass", "ood"))

    def text(values: pd.Series, digits: int = 3) -> pd.Series:
        return values.map(f"{{:.{digits}f}}".format, na_action="ignore").fillna("")

    columns = {
        "Accuracy": text(four["accuracy"]) + " ± " + text(four["accuracy_sd"]),
        "Study's accuracy": text(study["accuracy"]),
        "ECE": text(four["ece"]),
        "Study's ECE": text(study["ece"]),
        "NLL": text(four["nll"]),
        "Binary rank": text(binary_ranks(tasks["binary"]).set_index("method")["accuracy_rank"], 1),
        "Study's rank": text(study["accuracy_rank"], 1),
        "Unseen AUROC": text(ood["ood_auroc"]),
    }
    return pd.DataFrame(columns).loc[study.index].reset_index(names="Method")


def verdicts(runs: Path) -> pd.DataFrame:
    """A row for each comparison. † marks those still significant after Holm's correction."""
    found = list(comparisons(runs))
    firm = holm(np.array([comparison.estimate.p_value for comparison in found])) <= LEVEL
    rows = [
        (
            c.claim,
            c.text,
            "{:+.1f} [{:+.1f}, {:+.1f}]".format(*100 * np.r_[c.estimate.value, c.interval]),
            c.verdict + " †" * int(is_firm),
        )
        for c, is_firm in zip(found, firm, strict=True)
    ]
    return pd.DataFrame(rows, columns=["Claim", "Comparison", "Points", "Verdict"])


def main(runs: Path) -> None:
    """Read the three runs under `runs`, and stop if any trial did not finish."""
    names = ("methods", "samples", "networks")
    rows = pd.concat(unscaled(api.results(runs / name)).assign(run=name) for name in names)
    if len(failed := rows[rows["status"] != "ok"]):
        sys.exit(f"{len(failed)} trials did not finish. See `orchestrate status`.")
    rows[KEPT].round(4).to_csv(HERE / "results.csv", index=False)
    for cells in (beside_the_study(rows[rows["run"] == "methods"]), verdicts(runs)):
        print(markdown(Table("", "", cells)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
