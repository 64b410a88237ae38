"""Turn finished and failed jobs into a run folder's trials."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.orchestrator.execution import read_arrays
from uqsweep.orchestrator.jobs import FitJob, Job, fit_of, with_ancestors
from uqsweep.orchestrator.manifest import TrialResult
from uqsweep.orchestrator.plan import Trial
from uqsweep.orchestrator.reporting.results import prediction_table, score
from uqsweep.orchestrator.run_folder import RunFolder
from uqsweep.orchestrator.store import Failure, Record, Store


class Collector:
    def __init__(self, run: RunFolder, store: Store, trials: list[Trial]) -> None:
        self._run, self._store = run, store
        self.open = {trial.id.slug: trial for trial in trials if not self._is_in_folder(trial)}
        self._done = store.finished()
        self._users: dict[str, list[Trial]] = defaultdict(list)
        for trial in self.open.values():
            for key in trial.jobs:
                self._users[key].append(trial)
        # Any other failure may have had a passing cause, so it is tried again.
        self._diverged = {
            key: failure
            for key, failure in store.failures().items()
            if failure.kind == "diverged" and key not in self._done
        }

    def remaining_jobs(self) -> Mapping[str, Job]:
        hopeful = [t for t in self.open.values() if not self._diverged.keys() & t.jobs.keys()]
        wanted = with_ancestors(*(job for trial in hopeful for job in trial.predictions))
        return {key: job for key, job in wanted.items() if key not in self._done}

    def collect_stored(self) -> None:
        """Settle the trials that need no work."""
        for key, failure in self._diverged.items():
            if users := self._users[key]:
                self.failed(users[0].jobs[key], failure)
        for trial in list(self.open.values()):
            self._collect_if_done(trial)

    def finished(self, job: Job) -> list[TrialResult]:
        self._done.add(job.key)
        return [
            result for trial in self._users[job.key] if (result := self._collect_if_done(trial))
        ]

    def failed(self, job: Job, failure: Failure) -> list[TrialResult]:
        results = []
        for trial in self._users[job.key]:
            if trial.id.slug in self.open:
                own = fit_of(job).key == trial.fit.key
                cause = "" if own else f"needs {job.label}, which failed with "
                results.append(
                    self._settle(
                        trial,
                        status="failed" if own else "skipped",
                        reason=f"{cause}{failure}",
                        error=failure.error if own else f"needs {fit_of(job).method}",
                    )
                )
        return results

    def _is_in_folder(self, trial: Trial) -> bool:
        result = self._run.manifest.trials.get(trial.id.slug)
        return bool(
            result and result.status == "ok" and (self._run.path / result.predictions).exists()
        )

    def _collect_if_done(self, trial: Trial) -> TrialResult | None:
        if trial.id.slug not in self.open or any(key not in self._done for key in trial.jobs):
            return None
        arrays = [read_arrays(self._store, job.key) for job in trial.predictions]
        details = self._details(trial)
        table = prediction_table(
            pd.concat(trial.tables),
            trial.task.classes,
            np.concatenate([part["probabilities"] for part in arrays]),
            np.concatenate([part["aleatoric"] for part in arrays]),
            draws=details["draws"],
        )
        file = f"predictions/{trial.id.slug}.parquet"
        self._run.write(file, table.to_parquet(index=False))
        scores = score(trial.task.name, table, self._run.manifest.thresholds)
        return self._settle(trial, status="ok", predictions=file, details=details, scores=scores)

    def _details(self, trial: Trial) -> dict[str, Any]:
        fits: list[Record] = []
        others: list[Record] = []
        for key, job in trial.jobs.items():
            (fits if isinstance(job, FitJob) else others).append(self._store.record(key))
        figures = self._store.record(trial.predictions[0].key).figures
        return {
            **figures,
            "draws": int(figures["draws"]),
            "fit_seconds": sum(record.seconds for record in fits),
            "predict_seconds": sum(record.seconds for record in others),
            "predicted_images": sum(len(table) for table in trial.tables),
            "notes": "; ".join(dict.fromkeys(note for record in fits for note in record.notes)),
        }

    def _settle(self, trial: Trial, **outcome: Any) -> TrialResult:
        del self.open[trial.id.slug]
        result = TrialResult(id=trial.id, fit=trial.fit.key, recipe=trial.recipe, **outcome)
        self._run.manifest.trials[trial.id.slug] = result
        return result
