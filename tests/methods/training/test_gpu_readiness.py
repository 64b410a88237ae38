"""What keeps a GPU busy and a posterior exact, as far as a CPU can show it."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from support.tiny_fits import assert_alike_on_pretend_cuda
from torch.utils._python_dispatch import TorchDispatchMode

from uqsweep.methods.core.averaging import average, predict
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import create, method_classes
from uqsweep.methods.networks import precision
from uqsweep.methods.networks.network import ModelSpec, build_network
from uqsweep.methods.neural import samplers
from uqsweep.methods.testing.checks import toy_images
from uqsweep.methods.testing.local import LocalFits
from uqsweep.orchestrator.config.presets import PRESETS

SMOKE = PRESETS["smoke"]["settings"]
DESCENT = ["sgd", "swag", "het", "sngp"]
POSTERIORS = ["sgld", "psgld", "sghmc", "bbb", "livi"]
# On a GPU, each of these waits for the card to finish.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "_linalg_eigh", "_linalg_check_errors"}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts, self.convolved, self.rounded = Counter(), set(), False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.counts[name] += 1
        if name == "convolution":
            self.convolved.add(args[0].dtype)
            self.rounded |= torch.backends.cudnn.allow_tf32
        return function(*args, **(kwargs or {}))


@pytest.fixture(scope="module")
def fits():
    return LocalFits(ModelSpec("small", 3, 1, 16), toy_images(96, 0), toy_images(12, 1), SMOKE)


def fit_watched(fits, name, **settings):
    method = create(name, SMOKE[name] | settings)
    context = fits.context(method)
    with Operations() as seen:
        return run_fit(method, context), seen


@pytest.mark.parametrize("name", DESCENT + POSTERIORS)
def test_no_training_step_waits_for_the_device(fits, name):
    few, many = (fit_watched(fits, name, batch_size=size)[1].counts for size in (96, 48))
    assert many["convolution_backward"] == 2 * few["convolution_backward"] > 0
    assert {op: many[op] for op in WAITING} == {op: few[op] for op in WAITING}


def mixed(fits):
    return replace(fits, problem=replace(fits.problem, mixed_precision=True), _fitted={})


@pytest.mark.parametrize("name", [*DESCENT, *POSTERIORS, "kfl", "dl", "hmc"])
def test_reduced_precision_reaches_fitting_alone(fits, monkeypatch, name):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    assert name != "sgd" or torch.bfloat16 not in fit_watched(fits, name)[1].convolved
    state, seen = fit_watched(mixed(fits), name)
    assert (torch.bfloat16 in seen.convolved) == (name != "hmc")  # whose acceptance must be exact
    assert seen.rounded == (name in DESCENT + POSTERIORS)
    draws = state.draws(0)  # may build a network, which finds its width on a blank image
    with Operations() as predicting:
        average(draws, fits.validation)
    assert (predicting.convolved, predicting.rounded) == ({torch.float32}, False)


def test_a_network_trained_in_bfloat16_learns_the_same(fits, monkeypatch):
    exact = predict(fits.fitted("sgd"), fits.validation).probabilities
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    rounded = predict(mixed(fits).fitted("sgd"), fits.validation).probabilities
    assert 0 < abs(rounded - exact).max() < 0.05


def test_a_samplers_step_takes_as_many_kernels_for_a_deep_network_as_for_a_shallow_one(monkeypatch):
    def kernels(arch):
        network = build_network(ModelSpec(arch, 3, 1, 32), torch.device("cpu"))
        before = {name: (w.clone(), w.stride()) for name, w in network.named_parameters()}
        chain = samplers.Chain(create("sghmc", {}), network, 1.0, 100, 0)
        for name, weights in network.named_parameters():
            assert torch.equal(weights, before[name][0])
            assert weights.stride() == before[name][1]
        with Operations() as seen:
            chain.step()
        assert not any(torch.equal(w, before[name][0]) for name, w in network.named_parameters())
        return seen.counts

    assert kernels("small") == kernels("mobilenet_v2")
    monkeypatch.setattr(samplers, "_BLOCK", 5000)
    assert kernels("small")["randn_like"] > 10


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regression", "multilabel", "segmentation"])
def test_the_other_kinds_of_label_follow_cudas_rules(kind):
    names = [
        name
        for name, cls in method_classes().items()
        if kind in cls.targets and not (cls.classical or cls.helper)
    ]
    assert_alike_on_pretend_cuda("small", names, kind)
