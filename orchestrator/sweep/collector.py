"""Turn finished and failed jobs into a run folder's trials."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from uqsweep.methods.core.registry import summary_of
from uqsweep.orchestrator.planning.jobs import (
    EncodeJob,
    FitJob,
    ImageSet,
    Job,
    fit_of,
    with_ancestors,
)
from uqsweep.orchestrator.planning.plan import Trial
from uqsweep.orchestrator.planning.trial_id import TrialId
from uqsweep.orchestrator.scheduling.resources import counted_work
from uqsweep.orchestrator.scoring.novelty import with_novelty
from uqsweep.orchestrator.scoring.targets import Arrays, Temperature, target_for
from uqsweep.orchestrator.scoring.trials import scores_of
from uqsweep.orchestrator.storage.checksums import sealed_parquet
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import RunIndex, SearchId, TrialResult
from uqsweep.orchestrator.storage.store import Failure, Record, Store
from uqsweep.orchestrator.sweep.labels import label_earlier_rows, labels_of
from uqsweep.orchestrator.worker.execution import read_arrays


class Collector:
    """Scores each trial once its jobs are done. `open` holds those still waiting, by slug."""

    def __init__(self, run: RunFolder, store: Store, trials: list[Trial]) -> None:
        self._run, self._store = run, store
        if _predates_novelty(run.index):
            trials = [replace(trial, novelty=()) for trial in trials]
        label_earlier_rows(run.index, trials, store)
        self.open = {trial.id.slug: trial for trial in trials if not self._is_in_folder(trial)}
        self._done = store.finished()
        self._temperatures: dict[str, Temperature] = {}
        self._other_sets = {trial.id.test_set for trial in trials} - {"test"}
        # Only divergence is final. Other failures may be temporary, so they are tried again.
        self._diverged = {
            key: failure
            for key, failure in store.failures().items()
            if failure.kind == "diverged" and key not in self._done
        }

    @cached_property
    def _users(self) -> dict[str, list[Trial]]:
        users = defaultdict(list)
        for trial in self.open.values():
            for key in trial.jobs:
                users[key].append(trial)
        return users

    def remaining_jobs(self) -> Mapping[str, Job]:
        """The jobs still to run, without those that only a diverged trial needs."""
        hopeless = {trial for key in self._diverged for trial in self._users[key]}
        hopeful = [trial for trial in self.open.values() if trial not in hopeless]
        wanted = {key: job for trial in hopeful for key, job in trial.jobs.items()}
        return {key: job for key, job in wanted.items() if key not in self._done}

    def collect_stored(self) -> None:
        """Record the trials whose jobs are already in the store, or are known to diverge."""
        for key, failure in self._diverged.items():
            if users := self._users[key]:
                self.failed(users[0].jobs[key], failure)
        for trial in list(self.open.values()):
            self._collect_if_done(trial)

    def finished(self, job: Job) -> list[Trial]:
        """Note that a job finished. Returns the trials that it completed."""
        self._done.add(job.key)
        return [trial for trial in self._users[job.key] if self._collect_if_done(trial)]

    def failed(self, job: Job, failure: Failure) -> list[Trial]:
        """Record the trials that needed this job as failed or skipped, and return them."""
        trials = [trial for trial in self._users[job.key] if trial.id.slug in self.open]
        for trial in trials:
            fit = None if isinstance(job, EncodeJob) else fit_of(job)
            own = fit is not None and fit.key == trial.fit.key
            outcome = {
                "status": "failed" if own else "skipped",
                "reason": ("" if own else f"needs {job.label}, which failed with ") + str(failure),
                "error": failure.error if own else f"needs {fit.method if fit else 'the encoder'}",
            }
            for identity in (trial.id, trial.id.scaled):
                self._record(trial, identity, **outcome)
            del self.open[trial.id.slug]
        return trials

    def _is_in_folder(self, trial: Trial) -> bool:
        held = self._run.index.trials
        results = (held.get(i.slug) for i in (trial.id, trial.id.scaled))
        return bool(held) and all(
            result and result.status == "ok" and (self._run.path / result.predictions).exists()
            for result in results
        )

    def _collect_if_done(self, trial: Trial) -> bool:
        if trial.id.slug not in self.open or any(key not in self._done for key in trial.jobs):
            return False
        target, classes = target_for(trial.task.name), trial.task.classes
        parts = [read_arrays(self._store, job.key) for job in trial.predictions]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        details, images = self._details(trial) | target.details(classes), pd.concat(trial.tables)
        if trial.fit.problem.checkpoint and not trial.fit.classical:
            # Nothing records how a user's network was trained, so its probabilities must tell.
            counts = self._run.training_counts(trial.id.fold)
            weighted = target.is_class_weighted(*self._validation(trial), counts, classes)
            details["class_weighted"] = weighted
        distances = novelty_scores(self._store, trial) if trial.novelty else None
        for identity, temperature in (
            (trial.id, None),
            (trial.id.scaled, self._temperature(trial)),
        ):
            table = target.table(images, classes, arrays, details["draws"], temperature)
            if distances is not None:
                table = with_novelty(table, distances, target.is_unseen(images["label"], classes))
            file, stored = f"predictions/{identity.slug}.parquet", pa.table(table)
            self._run.write(file, sealed_parquet(table))
            predicted = target.read(stored, details)
            own = details | {"temperature": temperature, "ood_score": predicted.chosen_score}
            own |= target.fitted(arrays, temperature)
            result = self._record(trial, identity, status="ok", predictions=file, details=own)
            result.scores = scores_of(self._run, result, stored, predicted)
            if target.scores_need_rule and identity.test_set == "test":
                self._rescore_twins(identity)
        del self.open[trial.id.slug]
        return True

    def _rescore_twins(self, main: TrialId) -> None:
        """Its shifted and external sets may have finished first, before there was a rule."""
        for test_set in self._other_sets:
            twin = self._run.index.trials.get(main._replace(test_set=test_set).slug)
            if twin and (self._run.path / twin.predictions).is_file():
                twin.scores = scores_of(self._run, twin)

    def _temperature(self, trial: Trial) -> Temperature:
        if (key := trial.held_out.key) not in self._temperatures:
            target = target_for(trial.task.name)
            self._temperatures[key] = target.fit_temperature(*self._validation(trial))
        return self._temperatures[key]

    def _validation(self, trial: Trial) -> tuple[Arrays, np.ndarray]:
        table, arrays = trial.held_out_table, read_arrays(self._store, trial.held_out.key)
        chosen = (table["split"] == "validation").to_numpy()
        labels = target_for(trial.task.name).labels(table["label"][chosen], trial.task.classes)
        return {name: values[chosen] for name, values in arrays.items()}, labels

    def _details(self, trial: Trial) -> dict[str, Any]:
        fits: list[Record] = []
        others: list[Record] = []
        for key, job in with_ancestors(*trial.predictions).items():
            if not isinstance(job, EncodeJob):
                (fits if isinstance(job, FitJob) else others).append(self._store.record(key))
        encoding_to_fit = self._encoder_seconds(trial.fit.train)
        encoding_to_predict = self._encoder_seconds(
            *(seen for job in trial.predictions for seen in job.views or [job.images])
        )
        diagnostics = self._store.record(trial.held_out.key).figures
        searched = {
            str(SearchId(trial.task.tuning, trial.id.arch, record.method)) for record in fits
        }
        searches = [found for key, found in self._run.index.searches.items() if key in searched]
        notes = "; ".join(dict.fromkeys(note for record in fits for note in record.notes))
        return {
            **diagnostics,
            **trial.details,
            **labels_of(trial.fit, notes, self._store),
            "draws": int(diagnostics["draws"]),
            "summary": summary_of(type(trial.fit.instance), trial.task.kind),
            "fit_id": self._store.record(trial.fit.key).id,
            "classical": trial.fit.classical,
            "fit_seconds": sum(record.seconds for record in fits) + encoding_to_fit,
            "predict_seconds": sum(record.seconds for record in others) + encoding_to_predict,
            "encoder_seconds": encoding_to_fit + encoding_to_predict or None,
            "search_seconds": sum(search.seconds for search in searches) if searches else None,
            "work": counted_work(trial.held_out),
            "embeds_training_data": any(record.embeds_training_data for record in fits),
            "novelty_fit": trial.novelty[0].fit.key if trial.novelty else "",
            "predicted_images": sum(len(table) for table in trial.tables),
            "notes": notes,
        }

    def _encoder_seconds(self, *sets: ImageSet) -> float:
        """These images' share of their encoder jobs' time: once, however many fits use them."""
        total = 0.0
        for images in sets:
            if jobs := images.encodings:
                seconds = sum(self._store.record(job.key).seconds for job in jobs)
                total += seconds * len(images.rows) / sum(len(job.images.rows) for job in jobs)
        return total

    def _record(self, trial: Trial, identity: TrialId, **outcome: Any) -> TrialResult:
        result = TrialResult(id=identity, fit=trial.fit.key, recipe=trial.recipe, **outcome)
        self._run.index.trials[identity.slug] = result
        return result


def novelty_scores(store: Store, trial: Trial) -> pd.DataFrame:
    """What the trial's novelty jobs found, with a row for each image of its tables."""
    found = [pd.DataFrame(read_arrays(store, job.key)) for job in trial.novelty]
    return pd.concat(found, ignore_index=True)


def _predates_novelty(index: RunIndex) -> bool:
    """Such a run's `ood_auroc` is that of entropy, so the rows that are added to it stay so too."""
    return any(trial.fit and not trial.details.get("novelty_fit") for trial in index.finished)
