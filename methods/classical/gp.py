"""A sparse variational Gaussian process (Hensman et al. 2015), on GPyTorch."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.distributions import Normal

from uqsweep.data.kinds import MULTILABEL, REGRESSION
from uqsweep.methods.classical.base import Learner
from uqsweep.methods.classical.targets import classification
from uqsweep.methods.classical.targets.base import Estimate, Regressor
from uqsweep.methods.core import Context, Draw, Parts, State, register, searchable, setting
from uqsweep.methods.networks.targets import WHOLE_IMAGE_TARGETS, target_of
from uqsweep.methods.training.loop import cosine_decay

_BATCH = 256  # images in each step
_STEPS_AN_EPOCH = 20  # fixed, so that small and large sets both converge


@register("gp")
@dataclass(frozen=True)
class GaussianProcess(Learner):
    """Sparse variational GP: one latent function a class, an RBF kernel, a softmax likelihood.

    It maximises a lower bound on the marginal likelihood, with a Gaussian posterior at the inducing
    points. Classes are independent under that posterior. Each of several labels has a latent
    function and a sigmoid, and a number has one latent function and Gaussian noise.
    """

    targets = WHOLE_IMAGE_TARGETS
    summaries = {  # noqa: RUF012
        REGRESSION: "Sparse variational GP: an RBF kernel and Gaussian noise.",
        MULTILABEL: "Sparse variational GP: one latent function a label, and an RBF kernel.",
    }
    schemes = {**Learner.schemes, MULTILABEL: classification}  # noqa: RUF012  # all labels at once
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

    def fit_classifier(self, context: Context, features: np.ndarray, labels: np.ndarray) -> Parts:
        """Estimate the likelihood's expectation from 8 draws of the logits."""

        def expected_nll(model: Any, latent: Any, labels: Tensor) -> Tensor:
            logits = latent.rsample((8,))
            if labels.ndim == 1:  # the cross-entropy takes draws × classes × images as they are
                return context.nll(logits, labels.expand(8, -1))
            return context.nll(logits.mT.flatten(0, 1), labels.repeat(8, 1))

        return self._trained(context, torch.tensor(features), torch.tensor(labels), expected_nll)

    def fit_regressor(self, context: Context, features: np.ndarray, values: np.ndarray) -> Parts:
        """Learn the noise too. The Gaussian likelihood's expectation is exact."""

        def expected_nll(model: Any, latent: Any, values: Tensor) -> Tensor:
            noise, squares = model.likelihood.noise, (values - latent.mean) ** 2 + latent.variance
            return (squares / noise + (2 * math.pi * noise).log()).mean() / 2

        return self._trained(
            context, torch.tensor(features), torch.tensor(values), expected_nll, noisy=True
        )

    def _trained(
        self,
        context: Context,
        features: Tensor,
        labels: Tensor,
        nll: Callable[..., Tensor],
        noisy: bool = False,
    ) -> Parts:
        """Learn the kernel, the inducing points and their posterior with Adam, on the CPU."""
        start = _scattered(features, labels, min(self.inducing, len(features)))
        model = _model(start, context.problem.classes, noisy)
        model(start)  # GPyTorch initialises itself, at random, on its first call
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for epoch in context.epochs(self.epochs, model=model, optimizer=optimizer):
            optimizer.param_groups[0]["lr"] = self.lr * cosine_decay(epoch / self.epochs)
            losses = []
            for _ in range(_STEPS_AN_EPOCH):
                batch = torch.randperm(len(features))[:_BATCH]
                latent, divergence = marginals_and_kl(model, features[batch])
                loss = nll(model, latent, labels[batch]) + divergence / len(features)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            context.report(negative_elbo=float(np.mean(losses)))
        return {"model": model.state_dict()}

    def regressor(self, state: State) -> Regressor:
        """The latent function's posterior, and the noise."""
        model = _restored(state, noisy=True)

        def estimate(features: Tensor) -> Estimate:
            latent = model(features)
            return Estimate(latent.mean[0], model.likelihood.noise.item(), latent.variance[0])

        return estimate

    def classifier_draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Quasi-random draws from each image's marginal posterior over its logits."""
        model, finish = _restored(state, noisy=False), target_of(state.problem).finish

        @cache  # every draw is given the same batches
        def marginals(features: Tensor) -> tuple[Tensor, Tensor]:
            latent = model(features)
            return latent.mean.T, latent.stddev.T

        def log_probabilities(noise: Tensor, features: Tensor) -> Tensor:
            mean, deviation = marginals(features)
            return finish(mean + deviation * noise)

        # All images use the same noise, so its sampling error would bias them all alike.
        # Sobol points make that error smaller than random points would.
        sobol = torch.quasirandom.SobolEngine(state.problem.classes, scramble=True, seed=seed)
        for uniform in sobol.draw(self.samples, dtype=torch.float64):
            yield Draw(partial(log_probabilities, torch.special.ndtri(uniform.clamp(min=1e-9))))

    def effort(self) -> float:
        """An epoch on features counts as a fifth of a network's epoch."""
        return self.epochs / 5


def marginals_and_kl(model: Any, features: Tensor) -> tuple[Normal, Tensor]:
    """Each latent function's posterior at these images, and the KL divergence from the prior.

    It is what calling the model gives, in half the time: the inducing values are whitened, so
    both take a few dense products, and none of GPyTorch's lazy operators. The largest terms are
    sums of squares, which cancel nothing, so float32 is enough for them.
    """
    strategy, kernel = model.variational_strategy, model.kernel
    posterior, count = strategy._variational_distribution, len(strategy.inducing_points)
    mean, root = posterior.variational_mean, posterior.chol_variational_covar.float().tril()
    points = torch.cat([strategy.inducing_points, features]) / kernel.base_kernel.lengthscale
    lengths = points.square().sum(1) / 2
    exponents = points[:count] @ points.T - lengths[:count, None] - lengths
    own, across = (kernel.outputscale * exponents.exp()).tensor_split([count], 1)
    jittered = own + strategy.jitter_val * torch.eye(count, dtype=own.dtype)
    weights = torch.linalg.solve_triangular(torch.linalg.cholesky(jittered), across, upper=False)
    unexplained = kernel.outputscale + strategy.jitter_val - weights.square().sum(0)
    products = root.mT.flatten(0, 1) @ weights.float()
    spread = (products * products).unflatten(0, (-1, count)).sum(1)
    log_determinant = root.diagonal(dim1=1, dim2=2).square().log().sum()
    divergence = ((root * root).sum() + mean.square().sum() - mean.numel() - log_determinant) / 2
    deviation = (unexplained + spread).clamp(min=1e-10).sqrt()
    return Normal(mean @ weights, deviation, validate_args=False), divergence


def _scattered(features: Tensor, labels: Tensor, count: int) -> Tensor:
    """Random points around each class. Starting at training images would leak them into exports."""
    points = []
    if labels.is_floating_point():  # no classes
        labels = torch.zeros(len(labels))
    for label in labels[torch.randperm(len(labels))[:count]]:
        members = features[labels == label]
        points.append(members.mean(0) + members.std(0, correction=0) * torch.randn_like(members[0]))
    return torch.stack(points)


def _restored(state: State, noisy: bool) -> Any:
    weights = state.parts["model"]
    model = _model(weights["variational_strategy.inducing_points"], state.problem.classes, noisy)
    model.load_state_dict(weights)
    return model.eval()


def _model(inducing: Tensor, classes: int, noisy: bool) -> Any:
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
            if noisy:
                self.likelihood = gpytorch.likelihoods.GaussianLikelihood()

        def forward(self, features: Tensor) -> Any:
            mean = features.new_zeros(features.shape[:-1])
            return gpytorch.distributions.MultivariateNormal(mean, self.kernel(features))

    return SparseGp().double()
