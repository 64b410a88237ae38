"""Run a sweep's searches, parents first, and record what they chose."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import yaml

from uqsweep.orchestrator.config.settings import merge
from uqsweep.orchestrator.planning.jobs import Job, with_ancestors
from uqsweep.orchestrator.planning.plan import Planner
from uqsweep.orchestrator.planning.tasks import Task
from uqsweep.orchestrator.search.points import discard_fits, scored_points
from uqsweep.orchestrator.search.priors import pending_priors, tuned_prior
from uqsweep.orchestrator.search.space import Search, next_stage, pending_searches, tasks_served
from uqsweep.orchestrator.storage.claims import unshared
from uqsweep.orchestrator.storage.files import csv_text
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import SearchId, SearchResult
from uqsweep.orchestrator.storage.status import STATUS_FILE, Status
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.sweep.progress import Display
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker import Tracker

Fit = Callable[[Mapping[str, Job]], None]
Tune = Callable[[list[Search], Callable[[Search], None], Callable[[list[Search]], None]], None]


@dataclass
class Searcher:
    """Runs searches in stages, and writes their choices to the run folder."""

    planner: Planner
    run: RunFolder
    store: Store
    tracker: Tracker
    display: Display

    def search_all(self, tasks: list[Task], fit: Fit, tune: Tune) -> Planner:
        """Returns a planner that uses the chosen settings."""
        pending = pending_searches(self.planner, tasks)
        total = len(pending)

        def tick(running: list[Search]) -> None:
            left = len(pending_searches(self.planner, tasks))
            status = Status(
                unit="searches",
                jobs=total,
                finished=total - left,
                failed=0,
                fraction=1 - left / total,
                seconds_left=None,
                running=[self._described(search) for search in running],
            )
            self.display.show(status)
            self.run.write(STATUS_FILE, status.model_dump_json())

        while stage := next_stage(self.planner, pending):
            self._fit_missing((p for search in stage for p in search.needs), fit)
            done = self.store.finished()
            # Skip a search whose parent failed. Its trials will report that failure.
            tune(
                [s for s in stage if all(p.key in done for p in s.needs)],
                partial(self._choose, tasks),
                tick,
            )
            for search in stage:
                del pending[search.id]
        if priors := pending_priors(self.planner, tasks):
            self._fit_missing(priors.values(), fit)
            for name, job in priors.items():
                self._adopt(name, tuned_prior(job, self.store), [name.task])
            for key in unshared(self.run, self.store, {job.key for job in priors.values()}):
                self.store.drop_weights(key)
        return self.planner

    def _fit_missing(self, jobs: Iterable[Job], fit: Fit) -> None:
        done = self.store.finished()
        fit({key: job for key, job in with_ancestors(*jobs).items() if key not in done})

    def _described(self, search: Search) -> str:
        points = scored_points(search, self.store)
        self.tracker.searching(search.id, points)
        return f"search for {search.id}, point {max(1, len(points))} of {search.trials}"

    def _choose(self, tasks: list[Task], search: Search) -> None:
        points = scored_points(search, self.store)
        discard_fits(search, self.store)
        scored = [point for point in points if point.nll is not None]
        best = min(scored, key=lambda point: point.nll or 0.0, default=points[0])
        result = SearchResult(id=search.id, chosen=best.settings, points=points)
        self.run.index.searches[str(search.id)] = result
        self._adopt(search.id, best.settings, tasks_served(self.planner, tasks, search.id))
        self.run.write("searches.csv", csv_text(self._table()))
        self.tracker.searched(result)

    def _adopt(self, search: SearchId, values: dict[str, Any], tasks: list[str]) -> None:
        """Use these values from now on, in these tasks, and save them in the run folder."""
        listed = ", ".join(f"{key}={value:.3g}" for key, value in values.items())
        say(f"Chose {listed} for {', and for '.join([str(search), *tasks[1:]])}")
        chosen = {task: {search.arch: {search.method: values}} for task in tasks}
        settings = self.planner.settings
        self.planner = self.planner.with_settings(tuned=merge(settings.tuned, chosen))
        saved = self.run.settings() or settings
        saved = saved.model_copy(update={"tuned": merge(saved.tuned, chosen)})
        self.run.save()
        self.run.write_settings(saved)
        self.run.write("chosen.yaml", yaml.safe_dump({"tuned": saved.tuned, "search": 0}))

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame(
            result.id._asdict()
            | {"point": number, "status": point.status, "chosen": point.settings == result.chosen}
            | point.model_dump()
            | {"settings": " ".join(f"{key}={value}" for key, value in point.settings.items())}
            for result in self.run.index.searches.values()
            for number, point in enumerate(result.points)
        ).rename(columns={"nll": "validation_nll"})
