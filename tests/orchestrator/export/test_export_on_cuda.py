"""Every method's fit, draws and export under CUDA's rules, against the same run on the CPU."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support.pictures import write_class_folders
from support.planning import jobs_of, plan, run_without_ray, runtime_for
from support.pretend_cuda import CUDA, cpu_without_bfloat16, pretend_cuda
from support.tiny_fits import BUILT_IN

from uqsweep.orchestrator import api
from uqsweep.orchestrator.worker.execution import read_arrays, run_job
from uqsweep.orchestrator.worker.job_storage import JobStorage

# Every kernel passes through Python on the pretend device, so each method takes only a few steps.
SHORT = [
    *(f"{name}.epochs=2" for name in ("sgd", "het", "sngp", "swag", "bbb", "livi", "gp")),
    *(f"{name}.samples=2" for name in ("swag", "bbb", "livi", "sgld", "psgld", "sghmc", "hmc")),
    *(f"{name}.samples=2" for name in ("kfl", "dl", "ll", "sl")),
    *("lll.samples=4", "hmc.warm_up=2", "hmc.steps=2", "livi.iterations=2", "sngp.features=64"),
    *("sgd.batch_size=16", "ll.rank=4", "sl.size=30"),
]
COLUMNS = ["p:ant", "p:bee", "p:cat", "aleatoric", "epistemic"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("images"), count=20)


def planned(images, folder):
    return plan(images, folder / "run", *SHORT, methods=BUILT_IN, store=str(folder / "store"))


def assert_same_probabilities(job, *sweeps):
    found, expected = (read_arrays(sweep.store, job.key)["probabilities"] for sweep in sweeps)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.ptp(found, axis=0).max() > 1e-4  # equal constants would prove nothing


@pytest.fixture(scope="module")
def on_cpu(images, tmp_path_factory):
    with cpu_without_bfloat16():
        return run_without_ray(planned(images, tmp_path_factory.mktemp("cpu")))


@pytest.fixture(scope="module")
def on_gpu(images, tmp_path_factory):
    """The finished sweep, and for each job's key the kernels that it ran on the device."""
    sweep, kernels = planned(images, tmp_path_factory.mktemp("gpu")), {}
    runtime = replace(runtime_for(sweep), device=CUDA)
    for key, job in jobs_of(sweep).items():
        with pretend_cuda() as gpu:
            run_job(job, runtime)
        kernels[key] = gpu.kernels
    assert sweep.execute()  # with every job in the store, it only collects
    return sweep, kernels


@pytest.mark.parametrize("method", BUILT_IN)
def test_fit_and_draws_on_the_device_agree_with_the_cpu(on_cpu, on_gpu, method):
    sweep, kernels = on_gpu
    jobs = [job for t in sweep.trials if t.fit.method == method for job in t.predictions]
    assert jobs
    for job in jobs:
        assert_same_probabilities(job, sweep, on_cpu)
        assert job.fit.classical or kernels[job.key]["convolution"]


@pytest.mark.parametrize("method", BUILT_IN)
def test_a_model_from_the_device_predicts_alike_on_it_and_on_the_cpu(
    on_gpu, images, tmp_path, method
):
    run, files = on_gpu[0].run, sorted(images.rglob("*-000.png"))
    api.export(run.path, tmp_path, method=method, arch="small", include_training_data=True)
    with pretend_cuda() as gpu, mock.patch("torch.cuda.is_available", return_value=True):
        found = api.predict(tmp_path, files)
    assert gpu.kernels["convolution"]
    np.testing.assert_allclose(found[COLUMNS], api.predict(tmp_path, files)[COLUMNS], atol=1e-5)


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(
    "method", ["sgd", "sngp", "swag", "psgld", "sghmc", "bbb", "livi", "hmc", "dl"]
)
def test_a_fit_resumes_on_the_device_from_a_checkpoint(on_cpu, images, tmp_path, method):
    """A checkpoint is loaded onto the CPU, so all that it holds must be moved back."""
    sweep, save = planned(images, tmp_path), JobStorage.save_checkpoint
    trial = next(trial for trial in sweep.trials if trial.fit.method == method)
    runtime = replace(runtime_for(sweep, checkpoint_seconds=0), device=CUDA)

    def save_and_stop(storage, checkpoint):
        save(storage, checkpoint)
        raise Interrupted

    with pretend_cuda():
        for job in trial.jobs.values():
            if job.key == trial.fit.key:
                stopping = mock.patch.object(JobStorage, "save_checkpoint", save_and_stop)
                with stopping, pytest.raises(Interrupted):
                    run_job(job, runtime)
            run_job(job, runtime)
    assert_same_probabilities(trial.held_out, sweep, on_cpu)
