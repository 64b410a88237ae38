"""Which W&B runs a sweep has, and what each is sent.

A run's last message holds all of it, read from the run folder and the store. So whatever was
missed is sent when W&B answers again, or by the next command.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from uqsweep.data.digest import digest
from uqsweep.orchestrator.planning.jobs import FitJob, lineage
from uqsweep.orchestrator.planning.plan import Trial
from uqsweep.orchestrator.storage.checksums import Damaged
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import SearchId, SearchPoint, SearchResult
from uqsweep.orchestrator.storage.status import Status
from uqsweep.orchestrator.storage.store import Curve, Store
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker import payloads
from uqsweep.orchestrator.tracker.client import is_disabled
from uqsweep.orchestrator.tracker.outbox import Outbox
from uqsweep.orchestrator.tracker.overview import overview
from uqsweep.orchestrator.tracker.runs import Heading, OpenRun, Runs, Series

_LONG_QUEUE = 50  # runs; the user is told when the end of a sweep must wait for more
_PROGRESS_SECONDS = 20.0  # between updates of the summary run
# The charts that are sent. The others show class names, which must stay on this machine.
_SHARED_CHARTS = ("ranking", "cost", "reliability", "risk", "shift")
Fill = Callable[[OpenRun], None]


class Tracker:
    """Turns a sweep's events into W&B runs: one for each trial and search, and a summary.

    Sending happens on another thread, so only `close` waits for W&B.
    """

    def __init__(self, run: RunFolder, store: Store, preset: str) -> None:
        self._run, self._store, self._sweep = run, store, run.index.id
        self._group = f"{preset}-{self._sweep}"
        self._trials: dict[str, list[Trial]] = defaultdict(list)
        self._unsettled: Container[str] = ()
        self._test_sets: set[str] = set()
        # By fit key, the one trial whose run shows that fit's epochs live: the trial that the fit
        # belongs to, or else the first that needs it.
        self._watcher: dict[str, Trial] = {}
        self._epochs: dict[str, int] = {}  # by fit key, at its last live message
        self._live: set[str] = set()  # the runs that were posted live, and so need a last message
        self._runs = Runs(run, self._group)
        self._outbox = Outbox(self._runs.is_reachable, self._runs.close)
        self._summary = Heading(self._sweep, "summary", "summary", {})
        self._next_progress = 0.0

    @property
    def has_sent_all(self) -> bool:
        """Whether no message is waiting, as after a `close` that went well."""
        return not len(self._outbox)

    def follow(self, trials: list[Trial], unsettled: Container[str]) -> None:
        """Start tracking these trials, and send the finished results that W&B lacks.

        `unsettled` is a live view of the slugs of the trials that have no result yet.
        """
        self._unsettled = unsettled
        self._test_sets = {trial.id.test_set for trial in trials}
        self._test_sets |= {result.id.test_set for result in self._run.index.trials.values()}
        for trial in trials:
            self._trials[payloads.run_id(self._sweep, trial.id)].append(trial)
            self._watcher.setdefault(trial.fit.key, trial)
        for trial in trials:
            for key in trial.jobs:
                self._watcher.setdefault(key, trial)
        for search in self._run.index.searches.values():
            self.searched(search)
        for first, *_ in self._trials.values():
            self.settled(first)

    def advanced(self, fit: FitJob, curve: Curve) -> None:
        """Send a running fit's new epochs."""
        trial = self._watcher.get(fit.key)
        if trial and trial.id.slug in self._unsettled and self._epochs.get(fit.key) != len(curve):
            self._epochs[fit.key] = len(curve)
            self._post_live(self._trial_heading(trial), lambda run: run.log(self._curves(trial)))

    def settled(self, trial: Trial) -> None:
        """Send a trial's curves and metrics and finish its run, once all its test sets are done."""
        run_id = payloads.run_id(self._sweep, trial.id)
        if any(other.id.slug in self._unsettled for other in self._trials[run_id]):
            return
        metrics: dict[str, Any] = {}
        for test_set in sorted(self._test_sets):  # including those added by earlier commands
            identity = trial.id._replace(test_set=test_set)
            for slug in (identity.slug, identity.scaled.slug):
                if result := self._run.index.trials.get(slug):
                    metrics |= payloads.result_metrics(result)

        def fill(run: OpenRun) -> None:
            run.log(self._curves(trial))
            # In the summary, so that a final `validation_nll` is not a point on the epoch curve.
            run.wandb.summary.update(metrics)

        failed = metrics["status"] != "ok"
        self._post_last(self._trial_heading(trial), digest(metrics), fill, failed)

    def searching(self, search: SearchId, points: list[SearchPoint]) -> None:
        """Send a running search's points, except the last, which may not have ended."""
        if ended := points[:-1]:
            self._post_live(self._search_heading(search), lambda run: run.log(_points(ended)))

    def searched(self, result: SearchResult) -> None:
        """Send a finished search's points and chosen settings, and finish its run."""
        metrics = {"seconds": result.seconds} | {f"chosen/{k}": v for k, v in result.chosen.items()}

        def fill(run: OpenRun) -> None:
            run.log(_points(result.points))
            run.wandb.summary.update(metrics)

        self._post_last(self._search_heading(result.id), digest(metrics), fill)

    def progress(self, status: Status) -> None:
        """Update the summary run's progress and tables, unless that was done very recently."""
        if time.monotonic() >= self._next_progress and not is_disabled():
            self._next_progress = time.monotonic() + _PROGRESS_SECONDS
            metrics, tables = overview(self._run.index)
            metrics["progress"] = status.fraction
            if status.seconds_left is not None:
                metrics["seconds_left"] = status.seconds_left
            self._post_live(self._summary, lambda run: self._log_summary(run, metrics, tables))

    def conclude(self) -> None:
        """Send the final tables and charts, and finish the summary run."""
        metrics, tables = overview(self._run.index)

        def fill(run: OpenRun) -> None:
            self._log_summary(run, metrics | {"progress": 1.0}, tables, charts=True)

        self._post_last(self._summary, digest(metrics, tables), fill)

    def close(self, *, wait: bool) -> None:
        """Stop sending.

        With `wait`, first deliver what is queued and tell the user how that went.
        """
        if wait and len(self._outbox) > _LONG_QUEUE:
            say(f"The results are written. {len(self._outbox):,} runs are left to send to W&B.")
        self._outbox.close(wait=wait)
        client = self._runs.client
        if wait and (unsent := len(self._outbox)):
            say(
                f"W&B did not take {unsent:,} of the runs ({self._outbox.last_error}). Repeat the "
                "command to send them; nothing is trained again."
            )
        elif wait and client and client.online:
            say(f"W&B: group {self._group}")
        elif wait and client:
            say("W&B: not logged in, so runs are in RUN/wandb. `wandb sync` uploads them.")

    def _post_live(self, heading: Heading, fill: Fill) -> None:
        def send() -> None:
            if self._runs.has_room_for(heading.id):
                fill(self._runs.open(heading))

        if not is_disabled():
            self._live.add(heading.id)
            self._outbox.post(heading.id, send)

    def _post_last(
        self, heading: Heading, signature: str, fill: Fill, failed: bool = False
    ) -> None:
        def send() -> None:
            try:
                fill(self._runs.open(heading))
                self._runs.finish(heading.id, signature, failed)
            finally:
                with suppress(Exception):  # a run that cannot be filled must not stay open
                    self._runs.abandon(heading.id)

        needed = heading.id in self._live or not self._runs.is_sent(heading.id, signature)
        if needed and not is_disabled():
            self._outbox.post(heading.id, send)

    def _trial_heading(self, trial: Trial) -> Heading:
        run_id, name = payloads.run_id(self._sweep, trial.id), payloads.run_name(trial.id)
        return Heading(run_id, name, trial.id.task, payloads.run_config(trial), "epoch")

    def _search_heading(self, search: SearchId) -> Heading:
        run_id = digest(self._sweep, "search", search)[:16]
        name = f"search {search.task} {search.method} {search.arch}"
        return Heading(run_id, name, "search", search._asdict(), "point")

    def _curves(self, trial: Trial) -> Series:
        """The epochs of a trial's fits, up to and including the first that has not finished."""
        series: Series = {fit.key: [] for fit in lineage(trial.fit)}
        for fit in lineage(trial.fit):
            try:
                curve, finished = self._store.record(fit.key).curve, True
            except Damaged:  # there is no record yet
                curve, finished = self._store.curve(fit.key), False
            prefix = payloads.curve_prefix(trial, fit)
            for row in curve:
                series[fit.key].append({k if k == "epoch" else prefix + k: row[k] for k in row})
            if not finished:
                break
        return series

    def _log_summary(
        self, run: OpenRun, metrics: dict[str, float], tables: dict[str, str], charts: bool = False
    ) -> None:
        client = self._runs.client
        assert client
        # Each table that is logged becomes a file, so only those that changed are.
        changed = {name: html for name, html in tables.items() if run.tables.get(name) != html}
        media = {name: client.html(markup) for name, markup in changed.items()}
        for file in (self._run.path / "figures").glob("*.png") if charts else ():
            if file.stem.rpartition("-")[2] in _SHARED_CHARTS:
                media[file.stem] = client.chart(file)
        run.wandb.log(metrics | media)
        run.tables |= changed


def _points(points: list[SearchPoint]) -> Series:
    rows = []
    for number, point in enumerate(points):
        scored = {} if point.nll is None else {"validation_nll": point.nll}
        rows.append({**point.settings, **scored, "point": number, "status": point.status})
    return {"points": rows}
