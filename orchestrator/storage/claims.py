"""What each run needs of a store and of this machine's cache, so that `clean` can keep it."""

import errno
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from uqsweep.data.cache import cache_folder
from uqsweep.data.digest import digest
from uqsweep.orchestrator.planning.trial_id import is_scaled
from uqsweep.orchestrator.storage.files import write_atomically
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.store import Store, pixels_file, weights_file

if TYPE_CHECKING:  # it imports torch, which `clean` does not need
    from uqsweep.orchestrator.planning.plan import Planner, Trial


class Claim(BaseModel):
    """A file in a store's `runs/`: the jobs of every trial that one run has planned."""

    run_id: str
    path: str  # where the run folder was
    trials: dict[str, str] = {}  # from slug to the key of its fit
    jobs: dict[str, list[str]] = {}  # from a fit's key to those of its trials' jobs
    shared: list[str] = []  # pretrained weights and pixels
    searching: bool = False  # so that its keys are not known yet

    @property
    def name(self) -> str:
        """Its file in the store. A copy of a run folder has a claim of its own."""
        return f"runs/{self.run_id}-{digest(self.path)[:8]}.json"

    @property
    def keys(self) -> set[str]:
        """The keys of the jobs that it needs."""
        return {*self.trials.values(), *(key for keys in self.jobs.values() for key in keys)}


class KnownRun(BaseModel):
    """A file in the cache's `runs/`: a run that was swept on this machine."""

    path: str
    store: str
    entries: list[str]  # of the cache


def claim(
    run: RunFolder, store: Store, planner: "Planner", trials: list["Trial"], searching: bool
) -> None:
    """Add these trials to what the run needs, before any job of theirs starts.

    A trial that is planned with another fit than before gives up the earlier one.
    """
    datasets, backbones = planner.inputs.by_test_set.values(), planner.backbones.values()
    sources = map(Path, [planner.settings.data, *planner.settings.external])
    _make_known(run, store, [*sources, *(d.folder for d in datasets), *(b.file for b in backbones)])
    shared = [weights_file(found.backbone.weights) for found in backbones]
    shared += map(pixels_file, planner.inputs.arrays)
    _claim_in_store(run, store, trials, shared, searching)


def _claim_in_store(
    run: RunFolder, store: Store, trials: list["Trial"], shared: list[str], searching: bool
) -> None:
    own = _empty_claim(run, searching)
    earlier = {
        name: found
        for name, found in claims(store, f"{own.run_id}-").items()
        if found and (name == own.name or not Path(found.path, "run.json").exists())  # moved here
    }
    jobs: dict[str, set[str]] = {}
    for found in earlier.values():
        own.trials |= found.trials
        own.shared += found.shared
        for fit, keys in found.jobs.items():
            jobs.setdefault(fit, set()).update(keys)
    for trial in trials:
        own.trials[trial.id.slug] = trial.fit.key
        jobs.setdefault(trial.fit.key, set()).update(trial.jobs)
    unscaled = (result for result in run.index.finished if not is_scaled(result.id.variant))
    own.trials = {r.id.slug: r.fit for r in unscaled if r.fit} | own.trials
    own.jobs = {fit: sorted(jobs.get(fit, ())) for fit in own.trials.values()}
    own.shared = sorted({*own.shared, *shared})
    if earlier == {own.name: own}:
        return
    try:
        store.write_json(own.name, own)
        for name in earlier.keys() - {own.name}:
            store.remove(name)
    except OSError as error:  # someone else's store can still be read
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise


def unshared(run: RunFolder, store: Store, keys: set[str]) -> set[str]:
    """Those of these jobs that have finished, and that no other run has claimed."""
    others = [found for name, found in claims(store).items() if name != _empty_claim(run).name]
    if None in others:  # it is damaged, so what it needs is unknown
        return set()
    return (keys & store.finished()).difference(*(other.keys for other in others if other))


def still_needed(run: RunFolder, store: Store) -> set[str] | None:
    """The jobs of this run's trials that have work left. None if its claim cannot be read."""
    if (own := store.read_json(_empty_claim(run).name, Claim)) is None:
        return None
    finished, remade = store.finished(), store.ever_set_aside()

    def is_done(jobs: list[str]) -> bool:
        """Finished, and not from an earlier making of a fit."""
        if not finished.issuperset(jobs):
            return False
        return remade.isdisjoint(jobs) or all(
            store.is_current(key, remade.intersection(store.record(key).built_on)) for key in jobs
        )

    return {key for jobs in own.jobs.values() if not is_done(jobs) for key in jobs}


def _empty_claim(run: RunFolder, searching: bool = False) -> Claim:
    return Claim(run_id=run.index.id, path=str(run.path.resolve()), searching=searching)


def claims(store: Store, prefix: str = "") -> dict[str, Claim | None]:
    """The store's claims by name, with None for one that is damaged."""
    names = (f"runs/{name}" for name in store.names_in("runs") if name.startswith(prefix))
    return {name: store.read_json(name, Claim) for name in names}


def _make_known(run: RunFolder, store: Store, files: Iterable[Path]) -> None:
    """Note in the cache that the run exists, and uses the entries that hold any of these files."""
    folder, path = cache_folder(), str(run.path.resolve())
    entries = {file.relative_to(folder).parts[0] for file in files if folder in file.parents}
    file = folder / "runs" / f"{digest(path)}.json"
    earlier = _known(file)
    entries.update(earlier.entries if earlier else [])
    known = KnownRun(path=path, store=store.url, entries=sorted(entries))
    if known != earlier:
        write_atomically(file, known.model_dump_json())


def known_runs() -> list[KnownRun]:
    """The runs that were swept on this machine. They may have been moved or deleted since."""
    return list(filter(None, map(_known, sorted(cache_folder().glob("runs/*.json")))))


def _known(file: Path) -> KnownRun | None:
    try:
        return KnownRun(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
