"""Full-batch Hamiltonian Monte Carlo (Neal 2011) on exp(-Σ NLL - λ|w|² / 2).

Leapfrog steps propose, and a Metropolis-Hastings step removes their error. Each chain tunes its
step size during warm-up, towards an acceptance rate of 0.8.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from uqsweep.methods.core import (
    Context,
    Draw,
    Method,
    Parent,
    Parts,
    State,
    register,
    searchable,
    setting,
)
from uqsweep.methods.core.diagnostics import LEAST_DRAWS, mixing_verdict
from uqsweep.methods.networks.network import Network
from uqsweep.methods.networks.targets import WHOLE_IMAGE_TARGETS, target_of
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.last_layer import features_of, head_matrix, with_bias
from uqsweep.methods.training.prior import Prior, with_numeric_prior
from uqsweep.methods.training.sharpness import stiffness
from uqsweep.methods.training.weights import Weights

Energy = Callable[[Tensor], Tensor]
# The first position, the training outputs for some weights, and the weights at a position.
Coordinates = tuple[Tensor, Energy, Energy]
_TARGET_ACCEPTANCE = 0.8  # the same as Stan's default
# Under the posterior a squared gradient's mean is the mean curvature, which suits as a mass. It is
# a running mean at this rate, over this share of the warm-up. The rest tunes the step size to it.
_MASS_RATE, _MASS_SHARE = 0.1, 0.6
_CHECKED_IMAGES = 32
_MOST_WEIGHTS = 100_000  # for `over=all`, where each leapfrog step passes over all training images


def value_and_gradient(energy: Energy, at: Tensor) -> tuple[Tensor, Tensor]:
    """The energy at a position, and its gradient there."""
    value = energy(at := at.detach().requires_grad_())
    return value.detach(), torch.autograd.grad(value, at)[0]


def transition(
    energy: Energy, position: Tensor, size: float, steps: int, mass: Tensor | float = 1.0
) -> tuple[Tensor, float]:
    """The chain's next position, and the probability with which the proposal was accepted.

    For a fixed step size and diagonal `mass` it leaves the density exp(-energy) invariant, however
    large the leapfrog's error. A proposal whose energy is not a number is rejected.
    """
    sizes = size / mass**0.5  # a step for each weight, so that the momentum is standard normal
    momentum, proposal = torch.randn_like(position), position
    value, gradient = value_and_gradient(energy, proposal)
    before = value + momentum.double().square().sum() / 2
    for _ in range(steps):
        momentum = momentum - sizes / 2 * gradient
        proposal = proposal + sizes * momentum
        value, gradient = value_and_gradient(energy, proposal)
        momentum = momentum - sizes / 2 * gradient
    gain = before - value - momentum.double().square().sum() / 2
    acceptance = gain.nan_to_num(-torch.inf).clamp(max=0).exp().item()
    return proposal if torch.rand(()) < acceptance else position, acceptance


@register("hmc")
@dataclass(frozen=True)
class Hmc(Method):
    """Hamiltonian Monte Carlo: on sgd's last layer, or on all weights of a tiny network.

    After warm-up the chains converge to the exact posterior over the sampled weights, given the
    others. A short run may be far from that limit, and its notes then say so.
    """

    targets = WHOLE_IMAGE_TARGETS
    widens_noise = True
    over: Literal["last_layer", "all"] = setting(
        "last_layer",
        "Which weights are sampled: last_layer, or all for a network of up to 100,000 weights.",
    )
    prior_precision: Prior = searchable(10.0, descriptions.SHARED_PRIOR_PRECISION, log=(0.1, 300.0))
    chains: PositiveInt = setting(4, "Number of independent chains.")
    warm_up: PositiveInt = setting(
        100, "Number of transitions that tune each chain's step size and are then discarded."
    )
    samples: PositiveInt = setting(50, "Number of samples kept from each chain, one a transition.")
    steps: PositiveInt = setting(30, "Number of leapfrog steps in a transition.")
    mass: Literal["fixed", "adapted"] = setting(
        "fixed",
        "The mass matrix: fixed, or adapted to each weight's curvature during the warm-up.",
        earlier="fixed",
    )

    @property
    def epochs(self) -> int:
        """Transitions of each chain. Each is checkpointed and reported as an epoch."""
        return self.warm_up + self.samples

    @property
    def training_passes(self) -> int:
        """Passes of the network over the training images: one a leapfrog step, if it is sampled."""
        return self.epochs * self.chains * self.steps * (self.over == "all")

    def parents(self, arch: str) -> list[Parent]:
        """sgd, near whose weights the chains start."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Run the chains, and store their positions after each transition past warm-up."""
        coordinates = self._all_weights if self.over == "all" else self._last_layer
        precision = float(with_numeric_prior(self, context).prior_precision)
        start, outputs, to_weights = coordinates(context, context.parents[0].network(), precision)

        def energy(position: Tensor) -> Tensor:
            weights = to_weights(position)
            nll = context.nll(outputs(weights).double(), context.train.labels) * len(context.train)
            return nll + precision * weights.double().square().sum() / 2

        # Chains start apart, so that R-hat can tell if they never meet.
        positions = torch.stack(
            [start + 0.5 * start.std() * torch.randn_like(start) for _ in range(self.chains)]
        )
        log_sizes, accepted = (
            torch.full((self.chains,), -4.0),
            torch.zeros(self.epochs, self.chains),
        )
        adapted = {"mass": torch.full_like(start, precision)} if self.mass == "adapted" else {}
        for epoch in context.epochs(
            self.epochs, positions=positions, log_sizes=log_sizes, accepted=accepted, **adapted
        ):
            for chain, log_size in enumerate(log_sizes):
                # Vary the step size, so that trajectories cannot keep looping back to their start.
                size = (log_size.exp() * (0.7 + 0.6 * torch.rand(()))).item()
                positions[chain], accepted[epoch, chain] = transition(
                    energy, positions[chain], size, self.steps, **adapted
                )
            if adapted and epoch < _MASS_SHARE * self.warm_up:
                squares = torch.stack([value_and_gradient(energy, at)[1] for at in positions]) ** 2
                adapted["mass"].lerp_(squares.mean(0), _MASS_RATE)
            if epoch < self.warm_up:
                log_sizes += 2 * (accepted[epoch] - _TARGET_ACCEPTANCE) / (1 + epoch / 10) ** 0.8
            else:
                kept = torch.stack([to_weights(position) for position in positions])
                context.keep(f"sample-{epoch - self.warm_up}", {"chains": kept})
            context.report(acceptance=accepted[epoch].mean().item())
        context.note(f"acceptance rate {accepted[self.warm_up :].mean():.2f}")
        self._note_mixing(context, outputs)
        return {}

    @torch.no_grad()
    def _note_mixing(self, context: Context, outputs: Energy) -> None:
        """Check the chains on the training NLL, and on single images' log-likelihoods."""
        if self.samples < LEAST_DRAWS:
            return
        labels, traces = context.train.labels, []
        checked = torch.arange(0, len(labels), -(-len(labels) // _CHECKED_IMAGES))
        for sample in range(self.samples):
            for weights in context.kept(f"sample-{sample}")["chains"]:
                logits = outputs(weights)
                parts = [slice(None), *(slice(row, row + 1) for row in checked.tolist())]
                traces.append(torch.stack([context.nll(logits[p], labels[p]) for p in parts]))
        by_sample = torch.stack(traces).view(self.samples, self.chains, -1).cpu().numpy()
        context.note(mixing_verdict(by_sample.swapaxes(0, 1)))

    def _last_layer(self, context: Context, network: Network, precision: float) -> Coordinates:
        context.note("last layer only")
        features = features_of(network, context.train)
        # Sample in whitened coordinates, so that correlated features do not force tiny steps.
        # This equals a fixed mass matrix. 0.05 stands in for the softmax's curvature, p (1 - p).
        values, vectors = torch.linalg.eigh(features.double().T @ features.double())
        curvature = 0.05 * stiffness(context, network)
        scales = (curvature * values.clamp(min=0) + precision).sqrt().float()
        basis = vectors.float() / scales
        start = head_matrix(network) @ vectors.float() * scales
        return (
            start,
            lambda weights: network.link(features @ weights.T),
            lambda position: position @ basis.T,
        )

    def _all_weights(self, context: Context, network: Network, precision: float) -> Coordinates:
        weights = Weights(network)
        if len(weights) > _MOST_WEIGHTS:
            raise ValueError(f"hmc.over=all takes networks of up to {_MOST_WEIGHTS:,} weights")
        images = torch.cat([batch for batch, _ in context.train.batches()])
        return weights.vector(), partial(weights.call, images=images), lambda position: position

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Every stored sample, labelled with its chain. Last layers share one pass of the body."""
        network, target = state.parents[0].network(), target_of(state.problem)
        extract = None if self.over == "all" else partial(with_bias, network)

        def log_probabilities(weights: Tensor, inputs: Tensor) -> Tensor:
            if extract:
                return target.finish(network.link(inputs @ weights.T))
            return target.finish(Weights(network).call(weights, inputs))

        for sample in range(self.samples):
            for chain, weights in enumerate(state[f"sample-{sample}"]["chains"]):
                yield Draw(partial(log_probabilities, weights), chain=chain, shared=extract)

    def effort(self) -> float:
        """Small for the last layer; otherwise one epoch for each leapfrog step."""
        return self.training_passes or 5.0
