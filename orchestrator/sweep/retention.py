"""Keep every seed's predictions, but the weights of only the first `keep_seeds` seeds.

The other seeds run first, one at a time, and each gives up its weights before the next starts. So
the store is never much larger than it is at the end.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from uqsweep.methods.networks.architectures import TRAINERS
from uqsweep.methods.networks.transfer import CHECKPOINT
from uqsweep.orchestrator.planning.jobs import FitJob, Job, with_ancestors
from uqsweep.orchestrator.planning.plan import Trial
from uqsweep.orchestrator.scheduling.resources import disk_needed
from uqsweep.orchestrator.storage.claims import still_needed, unshared
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.terminal import say


@dataclass(frozen=True)
class Retention:
    """Which of a sweep's fits keep their weights. With `keep_seeds` at 0, all do."""

    trials: list[Trial]
    keep_seeds: int

    @cached_property
    def turns(self) -> list[dict[str, Job]]:
        """The jobs of each seed that is not kept, and last those of all that are."""
        later: dict[int, dict[str, Job]] = {}
        kept: dict[str, Job] = {}
        for trial in self.trials:
            seed = trial.id.seed
            (later.setdefault(seed, {}) if seed >= self.keep_seeds > 0 else kept).update(trial.jobs)
        return [*later.values(), kept]

    @cached_property
    def _temporary(self) -> set[str]:
        """The keys of the fits whose weights go."""
        *later, kept = self.turns
        return {k for jobs in later for k, job in jobs.items() if k not in kept and _may_go(job)}

    def peak_disk(self, remaining: Mapping[str, Job]) -> int:
        """The most bytes that these jobs hold at any time."""
        held: dict[str, Job] = {}
        peak = 0
        for turn in self.turns:
            held = {key: job for key, job in held.items() if key not in self._temporary}
            held |= {key: job for key, job in remaining.items() if key in turn}
            peak = max(peak, disk_needed(held.values()))
        return peak

    def drop_weights(self, run: RunFolder, store: Store) -> None:
        """Delete the weights that have made all their predictions, and that no other run uses."""
        if self._temporary and (needed := still_needed(run, store)) is not None:
            for key in unshared(run, store, self._temporary - needed - store.without_weights()):
                store.drop_weights(key)

    def restore_weights(self, store: Store, remaining: Mapping[str, Job]) -> bool:
        """Set aside the dropped fits that are now kept or needed, to be made again. True if any."""
        if not (dropped := store.without_weights()):
            return False
        needed = dropped & {*self.turns[-1], *with_ancestors(*remaining.values())}
        for key in needed:
            store.set_aside(key)
        if needed:
            say(f"{len(needed):,} fits whose weights were not kept are needed, and will run again.")
        return bool(needed)


def _may_go(job: Job) -> bool:
    """Plain networks stay: they are small, and a method that is added later starts from them."""
    if not (isinstance(job, FitJob) and job.runs_network):
        return False
    return not job.instance.helper and job.method not in (*TRAINERS, CHECKPOINT)
