import math

import numpy as np
import pytest
import torch
from support.known_models import Regression

from uqsweep.methods.core.registry import create
from uqsweep.methods.neural.livi import implicit
from uqsweep.methods.neural.livi.inference import Posterior


def drawn_outputs(state, problem):
    images = problem.train.take(torch.tensor([0]))
    return torch.stack([draw.log_probabilities(images)[0].detach() for draw in state.draws(0)])


def test_bbb_reaches_the_mean_field_optimum_and_predicts_with_its_spread():
    problem, prior, kappa = Regression(outputs=300), 8.0, 0.5
    settings = {"prior_precision": prior, "kl_weight": kappa, "lr": 0.005, "epochs": 700}
    state = problem.fit(create("bbb", settings | {"batch_size": 10, "shift": 0}))
    posterior, precision = state["posterior"], problem.gram + kappa * prior * np.eye(2)
    variance = kappa / precision.diagonal()
    assert posterior["mean"].view(-1, 2).mean(0) == pytest.approx(
        np.linalg.solve(precision, problem.x.T @ problem.y), abs=0.02
    )
    assert posterior["deviation"].view(-1, 2).square().mean(0) == pytest.approx(variance, rel=0.06)
    assert drawn_outputs(state, problem).var(0).mean() == pytest.approx(
        problem.x[0] ** 2 @ variance, rel=0.12
    )


def test_bbb_starts_far_below_the_scale_of_the_weights():
    state = Regression(outputs=2).fit(create("bbb", {"epochs": 1, "shift": 0}))
    assert state["posterior"]["deviation"].max() < 0.01


@pytest.fixture
def linear_generator():
    torch.manual_seed(1)
    generator = implicit.MatrixGenerator(30, latent_side=3, hidden=[], gain=1.0)
    return generator, generator.left[0].weight.detach(), generator.right[0].weight.detach()


def test_the_full_bound_is_the_exact_entropy_of_a_linear_generator(linear_generator):
    generator, left, right = linear_generator
    jacobian = torch.kron(left, right)
    gaussian = torch.distributions.MultivariateNormal(
        torch.zeros(30), jacobian @ jacobian.T + 0.1**2 * torch.eye(30)
    )
    found = implicit.full_entropy(generator, torch.randn(9), sigma=0.1)
    assert found.item() == pytest.approx(gaussian.entropy().item(), abs=1e-3)


def test_the_smallest_bound_uses_the_smallest_singular_value(linear_generator):
    generator, left, right = linear_generator
    latent = torch.randn(9)
    direction = implicit.weakest_direction(generator, latent, torch.randn(9), iterations=40)
    smallest = torch.linalg.svdvals(left)[-1] * torch.linalg.svdvals(right)[-1]
    constant = 21 * math.log(0.1) + 15 * (1 + math.log(2 * math.pi))
    bound = implicit.smallest_entropy(generator, latent, 0.1, direction).item()
    assert bound == pytest.approx(4.5 * math.log(smallest**2 + 0.01) + constant, abs=1e-3)
    assert bound < implicit.full_entropy(generator, latent, 0.1)


def fitted_livi(problem, noise_precision, **settings):
    linear = {"hidden_layers": 0, "gain": 0.5, "lr": 0.01, "epochs": 1500, "shift": 0}
    method = create("livi", linear | settings)
    posterior = Posterior(method, torch.zeros(4))
    posterior.load_state_dict(problem.fit(method, noise_precision)["posterior"])
    source = torch.Generator().manual_seed(0)
    return torch.stack([posterior.sample(source) for _ in range(3000)]).double().numpy()


def test_livi_recovers_a_kronecker_structured_gaussian():
    problem, noise = Regression(outputs=2), np.array([[2.0, 0.8], [0.8, 1.0]])
    draws = fitted_livi(
        problem, torch.tensor(noise).float(), bound="full", prior_precision=1e-6, temperature=0.5
    )
    root = np.linalg.cholesky(np.kron(noise, problem.gram) / 0.5)
    mean = np.tile(np.linalg.solve(problem.gram, problem.x.T @ problem.y), 2)
    assert (draws.mean(0) - mean) @ root == pytest.approx(np.zeros(4), abs=0.2)
    assert np.cov((draws @ root).T) == pytest.approx(np.eye(4), abs=0.2)


def test_livi_with_the_smallest_bound_recovers_an_isotropic_prior():
    draws = fitted_livi(
        Regression(outputs=2), torch.zeros(2, 2), prior_precision=9, iterations=3, epochs=800
    )
    assert 9 * np.cov(draws.T) == pytest.approx(np.eye(4), abs=0.25)
