"""Run a sweep here, or hand it to a cluster and follow it there."""

from functools import partial
from pathlib import Path

from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, SweepCrashed, SweepStopped
from uqsweep.methods.core.plugins import PluginFile, load_plugins
from uqsweep.orchestrator.cluster.placing import Placed, has_own_images
from uqsweep.orchestrator.cluster.remote import Remote
from uqsweep.orchestrator.cluster.staging import stage
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.config.validation import validated
from uqsweep.orchestrator.scheduling.resources import this_machine
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.sweep.finished import request_of
from uqsweep.orchestrator.sweep.loading import load_inputs
from uqsweep.orchestrator.sweep.run import Sweep
from uqsweep.orchestrator.terminal import say
from uqsweep.orchestrator.tracker.client import login_environment


def launch(sweep: Placed, dry_run: bool) -> bool:
    """Run, resume or only plan a sweep. True if no trial failed."""
    settings, out, remote, address = sweep
    machine = this_machine()
    here = f"this machine ({machine.cpus} cores, {machine.gpus} GPUs)"
    place = remote or (f"the cluster at {address}" if address else here)
    say(f"Running on {place} with the {settings.preset} preset, into {out}")
    if dry_run:
        if remote or address:
            Sweep.plan(settings, out).describe(check_disk=remote is None)
            say("Its time and GPU-hours are measured on the cluster's workers, when it starts.")
        else:
            Sweep.plan(settings, out).dry_run()
        return True
    earlier = Remote.of(out)
    running = earlier if earlier and earlier.refresh(out) else None
    if running and not (remote and running.request == _request(settings)):
        raise InputError(
            f"Another sweep is writing to {out} from {running}. Follow it with `orchestrate "
            f"status {out}`, end it with `orchestrate stop {out}`, or pass another --out."
        )
    try:
        if not remote:
            request = request_of(settings)
            return Sweep.plan(settings, out).execute(address, request)
        return _ended_well(_sweep_on(running or remote, settings, out), out)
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
        read_here = has_own_images(settings) or settings.split_from
        inputs = load_inputs(settings, RunFolder(out)) if read_here else None
        secrets = login_environment(with_key=remote.head.carries_secrets)
        with RunFolder(out).locked():
            fill = partial(stage, settings=settings, inputs=inputs, run=out, secrets=secrets)
            remote.submit(out, _request(settings), fill)
    say(f"Following the Ray job {remote.job}. It goes on if this command ends.")
    return remote.follow(out)


def _request(settings: Settings) -> str:
    return digest(settings.model_dump(exclude_defaults=True))
