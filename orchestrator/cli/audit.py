"""`orchestrate audit`."""

from pathlib import Path

from uqsweep.data.reading.listing import ReadOptions
from uqsweep.orchestrator.config.presets import PRESETS
from uqsweep.orchestrator.config.settings import data_name
from uqsweep.orchestrator.planning.inputs import Inputs
from uqsweep.orchestrator.planning.tasks import resolve_tasks
from uqsweep.orchestrator.storage.files import write_atomically
from uqsweep.orchestrator.sweep.auditing import audit_inputs, print_audit


def audit_command(data: str, external: list[str], options: ReadOptions, out: Path | None) -> None:
    """Audit a data set, write the findings to `out` and print them."""
    # The audit does not depend on the size; this one leaves a cache that `quick` can use.
    inputs = Inputs.read(data, external, PRESETS["quick"]["image_size"], options)
    audit = audit_inputs(inputs, resolve_tasks(inputs.dataset.classes, [], []))
    out = out or Path("runs", f"{data_name(str(Path(data).resolve()))}-audit.json")
    write_atomically(out, audit.model_dump_json(indent=1))
    print_audit(audit, inputs, out)
