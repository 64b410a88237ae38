"""Choose where a sweep runs, and run or follow it there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, SweepCrashed, SweepStopped
from uqsweep.methods.core.plugins import PluginFile, load_plugins
from uqsweep.orchestrator.cluster.discovery import launched_cluster
from uqsweep.orchestrator.cluster.remote import Remote
from uqsweep.orchestrator.cluster.staging import stage
from uqsweep.orchestrator.config.settings import NAMED_DATA, Settings, data_name, resolve_settings
from uqsweep.orchestrator.config.validation import validated
from uqsweep.orchestrator.scheduling.resources import this_machine
from uqsweep.orchestrator.storage.outputs import require_apart
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.sweep.loading import load_inputs
from uqsweep.orchestrator.sweep.run import Sweep
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker.client import login_environment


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


def launch(
    flags: Mapping[str, Any],
    assignments: Sequence[str],
    config: Path | None,
    out: Path | None,
    where: Where,
    dry_run: bool,
) -> tuple[Path, bool]:
    """Run, resume or only plan a sweep. Returns its folder, and True if no trial failed."""
    resolve = partial(resolve_settings, flags, assignments, config)
    remote = _remote(where, asked := resolve())
    settings = resolve(lambda: _default_preset(asked, out, where, remote))
    out = out or Path("runs", f"{data_name(settings.data)}-{settings.preset}")
    own = [settings.data] * (settings.data not in NAMED_DATA)
    require_apart(out, [*own, *settings.external, *settings.plugins])
    machine = this_machine()
    here = f"this machine ({machine.cpus} cores, {machine.gpus} GPUs)"
    place = remote or (f"the cluster at {where.address}" if where.address else here)
    say(f"Running on {place} with the {settings.preset} preset, into {out}")
    if dry_run:
        if remote or where.address:
            Sweep.plan(settings, out).describe(check_disk=remote is None)
            say("Its time and GPU-hours are measured on the cluster's workers, when it starts.")
        else:
            Sweep.plan(settings, out).dry_run()
        return out, True
    earlier = Remote.of(out)
    running = earlier if earlier and earlier.refresh(out) else None
    if running and not (remote and running.request == _request(settings)):
        raise InputError(
            f"Another sweep is writing to {out} from {running}. Follow it with `orchestrate "
            f"status {out}`, end it with `orchestrate stop {out}`, or pass another --out."
        )
    try:
        if not remote:
            return out, Sweep.plan(settings, out).execute(where.address)
        return out, _ended_well(_sweep_on(running or remote, settings, out), out)
    except KeyboardInterrupt:
        if remote:
            say(f"The sweep goes on. See `orchestrate status {out}` and `orchestrate stop {out}`.")
        else:
            say("Stopped. Repeat the command to resume.")
        raise


def _ended_well(status: int | None, out: Path) -> bool:
    """Whether no trial failed, from the exit status of the driver on a cluster."""
    if status == 2:
        raise InputError("The cluster refused the sweep, for the cause that its log shows above.")
    if status not in (0, 1):
        raise SweepStopped("The job was stopped or lost. Repeat the command to resume.")
    # A driver that crashes exits with 1 too, and has written no report.
    if not ((out / "run.json").exists() and RunFolder(out).index.complete):
        raise SweepCrashed(
            "The sweep ended early, with the error above. Repeat the command to resume."
        )
    return status == 0


def _sweep_on(remote: Remote, settings: Settings, out: Path) -> int | None:
    if not remote.job:
        load_plugins([PluginFile.read(Path(file)) for file in settings.plugins])
        validated(settings)
        # The head fetches named data itself, but it cannot see the run of --split-from.
        read_here = _has_own_images(settings) or settings.split_from
        inputs = load_inputs(settings, RunFolder(out)) if read_here else None
        secrets = login_environment(with_key=remote.head.carries_secrets)
        with RunFolder(out).locked():
            fill = partial(stage, settings=settings, inputs=inputs, run=out, secrets=secrets)
            remote.submit(out, _request(settings), fill)
    say(f"Following the Ray job {remote.job}. It goes on if this command ends.")
    return remote.follow(out)


def _remote(where: Where, settings: Settings) -> Remote | None:
    if where.address.startswith(("http://", "https://")):
        return Remote(address=where.address, store=settings.store)
    if where.cluster:
        return Remote(cluster=str(where.cluster.resolve()))
    if where.address or where.local or not (found := launched_cluster(Path())):
        return None
    if _has_own_images(settings):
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


def _has_own_images(settings: Settings) -> bool:
    return settings.data not in NAMED_DATA or bool(settings.external or settings.checkpoint)


def _request(settings: Settings) -> str:
    return digest(settings.model_dump(exclude_defaults=True))
