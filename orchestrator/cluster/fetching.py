"""Reach a run's fits, which may still be on the cluster that made them."""

import tempfile
from pathlib import Path

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.cluster.heads import LauncherHead
from uqsweep.orchestrator.cluster.remote import Remote
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.store import Store


def store_with(run: RunFolder, key: str) -> Store:
    """The run's store, after fetching this fit from the run's cluster if it is only there."""
    remote, settings = Remote.of(run.path), run.settings()
    cluster = remote.cluster if remote else ""
    named = settings.store if settings and ("://" in settings.store or not cluster) else ""
    store, record = Store(named or str(run.path / "store")), f"records/{key}/record.json"
    if cluster and store.local_path and not store.exists(record):
        head, there = LauncherHead(Path(cluster)), (run.path / ".store").read_text("utf-8")
        with tempfile.TemporaryDirectory() as folder:
            head.fetch(f"{there}/records/{key}", Path(folder) / "records" / key)
            found = Store(folder).record(key)
        if found.files:
            head.fetch(f"{there}/files/{key}", store.local_path / "files" / key)
        if found.encoder_file and not store.exists(found.encoder_file):
            head.fetch(f"{there}/pretrained", store.local_path / "pretrained")
        store.commit(key, found)
    if not store.exists(record):
        raise InputError(
            f"The store {store.url} does not hold this model. Restore it, or sweep again with a "
            "new --out."
        )
    return store
