"""Run the audit for a sweep's tasks, keep it, and print it."""

from pathlib import Path

import pandas as pd

from uqsweep.data.audit.findings import Audit, audit
from uqsweep.orchestrator.planning.inputs import Inputs
from uqsweep.orchestrator.planning.tasks import Task
from uqsweep.orchestrator.report.formats import print_table
from uqsweep.orchestrator.report.tables import audit_tables
from uqsweep.orchestrator.starting import in_background
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.terminal import say


class PendingAudit:
    """A sweep's audit, which is computed in the background until it is needed."""

    def __init__(self, run: RunFolder, inputs: Inputs, tasks: list[Task]) -> None:
        self._run, self._inputs, self._published = run, inputs, False
        self._report = in_background(lambda: audit_inputs(inputs, tasks))

    def publish(self) -> None:
        """Wait for it, save it and print it, unless that has been done. Scoring needs its files."""
        if not self._published:
            save_audit(self._run, self._inputs, report := self._report.result())
            print_audit(report, self._run.path / "audit.json")
            self._published = True


def audit_inputs(inputs: Inputs, tasks: list[Task]) -> Audit:
    """Audit the data, measuring the shortcuts of each task."""
    return audit(inputs.dataset, {task.model: task.classes for task in tasks}, inputs.externals)


def save_audit(run: RunFolder, inputs: Inputs, report: Audit) -> None:
    """Write the split and the audit, keeping what earlier commands added to them."""
    groups = inputs.groups(run.index.subgroups)
    if run.index.finished and (earlier := run.audit()):
        report = report.model_copy(
            update={
                "floors": earlier.floors | report.floors,
                "externals": earlier.externals | report.externals,
            }
        )
    if run.index.finished and (run.path / "groups.parquet").exists():
        before = run.groups().reindex(columns=groups.columns)
        groups = pd.concat([groups, before]).drop_duplicates(["test_set", "image"])
    run.write_groups(groups)
    run.write_audit(report)
    run.write_split(inputs.dataset.split_table)
    run.write(".decoded", str(inputs.dataset.folder))


def print_audit(report: Audit, file: Path) -> None:
    """Print the audit's tables, findings and warnings."""
    for table in audit_tables(report):
        print_table(table)
    say("")
    for line in [*report.how_read, *report.findings()]:
        say(line)
    for warning in report.warnings():
        say(f"Warning: {warning}")
    say(f"The images concerned are listed in {file}\n")
