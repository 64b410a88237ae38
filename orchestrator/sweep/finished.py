"""Recognise a command that has run to its end already, without importing torch or planning.

A sweep that ends well leaves a receipt. It holds only while the command, the data, this package and
every file of the run folder and the store are as they were. Anything else takes the usual way.
"""

import os
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from uqsweep.data.digest import digest, digest_bytes
from uqsweep.data.errors import InputError
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.planning.inputs import Inputs
from uqsweep.orchestrator.report.writing import write_report_if_stale
from uqsweep.orchestrator.storage.checksums import sealed_json, verified_json
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.stamps import RECEIPT, Stamp, source_stamp, stamps
from uqsweep.orchestrator.sweep.auditing import print_audit
from uqsweep.orchestrator.sweep.loading import load_inputs
from uqsweep.orchestrator.terminal import say

_VARIABLES = ("UQSWEEP_STORE", "WANDB_MODE")


class _Receipt(BaseModel):
    request: str
    settings: Settings  # as the run folder completed them
    store: Path
    inputs: str
    files: str


def request_of(asked: Settings) -> str:
    """A hash of what a command asks, and of this package's code. Take it before the work."""
    variables = list(map(os.environ.get, _VARIABLES))
    return digest(asked.model_dump(mode="json"), source_stamp(), variables)


def leave_receipt(
    run: RunFolder, request: str, settings: Settings, inputs: Inputs, store: Path
) -> None:
    """Note that nothing is left of this request. Hold the folder's lock."""
    try:
        saved, files = (run.path / "run.json").stat().st_ctime_ns, _files(run.path, store)
    except OSError:  # as when another run is writing to the same store
        return
    results = (str(store), str((run.path / "predictions").resolve()))
    # What was written since the run was saved has not been checked.
    if all(changed <= saved for path, *_, changed in files if path.startswith(results)):
        found = {"inputs": _inputs(inputs), "files": digest(files)}
        receipt = _Receipt(request=request, settings=settings, store=store, **found)
        run.write(RECEIPT, sealed_json(receipt.model_dump_json()))


def repeated(out: Path, asked: Settings) -> bool:
    """If the run folder's receipt holds for this command, say so, print the audit and be True."""
    try:
        receipt = _Receipt(**verified_json((out / RECEIPT).read_bytes()))
        # What `everything` stands for depends on the plugins that are installed.
        if receipt.request != request_of(asked) or "everything" in asked.methods:
            return False
        with (run := RunFolder(out)).locked():
            if not (
                receipt.files == digest(_files(out, receipt.store))
                and receipt.inputs == _inputs(load_inputs(receipt.settings, run))
                and (audit := run.audit())
            ):
                return False
            write_report_if_stale(run)
    except (OSError, ValueError, InputError):  # the usual way explains it, or mends it
        return False
    say(f"Nothing has changed since this sweep finished in {out}. 0 jobs are left to run.")
    print_audit(audit, out / "audit.json")
    return True


def _inputs(inputs: Inputs) -> str:
    """The images with their labels and splits, their other columns, and what was left out."""
    return digest(
        [
            [name, data.fingerprint, data.skipped, data.set_aside, _cells(data.details)]
            for name, data in inputs.by_test_set.items()
        ],
        [(str(d.folder), d.folder.stat().st_ctime_ns) for d in inputs.by_test_set.values()],
    )


def _cells(table: pd.DataFrame) -> str:
    return digest_bytes(table.to_json().encode()) if len(table.columns) else ""


def _files(run: Path, store: Path) -> list[Stamp]:
    folders = [run.resolve(), *[store] * (not store.is_relative_to(run.resolve()))]
    return sorted(stamp for folder in folders for stamp in stamps(str(folder)))
