"""Aggregate a run folder from its stored predictions."""

from collections.abc import Callable

from threadpoolctl import threadpool_limits

from uqsweep.data.digest import digest
from uqsweep.orchestrator.report.formats import print_table
from uqsweep.orchestrator.report.tables import caveat_tables, summary_tables
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.results import score
from uqsweep.orchestrator.storage.results_csv import results_table
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult
from uqsweep.orchestrator.terminal import say

_SIGNATURE_FILE = ".reported"


def rescore(run: RunFolder, chosen: Callable[[TrialResult], bool] = lambda trial: True) -> None:
    for trial in filter(chosen, run.index.finished):
        trial.scores = score(trial.id.task, Predicted.read(run, trial), run.index.thresholds)


def write_report(run: RunFolder) -> None:
    from uqsweep.orchestrator.report.page import write_pages  # matplotlib is slow to import

    with threadpool_limits(1):  # its many small products only lose by waking other threads
        write_pages(run)
    run.write(_SIGNATURE_FILE, _signature(run))


def write_report_if_stale(run: RunFolder) -> None:
    file = run.path / _SIGNATURE_FILE
    if not (
        file.exists()
        and (run.path / "report.html").exists()
        and file.read_text() == _signature(run)
    ):
        write_report(run)


def print_report(run: RunFolder) -> None:
    results = results_table(run.index)
    for table in [*summary_tables(results, run.audit()), *caveat_tables(results)]:
        print_table(table)
    say(f"\nThe answer: {run.path / 'report.html'}\nEvery trial: {run.path / 'results.csv'}")


def _signature(run: RunFolder) -> str:
    return digest(run.index.model_dump(mode="json"))
