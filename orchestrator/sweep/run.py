"""One sweep, from settings to a finished run folder."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from uqsweep.data.cache import require_whole
from uqsweep.data.decoding.corruptions import CORRUPTIONS
from uqsweep.data.errors import InputError
from uqsweep.methods.core.plugins import PluginFile, load_plugins
from uqsweep.methods.core.registry import method_class
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.config.validation import validated
from uqsweep.orchestrator.planning.backbones import fetch_backbones
from uqsweep.orchestrator.planning.checkpoints import with_checkpoint
from uqsweep.orchestrator.planning.inputs import Inputs
from uqsweep.orchestrator.planning.jobs import EncodeJob, FitJob, Job
from uqsweep.orchestrator.planning.plan import Planner, Trial
from uqsweep.orchestrator.planning.suitability import with_suited_methods
from uqsweep.orchestrator.planning.tasks import Task, resolve_tasks
from uqsweep.orchestrator.report.rescoring import note_scores_current, rescore, scores_are_current
from uqsweep.orchestrator.report.writing import import_pages, write_report_if_stale
from uqsweep.orchestrator.scheduling.resources import (
    Capacity,
    require_disk,
    size_text,
    this_machine,
)
from uqsweep.orchestrator.scheduling.session import Session, ray_session
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.search.priors import pending_priors
from uqsweep.orchestrator.search.space import pending_searches
from uqsweep.orchestrator.starting import collector_paused, in_background
from uqsweep.orchestrator.storage.claims import claim
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.status import STATUS_FILE
from uqsweep.orchestrator.storage.store import Store, weights_file
from uqsweep.orchestrator.sweep.accumulation import (
    accumulated,
    admit,
    continued,
    shared_facts,
    with_arch_defaults,
)
from uqsweep.orchestrator.sweep.auditing import PendingAudit
from uqsweep.orchestrator.sweep.collector import Collector
from uqsweep.orchestrator.sweep.edited_plugins import Edits
from uqsweep.orchestrator.sweep.finished import leave_receipt
from uqsweep.orchestrator.sweep.forecast import Forecast
from uqsweep.orchestrator.sweep.loading import load_inputs
from uqsweep.orchestrator.sweep.monitor import Monitor
from uqsweep.orchestrator.sweep.progress import Display
from uqsweep.orchestrator.sweep.repair import set_aside_changed, set_aside_outdated, with_repairs
from uqsweep.orchestrator.sweep.retention import Retention
from uqsweep.orchestrator.sweep.searching import Searcher
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker import Tracker
from uqsweep.orchestrator.worker.encoding import is_cached
from uqsweep.orchestrator.worker.execution import WorkerRuntime
from uqsweep.orchestrator.worker.pixels import Pixels
from uqsweep.orchestrator.worker.setup import WorkerConfig

_Runner = Callable[[Mapping[str, Job], Collector, Iterable[Mapping[str, Job]]], None]


@dataclass
class Sweep:
    """A planned sweep. `plan` makes one, and `execute` runs it."""

    planner: Planner
    tasks: list[Task]
    trials: list[Trial]
    plugins: tuple[PluginFile, ...]
    run: RunFolder
    store: Store

    @classmethod
    @collector_paused()
    def plan(
        cls,
        settings: Settings,
        out: Path,
        inputs: Inputs | None = None,
        plugins: tuple[PluginFile, ...] | None = None,
        checkpoint: Path | None = None,
    ) -> "Sweep":
        """Check everything that can be checked, and write nothing to the run folder."""
        plugins = plugins or tuple(PluginFile.read(Path(file)) for file in settings.plugins)
        load_plugins(plugins)
        run = RunFolder(out)
        earlier = run.settings()
        if earlier is None and (done := run.index.finished) and all(t.is_imported for t in done):
            raise InputError(
                f"{out} holds imported predictions, and no images to train on. Sweep into a new "
                "--out first, and then pass that to `orchestrate evaluate`."
            )
        asked = settings.methods
        settings = validated(continued(settings, earlier, run))
        store = Store(run.store_url(settings))
        store.check_format()
        backbones = fetch_backbones(settings, checkpoint)  # first, so that a failure comes at once
        inputs = inputs or load_inputs(settings, run)
        settings, inputs = with_checkpoint(settings, inputs, backbones)
        kind = inputs.dataset.kind
        settings = with_suited_methods(settings, asked, kind)
        settings = validated(with_arch_defaults(settings, earlier, backbones, inputs.dataset))
        pair = earlier.binary if earlier else []
        tasks = resolve_tasks(inputs.dataset.classes, settings.tasks, settings.binary, pair, kind)
        tasks = [replace(task, fold=fold) for fold in inputs.dataset.folds for task in tasks]
        planner = Planner(settings, inputs, backbones)
        trials = _trials(planner, tasks)
        if (tuned := Edits.of(run.index, trials).forgotten(settings).tuned) != settings.tuned:
            planner = planner.with_settings(tuned=tuned)
            trials = _trials(planner, tasks)
        return cls(planner, tasks, trials, plugins, run, store)

    @collector_paused()
    def describe(self, check_disk: bool = True) -> Forecast:
        """Admit the trials, say what they need, and refuse if the disk cannot hold it."""
        facts = shared_facts(self.planner, self.trials)
        with Edits.of(self.run.index, self.trials).replacing(self.run.index, self.trials):
            admit(self.run.index, facts, self.trials, self.planner.dataset.decoder)
        collector = Collector(self.run, self.store, self.trials)
        remaining = collector.remaining_jobs()
        disk, settings = self._retention().peak_disk(remaining), self.planner.settings
        folds = len(self.planner.dataset.fold_names)
        names = ", ".join(dict.fromkeys(map(str, self.tasks)))
        say(f"Tasks: {names}" + f", in {folds} folds" * bool(folds))
        rows = sum(len(settings.thresholds) if t.task.has_thresholds else 1 for t in self.trials)
        jobs = {key: job for trial in self.trials for key, job in trial.jobs.items()}
        fits = sum(isinstance(job, FitJob) for job in jobs.values())
        say(
            f"{rows:,} trials need {len(jobs):,} distinct jobs, {fits:,} of them fits. "
            f"{len(remaining):,} jobs are left to run, and need about {size_text(disk)} of disk."
        )
        if any(isinstance(job, EncodeJob) for job in jobs.values()):
            new = [j for j in remaining.values() if isinstance(j, EncodeJob) and not is_cached(j)]
            say(f"{sum(len(job.images.rows) for job in new):,} images are left to encode.")
        if searches := pending_searches(self.planner, self.tasks):
            say(f"Before them come {len(searches):,} searches of {settings.search} fits each.")
        if check_disk:
            require_disk(self.store, disk)
        return Forecast(self.planner, self.tasks, remaining, len(collector.open))

    def dry_run(self) -> None:
        """Say what it needs of this machine, and how long it would take here."""
        forecast = self.describe()
        forecast.start(Capacity((this_machine(),)))
        if forecast.probes:
            with tempfile.TemporaryDirectory() as folder:  # a dry run leaves the store as it is
                (scratch := replace(self, store=Store(folder))).stage_weights()
                pixels = Pixels(self.worker_config().pixels, scratch.store)
                forecast.probe_here(WorkerRuntime(scratch.store, pixels, torch.device("cpu")))

    def execute(self, address: str = "", request: str = "") -> bool:
        """Run what is missing, on the Ray at `address` if given. True if no trial failed.

        `request` is the command's `request_of`, by which a repeat of it is then recognised.
        """
        with self.run.locked():
            earlier = self.run.settings() if self.run.index.finished else None
            earlier = earlier and Edits.of(self.run.index, self.trials).forgotten(earlier)
            forecast, was_scored = self.describe(), scores_are_current(self.run)
            set_aside_changed(self.run, self.store, self.trials)
            self._start_folder(earlier)
            audit = PendingAudit(self.run, self.planner.inputs, self.tasks)
            tracker = Tracker(self.run, self.store, self.planner.settings.preset)
            completed = False
            try:
                try:
                    with_repairs(
                        lambda: self._work(address, audit, forecast, tracker),
                        self.store,
                        lambda: self.trials,
                    )
                    self.run.index.complete = True
                finally:
                    self.run.save()
                if was_scored:
                    note_scores_current(self.run)
                write_report_if_stale(self.run)
                tracker.conclude()
                completed = True
            finally:
                tracker.close(wait=completed)
            ok = all(self.run.index.trials[t.id.slug].status == "ok" for t in self.trials)
            store, planner = self.store.local_path, self.planner
            if ok and request and store and tracker.has_sent_all and self._is_built_in():
                leave_receipt(self.run, request, planner.settings, planner.inputs, store)
        return ok

    def _is_built_in(self) -> bool:
        """Whether it used none of the user's code or weights, which a receipt does not cover."""
        settings = self.planner.settings
        modules = (method_class(name).__module__ for name in settings.methods)
        return all(module.startswith("uqsweep.") for module in modules) and not (
            settings.plugins
            or settings.checkpoint
            or any(trial.fit.problem.arch_version for trial in self.trials)
        )

    def worker_config(self) -> WorkerConfig:
        """What its workers need to set themselves up."""
        pixels, patience = self.planner.inputs.arrays, self.planner.settings.hang_seconds
        return WorkerConfig(self.store.url, pixels, self.plugins, hang_seconds=patience)

    def stage_weights(self) -> None:
        """Copy pretrained weights to the store, where workers read them."""
        for found in self.planner.backbones.values():
            if not self.store.exists(name := weights_file(found.backbone.weights)):
                require_whole(found.file)
                self.store.upload(found.file, name)

    def _start_folder(self, earlier: Settings | None) -> None:
        index = self.run.index
        index.complete, tuned = False, self.planner.settings.tuned
        index.searches = {
            name: search
            for name, search in index.searches.items()
            if search.id.method in tuned.get(search.id.task, {}).get(search.id.arch, {})
        }
        index.backbones |= {arch: found.origin for arch, found in self.planner.backbones.items()}
        dataset = self.planner.dataset
        index.fold_names = dataset.fold_names
        index.subgroups = self.planner.settings.subgroups
        counted = target_for(self.tasks[0].name).counts
        index.training_counts = {
            fold: counted(data.select(dataset.classes, ["train"])["label"], dataset.classes)
            for fold, data in dataset.folds.items()
        }
        (self.run.path / STATUS_FILE).unlink(missing_ok=True)
        settings = accumulated(earlier, self.planner, self.trials)
        if (thresholds := sorted(settings.thresholds)) != index.thresholds:
            index.thresholds = thresholds
            rescore(self.run, lambda trial: Task(trial.id.task, ()).has_thresholds)
        self.run.save()
        self.run.write_settings(settings)
        self.store.initialise()

    def _work(
        self, address: str, audit: PendingAudit, forecast: Forecast, tracker: Tracker
    ) -> None:
        searching = any(
            find(self.planner, self.tasks) for find in (pending_searches, pending_priors)
        )
        collector = self._collector(searching)
        self.stage_weights()
        # Until the searches end, the trials' keys are those of untuned settings.
        if not (searching or collector.remaining_jobs()):
            audit.publish()
            collector.collect_stored()
            tracker.follow(self.trials, collector.open)
            return
        in_background(import_pages)  # like the audit, while Ray's start leaves the cores idle
        for file in self.planner.inputs.arrays.values():
            require_whole(file)
        with (
            ray_session(address, self.worker_config(), self.store) as session,
            Display() as display,
        ):
            audit.publish()
            forecast.start(session.capacity)
            runner = partial(self._run, session, forecast, tracker, display)
            if searching:
                self._search(runner, session, tracker, display)
                collector = self._collector(searching=False)
            collector.collect_stored()
            tracker.follow(self.trials, collector.open)
            runner(collector.remaining_jobs(), collector, self._turns(collector))

    def _collector(self, searching: bool) -> Collector:
        """Claim what the trials need, and give up what came from damaged work."""
        claim(self.run, self.store, self.planner, self.trials, searching)
        retention = self._retention()
        while True:  # a fit that is made again can need other fits whose weights are gone
            set_aside_outdated(self.run, self.store, self.trials)
            collector = Collector(self.run, self.store, self.trials)
            if not retention.restore_weights(self.store, collector.remaining_jobs()):
                retention.drop_weights(self.run, self.store)
                return collector

    def _retention(self) -> Retention:
        return Retention(self.trials, self.planner.settings.keep_seeds)

    def _turns(self, collector: Collector) -> Iterator[Mapping[str, Job]]:
        retention = self._retention()
        for turn in retention.turns:
            yield {key: job for key, job in collector.remaining_jobs().items() if key in turn}
            retention.drop_weights(self.run, self.store)

    def _search(
        self, runner: _Runner, session: Session, tracker: Tracker, display: Display
    ) -> None:
        def fit_parents(jobs: Mapping[str, Job]) -> None:
            runner(jobs, Collector(self.run, self.store, []), [jobs])

        searcher = Searcher(self.planner, self.run, self.store, tracker, display)
        self.planner = searcher.search_all(self.tasks, fit_parents, session.run_searches)
        self.trials = _trials(self.planner, self.tasks)

    def _run(
        self,
        session: Session,
        forecast: Forecast,
        tracker: Tracker,
        display: Display,
        jobs: Mapping[str, Job],
        collector: Collector,
        turns: Iterable[Mapping[str, Job]],
    ) -> None:
        monitor = Monitor(jobs, self.run, self.store, collector, tracker, display, forecast)
        for turn in turns:
            try:
                session.run_jobs(turn, monitor)
            finally:
                monitor.collect()


def _trials(planner: Planner, tasks: list[Task]) -> list[Trial]:
    """The planner's trials, with corrupted images for the first `shift_seeds` seeds only."""
    seeds = planner.settings.shift_seeds or planner.settings.seeds
    trials = planner.trials(tasks)
    return [t for t in trials if t.id.seed < seeds or t.id.test_set not in CORRUPTIONS]
