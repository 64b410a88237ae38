"""Write or print a run folder's report."""

import textwrap
from importlib import import_module

from threadpoolctl import threadpool_limits

from uqsweep.data.digest import digest, digest_bytes, sha256_of
from uqsweep.orchestrator.planning.subgroups import PREFIX
from uqsweep.orchestrator.report.answer import ANSWER_FILE, Answer
from uqsweep.orchestrator.report.formats import print_table
from uqsweep.orchestrator.report.summary import summary_tables
from uqsweep.orchestrator.report.tables import caveat_tables
from uqsweep.orchestrator.storage.results_csv import results_table
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.terminal import console, say

_SIGNATURE_FILE = ".reported"  # a hash of the run index that the report was written from
_PAGES = ("report.html", ANSWER_FILE)  # are hashed too, so that damaged ones are written again
_CHART_BACKENDS = ("matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf")


def import_pages() -> None:
    """Import what `write_report` needs, so that it can start at once."""
    for name in ("uqsweep.orchestrator.report.page", *_CHART_BACKENDS):
        import_module(name)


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
        all((run.path / name).exists() for name in (_SIGNATURE_FILE, *_PAGES))
        and file.read_bytes() == _signature(run).encode()
    ):
        write_report(run)


def saved_answer(run: RunFolder) -> Answer | None:
    """The answer that the report opens with. A run from an older cluster has none."""
    file = run.path / ANSWER_FILE
    return Answer.model_validate_json(file.read_bytes()) if file.exists() else None


def print_report(run: RunFolder) -> None:
    """Print the summary tables, the failures, the answer and where the full results are."""
    results = results_table(run.index)
    for table in [*summary_tables(results, run.audit()), *caveat_tables(results)]:
        print_table(table)
    if answer := saved_answer(run):
        _print_answer(answer, str(run.path))
    say(f"\nThe report: {run.path / 'report.html'}\nEvery trial: {run.path / 'results.csv'}")


def _print_answer(answer: Answer, run: str) -> None:
    for question, reply in answer.replies.items():
        say(f"\n{question}\n{_wrapped(reply)}")
    if answer.distrust:
        say("\n".join(["\nWhat to distrust", *(_wrapped(line, "- ") for line in answer.distrust)]))
    if answer.command:
        say(f"\nNext\n  {answer.command_for(run)}\n{_wrapped(answer.about_command)}".rstrip())


def _wrapped(text: str, mark: str = "  ") -> str:
    return textwrap.fill(
        text, console().width, initial_indent=mark, subsequent_indent="  ", break_on_hyphens=False
    )


def _signature(run: RunFolder) -> str:
    # A subgroup's values can change while the results stay the same.
    subgroups = run.groups().filter(like=PREFIX).astype(str) if run.index.subgroups else {}
    values = [[*subgroups[name]] for name in subgroups]
    pages = [sha256_of(run.path / name) for name in _PAGES]
    return digest(digest_bytes(run.index.model_dump_json().encode()), values, pages)
