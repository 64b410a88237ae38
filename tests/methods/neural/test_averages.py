"""Dropout, ensembles and SWAG, and the model average under them."""

import math
from collections import OrderedDict

import numpy as np
import pytest
import torch
from support.known_models import CPU, Regression, Trained, as_images, classification_context
from torch import nn

from uqsweep.methods import Draw, State
from uqsweep.methods.core.averaging import average, predict
from uqsweep.methods.core.registry import create
from uqsweep.methods.networks.network import ModelSpec, build_network, dropout_layers
from uqsweep.methods.neural import mcd
from uqsweep.methods.testing.checks import toy_images
from uqsweep.methods.testing.local import LocalFits
from uqsweep.methods.training.weights import Weights

ONE_IMAGE = as_images(np.zeros((1, 1, 1, 1)), np.zeros(1, int))


def constant(*probabilities, weight=1.0):
    return Draw(lambda images: torch.tensor([probabilities]).log(), weight)


def entropy(*probabilities):
    return -sum(p * math.log(p) for p in probabilities)


@pytest.fixture(scope="module")
def fits():
    settings = {
        "sgd": {"epochs": 3},
        "de": {"members": 3},
        "swag": {"epochs": 3, "samples": 3, "lr": 0.05},
        "mswag": {"members": 2},
        "sgld": {"burn_in": 0, "samples": 2, "cycle": 1},
    }
    return LocalFits(ModelSpec("small", 3, 1, 16), toy_images(64, 0), toy_images(30, 1), settings)


def test_probabilities_are_averaged_and_not_logits():
    prediction = average([constant(0.99, 0.01), constant(0.5, 0.5)], ONE_IMAGE)
    assert prediction.probabilities[0, 0] == pytest.approx(0.745)
    assert prediction.aleatoric[0] == pytest.approx((entropy(0.99, 0.01) + math.log(2)) / 2)
    weighted = average([constant(1.0, 0.0, weight=3), constant(0.0, 1.0)], ONE_IMAGE)
    assert (weighted.probabilities[0, 0], weighted.aleatoric[0]) == (0.75, 0)


def test_de_is_the_mean_of_different_members_the_first_of_which_is_sgd(fits):
    ensemble = fits.fitted("de")
    members = np.array([predict(m, fits.validation).probabilities for m in ensemble.parents])
    assert ensemble.parents[0] is fits.fitted("sgd")
    assert min(np.abs(members[i] - members[i - 1]).max() for i in range(3)) > 1e-3
    assert predict(ensemble, fits.validation).probabilities == pytest.approx(members.mean(0))


def mcd_draws(network, problem, samples):
    state = State(create("mcd", {"samples": samples}), problem, {}, [Trained(network)], CPU)
    return list(state.draws(0))


def outputs_of(draw, images):
    return draw.log_probabilities(draw.shared(images) if draw.shared else images).detach()


def test_mcd_gives_a_linear_output_its_known_mean_and_variance():
    head = nn.Linear(4, 2, bias=False)
    head.weight.data = torch.tensor([[0.5] * 4, [0.0] * 4])
    layers = OrderedDict(flat=nn.Flatten(), drop=nn.Dropout(0.3), head=head, link=nn.Identity())
    network = nn.Sequential(layers)
    network.per_pixel = False
    x = torch.arange(1.0, 5).view(1, 1, 2, 2)
    draws = mcd_draws(network, ModelSpec("small", 2, 1, 2), 4000)
    log_odds = torch.cat([-outputs_of(draw, x).diff() for draw in draws])
    assert log_odds.mean() == pytest.approx(5, rel=0.02)
    assert log_odds.var() == pytest.approx(0.3 / 0.7 * 0.25 * 30, rel=0.07)


class Bypassed(nn.Sequential):
    def forward(self, features):
        return features + super().forward(features)


@pytest.mark.parametrize(
    ("arch", "size", "bypass"), [("small", 16, False), ("small", 16, True), ("alexnet", 63, False)]
)
def test_masks_share_what_precedes_dropout_and_that_changes_nothing(
    monkeypatch, arch, size, bypass
):
    problem, images = ModelSpec(arch, 3, 1, size), toy_images(4, 0, size).take(torch.arange(4))
    network = build_network(problem, CPU)
    if bypass:
        network.body[-1] = Bypassed(network.body[-1])
    draws = mcd_draws(network, problem, 2)
    assert [draw.shared is None for draw in draws] == [bypass, bypass]
    monkeypatch.setattr(mcd, "split_at_dropout", lambda network, probe: (None, network))
    for draw, whole in zip(draws, mcd_draws(network, problem, 2), strict=True):
        assert torch.equal(outputs_of(draw, images), outputs_of(whole, images))
    assert not torch.equal(*(outputs_of(draw, images) for draw in draws))


def test_a_shared_stage_runs_once_a_batch_for_all_its_draws():
    seen, images = [], toy_images(300, 0)

    def stage(batch):
        seen.append(len(batch))
        return batch.flatten(1)[:, :2]

    draws = [Draw(lambda x, k=k: (k * x).log_softmax(-1), shared=stage) for k in (1, 5, 9)]
    found = average(draws, images).probabilities
    assert seen == [256, 44]
    inputs = stage(images.take(torch.arange(300)))
    assert found == pytest.approx(sum((k * inputs).softmax(-1) for k in (1, 5, 9)) / 3, abs=1e-6)


def test_mcd_adds_dropout_to_a_resnet_and_leaves_batch_norm_frozen(monkeypatch):
    problem = ModelSpec("resnet18", 3, 1, 16)
    network = build_network(problem, CPU)
    assert len(dropout_layers(network)) == 1
    before = {name: buffer.clone() for name, buffer in network.named_buffers()}
    parent = Trained()
    monkeypatch.setattr(parent, "network", lambda: network)
    state = State(create("mcd", {"samples": 2}), problem, {}, [parent], CPU)
    images = toy_images(4, 0).take(torch.arange(4))
    first, second = (outputs_of(draw, images) for draw in state.draws(0))
    assert not torch.equal(first, second)
    assert all(torch.equal(buffer, before[name]) for name, buffer in network.named_buffers())


def swag_of(iterates, rank):
    """A sampler for the Gaussian of these iterates, each shared by two layers."""
    method = create("swag", {"epochs": len(iterates), "rank": rank})
    context = classification_context(None, ONE_IMAGE)
    mean, squares = torch.zeros(2), torch.zeros(2)
    for epoch, value in enumerate(iterates):
        method.collect(epoch, torch.full((2,), float(value)), mean, squares, context)
    moments = {"mean": mean, "variance": squares / len(iterates)}
    deviations = {name: context.kept(name) for name in context.files}
    return moments, deviations, lambda source: method.sample(moments, deviations.get, source)


@pytest.mark.parametrize("rank", [3, 20])
def test_swag_matches_the_worked_example(rank):
    moments, deviations, sample = swag_of([1, 2, 3, 6], rank)
    assert (moments["mean"][0], moments["variance"][0]) == (3, 3.5)
    assert [part["values"][0].item() for part in deviations.values()] == [0.5, 1, 3]
    source = torch.Generator().manual_seed(0)
    draws = torch.stack([sample(source) for _ in range(12_000)])
    assert draws.T.cov() == pytest.approx(np.array([[4.3125, 2.5625], [2.5625, 4.3125]]), rel=0.05)


def test_swag_collects_gradient_descents_iterates_at_a_constant_step_size():
    problem = Regression(outputs=1)
    settings = {"epochs": 4, "lr": 0.1, "momentum": 0, "weight_decay": 0, "shift": 0}
    moments = problem.fit(create("swag", settings))["moments"]
    iterates = [np.zeros(2)]
    for _ in range(4):
        iterates.append(
            iterates[-1] - 0.1 * (problem.gram @ iterates[-1] - problem.x.T @ problem.y) / 20
        )
    assert moments["mean"] == pytest.approx(np.mean(iterates[1:], 0), rel=1e-4)
    assert moments["variance"] == pytest.approx(np.var(iterates[1:], 0), rel=1e-3)


def test_each_swag_draw_predicts_with_its_own_batch_norm_statistics(fits, monkeypatch):
    state, network = fits.fitted("swag"), fits.fitted("sgd").network()
    monkeypatch.setattr(State, "network", lambda self: network)
    images, variances = fits.train.take(torch.arange(64)), []
    for _ in state.draws(0):
        activations = network.body[0]((images - network.mean) / network.deviation)
        variances.append(activations.var((0, 2, 3)).detach())
        torch.testing.assert_close(network.body[1].running_var, variances[-1], atol=0, rtol=1e-4)
    assert not torch.allclose(variances[0], variances[1], atol=0, rtol=1e-3)


def test_a_samplers_snapshots_carry_their_own_batch_norm_statistics(fits):
    first, second = (fits.fitted("sgld")[f"sample-{n}"] for n in range(2))
    assert not torch.equal(first["body.1.running_mean"], second["body.1.running_mean"])


def test_mswag_draws_from_each_basin_and_never_between_them(fits):
    ensemble = fits.fitted("mswag")
    starts = [Weights(member.parents[0].network()).vector() for member in ensemble.parents]
    means = [member["moments"]["mean"] for member in ensemble.parents]
    assert (means[0] - starts[0]).norm() < (starts[0] - starts[1]).norm() / 5
    assert (means[1] - starts[1]).norm() < (starts[0] - starts[1]).norm() / 5
    images = fits.validation.take(torch.arange(5))
    mixed = [draw.log_probabilities(images) for draw in ensemble.draws(0)]
    apart = [d.log_probabilities(images) for member in ensemble.parents for d in member.draws(0)]
    assert len(mixed) == 6
    assert all(torch.equal(*pair) for pair in zip(mixed, apart, strict=True))
