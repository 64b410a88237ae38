"""Score a run folder's stored predictions, and write or print its report."""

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

_SIGNATURE_FILE = ".reported"  # a hash of the run index that the report was written from


def rescore(run: RunFolder, chosen: Callable[[TrialResult], bool] = lambda trial: True) -> None:
    """Recompute the chosen trials' metrics from their predictions. The caller saves the run."""
    for trial in filter(chosen, run.index.finished):
        trial.scores = score(trial.id.task, Predicted.read(run, trial), run.index.thresholds)


def write_report(run: RunFolder) -> None:
    """Write the report's pages, tables and charts, and note which results they show."""
    from uqsweep.orchestrator.report.page import write_pages  # matplotlib is slow to import

    with threadpool_limits(1):  # the matrix products are small, so more threads only slow them
        write_pages(run)
    run.write(_SIGNATURE_FILE, _signature(run))


def write_report_if_stale(run: RunFolder) -> None:
    """Write the report unless it exists and already shows the run's current results."""
    file = run.path / _SIGNATURE_FILE
    if not (
        file.exists()
        and (run.path / "report.html").exists()
        and file.read_text() == _signature(run)
    ):
        write_report(run)


def print_report(run: RunFolder) -> None:
    """Print the summary tables, the failures and where the full results are."""
    results = results_table(run.index)
    for table in [*summary_tables(results, run.audit()), *caveat_tables(results)]:
        print_table(table)
    say(f"\nThe answer: {run.path / 'report.html'}\nEvery trial: {run.path / 'results.csv'}")


def _signature(run: RunFolder) -> str:
    return digest(run.index.model_dump(mode="json"))
