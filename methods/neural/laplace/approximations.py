"""Laplace approximations around sgd's network, on laplace-torch (Daxberger et al. 2021).

The posterior is N(w, (GGN + λI)⁻¹), and the four methods differ in how they store the GGN. Each
predicts through the linearised network, f(x) + J(x) δ (Immer et al. 2021), with λ given, or
sgd's, or chosen by validation NLL. laplace-torch is imported late, to plan quickly.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, setting
from uqsweep.methods.core.randomness import generator, normal_like
from uqsweep.methods.networks.precision import bfloat16_bodies
from uqsweep.methods.networks.targets import WHOLE_IMAGE_TARGETS, target_of
from uqsweep.methods.neural.laplace.linearising import linearised
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.prior import with_numeric_prior
from uqsweep.methods.training.weights import Weights, layers_within, note_if_partial

Curvature = dict[str, Tensor]
# A prior precision and a source of noise, to a draw of δ.
Offsets = Callable[[float, torch.Generator], Tensor]
_LOG_PRECISIONS = range(8, -5, -1)  # powers of ten to try, from the narrowest prior to the widest
_MOST_OFFSET_VALUES = 2**24  # of the draws that share a pass; 64 MiB in float32
_TUNING_PAIRS = 8  # pairs of draws ±δ that estimate each candidate's validation NLL


@dataclass(frozen=True)
class Laplace(Method):
    """A Gaussian posterior centred on sgd's weights. A subclass defines its covariance.

    It assumes that those weights are a mode, and describes that mode only. The generalised
    Gauss-Newton matrix (GGN) stands in for the Hessian.
    """

    targets = WHOLE_IMAGE_TARGETS
    samples: PositiveInt = setting(30, descriptions.WEIGHT_SAMPLES)
    prior_precision: NonNegativeFloat | Literal["sgd"] = setting(
        0.0, descriptions.TUNED_PRIOR_PRECISION
    )

    @abstractmethod
    def curvature(self, context: Context, network: nn.Module) -> tuple[Weights, Curvature]:
        """The weights that the posterior covers, and their GGN summed over the training images."""

    @abstractmethod
    def offsets(self, weights: Weights, curvature: Curvature) -> Offsets:
        """A function that draws δ from N(0, (GGN + λI)⁻¹), given λ and a source of noise."""

    def parents(self, arch: str) -> list[Parent]:
        """sgd, whose weights are the posterior's mean."""
        return [Parent("sgd")]

    def fit(self, context: Context) -> Parts:
        """Compute the curvature and checkpoint it, then choose the prior precision."""
        with sdpa_kernel(SDPBackend.MATH):
            context.stage(partial(self._curvature_parts, context))
            if precision := with_numeric_prior(self, context).prior_precision:
                return {"precision": precision}
            weights = Weights(context.parents[0].network(), context.kept("over")).freeze_the_rest()
            offsets = self.offsets(weights, context.kept("curvature"))
            outputs = partial(_validation_outputs, context, weights, offsets)
            with bfloat16_bodies(context.device, context.problem.mixed_precision):
                return {"precision": tuned_precision(context, outputs)}

    def _curvature_parts(self, context: Context) -> Parts:
        network: Any = context.parents[0].network()
        # laplace-torch flattens weights with `view`, which the faster layout does not allow.
        weights, curvature = self.curvature(
            context, network.to(memory_format=torch.contiguous_format)
        )
        return {"curvature": curvature, "over": list(weights.tensors)}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Draws of the linearised network. As many as fit in memory share one pass."""
        precision = state["precision"]
        weights = Weights(state.parents[0].network(), state["over"]).freeze_the_rest()
        offsets = self.offsets(weights, state["curvature"])
        target = target_of(state.problem)

        def log_probabilities(pair: int, sign: int, found: Tensor) -> Tensor:
            return target.finish(found[0] + sign * target.linearised_part(found[1 + pair]))

        # Draws come in pairs ±δ, so that their mean outputs are exactly the trained network's.
        for first in range(0, self.samples, count := 2 * _at_once(weights)):
            samples = range(first, min(first + count, self.samples))
            drawn = [weights.split(offsets(precision, generator(seed, n))) for n in samples[::2]]
            stage = partial(linearised, weights, drawn)
            for n in range(len(samples)):
                yield Draw(partial(log_probabilities, n // 2, (-1) ** n), shared=stage)

    def effort(self) -> float:
        """A rough figure for the pass that finds the curvature and for tuning the prior."""
        return 15.0


def _at_once(weights: Weights) -> int:
    return max(1, _MOST_OFFSET_VALUES // len(weights))


def _validation_outputs(
    context: Context,
    weights: Weights,
    offsets: Offsets,
    precision: float,
    sources: Sequence[torch.Generator],
) -> tuple[Tensor, Tensor]:
    changes = []
    for start in range(0, len(sources), count := _at_once(weights)):
        drawn = [weights.split(offsets(precision, s)) for s in sources[start : start + count]]
        batches = context.validation.batches()
        found = torch.cat([linearised(weights, drawn, images) for images, _ in batches], 1)
        changes.append(found[1:])
    return found[0], torch.cat(changes)


@torch.no_grad()
def tuned_precision(
    context: Context, outputs: Callable[[float, Sequence[torch.Generator]], tuple[Tensor, Tensor]]
) -> float:
    """The prior precision with the least validation NLL, to a quarter of a power of ten.

    `outputs` gives the validation images' outputs, and their changes under a draw from each source.
    The search assumes that the NLL has a single minimum. Validation scores are slightly optimistic
    afterwards.
    """
    target = context.target
    labels = torch.cat([y for _, y in context.monitored.batches()])

    @cache
    def nll(log_precision: float) -> float:
        total = torch.zeros((), device=labels.device)
        # The same noise for every precision.
        sources = [generator(context.seed, pair) for pair in range(_TUNING_PAIRS)]
        centre, changes = outputs(10**log_precision, sources)
        for change in map(target.linearised_part, changes):
            for drawn in (centre + change, centre - change):
                total = total + target.likelihoods(drawn, labels)
        value = -(total / (2 * _TUNING_PAIRS)).clamp(min=1e-12).log().sum(1).mean().item()
        value /= total.shape[1] if target.per_pixel else 1
        return value if math.isfinite(value) else math.inf

    best: float = _LOG_PRECISIONS[0]
    for candidate in _LOG_PRECISIONS:
        best = min(candidate, best, key=nll)
        if nll(candidate) > nll(best) + 0.1:  # wider priors only get worse from here
            break
    for step in (0.5, 0.25):
        best = min(best - step, best, best + step, key=nll)
    return 10**best


@register("dl")
@dataclass(frozen=True)
class DiagonalLaplace(Laplace):
    """Diagonal Laplace over all weights."""

    def curvature(self, context: Context, network: nn.Module) -> tuple[Weights, Curvature]:
        """The exact diagonal of the GGN, which ignores all correlations between weights."""
        from uqsweep.methods.neural.laplace.curvature import DiagLaplace, Loader, exact_ggn

        laplace = DiagLaplace(network, **exact_ggn(context.target))
        laplace.fit(Loader(context.train, 32))
        return Weights(network), {"diagonal": laplace.H}

    def offsets(self, weights: Weights, curvature: Curvature) -> Offsets:
        """Independent noise for each weight, with variance 1 / (diagonal + λ)."""
        diagonal = curvature["diagonal"]
        return lambda precision, source: (
            normal_like(diagonal, source) * (diagonal + precision).rsqrt()
        )


@register("kfl")
@dataclass(frozen=True)
class KroneckerLaplace(Laplace):
    """Kronecker-factored Laplace over the convolutions and dense layers (Ritter et al. 2018)."""

    max_factor: PositiveInt = setting(
        4608,
        "Greatest number of rows of a Kronecker factor. Layers with more inputs or outputs stay "
        "at sgd's weights.",
    )

    def curvature(self, context: Context, network: nn.Module) -> tuple[Weights, Curvature]:
        """The eigendecomposition of each layer's Kronecker factors. Layers are independent."""
        from uqsweep.methods.neural.laplace.kronecker import factorisable, kronecker_factors

        names = [
            name
            for prefix, layer in network.named_modules()
            if prefix == "head" or self._factorises(layer)
            for name, _ in layer.named_parameters(prefix)
        ]
        image, _ = next(context.train.batches(1))
        weights = Weights(network, factorisable(Weights(network, names), image)).freeze_the_rest()
        note_if_partial(context, weights)
        factors = kronecker_factors(weights, context.train, context.target)
        return weights, {
            f"{kind}/{block}/{side}": tensor.detach()
            for kind, blocks in (("vectors", factors.eigenvectors), ("values", factors.eigenvalues))
            for block, pair in enumerate(blocks)
            for side, tensor in enumerate(pair)
        }

    def offsets(self, weights: Weights, curvature: Curvature) -> Offsets:
        """Noise multiplied by the inverse square root of each layer's precision."""
        from uqsweep.methods.neural.laplace.curvature import KronDecomposed

        def blocks(kind: str) -> Any:
            return [
                [curvature[key] for side in (0, 1) if (key := f"{kind}/{b}/{side}") in curvature]
                for b in range(len(weights.tensors))
            ]

        factors, like = KronDecomposed(blocks("vectors"), blocks("values")), weights.vector()
        return lambda precision, source: (factors + like.new_tensor(precision)).bmm(
            normal_like(like, source), exponent=-0.5
        )

    def stored_values(self, weights: int) -> float:
        """A rough size for the factors, which grow with the layers' widths."""
        return min(9 * weights, 2e8)  # resnet50's factors have 150 million entries

    def _factorises(self, layer: nn.Module) -> bool:
        if not isinstance(layer, nn.Linear | nn.Conv2d) or getattr(layer, "groups", 1) > 1:
            return False
        return max(layer.weight.flatten(1).shape) <= self.max_factor


@register("ll")
@dataclass(frozen=True)
class LowRankLaplace(Laplace):
    """Low-rank Laplace: the GGN's leading eigenvectors, and the prior in all other directions."""

    rank: PositiveInt = setting(100, "Number of the GGN's eigenvectors that are kept.")
    passes: PositiveInt = setting(
        2, "Number of passes over the training images to find the eigenvectors."
    )
    max_weights: PositiveInt = setting(3_000_000, descriptions.MAX_WEIGHTS)

    def curvature(self, context: Context, network: nn.Module) -> tuple[Weights, Curvature]:
        """The GGN's leading eigenpairs, over the layers that fit in `max_weights`."""
        from uqsweep.methods.neural.laplace.curvature import Loader, SubspaceLaplace, exact_ggn

        weights = Weights(network, layers_within(network, self.max_weights)).freeze_the_rest()
        note_if_partial(context, weights)
        loader = Loader(context.train, 32)
        laplace = SubspaceLaplace(network, **exact_ggn(context.target))
        vectors, values = laplace.fit_eigenpairs(loader, self.rank, self.passes)
        return weights, {"vectors": vectors, "values": values}

    def offsets(self, weights: Weights, curvature: Curvature) -> Offsets:
        """Noise from the prior, shrunk along each eigenvector according to its eigenvalue."""
        vectors, values = curvature["vectors"], curvature["values"]

        def offset(precision: float, source: torch.Generator) -> Tensor:
            noise = normal_like(vectors[:, 0], source)
            shrink = (values + precision).rsqrt() - precision**-0.5
            return noise * precision**-0.5 + vectors @ (shrink * (noise @ vectors))

        return offset

    def effort(self) -> float:
        """Tuning the prior, and about eight epochs for each pass."""
        return 10.0 + 8 * self.passes

    def stored_values(self, weights: int) -> float:
        """The eigenvectors."""
        return self.rank * min(weights, self.max_weights)


@register("sl")
@dataclass(frozen=True)
class SubnetworkLaplace(Laplace):
    """Full Laplace over the weights of largest marginal variance under swag's diagonal."""

    size: PositiveInt = setting(
        2000, "Number of weights in the subnetwork. The others stay at sgd's values."
    )

    def parents(self, arch: str) -> list[Parent]:
        """sgd for the mean, and swag for the variances that choose the subnetwork."""
        return [Parent("sgd"), Parent("swag")]

    def curvature(self, context: Context, network: nn.Module) -> tuple[Weights, Curvature]:
        """The chosen weights' indices, and the eigendecomposition of their full GGN."""
        from uqsweep.methods.neural.laplace.curvature import FullSubnetLaplace, Loader, exact_ggn

        everything, variance = Weights(network), context.parents[1]["moments"]["variance"]
        chosen = torch.zeros_like(variance, dtype=torch.bool)
        chosen[variance.topk(min(self.size, len(variance))).indices] = True
        masks = dict(zip(everything.tensors, chosen.split(everything.sizes), strict=True))
        # The Jacobian is built for whole layers, so leave out those with no chosen weight.
        weights = Weights(network, [n for n, mask in masks.items() if mask.any()]).freeze_the_rest()
        indices: Any = torch.cat([masks[name] for name in weights.tensors]).nonzero()[:, 0]
        # laplace-torch accepts indices on the CPU only.
        laplace = FullSubnetLaplace(
            network, subnetwork_indices=indices.cpu(), **exact_ggn(context.target)
        )
        laplace.fit(Loader(context.train, 256))  # type: ignore[arg-type]
        values, vectors = torch.linalg.eigh(laplace.H.double())
        return weights, {
            "indices": indices,
            "vectors": vectors.float(),
            "values": values.clamp(min=0).float(),
        }

    def offsets(self, weights: Weights, curvature: Curvature) -> Offsets:
        """Correlated noise on the chosen weights, and zero on all others."""
        indices, vectors, values = (curvature[name] for name in ("indices", "vectors", "values"))

        def offset(precision: float, source: torch.Generator) -> Tensor:
            within = vectors @ (normal_like(values, source) * (values + precision).rsqrt())
            return within.new_zeros(len(weights)).index_copy_(0, indices, within)

        return offset

    def stored_values(self, weights: int) -> float:
        """The square matrix of eigenvectors."""
        return self.size**2
