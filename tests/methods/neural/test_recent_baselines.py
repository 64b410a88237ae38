"""ivon, vbll and tta against answers that are worked out here by other means."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from support.known_models import Regression, as_images, classification_context
from torch import nn

from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import create
from uqsweep.methods.networks.targets import Classification
from uqsweep.methods.neural.ivon import OnlineNewton


class OnPixels(nn.Module):
    """A linear classifier whose features are the centred pixels."""

    target = Classification()

    def __init__(self, pixels):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(pixels, 3)

    def features(self, images):
        return 4 * images.flatten(1) - 2

    def log_probabilities(self, images):
        return self.head(self.features(images)).log_softmax(-1)


def test_ivon_reaches_the_mean_field_optimum_and_predicts_with_its_spread():
    problem, prior, temperature = Regression(outputs=300), 8.0, 0.5
    settings = {"prior_precision": prior, "temperature": temperature, "lr": 0.05, "epochs": 300}
    settings |= {"memory": 20, "initial_curvature": 5.0, "batch_size": 10, "shift": 0}
    state = problem.fit(create("ivon", settings))
    posterior, precision = state["posterior"], problem.gram + prior * np.eye(2)
    variance = temperature / precision.diagonal()
    assert posterior["mean"].view(-1, 2).mean(0) == pytest.approx(
        np.linalg.solve(precision, problem.x.T @ problem.y), abs=0.02
    )
    assert posterior["deviation"].view(-1, 2).square().mean(0) == pytest.approx(variance, rel=0.06)
    image = problem.train.take(torch.tensor([0]))
    drawn = torch.stack([draw.log_probabilities(image)[0].detach() for draw in state.draws(0)])
    assert drawn.var(0).mean() == pytest.approx(problem.x[0] ** 2 @ variance, rel=0.12)


def test_ivons_first_step_is_a_share_of_a_newton_step():
    method = create("ivon", {"prior_precision": 5, "initial_curvature": 1.5})
    optimizer = OnlineNewton(torch.tensor([2.0]), method, images=10, temperature=1, rate=0)
    optimizer.param_groups[0]["lr"] = 0.1
    (3 * optimizer.draw()).sum().backward()
    optimizer.step()
    assert optimizer.mean.item() == pytest.approx(2 - 0.1 * (3 + 0.5 * 2) / (1.5 + 0.5))


def test_ivons_variances_stay_positive_where_the_loss_curves_downwards():
    torch.manual_seed(0)
    optimizer = OnlineNewton(torch.zeros(500), create("ivon", {}), 1000, temperature=1, rate=0.5)
    (-20 * optimizer.draw().square()).sum().backward()
    optimizer.step()
    assert (optimizer.deviation() > 0).all()


def test_vbll_maximises_the_papers_bound_and_predicts_with_its_spread():
    rng, prior = np.random.default_rng(0), 4.0
    pixels = rng.integers(256, size=(60, 2, 1, 1))
    x = np.c_[4 * pixels.reshape(60, 2) / 255 - 2, np.ones(60)]
    labels = (x @ rng.normal(size=(3, 3)) + rng.gumbel(size=(60, 3))).argmax(1)

    def unpacked(values):
        return values[:9].reshape(3, 3), np.exp(values[9:18]).reshape(3, 3), np.exp(values[18:])

    def negative_bound(values):
        mean, variance, noise = unpacked(values)
        logits, spread = x @ mean.T, x**2 @ variance.T + noise
        fit = (logits[range(60), labels] - logsumexp(logits + spread / 2, axis=1)).sum()
        kl = (prior * (mean**2 + variance) - 1 - np.log(prior * variance)).sum() / 2
        wishart = (-(1 + 3 + 1) / 2 * np.log(noise) - 1 / (2 * noise)).sum()
        return kl - wishart - fit

    mean, variance, noise = unpacked(minimize(negative_bound, np.zeros(21)).x)
    train = as_images(pixels, labels)
    method = create("vbll", {"prior_precision": prior, "rounds": 10, "samples": 3000})
    state = run_fit(method, classification_context(OnPixels(2), train))
    assert state["posterior"]["mean"].numpy() == pytest.approx(mean, abs=0.005)
    assert state["posterior"]["deviation"].square().numpy() == pytest.approx(variance, rel=0.02)
    draws = list(state.draws(0))
    features = draws[0].shared(train.take(torch.tensor([0])))
    drawn = torch.cat([draw.log_probabilities(features) for draw in draws]).numpy()
    odds, spread = drawn[:, 0] - drawn[:, 1], variance @ x[0] ** 2 + noise
    assert odds.mean() == pytest.approx((mean[0] - mean[1]) @ x[0], abs=0.01)
    assert odds.var() == pytest.approx(spread[0] + spread[1], rel=0.1)


@pytest.mark.parametrize(
    ("settings", "reach", "mirrorings"),
    [
        ({}, 1, [()]),  # a fifth of a pixel, which must not round to no move at all
        ({"shift": 0.34, "flip": "horizontal"}, 2, [(), (2,)]),
        ({"flip": "both"}, 1, [(), (1,), (2,), (1, 2)]),
    ],
)
def test_tta_averages_the_probabilities_of_moved_and_mirrored_images(settings, reach, mirrorings):
    pixels, network = np.random.default_rng(0).integers(256, size=(4, 6, 6)), OnPixels(36)
    weight, bias = (tensor.detach().numpy() for tensor in network.head.parameters())
    corners = [(reach, reach), (0, 0), (0, 2 * reach), (2 * reach, 0), (2 * reach, 2 * reach)]
    expected = []
    for axes in mirrorings:
        padded = np.pad(np.flip(pixels, axes), [(0, 0), (reach, reach), (reach, reach)], "edge")
        for top, left in corners:
            crops = padded[:, top : top + 6, left : left + 6].reshape(4, 36)
            expected.append(softmax((4 * crops / 255 - 2) @ weight.T + bias, axis=1))
    images = as_images(pixels[..., None], np.zeros(4, int))
    found = predict(
        run_fit(create("tta", settings), classification_context(network, images)), images
    )
    assert found.draws == len(expected)
    assert found.probabilities == pytest.approx(np.mean(expected, 0), abs=1e-6)


def test_tta_never_takes_one_images_features_for_its_views():
    images = as_images(np.zeros((2, 1, 1, 1)), np.zeros(2, int))
    state = run_fit(create("tta", {}), classification_context(OnPixels(1), images))
    encoded = replace(state, problem=replace(state.problem, encoder="any"))
    with pytest.raises(ValueError, match="features of each view"):
        predict(encoded, images)
