"""`make bench`: measure each figure, print it beside its target, and write build/bench.json."""

import argparse
import importlib
import json
import operator
import os
import sys
import traceback
from pathlib import Path

from benchmarks.speed.invocation import CACHE, INVOCATION
from uqsweep.orchestrator.scheduling.offline import OFFLINE_RAY

RESULTS = Path("build/bench.json")
_COMPARISONS = {"≥": operator.ge, "≤": operator.le}
# A key's module and function, and its target. `peer_frozen` reuses the features of `transfer`.
BENCHMARKS = {
    "release": ("release.quick", "≥", 2),
    "transfer": ("release.transfer", "≥", 3),
    "busy": ("busy.measure", "≥", 0.9),
    "peer": ("peer.from_scratch", "≥", 1.5),
    "peer_frozen": ("peer.frozen", "≥", 4),
    "loop": ("loop.measure", "≥", 0.95),
    "study_cost": ("study_cost.measure", "≥", 3),
    "sharing": ("sharing.measure", "≥", 3),
    "scaling": ("scaling.measure", "≤", 12),
    "planning_seconds": ("commands.planning", "≤", 2),
    "help_seconds": ("commands.help_text", "≤", 0.5),
    "dry_run_seconds": ("commands.dry_run", "≤", 2),
    "repeat_seconds": ("commands.repeat", "≤", 2),
    "report_seconds": ("commands.report", "≤", 15),
}


def main() -> None:
    """Run the benchmarks asked for, and merge their results with those saved earlier."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders that include Normal and COVID")
    parser.add_argument("keys", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; default all")
    parser.add_argument(
        "--rehearse", action="store_true", help="few epochs and methods, to check that it all runs"
    )
    arguments = parser.parse_intermixed_args()
    if not arguments.data.exists():
        parser.error(f"{arguments.data} does not exist. Run `make bench DATA=FOLDER`.")
    if unknown := set(arguments.keys) - set(BENCHMARKS):
        parser.error(f"{min(unknown)} is not one of {', '.join(BENCHMARKS)}.")
    # Before anything imports Ray or torch. These are a CPU's figures; `bench-gpu` gives a GPU's.
    os.environ.update(OFFLINE_RAY, WANDB_MODE="disabled", CUDA_VISIBLE_DEVICES="")
    os.environ["UQSWEEP_CACHE"] = str(CACHE)
    INVOCATION.keys = [key for key in BENCHMARKS if key in (arguments.keys or BENCHMARKS)]
    INVOCATION.rehearsal = arguments.rehearse
    file = RESULTS.with_stem("rehearsal") if arguments.rehearse else RESULTS
    results = json.loads(file.read_text()) if arguments.keys and file.exists() else {}
    details, failed = results.setdefault("details", {}), []
    for key in INVOCATION.keys:
        module, function = BENCHMARKS[key][0].split(".")
        try:
            measure = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)
            results[key], details[key] = measure(arguments.data.resolve())
        except Exception as error:  # the other keys still run
            traceback.print_exc()
            failed.append(key)
            results.pop(key, None)
            details[key] = {"error": repr(error)}
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(results, indent=2))
        print(f"{key}: {json.dumps(details[key], indent=2)}", flush=True)
    print("\n| Key | Measured | Target | |\n|---|---|---|---|")
    for key, (_, sign, target) in BENCHMARKS.items():
        if key in results:
            # Some targets have a second half, such as equal quality.
            also = details[key].get("condition_met", True)
            verdict = "met" if also and _COMPARISONS[sign](results[key], target) else "missed"
            print(f"| {key} | {results[key]:.2f} | {sign} {target} | {verdict} |")
    if failed:
        sys.exit(f"These could not be measured: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
