"""Plan prediction jobs, with the further encoder passes of a method that averages over views."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from uqsweep.data.digest import digest
from uqsweep.methods.networks.views import View
from uqsweep.orchestrator.planning.inputs import Inputs
from uqsweep.orchestrator.planning.jobs import FitJob, ImageSet, OutlineJob, PredictJob


def prediction_job(fit: FitJob, images: ImageSet, inputs: Inputs) -> PredictJob:
    """The job that predicts these images. Behind an encoder it takes features of each view."""
    views = fit.instance.views() if images.encodings else ()
    if not views:
        return PredictJob(fit, images)
    # All held-out images are encoded, whatever this task needs, so that the others share the jobs.
    dataset = next(d for d in inputs.by_test_set.values() if d.pixels_key == images.source)
    held_out = np.zeros(len(dataset.images), bool)
    for fold in dataset.folds.values():
        held_out[fold.table.index[fold.table["split"] != "train"]] = True
    jobs = [
        replace(job, images=job.images.subset(kept))
        for job in images.encodings
        if len(kept := np.flatnonzero(held_out[job.images.rows]))
    ]

    def viewed(view: View) -> ImageSet:
        encodings = tuple(replace(job, view=view) for job in jobs)
        return replace(images, key=digest(images.key, asdict(view)), encodings=encodings)

    return PredictJob(fit, images, tuple(images if v == View() else viewed(v) for v in views))


def outline_jobs(jobs: Mapping[str, tuple[PredictJob, ...]]) -> dict[str, tuple[PredictJob, ...]]:
    """A fit's jobs on each test set, for masks. The very first is on the validation images."""
    first = jobs["test"][0]
    validation = OutlineJob(first.fit, first.images, first.views)
    return {
        test_set: tuple(
            validation if job is first else OutlineJob(job.fit, job.images, job.views, validation)
            for job in own
        )
        for test_set, own in jobs.items()
    }
