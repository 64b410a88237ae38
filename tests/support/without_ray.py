"""Whole sweeps in this process, for tests that run too many of them to start workers."""

import contextlib
from unittest import mock

import torch

from uqsweep.orchestrator.scheduling.resources import Capacity, this_machine
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.sweep import run
from uqsweep.orchestrator.worker.execution import WorkerRuntime, run_job
from uqsweep.orchestrator.worker.pixels import Pixels


@contextlib.contextmanager
def without_ray():
    """Run sweeps' jobs here, one by one. Yields the list of those that have run.

    No report is written.
    """
    done = []

    class Session(contextlib.AbstractContextManager):
        capacity = Capacity((this_machine(),))

        def __init__(self, address, config, store):
            store = Store(store.url)
            self.runtime = WorkerRuntime(store, Pixels(config.pixels, store), torch.device("cpu"))

        def __exit__(self, *error):
            pass

        def run_jobs(self, jobs, observer):
            for job in jobs.values():
                run_job(job, self.runtime)
                done.append(job)
                observer.finished(job)

    no_report = mock.patch.object(run, "write_report_if_stale")
    with mock.patch.object(run, "ray_session", Session), no_report:
        yield done
