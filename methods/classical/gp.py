"""Sparse variational Gaussian process classification (Hensman et al. 2015), on GPyTorch."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from uqsweep.methods.classical.base import OnFeatures
from uqsweep.methods.core import Context, Draw, Parts, State, register, searchable, setting
from uqsweep.methods.training.loop import cosine_decay

_BATCH = 256  # images in each step
_STEPS_AN_EPOCH = 20  # fixed, so that small and large sets both converge


@register("gp")
@dataclass(frozen=True)
class GaussianProcess(OnFeatures):
    """Sparse variational GP: one latent function a class, an RBF kernel, a softmax likelihood.

    It maximises a lower bound on the marginal likelihood, with a Gaussian posterior at the inducing
    points. Classes are independent under that posterior.
    """

    inducing: PositiveInt = setting(200, "Number of inducing points.")
    epochs: PositiveInt = setting(
        20, "Length of training, in epochs of 20 steps whatever the number of images."
    )
    lr: PositiveFloat = searchable(
        0.05, "Adam's first step size (no unit), which falls along a cosine.", log=(0.005, 0.2)
    )
    samples: PositiveInt = setting(
        100, "Number of draws of the latent functions that a prediction averages."
    )

    def fit(self, context: Context) -> Parts:
        """Learn the kernel, the inducing points and their posterior with Adam, on the CPU."""
        features, labels = map(torch.tensor, self.training_data(context))
        start = _scattered(features, labels, min(self.inducing, len(features)))
        model = _model(start, context.problem.classes)
        model(start)  # GPyTorch initialises itself, at random, on its first call
        optimizer = torch.optim.Adam(model.parameters())
        for epoch in context.epochs(self.epochs, model=model, optimizer=optimizer):
            optimizer.param_groups[0]["lr"] = self.lr * cosine_decay(epoch / self.epochs)
            losses = []
            for _ in range(_STEPS_AN_EPOCH):
                batch = torch.randperm(len(features))[:_BATCH]
                latent = model(features[batch])
                logits = torch.distributions.Normal(latent.mean, latent.stddev).rsample((8,))
                nll = context.nll(logits, labels[batch].expand(8, -1))
                loss = nll + model.variational_strategy.kl_divergence().sum() / len(features)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            context.report(negative_elbo=float(np.mean(losses)))
        return {"model": model.state_dict()}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Quasi-random draws from each image's marginal posterior over its logits."""
        weights = state.parts["model"]
        model = _model(weights["variational_strategy.inducing_points"], state.problem.classes)
        model.load_state_dict(weights)
        model.eval()

        @cache  # every draw is given the same batches
        def marginals(features: Tensor) -> tuple[Tensor, Tensor]:
            latent = model(features)
            return latent.mean.T, latent.stddev.T

        def log_probabilities(noise: Tensor, features: Tensor) -> Tensor:
            mean, deviation = marginals(features)
            return (mean + deviation * noise).log_softmax(-1)

        # All images use the same noise, so its sampling error would bias them all alike.
        # Sobol points make that error smaller than random points would.
        sobol = torch.quasirandom.SobolEngine(state.problem.classes, scramble=True, seed=seed)
        for uniform in sobol.draw(self.samples, dtype=torch.float64):
            yield Draw(partial(log_probabilities, torch.special.ndtri(uniform.clamp(min=1e-9))))

    def effort(self) -> float:
        """An epoch on features counts as a fifth of a network's epoch."""
        return self.epochs / 5


def _scattered(features: Tensor, labels: Tensor, count: int) -> Tensor:
    """Random points around each class. Starting at training images would leak them into exports."""
    points = []
    for label in labels[torch.randperm(len(labels))[:count]]:
        members = features[labels == label]
        points.append(members.mean(0) + members.std(0, correction=0) * torch.randn_like(members[0]))
    return torch.stack(points)


def _model(inducing: Tensor, classes: int) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import gpytorch

    class SparseGp(gpytorch.models.ApproximateGP):
        def __init__(self) -> None:
            posterior = gpytorch.variational.CholeskyVariationalDistribution(
                len(inducing), batch_shape=torch.Size([classes])
            )
            super().__init__(gpytorch.variational.VariationalStrategy(self, inducing, posterior))
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
            # The features have a mean variance of 1, so this is a typical distance.
            self.kernel.base_kernel.lengthscale = inducing.shape[1] ** 0.5
            self.kernel.outputscale = 10.0

        def forward(self, features: Tensor) -> Any:
            mean = features.new_zeros(features.shape[:-1])
            return gpytorch.distributions.MultivariateNormal(mean, self.kernel(features))

    return SparseGp().double()
