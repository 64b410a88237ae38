"""The shortest fit of each method, on any architecture and device."""

from dataclasses import replace

import numpy as np
import torch

from support.pretend_cuda import CUDA, pretend_cuda
from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import create, method_classes
from uqsweep.methods.testing.local import LocalFits
from uqsweep.methods.testing.toys import TOYS

BUILT_IN = [
    name
    for name, cls in method_classes().items()
    if cls.__module__.startswith("uqsweep.") and not cls.helper and "classification" in cls.targets
]
NEURAL = [name for name in BUILT_IN if not method_classes()[name].classical]
_LAPLACE = {"samples": 2, "prior_precision": 1e4}
_CHAIN = {"samples": 2, "burn_in": 1, "cycle": 1}
_TINY = {
    **{name: {"epochs": 1} for name in ("sgd", "het", "sngp", "quantile", "sgd_long")},
    **{name: {"epochs": 1, "samples": 2} for name in ("bbb", "livi", "ivon", "gp", "ssn")},
    **dict.fromkeys(("psgld", "sghmc"), _CHAIN),
    # Their usual step is for a trained network. After one step of sgd it saturates a deep one.
    "sgld": _CHAIN | {"lr": 0.01},
    "snapshots": _CHAIN | {"lr": 0.001},
    **{name: {"members": 2} for name in ("de", "mswag", "bagging", "bmc")},
    **{name: {"leaf_size": 1} for name in ("dt", "rf")},
    "mcd": {"samples": 2},
    "swag": {"epochs": 2, "samples": 2},
    "hmc": {"chains": 2, "warm_up": 2, "samples": 2, "steps": 2},
    "dl": _LAPLACE,
    "lll": _LAPLACE,
    "vbll": {"rounds": 1, "samples": 2},
    "kfl": _LAPLACE | {"max_factor": 600},
    "ll": _LAPLACE | {"rank": 4, "passes": 1},
    "sl": _LAPLACE | {"size": 30},
    "knn": {"neighbours": 1},
}


def tiny_fits(arch, device="cpu", size=None, kind="classification"):
    """Fits on nine colour images. Make those for `CUDA` inside `pretend_cuda`."""
    size, device = size or (64 if arch == "alexnet" else 32), torch.device(device)
    train, validation = (TOYS[kind].images(count, count, size, 3).to(device) for count in (9, 3))
    problem = replace(TOYS[kind].problem, arch=arch, channels=3, size=size)
    return LocalFits(problem, train, validation, _TINY, device=device)


def fit_once(fits, name):
    """Unlike `fits.fitted`, it keeps only the parents, so that large networks fit in memory."""
    method = create(name, fits.settings.get(name, {}))
    return run_fit(method, fits.context(method))


def assert_alike_on_pretend_cuda(arch, names=NEURAL, kind="classification"):
    """Fit and predict with these methods under CUDA's rules, and compare with the CPU."""

    def predictions(device):
        fits = tiny_fits(arch, device, kind=kind)
        return [predict(fit_once(fits, name), fits.validation).arrays for name in names]

    # The CPU runs under the same torch modes. They change rounding in the last bit, and on a deep
    # network with so few images Adam's first step turns that into a different prediction.
    with pretend_cuda() as gpu:
        expected = predictions("cpu")
        assert not gpu.kernels
        found = predictions(CUDA)
        assert gpu.kernels
    for name, on_gpu, on_cpu in zip(names, found, expected, strict=True):
        for array, values in on_cpu.items():
            tolerance = 1e-4 * max(1, np.abs(values).max())
            np.testing.assert_allclose(on_gpu[array], values, atol=tolerance, err_msg=name)
