"""Last-layer Laplace (Kristiadi et al. 2020), with Kronecker factors.

GGN ≈ mean(H) ⊗ Σ φ φᵀ,  for features φ with a 1 appended for the bias

H is the NLL's Hessian in the outputs, which for classes is diag(p) - p pᵀ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, setting
from uqsweep.methods.core.randomness import generator, normal_like
from uqsweep.methods.networks.network import Network
from uqsweep.methods.networks.targets import EVERY_TARGET, target_of
from uqsweep.methods.neural.laplace.approximations import tuned_precision
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.last_layer import features_of, head_matrix, with_bias
from uqsweep.methods.training.prior import with_numeric_prior


@register("lll")
@dataclass(frozen=True)
class LastLayerLaplace(Method):
    """Laplace over sgd's output layer alone: the cheapest Bayesian upgrade of a trained network.

    It treats the features as fixed, so it ignores all uncertainty in the body.
    """

    targets = EVERY_TARGET
    samples: PositiveInt = setting(100, descriptions.WEIGHT_SAMPLES)
    prior_precision: NonNegativeFloat | Literal["sgd"] = setting(
        0.0, descriptions.TUNED_PRIOR_PRECISION
    )

    def parents(self, arch: str) -> list[Parent]:
        """sgd, which gives the features and the posterior's mean."""
        return [Parent("sgd")]

    @torch.no_grad()
    def fit(self, context: Context) -> Parts:
        """Decompose the two Kronecker factors, then choose the prior precision."""
        network = context.parents[0].network()
        head, target = head_matrix(network), context.target
        sums: list[Any] = [0, 0, 0]
        for images, labels in context.train.batches():
            features = with_bias(network, images).double()
            outputs = network.link(features @ head.double().T)
            own = target.last_layer_factors(outputs, features, labels)
            sums = [total + more for total, more in zip(sums, own, strict=True)]
        hessian, gram, count = sums
        class_values, classes = torch.linalg.eigh(hessian / max(count, 1e-12))
        feature_values, directions = torch.linalg.eigh(gram)
        values = class_values.clamp(min=0).outer(feature_values.clamp(min=0))
        factors = {
            "classes": classes.float(),
            "features": directions.float(),
            "values": values.float(),
        }
        held_out = features_of(network, context.monitored)
        centre = network.link(held_out @ head.T)

        def drawn(prior: float, sources: Sequence[torch.Generator]) -> tuple[Tensor, Tensor]:
            return centre, torch.stack([held_out @ offset(factors, prior, s).T for s in sources])

        given = with_numeric_prior(self, context).prior_precision
        precision = given or tuned_precision(context, drawn)
        return {"factors": factors, "precision": precision}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Draws of the output layer, which all share one pass of the body."""
        network, factors, precision = (
            state.parents[0].network(),
            state["factors"],
            state["precision"],
        )
        extract, target = partial(with_bias, network), target_of(state.problem)
        for sample in range(self.samples):  # in pairs ±δ
            change = (-1) ** sample * offset(factors, precision, generator(seed, sample // 2))
            head = head_matrix(network) + target.linearised_part(change.T).T
            yield Draw(partial(_finished, network, head), shared=extract)


def _finished(network: Network, head: Tensor, features: Tensor) -> Tensor:
    return network.target.finish(network.link(features @ head.T))


def offset(factors: dict[str, Tensor], precision: float, source: torch.Generator) -> Tensor:
    """One draw of the change to `head_matrix`, from N(0, (GGN + precision I)⁻¹)."""
    spread = normal_like(factors["values"], source) * (factors["values"] + precision).rsqrt()
    return factors["classes"] @ spread @ factors["features"].T
