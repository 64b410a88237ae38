"""Write the jobs and searches that the `study` preset plans as JSON. Release 0.2.0 can run it too.

Arguments: the data, the output file, the methods, and any KEY=VALUE settings.
"""

import json
import sys
from pathlib import Path
from typing import Any

from uqsweep.orchestrator.search.space import next_stage, pending_searches

try:
    from uqsweep.orchestrator.config.settings import resolve_settings
    from uqsweep.orchestrator.planning.jobs import PredictJob, with_ancestors
    from uqsweep.orchestrator.search.priors import pending_priors
    from uqsweep.orchestrator.sweep.run import Sweep
except ImportError:  # where 0.2.0 has them
    from uqsweep.orchestrator.jobs import PredictJob, with_ancestors
    from uqsweep.orchestrator.settings import resolve_settings
    from uqsweep.orchestrator.sweep import Sweep

    def pending_priors(planner: Any, tasks: Any) -> dict[Any, Any]:
        """None: each seed tunes its own."""
        return {}


def described(job: Any) -> dict[str, Any]:
    """All that a job's cost depends on."""
    fit = getattr(job, "fit", job)
    return {
        "kind": type(job).__name__,
        "method": fit.method,
        "settings": fit.settings,
        "epochs": getattr(fit.instance, "epochs", 0),
        "classical": fit.classical,
        "arch": fit.problem.arch,
        "classes": fit.problem.classes,
        "train": len(fit.train.rows),
        "validation": len(fit.validation.rows),
        "images": len(job.images.rows) if job is not fit else 0,
        "parent": described(fit.parents[0]) if fit.parents else None,
    }


def planned_work(sweep: Any) -> dict[str, Any]:
    """A sweep's distinct jobs, and for each search the fit and the prediction of one point."""
    priors = pending_priors(sweep.planner, sweep.tasks)
    searches = [{"fit": described(fit), "points": 1} for fit in priors.values()]
    # Any value stands for those that these fits will choose.
    tuned: dict[str, Any] = {}
    for task, arch, method in priors:
        tuned.setdefault(task, {}).setdefault(arch, {})[method] = {"prior_precision": 1.0}
    if tuned:
        sweep = Sweep.plan(
            sweep.planner.settings.model_copy(update={"tuned": tuned}), sweep.run.path
        )
    jobs = {}
    for trial in sweep.trials:
        own = with_ancestors(*trial.predictions, *getattr(trial, "novelty", ()))
        for key in own.keys() - jobs.keys():
            jobs[key] = described(own[key]) | {"shifted": trial.id.test_set != "test"}
    pending = pending_searches(sweep.planner, sweep.tasks)
    while stage := next_stage(sweep.planner, pending):
        for search in stage:
            del pending[search.id]
            point = PredictJob(search.start, search.start.validation)
            searches.append(
                {"fit": described(search.start), "prediction": described(point)}
                | {"points": search.trials, "earliest_stop": search.earliest_stop}
            )
    images = len(sweep.planner.dataset.table)
    return {"jobs": list(jobs.values()), "searches": searches, "images": images}


if __name__ == "__main__":
    data, out, methods, *assignments = sys.argv[1:]
    settings = resolve_settings({"data": data, "preset": "study", "methods": methods}, assignments)
    Path(out).write_text(json.dumps(planned_work(Sweep.plan(settings, Path(f"{out}-run")))))
