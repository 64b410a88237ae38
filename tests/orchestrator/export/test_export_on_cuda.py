"""Every method's fit, draws and export under CUDA's rules, against the same run on the CPU."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support.pictures import write_class_folders
from support.planning import jobs_of, plan, run_without_ray, runtime_for
from support.pretend_cuda import CUDA, pretend_cuda

from uqsweep.methods.core.registry import method_classes
from uqsweep.orchestrator import api
from uqsweep.orchestrator.worker.execution import read_arrays, run_job

BUILT_IN = [
    name
    for name, cls in method_classes().items()
    if cls.__module__.startswith("uqsweep.") and not cls.helper
]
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


@pytest.fixture(scope="module")
def on_cpu(images, tmp_path_factory):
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
        found, expected = (read_arrays(s.store, job.key)["probabilities"] for s in (sweep, on_cpu))
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert np.ptp(found, axis=0).max() > 1e-4  # equal constants would prove nothing
        assert job.fit.classical or kernels[job.key]["convolution"]


@pytest.mark.parametrize("method", BUILT_IN)
def test_a_model_from_the_device_predicts_alike_on_it_and_on_the_cpu(
    on_gpu, images, tmp_path, method
):
    run, files = on_gpu[0].run, sorted(images.rglob("*-000.png"))
    api.export(run.path, tmp_path, method=method, arch="small", include_training_data=True)
    with pretend_cuda() as gpu, mock.patch("torch.cuda.is_available", lambda: True):
        found = api.predict(tmp_path, files)
    assert gpu.kernels["convolution"]
    np.testing.assert_allclose(found[COLUMNS], api.predict(tmp_path, files)[COLUMNS], atol=1e-5)
