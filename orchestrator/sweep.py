"""One sweep, from settings to a finished run folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from uqsweep.data.dataset import load_dataset
from uqsweep.methods.interface import PIXELS
from uqsweep.methods.plugins import PluginFile, load_plugins
from uqsweep.orchestrator.accumulation import accumulated, admit, shared_facts
from uqsweep.orchestrator.collector import Collector
from uqsweep.orchestrator.files import csv_text
from uqsweep.orchestrator.jobs import FitJob, Job, with_ancestors
from uqsweep.orchestrator.monitor import Monitor
from uqsweep.orchestrator.plan import Planner, Trial
from uqsweep.orchestrator.pretrained import pretrained_file
from uqsweep.orchestrator.progress import Display
from uqsweep.orchestrator.reporting.report import rescore
from uqsweep.orchestrator.resources import disk_needed, require_disk, size_text, this_machine
from uqsweep.orchestrator.run_folder import RunFolder
from uqsweep.orchestrator.scheduling.embedded import embedded_ray
from uqsweep.orchestrator.settings import Settings
from uqsweep.orchestrator.store import Store
from uqsweep.orchestrator.tasks import Task, resolve_tasks
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker import Tracker
from uqsweep.orchestrator.tracker.overview import overview
from uqsweep.orchestrator.validation import validated
from uqsweep.orchestrator.workspace import Workspace


@dataclass
class Sweep:
    planner: Planner
    tasks: list[Task]
    trials: list[Trial]
    plugins: tuple[PluginFile, ...]
    pretrained: list[Path]
    run: RunFolder
    store: Store

    @classmethod
    def plan(cls, settings: Settings, out: Path) -> "Sweep":
        """Check everything that can be checked, and write nothing to the run folder."""
        plugins = tuple(PluginFile.read(Path(file)) for file in settings.plugins)
        load_plugins(plugins)
        run = RunFolder(out)
        if (earlier := run.settings()) and not settings.store:
            settings = settings.model_copy(update={"store": earlier.store})
        settings = validated(settings)
        store = Store(run.store_url(settings))
        store.check_format()
        dataset = load_dataset(settings.data, settings.image_size)
        tasks = resolve_tasks(settings, dataset.classes)
        fetched = [arch for arch in settings.archs if settings.pretrained and arch != PIXELS]
        weights = {arch: pretrained_file(arch, settings.image_size) for arch in fetched}
        planner = Planner(settings, dataset, {arch: file.stem for arch, file in weights.items()})
        return cls(planner, tasks, planner.trials(tasks), plugins, [*weights.values()], run, store)

    def describe(self) -> Collector:
        """Admit the trials, say what they need, and refuse if the disk cannot hold it."""
        admit(self.run.manifest, shared_facts(self.planner, self.trials), self.trials)
        collector = Collector(self.run, self.store, self.trials)
        remaining = collector.remaining_jobs()
        disk = disk_needed(remaining.values())
        dataset, thresholds = self.planner.dataset, len(self.planner.settings.thresholds)
        parts = dataset.table["split"].value_counts()
        say(
            f"{len(dataset.table):,} images in {len(dataset.classes)} classes: "
            + ", ".join(f"{count:,} {part}" for part, count in parts.items())
        )
        say(f"Tasks: {', '.join(map(str, self.tasks))}")
        rows = sum(thresholds if trial.task.name == "binary" else 1 for trial in self.trials)
        jobs = with_ancestors(*(job for trial in self.trials for job in trial.predictions))
        fits = sum(isinstance(job, FitJob) for job in jobs.values())
        say(
            f"{rows:,} trials need {len(jobs):,} distinct jobs, {fits:,} of them fits. "
            f"{len(remaining):,} jobs are left to run, and need about {size_text(disk)} of disk."
        )
        require_disk(self.store, disk)
        return collector

    def execute(self) -> bool:
        """Run what is missing. True if every trial that was asked for has a result."""
        with self.run.locked():
            collector = self.describe()
            self._start_folder()
            tracker = Tracker(self.run, self.store, self.trials, self.planner.settings.preset)
            completed = False
            try:
                collector.collect_stored()
                self._work(collector, tracker)
                self._send_settled(collector, tracker)
                tracker.conclude(*overview(self.run.manifest))
                completed = True
            finally:
                try:
                    self.run.save()
                finally:
                    tracker.close(wait=completed)
        return all(self.run.manifest.trials[t.id.slug].status == "ok" for t in self.trials)

    def stage_weights(self) -> None:
        for file in self.pretrained:
            if not self.store.exists(name := f"pretrained/{file.name}"):
                self.store.write(name, file.read_bytes())

    def _start_folder(self) -> None:
        earlier = self.run.settings() if self.run.manifest.finished else None
        settings = accumulated(earlier, self.planner, self.trials)
        thresholds = sorted(settings.thresholds)
        if thresholds != self.run.manifest.thresholds:
            self.run.manifest.thresholds = thresholds
            rescore(self.run, lambda trial: trial.id.task == "binary")
        self.run.save()
        self.run.write_settings(settings)
        split = self.planner.dataset.table[["image", "label", "group", "split"]]
        self.run.write("split.csv", csv_text(split))
        self.store.initialise()

    def _work(self, collector: Collector, tracker: Tracker) -> None:
        if not (jobs := collector.remaining_jobs()):
            return
        self.stage_weights()
        machine = this_machine()
        with embedded_ray(gpus=machine.gpus), Display() as display:
            self._send_settled(collector, tracker)
            monitor = Monitor(jobs, self.run, self.store, collector, tracker, display)
            try:
                self._dispatch(jobs, monitor)
            finally:
                monitor.collect()

    def _dispatch(self, jobs: Mapping[str, Job], monitor: Monitor) -> None:
        from uqsweep.orchestrator.scheduling.dispatch import Dispatcher, cluster_capacity

        workspace = Workspace(self.store.url, self.planner.dataset.pixels_file, self.plugins)
        Dispatcher(jobs, workspace, cluster_capacity(), monitor).run()

    def _send_settled(self, collector: Collector, tracker: Tracker) -> None:
        for trial in self.trials:
            if trial.id.slug not in collector.open:
                tracker.settled(self.run.manifest.trials[trial.id.slug])
