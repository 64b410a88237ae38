"""Send runs from a thread of its own, so that W&B can never stall or fail a trial.

`wandb/sent.json` records what has been delivered. What is missing from it is read from the run
folder and the store, and sent when W&B answers again or by the next command.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from uqsweep.data.digest import digest
from uqsweep.orchestrator.jobs import FitJob, lineage
from uqsweep.orchestrator.manifest import TrialResult
from uqsweep.orchestrator.plan import Trial
from uqsweep.orchestrator.run_folder import RunFolder
from uqsweep.orchestrator.store import Curve, Store
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker import payloads
from uqsweep.orchestrator.tracker.client import Client, is_disabled

_LEDGER = "wandb/sent.json"
_RETRY_SECONDS = 20.0


class Tracker:
    def __init__(self, run: RunFolder, store: Store, trials: list[Trial], preset: str) -> None:
        self._run, self._store, self._sweep = run, store, run.manifest.id
        self._group = f"{preset}-{self._sweep}"
        self._trials: dict[str, list[Trial]] = defaultdict(list)
        # A fit's epochs appear live in one run: its own trial's, else the first that needs it.
        self._watcher: dict[str, Trial] = {}
        for trial in trials:
            self._trials[payloads.run_id(self._sweep, trial.id)].append(trial)
            self._watcher.setdefault(trial.fit.key, trial)
        for trial in trials:
            for key in trial.jobs:
                self._watcher.setdefault(key, trial)
        ledger = run.path / _LEDGER
        self._sent: dict[str, Any] = json.loads(ledger.read_bytes()) if ledger.exists() else {}
        self._open: dict[str, tuple[Any, dict[str, int]]] = {}
        self._client: Client | None = None
        # By topic, so that a newer message replaces an older one that still waits.
        self._outbox: dict[str, Callable[[], None]] = {}
        self._changed = threading.Condition()
        self._closing = self._abandoned = False
        self._last_error = ""
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def advanced(self, fit: FitJob, curve: Curve) -> None:
        if trial := self._watcher.get(fit.key):
            self._post(fit.key, lambda: self._log_epochs(trial, fit, curve))

    def settled(self, result: TrialResult) -> None:
        run_id = payloads.run_id(self._sweep, result.id)
        results = [self._run.manifest.trials.get(trial.id.slug) for trial in self._trials[run_id]]
        if results and all(results):
            figures = {k: v for r in results if r for k, v in payloads.result_figures(r).items()}
            if self._sent.get(run_id, {}).get("figures") != digest(figures):
                self._post(run_id, lambda: self._log_results(run_id, figures))

    def progress(self, figures: dict[str, float], tables: dict[str, str]) -> None:
        """Update the sweep's summary run. `tables` are HTML."""
        self._post("progress", lambda: self._log_summary(figures, tables))

    def conclude(self, figures: dict[str, float], tables: dict[str, str]) -> None:
        signature = digest(figures, tables)

        def send() -> None:
            self._log_summary(figures, tables)
            self._finish(self._sweep, signature)

        if self._sent.get(self._sweep, {}).get("figures") != signature:
            self._post("progress", send)

    def close(self, *, wait: bool) -> None:
        """Stop, after delivering what waits if `wait` is set and W&B answers."""
        with self._changed:
            self._closing, self._abandoned = True, not wait
            self._changed.notify()
        if self._thread.ident is None:
            return
        self._thread.join()
        if self._outbox and wait:
            say(
                f"W&B did not take every run ({self._last_error}). Repeat the command to send them."
            )
        elif self._client and wait:
            offline = f"offline; upload with `wandb sync {self._run.path}/wandb/offline-run-*`"
            say(f"W&B: {f'group {self._group}' if self._client.online else offline}")

    def _post(self, topic: str, send: Callable[[], None]) -> None:
        if is_disabled():
            return
        with self._changed:
            self._outbox[topic] = send
            self._changed.notify()
        if self._thread.ident is None:
            self._thread.start()

    def _deliver(self) -> None:
        while message := self._next_message():
            topic, send = message
            try:
                send()
            except Exception as error:  # the client raises many types in an outage
                self._last_error = type(error).__name__
                with self._changed:
                    self._outbox.setdefault(topic, send)
                    if self._closing:
                        break
                    self._changed.wait_for(lambda: self._closing, _RETRY_SECONDS)
        with suppress(Exception):
            for run_id in list(self._open):
                self._finish(run_id, signature="")
        with suppress(Exception):
            if self._client:
                self._client.close()

    def _next_message(self) -> tuple[str, Callable[[], None]] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._outbox or self._closing)
            if self._abandoned or not self._outbox:
                return None
            topic = next(iter(self._outbox))
            return topic, self._outbox.pop(topic)

    def _opened(self, run_id: str, trial: Trial | None) -> tuple[Any, dict[str, int]]:
        """The run, and how many epochs of each fit it holds."""
        self._client = self._client or Client(self._run.path, self._group)
        if run_id not in self._open:
            if trial:
                name, config = payloads.run_name(trial.id), payloads.run_config(trial)
                run = self._client.open(run_id, name, trial.id.task, config)
                run.define_metric("*", step_metric="epoch")
            else:
                run = self._client.open(run_id, "summary", "summary", {})
            earlier = self._sent.get(run_id, {})
            resumed = self._client.online and earlier.get("online")
            self._open[run_id] = run, dict(earlier["epochs"]) if resumed else {}
        return self._open[run_id]

    def _log_epochs(self, trial: Trial, fit: FitJob, curve: Curve) -> None:
        run, logged = self._opened(payloads.run_id(self._sweep, trial.id), trial)
        prefix = payloads.curve_prefix(trial, fit)
        for row in curve[logged.get(fit.key, 0) :]:
            run.log({name if name == "epoch" else prefix + name: v for name, v in row.items()})
            logged[fit.key] = int(row["epoch"])

    def _log_results(self, run_id: str, figures: dict[str, Any]) -> None:
        trial = self._trials[run_id][0]
        for fit in lineage(trial.fit):
            self._log_epochs(trial, fit, self._store.curve(fit.key))
        # In the summary, so that a final `validation_nll` is not a point on the epoch curve.
        self._open[run_id][0].summary.update(figures)
        self._finish(run_id, digest(figures), failed=figures.get("status", "ok") != "ok")

    def _log_summary(self, figures: dict[str, float], tables: dict[str, str]) -> None:
        run, _ = self._opened(self._sweep, None)
        assert self._client
        run.log(figures | {name: self._client.html(markup) for name, markup in tables.items()})

    def _finish(self, run_id: str, signature: str, failed: bool = False) -> None:
        run, epochs = self._open.pop(run_id)
        run.finish(exit_code=int(failed or not signature))
        online = bool(self._client and self._client.online)
        self._sent[run_id] = {"figures": signature, "epochs": epochs, "online": online}
        self._run.write(_LEDGER, json.dumps(self._sent))
