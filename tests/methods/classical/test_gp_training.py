"""The Gaussian process trains on the quantities that GPyTorch defines."""

import pytest
import torch

from uqsweep.methods.classical import gp


@pytest.mark.parametrize("classes", [1, 3])
def test_the_marginals_and_the_divergence_are_gpytorchs(classes):
    torch.manual_seed(0)
    inducing, features = torch.randn(25, 4).double().split([10, 15])
    model = gp._model(inducing, classes, noisy=False)
    model(inducing)
    for tensor in model.parameters():
        tensor.data += 0.2 * torch.randn_like(tensor)
    expected, (found, divergence) = model(features), gp.marginals_and_kl(model, features)
    torch.testing.assert_close(found.mean, expected.mean)
    in_float32 = {"rtol": 1e-5, "atol": 0}
    torch.testing.assert_close(found.variance, expected.variance, **in_float32)
    theirs = model.variational_strategy.kl_divergence().sum()
    torch.testing.assert_close(divergence, theirs, **in_float32)
