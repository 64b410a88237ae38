"""Aggregate a run folder from its stored predictions."""

from collections.abc import Callable

from uqsweep.orchestrator.manifest import TrialResult
from uqsweep.orchestrator.reporting.results import results_table, score
from uqsweep.orchestrator.reporting.tables import caveat_tables, summary_tables
from uqsweep.orchestrator.run_folder import RunFolder
from uqsweep.orchestrator.terminal import print_table, say


def rescore(run: RunFolder, chosen: Callable[[TrialResult], bool] = lambda trial: True) -> None:
    for trial in filter(chosen, run.manifest.finished):
        trial.scores = score(trial.id.task, run.predictions(trial), run.manifest.thresholds)


def print_report(run: RunFolder) -> None:
    results = results_table(run.manifest)
    for table in [*summary_tables(results), *caveat_tables(results)]:
        print_table(table)
    say(f"\nEvery trial's row: {run.path / 'results.csv'}" if len(results) else "No results yet.")
