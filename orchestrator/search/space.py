"""Which searches a sweep needs, and in which order."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError
from uqsweep.methods.core.registry import create, method_class, settings_of
from uqsweep.methods.core.settings import SearchRange
from uqsweep.methods.networks.architectures import PIXELS
from uqsweep.orchestrator.planning.jobs import FitJob, Job, PredictJob
from uqsweep.orchestrator.planning.plan import Planner
from uqsweep.orchestrator.planning.tasks import Task
from uqsweep.orchestrator.storage.run_index import SearchId

_LENGTHS = ("epochs", "burn_in", "samples")  # the settings that `search_budget` shortens
_LEAST_LENGTH = 2  # a variance needs two epochs or draws


@dataclass(frozen=True, eq=False)
class Search:
    """A search over one method's settings, for one task and architecture."""

    id: SearchId
    start: FitJob  # the defaults, on the first seed, with the parents' choices and the budget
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
    """Every search that has chosen no settings yet, but for those that another will serve."""
    untuned = _untuned(planner, tasks)
    served = {other for search in untuned for other in _served(planner, untuned, search)}
    return {search: task for search, task in untuned.items() if search not in served}


def tasks_served(planner: Planner, tasks: list[Task], search: SearchId) -> list[str]:
    """The names under `tuned` that take a pending search's choice: its own task's, and others'."""
    return [found.task for found in (search, *_served(planner, _untuned(planner, tasks), search))]


def _served(planner: Planner, untuned: dict[SearchId, Task], search: SearchId) -> list[SearchId]:
    """With `share_search`, a network's search on the binary task also serves the multiclass one.

    The reverse would let the classes that `ood` calls unseen shape the binary model.
    """
    task = untuned[search]
    neural = search.arch != PIXELS and not method_class(search.method).classical
    if not (planner.settings.share_search and neural and task.pair):
        return []
    other = search._replace(task=replace(task, name="multiclass").tuning)
    return [other] if other in untuned else []


def _untuned(planner: Planner, tasks: list[Task]) -> dict[SearchId, Task]:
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
    waiting = {(task.fold, search.arch, search.method) for search, task in pending.items()}
    for search, task in pending.items():
        ancestors = planner.ancestry(search.method, search.arch)[:-1]
        # An ancestor's search may be that of another task.
        if not any((task.fold, search.arch, name) in waiting for name in ancestors):
            start = planner.fit(task, search.method, search.arch, {}, seed=0)
            start = _shortened(start, planner.settings.search_budget)
            ranges = planner.sources.search_ranges(search.method, search.arch)
            stop = start.instance.earliest_stop()
            stage.append(Search(search, start, ranges, planner.settings.search, stop))
    return stage


def _shortened(fit: FitJob, share: float) -> FitJob:
    """A network's fit with this share of its epochs and draws, and so a whole, shorter schedule."""
    lengths = {
        key: max(math.ceil(share * value), min(value, _LEAST_LENGTH))
        for key in _LENGTHS
        if isinstance(value := fit.settings.get(key), int)
    }
    if share == 1 or not fit.runs_network or fit.instance.searched_in_full:
        return fit
    try:
        method = create(fit.method, fit.settings | lengths)
    except InputError:  # a plugin's own least length
        return fit
    return replace(fit, settings=settings_of(method), instance=method)
