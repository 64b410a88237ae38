"""Which W&B runs a sweep has, and what each is sent.

`wandb/sent.json` records what has been delivered. What is missing from it is read from the run
folder and the store, and sent when W&B answers again or by the next command.
"""

import json
import time
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from typing import Any

from uqsweep.data.digest import digest
from uqsweep.orchestrator.planning.jobs import FitJob, lineage
from uqsweep.orchestrator.planning.plan import Trial
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import SearchId, SearchPoint, SearchResult
from uqsweep.orchestrator.storage.status import Status
from uqsweep.orchestrator.storage.store import Curve, Store
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker import payloads
from uqsweep.orchestrator.tracker.client import Client, is_disabled
from uqsweep.orchestrator.tracker.outbox import Outbox, Send
from uqsweep.orchestrator.tracker.overview import overview

_LEDGER = "wandb/sent.json"
_PROGRESS_SECONDS = 20.0  # between updates of the summary run
# The charts that are sent. The others show class names, which must stay on this machine.
_SHARED_CHARTS = ("ranking", "cost", "reliability", "risk", "shift")
OpenRun = tuple[Any, dict[str, int]]  # a W&B run, and how many rows of each series it holds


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
        ledger = run.path / _LEDGER
        self._sent: dict[str, Any] = json.loads(ledger.read_bytes()) if ledger.exists() else {}
        self._open: dict[str, OpenRun] = {}
        self._client: Client | None = None
        self._outbox = Outbox(self._clean_up)
        self._next_progress = 0.0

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
        if trial := self._watcher.get(fit.key):
            self._post(fit.key, lambda: self._log_epochs(trial, fit, curve))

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

        def send() -> None:
            for fit in lineage(trial.fit):
                self._log_epochs(trial, fit, self._store.curve(fit.key))
            # In the summary, so that a final `validation_nll` is not a point on the epoch curve.
            self._open[run_id][0].summary.update(metrics)
            self._finish(run_id, digest(metrics), failed=metrics["status"] != "ok")

        self._post_unless_sent(run_id, digest(metrics), send)

    def searching(self, search: SearchId, points: list[SearchPoint]) -> None:
        """Send a running search's points, except the last, which may not have ended."""
        if ended := points[:-1]:
            self._post(self._search_run(search), lambda: self._log_points(search, ended))

    def searched(self, result: SearchResult) -> None:
        """Send a finished search's points and chosen settings, and finish its run."""
        run_id = self._search_run(result.id)
        metrics = {"seconds": result.seconds} | {f"chosen/{k}": v for k, v in result.chosen.items()}

        def send() -> None:
            self._log_points(result.id, result.points)
            self._open[run_id][0].summary.update(metrics)
            self._finish(run_id, digest(metrics))

        self._post_unless_sent(run_id, digest(metrics), send)

    def progress(self, status: Status) -> None:
        """Update the summary run's progress and tables, unless that was done very recently."""
        if time.monotonic() >= self._next_progress and not is_disabled():
            self._next_progress = time.monotonic() + _PROGRESS_SECONDS
            metrics, tables = overview(self._run.index)
            metrics["progress"] = status.fraction
            if status.seconds_left is not None:
                metrics["seconds_left"] = status.seconds_left
            self._post(self._sweep, lambda: self._log_summary(metrics, tables))

    def conclude(self) -> None:
        """Send the final tables and charts, and finish the summary run."""
        metrics, tables = overview(self._run.index)
        signature = digest(metrics, tables)

        def send() -> None:
            self._log_summary(metrics | {"progress": 1.0}, tables, charts=True)
            self._finish(self._sweep, signature)

        self._post_unless_sent(self._sweep, signature, send)

    def close(self, *, wait: bool) -> None:
        """Stop sending.

        With `wait`, first deliver what is queued and tell the user how that went.
        """
        delivered = self._outbox.close(wait=wait)
        if wait and not delivered:
            cause = self._outbox.last_error
            say(f"W&B did not take every run ({cause}). Repeat the command to send them.")
        elif wait and self._client and self._client.online:
            say(f"W&B: group {self._group}")
        elif wait and self._client:
            say("W&B: not logged in, so runs are in RUN/wandb. `wandb sync` uploads them.")

    def _post(self, topic: str, send: Send) -> None:
        if not is_disabled():
            self._outbox.post(topic, send)

    def _post_unless_sent(self, run_id: str, signature: str, send: Send) -> None:
        if self._sent.get(run_id, {}).get("figures") != signature or run_id in self._open:
            self._post(run_id, send)

    def _search_run(self, search: SearchId) -> str:
        return digest(self._sweep, "search", search)[:16]

    def _opened(
        self, run_id: str, name: str, kind: str, config: dict[str, Any], x: str = ""
    ) -> OpenRun:
        self._client = self._client or Client(self._run.path, self._group)
        if run_id not in self._open:
            run = self._client.open(run_id, name, kind, config)
            if x:
                run.define_metric("*", step_metric=x)
            earlier = self._sent.get(run_id, {})
            resumed = self._client.online and earlier.get("online")
            self._open[run_id] = run, dict(earlier["rows"]) if resumed else {}
        return self._open[run_id]

    def _log_epochs(self, trial: Trial, fit: FitJob, curve: Curve) -> None:
        run_id, name = payloads.run_id(self._sweep, trial.id), payloads.run_name(trial.id)
        run, logged = self._opened(run_id, name, trial.id.task, payloads.run_config(trial), "epoch")
        prefix = payloads.curve_prefix(trial, fit)
        for row in curve[logged.get(fit.key, 0) :]:
            run.log({key if key == "epoch" else prefix + key: value for key, value in row.items()})
            logged[fit.key] = int(row["epoch"])

    def _log_points(self, search: SearchId, points: list[SearchPoint]) -> None:
        name = f"search {search.task} {search.method} {search.arch}"
        run, logged = self._opened(
            self._search_run(search), name, "search", search._asdict(), "point"
        )
        for number, point in list(enumerate(points))[logged.get("points", 0) :]:
            scored = {} if point.nll is None else {"validation_nll": point.nll}
            run.log({**point.settings, **scored, "point": number, "status": point.status})
            logged["points"] = number + 1

    def _log_summary(
        self, metrics: dict[str, float], tables: dict[str, str], charts: bool = False
    ) -> None:
        run, _ = self._opened(self._sweep, "summary", "summary", {})
        assert self._client
        media = {name: self._client.html(markup) for name, markup in tables.items()}
        for file in (self._run.path / "figures").glob("*.png") if charts else ():
            if file.stem.rpartition("-")[2] in _SHARED_CHARTS:
                media[file.stem] = self._client.chart(file)
        run.log(metrics | media)

    def _finish(self, run_id: str, signature: str, failed: bool = False) -> None:
        run, rows = self._open.pop(run_id)
        run.finish(exit_code=int(failed or not signature))
        online = bool(self._client and self._client.online)
        self._sent[run_id] = {"figures": signature, "rows": rows, "online": online}
        self._run.write(_LEDGER, json.dumps(self._sent))

    def _clean_up(self) -> None:
        with suppress(Exception):  # stop at the first timeout, since the rest would time out too
            for run_id in list(self._open):
                self._finish(run_id, signature="")
        if self._client:
            self._client.close()
