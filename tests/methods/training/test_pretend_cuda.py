"""The pretend GPU refuses what a real one refuses, and allows what a real one allows."""

import numpy as np
import pytest
import torch
from support.pretend_cuda import CUDA, pretend_cuda

from uqsweep.methods.core import averaging
from uqsweep.methods.core.averaging import predict
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.neural import bbb, mcd
from uqsweep.methods.testing.checks import toy_images
from uqsweep.methods.testing.local import LocalFits

MIXED, NUMPY, GENERATOR = "same device", "to numpy", "device type for generator"


def backward_with_a_cpu_factor(x):
    doubled, factor = 2 * x.requires_grad_(), torch.ones(3)
    doubled.register_hook(lambda gradient: gradient * factor)
    doubled.sum().backward()


def fused_step_with_a_transposed_gradient(x):
    weight = x.outer(x).requires_grad_()
    weight.grad = x.outer(x).T
    torch.optim.SGD([weight], fused=True).step()


# Each takes a vector of three ones on the device.
UNIFORM = torch.zeros(6, 3).log_softmax(1)
REFUSED = {
    "a tensor made with no device": (lambda x: x + torch.ones(3), MIXED),
    "a tensor from a list": (lambda x: x + torch.tensor([1, 2, 3]), MIXED),
    "a tensor from numpy": (lambda x: x * torch.from_numpy(np.ones(3)), MIXED),
    "a layer left behind": (lambda x: torch.nn.Linear(3, 1)(x), MIXED),
    "a tensor moved back": (lambda x: x @ x.cpu(), MIXED),
    "a copy asked for on the CPU": (lambda x: x + torch.ones_like(x, device="cpu"), MIXED),
    "a sum kept on the CPU": (lambda x: torch.zeros(()).add_(x.sum()), MIXED),
    "a stacked CPU scalar": (lambda x: torch.stack([x[0], torch.zeros(())]), MIXED),
    "device indices into a CPU tensor": (lambda x: torch.ones(3)[x.long()], MIXED),
    "CPU indices for gather": (lambda x: x.gather(0, torch.arange(2)), MIXED),
    "a mistake under vmap": (lambda x: torch.vmap(lambda v: v + torch.ones(2))(x), MIXED),
    "a mistake in the backward pass": (backward_with_a_cpu_factor, MIXED),
    "numpy of a view": (lambda x: x[1:].numpy(), NUMPY),
    "numpy of a result": (lambda x: np.asarray(x.exp()), NUMPY),
    "a CPU generator": (
        lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
        GENERATOR,
    ),
    "a CPU generator in place": (lambda x: x.normal_(generator=torch.Generator()), GENERATOR),
    "unequal layouts": (fused_step_with_a_transposed_gradient, "same layout"),
}
# With the device of the result.
ALLOWED = {
    "a CPU scalar": (lambda x: x * torch.tensor(2.0), "cuda"),
    "CPU indices": (lambda x: x[torch.arange(2)], "cuda"),
    "a copy to the device": (lambda x: x.copy_(torch.ones(3)), "cuda"),
    "a copy from the device": (lambda x: torch.ones(3).copy_(x), "cpu"),
    "a moved layer": (lambda x: torch.nn.Linear(3, 1).to(x.device)(x), "cuda"),
    "a move to another tensor": (lambda x: torch.ones(3).to(x), "cuda"),
    "a new tensor like another": (lambda x: x.new_tensor([1, 2]), "cuda"),
    "a change of type": (lambda x: x.to(torch.float64), "cuda"),
    "numpy after a move": (lambda x: torch.tensor(x.cpu().numpy()), "cpu"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_device_mistake_is_refused(case):
    mistake, message = REFUSED[case]
    with pretend_cuda(), pytest.raises((RuntimeError, TypeError), match=message):
        mistake(torch.ones(3, device=CUDA))


@pytest.mark.parametrize("case", ALLOWED)
def test_what_cuda_allows_runs_and_lands_on_the_right_device(case):
    operation, device = ALLOWED[case]
    with pretend_cuda():
        assert operation(torch.ones(3, device=CUDA)).device.type == device


@pytest.mark.parametrize(
    ("method", "module", "name", "mistaken"),
    [
        ("bbb", bbb, "normal_like", lambda like, source: torch.randn(like.shape, generator=source)),
        ("sgd", averaging, "_evaluated", lambda d, x: [(next(d), UNIFORM + 0 * x.labels[:3])]),
        ("mcd", mcd, "_masked", lambda purpose, layer, _, out: out * torch.ones(out.shape[1:])),
    ],
)
def test_a_mistake_planted_in_a_method_shows_on_the_device_alone(
    monkeypatch, method, module, name, mistaken
):
    def run(device):
        images = toy_images(6, 0).to(device)
        settings = {"sgd": {"epochs": 1}, "bbb": {"epochs": 1, "samples": 1}}
        fits = LocalFits(ModelSpec("small", 3, 1, 16), images, images, settings, device=device)
        return predict(fits.fitted(method), images)

    monkeypatch.setattr(module, name, mistaken)
    run(torch.device("cpu"))
    with pretend_cuda(), pytest.raises(RuntimeError, match=MIXED):
        run(CUDA)
