"""`make bench`: measure each figure, print it beside its target, and write build/bench.json."""

import argparse
import importlib
import json
import operator
import os
from pathlib import Path

from uqsweep.orchestrator.scheduling.offline import OFFLINE_RAY

RESULTS = Path("build/bench.json")
_COMPARISONS = {"≥": operator.ge, "≤": operator.le}
# A key's module and function, and its target.
BENCHMARKS = {
    "sharing": ("sharing.measure", "≥", 3),
    "peer": ("peer.measure", "≥", 3),
    "loop": ("loop.measure", "≥", 0.95),
    "busy": ("busy.measure", "≥", 0.9),
    "scaling": ("scaling.measure", "≤", 12),
    "planning_seconds": ("commands.planning", "≤", 2),
    "help_seconds": ("commands.help_text", "≤", 0.5),
    "report_seconds": ("commands.report", "≤", 60),
}


def main() -> None:
    """Run the benchmarks asked for, and merge their results with those saved earlier."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders that include Normal and COVID")
    parser.add_argument("keys", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; default all")
    arguments = parser.parse_args()
    if not arguments.data.exists():
        parser.error(f"{arguments.data} does not exist. Run `make bench DATA=FOLDER`.")
    if unknown := set(arguments.keys) - set(BENCHMARKS):
        parser.error(f"{min(unknown)} is not one of {', '.join(BENCHMARKS)}.")
    # Before anything imports Ray or torch. These are a CPU's figures; `bench-gpu` gives a GPU's.
    os.environ.update(OFFLINE_RAY, WANDB_MODE="disabled", CUDA_VISIBLE_DEVICES="")
    results = json.loads(RESULTS.read_text()) if arguments.keys and RESULTS.exists() else {}
    for key in arguments.keys or BENCHMARKS:
        module, function = BENCHMARKS[key][0].split(".")
        measure = getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)
        results[key], results.setdefault("details", {})[key] = measure(arguments.data.resolve())
        RESULTS.parent.mkdir(exist_ok=True)
        RESULTS.write_text(json.dumps(results, indent=2))
        print(f"{key}: {json.dumps(results['details'][key], indent=2)}", flush=True)
    print("\n| Key | Measured | Target | |\n|---|---|---|---|")
    for key, (_, sign, target) in BENCHMARKS.items():
        if key in results:
            # Some targets have a second half, such as equal quality.
            also = results["details"][key].get("condition_met", True)
            verdict = "met" if also and _COMPARISONS[sign](results[key], target) else "missed"
            print(f"| {key} | {results[key]:.2f} | {sign} {target} | {verdict} |")


if __name__ == "__main__":
    main()
