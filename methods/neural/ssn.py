"""Stochastic segmentation networks (Monteiro et al. 2020), for readers who disagree.

    logits = mean(x) + P(x) z + D(x) e,  z and e standard normal

z has `rank` numbers for the whole image, so a draw is one coherent outline, as a reader's is. The
likelihood of a mask is the mean over draws of the product over its pixels.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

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
from uqsweep.methods.core.randomness import generator, normal_like
from uqsweep.methods.networks.network import Network, build_network
from uqsweep.methods.networks.targets import Segmentation
from uqsweep.methods.networks.targets.segmentation import resized_masks
from uqsweep.methods.neural.sgd import Sgd
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.weights import starting_network

_FIRST_LOG_DEVIATION = -3.0


@dataclass(frozen=True)
class SampledLogits(Segmentation):
    """For each class the outputs hold the mean, the logarithm of D, and the rows of P."""

    rank: int = 0
    pairs: int = 0  # of opposite draws, in the likelihood
    gradient_limit = 1.0

    @property
    def outputs(self) -> int:
        """`rank` + 2 for each class. The background's logit is 0, since only differences count."""
        return self.classes * (self.rank + 2)

    def parameters(self, outputs: Tensor) -> Tensor:
        """Images × (rank + 2) × foreground classes × size × size."""
        return outputs.movedim(-1, 1).contiguous().unflatten(1, (-1, self.classes))

    def logits(self, parameters: Tensor, z: Tensor, e: Tensor) -> Tensor:
        """Images × draws × classes × size × size, for z of (images ×) draws × rank."""
        low_rank = (z @ parameters[:, 2:].flatten(2)).unflatten(2, parameters.shape[2:])
        drawn = parameters[:, :1] + low_rank + parameters[:, 1:2].exp() * e
        return torch.cat([torch.zeros_like(drawn[:, :, :1]), drawn], 2)

    def nll(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """A Monte Carlo estimate for each reader's mask, in nats a pixel."""
        parameters, masks = self.parameters(outputs), resized_masks(labels, outputs.shape[1])
        z = torch.randn(len(outputs), self.pairs, self.rank, device=outputs.device)
        e = torch.randn(self.pairs, *parameters.shape[2:], device=outputs.device)
        drawn = self.logits(parameters, torch.cat([z, -z], 1), torch.cat([e, -e])).log_softmax(2)
        classes = torch.arange(self.classes + 1, device=outputs.device)[:, None, None]
        truth = (masks[:, :, None] == classes).flatten(2).to(drawn)
        of_masks = (truth @ drawn.flatten(2).mT).logsumexp(2) - math.log(2 * self.pairs)
        return -of_masks.mean() / masks[0, 0].numel()

    def curve_metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """Those of the mean logits."""
        return super().curve_metrics(
            nn.functional.pad(outputs[..., : self.classes], (1, 0)), labels
        )


@register("ssn")
@dataclass(frozen=True)
class StochasticSegmentation(Method):
    """Stochastic segmentation network: draws whole outlines, which vary as readers' do.

    It is one network, so all its uncertainty is aleatoric.
    """

    targets = (Segmentation.kind,)
    epochs: PositiveInt = setting(15, f"{descriptions.EPOCHS} They follow sgd's.")
    lr_factor: PositiveFloat = searchable(
        0.5, "Peak step size, as a multiple of sgd's, whose recipe it follows.", log=(0.05, 2.0)
    )
    rank: PositiveInt = setting(10, "Number of directions in which a whole outline can vary.")
    noise_pairs: PositiveInt = setting(
        10, "Number of pairs of opposite draws that estimate the likelihood in training."
    )
    samples: PositiveInt = setting(64, "Number of outlines that a prediction averages.")

    def parents(self, arch: str) -> list[Parent]:
        """sgd, whose logits are the first mean."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Widen sgd's output layer, and train the whole network on the sampled likelihood."""
        network, sgd = starting_network(context), context.parents[0].method
        assert isinstance(sgd, Sgd)
        before, classes = network.head.state_dict(), context.problem.classes
        context.target = self._aim(network)
        with torch.no_grad():
            for name, tensor in network.to(context.device).head.named_parameters():
                tensor.mul_(0.1)[:classes] = before[name][1:] - before[name][:1]
            network.head.get_parameter("bias")[classes : 2 * classes] = _FIRST_LOG_DEVIATION
        recipe = replace(sgd, epochs=self.epochs, lr=sgd.lr * self.lr_factor, class_weights="none")
        return {"weights": recipe.optimise(context, network).state_dict()}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Pairs of opposite draws, which share one pass. Every image gets the same noise."""
        network = build_network(state.problem, state.device)
        target = self._aim(network)
        network.to(state.device).load_state_dict(state["weights"])

        def parameters(images: Tensor) -> Tensor:
            return target.parameters(network(images))

        def log_probabilities(sample: int, given: Tensor) -> Tensor:
            source, sign = generator(seed, sample // 2), (-1) ** sample
            z = sign * torch.randn(1, self.rank, generator=source).to(given.device)
            e = sign * normal_like(torch.empty(given.shape[2:], device=given.device), source)
            return target.logits(given, z, e)[:, 0].log_softmax(1)

        for sample in range(self.samples):
            yield Draw(partial(log_probabilities, sample), shared=parameters, of_noise=True)

    def _aim(self, network: Network) -> SampledLogits:
        target = SampledLogits(network.classes, rank=self.rank, pairs=self.noise_pairs)
        network.aim_at(target)
        return target
