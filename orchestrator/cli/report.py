"""`orchestrate report`."""

from contextlib import ExitStack
from pathlib import Path

from uqsweep.orchestrator.report.rescoring import note_scores_current, rescore, scores_are_current
from uqsweep.orchestrator.report.writing import print_report, write_report
from uqsweep.orchestrator.starting import collector_paused
from uqsweep.orchestrator.storage.run_folder import RunFolder, RunInUse
from uqsweep.orchestrator.terminal import say


@collector_paused()
def report_command(path: Path) -> None:
    """Bring a run's scores up to date and write its report. A running sweep's are left alone."""
    run = RunFolder.existing(path)
    with ExitStack() as stack:
        try:
            stack.enter_context(run.locked())
        except RunInUse:
            say("The sweep is still running; these are its results so far.")
        else:
            if not scores_are_current(run):
                rescore(run)
                run.save()
                note_scores_current(run)
        write_report(run)
    print_report(run)
