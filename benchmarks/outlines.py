"""`make bench-outlines RUN=FOLDER`: a segmentation run's figures by class, and its promise.

The promise is simulated on the run's own predictions: its calibration and test patients are divided
at random again and again, and each calibration half's outer masks are scored on the other half.
"""

import argparse
from pathlib import Path

import numpy as np

from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.scoring.outlines.figures import Figures, defined_mean
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.rules.segmentation import calibrated_outlines
from uqsweep.orchestrator.storage.run_folder import RunFolder

DIVISIONS = 300
SHOWN = ("dice", "dice_after_referral", "aurc", "nll", "ged", "outer_size", "referred")


def missed_shares(calibration: Cases, test: Cases) -> np.ndarray:
    """For each class, the mean share that its outer masks miss, over the divisions."""
    both = Cases(*map(np.concatenate, zip(calibration, test, strict=True)))
    patients, count = np.unique(both.groups), len(np.unique(calibration.groups))
    rng, missed = np.random.default_rng(0), []
    for _ in range(DIVISIONS):
        chosen = np.isin(both.groups, rng.choice(patients, count, replace=False))
        own, others = both.among(chosen), both.among(~chosen)
        decided = calibrated_outlines(own, own, Promises()).apply(*others[:3])
        missed.append(defined_mean(decided.at_cutoffs(Figures.of(others[0]).missed), 0))
    return defined_mean(np.array(missed), 0)


def main() -> None:
    """Print a row for each method's first seed, with its temperature, the best first."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    evidence = Evidence(RunFolder.existing(parser.parse_args().run), "segmentation")
    classes = ", ".join(evidence.classes)
    columns = ["method", f"Dice of {classes}", *SHOWN, f"missed of {classes}", "aggregation"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for candidate in evidence.ranked("dice", evidence.scaled):
        trial = evidence.records[candidate].first
        calibration, test = (evidence.cases(trial, split) for split in ("calibration", "test"))
        values = [
            defined_mean(Figures.of(test.probabilities).dice, 0),
            *([evidence.value(candidate, metric)] for metric in SHOWN),
            missed_shares(calibration, test),
        ]
        cells = (", ".join(f"{value:.3f}" for value in each) for each in values)
        print(f"| {candidate.method} | {' | '.join(cells)} | {trial.details['aggregation']} |")


if __name__ == "__main__":
    main()
