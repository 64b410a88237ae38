import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.known_models import Trained, as_images, classification_context
from support.tiny_fits import tiny_fits
from torch import nn
from torch.nn import functional

from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import create
from uqsweep.methods.networks.targets import Classification
from uqsweep.methods.neural.laplace import approximations as laplace
from uqsweep.methods.neural.laplace.curvature import Loader
from uqsweep.methods.neural.laplace.kronecker import kronecker_factors
from uqsweep.methods.training.weights import Weights

PRIOR = 0.7


def pictures(count, seed=0):
    rng = np.random.default_rng(seed)
    return as_images(rng.integers(256, size=(count, 6, 6, 1)), rng.integers(3, size=count))


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5), nn.Linear(8, 3))
    network[1].running_var.fill_(0.05)
    network.body = None  # so that it is linearised in forward mode
    return network.eval()


def jacobians(network, images):
    weights, batch = Weights(network), images.take(torch.arange(len(images)))
    jacobian = torch.autograd.functional.jacobian(
        lambda w: weights.call(w, batch), weights.vector()
    )
    return jacobian.double(), network(batch).detach().double()


def brute_force_ggn(network, images):
    jacobian, logits = jacobians(network, images)
    return sum(
        j.T @ (p.diag() - p.outer(p)) @ j for j, p in zip(jacobian, logits.softmax(-1), strict=True)
    )


def inverse(ggn):
    return torch.linalg.inv(ggn + PRIOR * torch.eye(len(ggn)))


@pytest.fixture
def covariance_of(monkeypatch):
    """The exact covariance of a method's draws, found by giving it unit vectors as noise."""

    def covariance(name, context, noise_size=None, **settings):
        method = create(name, {"prior_precision": PRIOR, **settings})
        state = run_fit(method, context)
        weights = Weights(context.parents[0].network(), state["over"])
        offsets = method.offsets(weights, state["curvature"])
        basis = iter(torch.eye(noise_size or len(weights)))
        monkeypatch.setattr(laplace, "normal_like", lambda like, source: next(basis))
        root = torch.stack([offsets(PRIOR, None) for _ in range(noise_size or len(weights))])
        return (root.T @ root).double()

    return covariance


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=2e-3)


def test_dl_inverts_the_ggns_diagonal(network, covariance_of):
    train = pictures(40)
    found = covariance_of("dl", classification_context(network, train))
    assert_equal(found, inverse(brute_force_ggn(network, train).diag().diag()))


@pytest.mark.parametrize(("rank", "passes"), [(100, 1), (5, 6)])
def test_ll_keeps_the_ggns_leading_eigenpairs(network, covariance_of, rank, passes):
    train = pictures(40)
    values, vectors = torch.linalg.eigh(brute_force_ggn(network, train))
    leading = vectors[:, -rank:] * values[-rank:] @ vectors[:, -rank:].T
    found = covariance_of("ll", classification_context(network, train), rank=rank, passes=passes)
    assert_equal(found, inverse(leading))


def test_sl_inverts_the_ggn_of_the_weights_with_the_largest_variance(network, covariance_of):
    train, variance, chosen = pictures(40), torch.zeros(51), torch.tensor([3, 11, 30, 31, 45])
    variance[chosen] = 1
    context = classification_context(network, train, None, Trained(moments={"variance": variance}))
    found = covariance_of("sl", context, noise_size=5, size=5)
    within = torch.tensor([3, 11, 24, 25, 39])  # among the two layers' weights alone
    assert found.diag().nonzero()[:, 0].tolist() == within.tolist()
    assert_equal(
        found[within][:, within], inverse(brute_force_ggn(network, train)[chosen][:, chosen])
    )


def test_kfl_equals_the_ggns_blocks_where_the_factorisation_is_exact(covariance_of):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 2, 6), nn.Flatten(), nn.Tanh(), nn.Linear(2, 3))
    train = pictures(1).subset(np.zeros(40, int))  # one input, one position, several batches
    ggn = brute_force_ggn(network, train)
    edges = np.cumsum([0, *Weights(network).sizes])
    blocks = torch.block_diag(*(ggn[a:b, a:b] for a, b in itertools.pairwise(edges)))
    assert_equal(covariance_of("kfl", classification_context(network, train)), inverse(blocks))


@pytest.mark.parametrize(
    "options",
    [{"padding": 1, "stride": 2}, {"padding": "same", "dilation": 2}, {"padding": "valid"}],
)
def test_kfl_has_laplace_torchs_factors_on_plain_layers(options):
    from laplace import KronLaplace

    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 2, 3, **options), nn.ReLU(inplace=True), nn.Flatten(), nn.LazyLinear(3)]
    network, train = nn.Sequential(*layers), pictures(40)
    network(train.take(torch.arange(1)))
    stock = KronLaplace(network, "classification")
    stock.fit(Loader(train, 16))
    assert_equal(
        kronecker_factors(Weights(network), train, Classification()).to_matrix(),
        stock.H.to_matrix(),
    )


class Irregular(nn.Module):
    """What timm's networks do. Every position sees the same pixels, so the factors are exact."""

    def __init__(self):
        super().__init__()
        self.padding, self.lent, self.head = nn.Conv2d(1, 2, 7), nn.Linear(2, 2), nn.Linear(2, 3)
        self.standardised, self.position, self.unused = (nn.Linear(2, 2, False) for _ in range(3))

    def forward(self, images):
        padded = functional.pad(images, (0, 1, 0, 1))
        values = functional.conv2d(padded, self.padding.weight, self.padding.bias).flatten(1)
        windows = values.repeat_interleave(2, 0)[:, None]  # two an image, of which one is used
        values = functional.linear(windows, self.lent.weight).tanh_()[::2, 0]
        values = functional.linear(values, self.standardised.weight / 2)
        return self.head(values + self.position(torch.ones(1, 2)))


def test_kfl_covers_the_weights_that_act_as_linear_maps_however_they_are_called(covariance_of):
    torch.manual_seed(0)
    network, train = Irregular(), pictures(1).subset(np.zeros(40, int))
    context = classification_context(network, train)
    found, weights = covariance_of("kfl", context), Weights(network)
    covered = ["padding.weight", "padding.bias", "lent.weight", "head.weight", "head.bias"]
    assert context.kept("over") == covered
    ggn, places = brute_force_ggn(network, train), torch.arange(len(weights)).split(weights.sizes)
    places = dict(zip(weights.tensors, places, strict=True))
    blocks = torch.block_diag(*(ggn[places[name]][:, places[name]] for name in covered))
    assert_equal(found, inverse(blocks))


def test_predictions_go_through_the_linearised_network(network):
    train, test = pictures(40), pictures(3, seed=1)
    method = create("dl", {"prior_precision": PRIOR, "samples": 2000})
    found = predict(run_fit(method, classification_context(network, train)), test).probabilities
    jacobian, logits = jacobians(network, test)
    deviation = (brute_force_ggn(network, train).diag() + PRIOR).rsqrt()
    offsets = torch.randn(50_000, 51, dtype=torch.float64) * deviation
    expected = (logits + torch.einsum("ncw,sw->snc", jacobian, offsets)).softmax(-1).mean(0)
    assert found == pytest.approx(expected.numpy(), abs=0.012)


def test_the_prior_is_wide_when_validation_shows_overconfidence_and_narrow_when_not(network):
    with torch.no_grad():
        network[-1].weight *= 40
    inputs = pictures(60, seed=1)
    agreeing = network(inputs.take(torch.arange(60))).argmax(1).numpy()

    def tuned(labels):
        context = classification_context(network, pictures(40), as_images(inputs._pixels, labels))
        return run_fit(create("dl", {}), context)["precision"]

    assert tuned((agreeing + np.arange(60) % 3) % 3) < 1 < 1000 < tuned(agreeing)


def test_an_interrupted_fit_does_not_repeat_its_curvature(network, monkeypatch):
    method, first = create("ll", {"max_weights": 27}), classification_context(network, pictures(40))
    expected = run_fit(method, first)["precision"]
    monkeypatch.setattr(type(method), "curvature", lambda *_: pytest.fail("computed again"))
    resumed = replace(first, files={}, notes=[])
    assert run_fit(method, resumed)["precision"] == expected
    assert resumed.notes == ["posterior over 27 of 51 weights"]


@pytest.mark.parametrize("name", ["dl", "lll", "ivon", "vbll"])
def test_sgds_prior_is_its_weight_decay_times_the_number_of_images(name):
    fits = tiny_fits("small")
    fits.settings = {"sgd": {"epochs": 1, "weight_decay": 2}}
    short = {"ivon": {"epochs": 2}, "vbll": {"rounds": 1}}.get(name, {}) | {"samples": 2}

    def predicted(prior):
        method = create(name, short | {"prior_precision": prior})
        return predict(run_fit(method, fits.context(method)), fits.validation).probabilities

    shared = predicted("sgd")
    assert np.array_equal(shared, predicted(2 * len(fits.train)))
    assert not np.array_equal(shared, predicted(50))
