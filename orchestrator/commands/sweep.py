from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uqsweep.orchestrator.reporting.report import print_report
from uqsweep.orchestrator.resources import this_machine
from uqsweep.orchestrator.settings import resolve_settings
from uqsweep.orchestrator.sweep import Sweep
from uqsweep.orchestrator.terminal import say

INTERRUPTED = 130


def sweep_command(
    flags: Mapping[str, Any],
    assignments: Sequence[str],
    config: Path | None,
    out: Path | None,
    dry_run: bool,
) -> int:
    machine = this_machine()
    preset = "study" if machine.gpus else "quick"
    settings = resolve_settings(flags, assignments, config, preset)
    out = out or Path("runs", f"{Path(settings.data).name}-{settings.preset}")
    say(
        f"Running on this machine ({machine.cpus} cores, {machine.gpus} GPUs) with the "
        f"{settings.preset} preset, into {out}"
    )
    try:
        sweep = Sweep.plan(settings, out)
        if dry_run:
            sweep.describe()
            return 0
        complete = sweep.execute()
    except KeyboardInterrupt:
        say("Stopped. Repeat the command to resume.")
        return INTERRUPTED
    print_report(sweep.run)
    return 0 if complete else 1
