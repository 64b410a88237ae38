"""With `share_search`, a Laplace prior is tuned on the first seed and then serves every seed.

That tuning is most of a Laplace fit's cost.
"""

from uqsweep.methods.core.parts import StoredParts
from uqsweep.orchestrator.planning.jobs import FitJob
from uqsweep.orchestrator.planning.method_settings import PRIOR
from uqsweep.orchestrator.planning.plan import Planner
from uqsweep.orchestrator.planning.tasks import Task
from uqsweep.orchestrator.storage.run_index import SearchId
from uqsweep.orchestrator.storage.store import Store


def pending_priors(planner: Planner, tasks: list[Task]) -> dict[SearchId, FitJob]:
    """For each prior that is still to be chosen, the fit that tunes it."""
    return {
        SearchId(task.tuning, arch, name): planner.fit(task, name, arch, {}, seed=0)
        for task in (tasks if planner.settings.share_search else [])
        for name in planner.settings.methods
        for arch in planner.archs_of(name)
        if planner.sources.shares_prior(name, arch)
        and PRIOR not in planner.sources.tuned(task, arch, name)
    }


def tuned_prior(fit: FitJob, store: Store) -> dict[str, float]:
    """The setting that the fit chose. If it failed, 0 leaves each seed to tune its own."""
    files = store.record(fit.key).files if fit.key in store.finished() else {}
    return {PRIOR: StoredParts(files, store.read).get("precision", 0.0)}
