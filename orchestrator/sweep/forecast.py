"""Say how long a sweep will take, from rates that are measured once for each machine."""

import os
import platform
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from uqsweep import methods
from uqsweep.data.cache import cached_value, known_value
from uqsweep.data.digest import digest
from uqsweep.methods.core.registry import settings_of
from uqsweep.orchestrator.planning.jobs import EncodeJob, Job, PredictJob, fit_of
from uqsweep.orchestrator.planning.plan import Planner
from uqsweep.orchestrator.planning.tasks import Task
from uqsweep.orchestrator.scheduling.costs import Costs, Rates, is_free, load_of, network_of
from uqsweep.orchestrator.scheduling.probing import Probe, measured
from uqsweep.orchestrator.scheduling.resources import Capacity
from uqsweep.orchestrator.search.space import next_stage, pending_searches
from uqsweep.orchestrator.terminal import duration_text, say
from uqsweep.orchestrator.worker.execution import WorkerRuntime
from uqsweep.orchestrator.worker.setup import working_gpu

# The driver's own seconds, on the machine in docs/waiting.md.
_START = 12.0  # imports here and in the workers, and Ray
_EACH_TASK = 2.0  # its charts
_EACH_TRIAL = 0.05  # its scores, its W&B run and its part in the report


def _is_wanted() -> bool:
    """False if UQSWEEP_FORECAST is 0, which spares the probe."""
    return os.environ.get("UQSWEEP_FORECAST") != "0"


class Forecast:
    """The time of the jobs that are left. `probes` holds, by network, those still to be run."""

    def __init__(
        self, planner: Planner, tasks: list[Task], jobs: Mapping[str, Job], trials: int
    ) -> None:
        self.costs = Costs()
        self.probes: dict[str, Probe] = {}
        self._planner, self._tasks, self._trials = planner, tasks, trials
        self._jobs = jobs
        self._capacity, self._has_failed = Capacity(()), False

    def start(self, capacity: Capacity) -> None:
        """Print the forecast for these machines now, or else once the last probe is `answered`."""
        if self._capacity.nodes or not (_is_wanted() and self._jobs):  # a repair starts it again
            return
        self._capacity = capacity
        working = {network_of(job): job for job in self._jobs.values() if not is_free(job)}
        for network, job in working.items():
            if network is None:
                continue
            if not capacity.attached and (rates := known_value(self._key(network, job))):
                self.costs.rates[network] = Rates(*rates)
            else:
                self.probes[network] = self._probe(job)
        self._say_if_ready()

    def answered(self, network: str, rates: Rates | None) -> None:
        """Take a probe's result, which is None if it failed."""
        probe = self.probes.pop(network)
        if rates is None:
            self._has_failed = True
        else:
            self.costs.rates[network] = rates
            if not self._capacity.attached:  # a cluster's nodes change
                cached_value(self._key(network, probe.job), lambda: rates)
        self._say_if_ready()

    def probe_here(self, runtime: WorkerRuntime) -> None:
        """Run the probes in this process, as a worker would."""
        threads = torch.get_num_threads()
        try:
            for network, probe in list(self.probes.items()):
                request = self._capacity.request_for(probe.job)
                torch.set_num_threads(request.cpus)
                device = working_gpu() if request.gpus else runtime.device
                self.answered(network, measured(probe, replace(runtime, device=device)))
        finally:
            torch.set_num_threads(threads)

    def _probe(self, job: Job) -> Probe:
        if isinstance(job, EncodeJob):
            return Probe(job, {})
        arch, sources = fit_of(job).problem.arch, self._planner.sources
        return Probe(fit_of(job), settings_of(sources.method("sgd", arch, {})))

    def _key(self, network: str, job: Job) -> str:
        request = self._capacity.request_for(job)
        return digest("rates", _machine(), request.cpus, bool(request.gpus), network)

    def _say_if_ready(self) -> None:
        if self.probes:
            return
        if self._has_failed:
            say("The time is not known, since a network failed when it was timed.")
            return
        searched: list[tuple[Job, int]] = []
        for identity, task in pending_searches(self._planner, self._tasks).items():
            (search,) = next_stage(self._planner, {identity: task})
            scoring = PredictJob(search.start, search.start.validation)
            searched += [(search.start, search.trials), (scoring, search.trials)]
        load = load_of(self._jobs, self.costs, self._capacity, searched)
        own = _START + _EACH_TASK * len({t.name for t in self._tasks}) + _EACH_TRIAL * self._trials
        line = f"It should take about {duration_text(load.wall(self._capacity) + own)}"
        if not self._capacity.attached:
            say(f"{line}, if nothing else runs here.")
        elif load.gpus:
            hours = f"{load.gpus / 3600:,.{2 if load.gpus < 36_000 else 0}f} GPU-hours"
            say(f"{line} once the cluster has its {self._capacity.gpus} GPUs, and {hours}.")
        else:
            say(f"{line} once the cluster has all its nodes, and no GPU-hours.")


@cache
def _machine() -> str:
    """What the rates depend on here, with the methods' source: a release may be faster."""
    sources = sorted(Path(methods.__file__).parent.rglob("*.py"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return digest(platform.node(), visible, torch.__version__, [f.stat().st_size for f in sources])
