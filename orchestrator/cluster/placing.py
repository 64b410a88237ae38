"""Choose a sweep's settings, its folder and where it runs. It does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.cluster.discovery import launched_cluster
from uqsweep.orchestrator.cluster.remote import Remote
from uqsweep.orchestrator.config.settings import NAMED_DATA, Settings, data_name, resolve_settings
from uqsweep.orchestrator.storage.outputs import require_apart
from uqsweep.orchestrator.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Where:
    """The flags that say where a sweep runs. At most one may be given."""

    cluster: Path | None = None
    address: str = ""
    local: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.cluster, self.address, self.local))) > 1:
            raise InputError("Pass only one of --cluster, --address and --local.")
        if self.cluster and not self.cluster.is_file():
            raise InputError(f"The cluster config {self.cluster} does not exist.")


class Placed(NamedTuple):
    """A sweep that runs on `remote`, or else from this process on the Ray at any `address`."""

    settings: Settings
    out: Path
    remote: Remote | None
    address: str


def placed(
    flags: Mapping[str, Any],
    assignments: Sequence[str],
    config: Path | None,
    out: Path | None,
    where: Where,
) -> Placed:
    """Resolve a command's flags. The default preset depends on the run folder and the cluster."""
    resolve = partial(resolve_settings, flags, assignments, config)
    remote = _remote(where, asked := resolve())
    settings = resolve(lambda: _default_preset(asked, out, where, remote))
    out = out or Path("runs", f"{data_name(settings.data)}-{settings.preset}")
    own = [settings.data] * (settings.data not in NAMED_DATA)
    require_apart(out, [*own, *settings.external, *settings.plugins])
    return Placed(settings, out, remote, where.address)


def _remote(where: Where, settings: Settings) -> Remote | None:
    if where.address.startswith(("http://", "https://")):
        return Remote(address=where.address, store=settings.store)
    if where.cluster:
        return Remote(cluster=str(where.cluster.resolve()))
    if where.address or where.local or not (found := launched_cluster(Path())):
        return None
    if has_own_images(settings):
        raise InputError(
            "The cluster of cluster.yaml is up, and your images leave this machine only if you say "
            "so. Pass --cluster cluster.yaml to upload them, or --local to run here."
        )
    return Remote(cluster=str(found))


def _default_preset(asked: Settings, out: Path | None, where: Where, remote: Remote | None) -> str:
    if out and (earlier := RunFolder(out).settings()):
        return earlier.preset
    return "study" if asked.data == "covid" and _cluster_gpus(where, remote) else "transfer"


def _cluster_gpus(where: Where, remote: Remote | None) -> int:
    if remote:
        return remote.head.call("gpus")
    if where.address:
        from uqsweep.orchestrator.scheduling.session import gpus_at

        return gpus_at(where.address)
    return 0


def has_own_images(settings: Settings) -> bool:
    """Whether it reads any images or weights that a cluster cannot fetch itself."""
    return settings.data not in NAMED_DATA or bool(settings.external or settings.checkpoint)
