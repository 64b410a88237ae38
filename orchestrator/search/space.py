"""Which searches a sweep needs, and in which order."""

from dataclasses import dataclass
from functools import cached_property

from uqsweep.data.digest import digest
from uqsweep.methods.core.settings import SearchRange
from uqsweep.orchestrator.planning.jobs import FitJob, Job, PredictJob
from uqsweep.orchestrator.planning.plan import Planner
from uqsweep.orchestrator.planning.tasks import Task
from uqsweep.orchestrator.storage.run_index import SearchId


@dataclass(frozen=True, eq=False)
class Search:
    """A search over one method's settings, for one task and architecture."""

    id: SearchId
    start: FitJob  # the defaults, on the first seed, with the parents' chosen settings
    ranges: dict[str, SearchRange]
    trials: int
    earliest_stop: int | None

    @property
    def needs(self) -> tuple[Job, ...]:
        """What its fits need, and for a classical method the validation images' features."""
        return (*self.start.needs, *PredictJob(self.start, self.start.validation).needs[1:])

    @cached_property
    def key(self) -> str:
        """A hash of its start, its ranges and its number of points."""
        return digest("search", self.start.key, self.ranges, self.trials)


def pending_searches(planner: Planner, tasks: list[Task]) -> dict[SearchId, Task]:
    """Every search that has chosen no settings yet."""
    settings = planner.settings
    return {
        SearchId(task.tuning, arch, ancestor): task
        for task in (tasks if settings.search else [])
        for name in settings.methods
        for arch in planner.archs_of(name)
        for ancestor in planner.ancestry(name, arch)
        if planner.sources.search_ranges(ancestor, arch).keys()
        - planner.sources.tuned(task, arch, ancestor).keys()
    }


def next_stage(planner: Planner, pending: dict[SearchId, Task]) -> list[Search]:
    """The pending searches whose ancestors are all tuned. They can run side by side."""
    stage = []
    for search, task in pending.items():
        ancestors = planner.ancestry(search.method, search.arch)[:-1]
        if not any(search._replace(method=name) in pending for name in ancestors):
            start = planner.fit(task, search.method, search.arch, {}, seed=0)
            ranges = planner.sources.search_ranges(search.method, search.arch)
            stop = start.instance.earliest_stop()
            stage.append(Search(search, start, ranges, planner.settings.search, stop))
    return stage
