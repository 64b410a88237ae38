"""How unlike the training images an image is, judged by features from middle layers.

The features are standardised and reduced to their leading principal components. There each class is
a Gaussian with a shared covariance (Lee et al. 2018). All other directions share one variance, as
in probabilistic PCA, and those are where a stranger differs most.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from uqsweep.methods.core import Context, Draw, Method, Parts, State, register
from uqsweep.methods.networks.network import ModelSpec, Network, build_network

NOVELTY = "novelty"
DISTANCES = ("mahalanobis", "knn", "energy")  # the columns of what `scorer` gives
LEAST_IN_PROTOTYPE = 5  # groups of images, so that no prototype is one patient's
_COMPONENTS = 64  # 32 to 256 did equally well on validation images
_MOST_IMAGES = 5000  # bounds the time and memory of a fit
_MOST_PROTOTYPES = 256
_LEAST_VARIANCE = 0.01  # of standardised features; keeps an unused direction from dominating
_DEPTHS = 4
_GRID, _TEXTURE_GRID = 8, 4  # cells a side, where there is no network
_BLANK_BELOW = 2.5 / 255  # allows for the rounding and compression of one flat tone


@register(NOVELTY)
@dataclass(frozen=True)
class Novelty(Method):
    """A summary of the training images' features, which all methods on one network share."""

    helper = True

    @torch.no_grad()
    def fit(self, context: Context) -> Parts:
        """Find the components, and in them the classes' means and the prototypes."""
        train = context.train.sample(_MOST_IMAGES, context.seed)
        extract = _extractor(context.problem, context.parents)
        values = torch.cat([extract(batch).cpu() for batch, _ in train.batches()])
        mean, deviation = values.mean(0), values.std(0, correction=0)
        deviation = deviation + 0.01 * deviation.mean() + 1e-8
        values.sub_(mean).div_(deviation)
        # With more components than this, they would span single training images.
        count = min(_COMPONENTS, values.shape[1], max(1, len(np.unique(train.groups)) // 4))
        axes = torch.svd_lowrank(values, q=min(2 * count, *values.shape))[2][:, :count]
        reduced = values @ axes
        rest = (values - reduced @ axes.T).square().sum(1).mean() / max(1, len(axes) - count)

        labels = train.labels.cpu()
        if labels.is_floating_point():  # no classes, so all the images make one Gaussian
            labels = torch.zeros(len(labels))
        labels = labels.unique(return_inverse=True)[1]
        centres = torch.stack([reduced[labels == c].mean(0) for c in labels.unique()])
        within = (reduced - centres[labels]).double()
        variances, directions = torch.linalg.eigh(within.T @ within / len(within))
        whitening = (directions * (variances + _LEAST_VARIANCE).rsqrt()).float()
        centres = centres @ whitening
        summary = {
            "mean": mean,
            "deviation": deviation,
            "axes": axes,
            "rest": rest + _LEAST_VARIANCE,
            "whitening": whitening,
            "centres": centres,
            "log_shares": (labels.bincount() / len(labels)).log(),
            "prototypes": torch.cat([centres, _prototypes(reduced @ whitening, train.groups)]),
        }
        return {"summary": summary}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Refuse: this helper has no predictions."""
        raise TypeError("novelty is a score beside other methods and predicts nothing")

    def stored_values(self, weights: int) -> float:
        """One column of features for each component."""
        return 10_000.0 * _COMPONENTS


def scorer(novelty: State) -> Callable[[Tensor], Tensor]:
    """A function from a batch of the fit's inputs to their `DISTANCES`. Higher is more novel."""
    extract, summary = _extractor(novelty.problem, novelty.parents), novelty["summary"]
    return lambda batch: _distances(extract(batch), summary)


def is_blank(images: Tensor) -> Tensor:
    """True for each image in [0, 1] whose rows, or whose columns, are each one tone.

    That is a flat picture, or one that was a single row or column before it was resized.
    """
    if images.shape[-1] == 1:  # a row of features
        return torch.zeros(len(images), dtype=torch.bool, device=images.device)
    across, down = ((images.amax(axis) - images.amin(axis)).amax((1, 2)) for axis in (3, 2))
    return torch.minimum(across, down) < _BLANK_BELOW


def _distances(features: Tensor, summary: Mapping[str, Tensor]) -> Tensor:
    values = (features - summary["mean"]) / summary["deviation"]
    reduced = values @ summary["axes"]
    rest = (values - reduced @ summary["axes"].T).square().sum(1) / summary["rest"]
    whitened = (reduced @ summary["whitening"])[:, None]
    to_classes = (whitened - summary["centres"]).square().sum(2)
    to_prototypes = (whitened - summary["prototypes"]).square().sum(2)
    logits = summary["log_shares"] - to_classes / 2  # of linear discriminant analysis
    scores = [
        # Both are scaled to about 1 for a training image.
        ((to_classes.amin(1) + rest) / values.shape[1]).sqrt(),
        (to_prototypes.amin(1) / reduced.shape[1]).sqrt(),
        -(logits - logits.mean(1, keepdim=True)).logsumexp(1),
    ]
    return torch.stack(scores, 1)


def _prototypes(points: Tensor, groups: np.ndarray) -> Tensor:
    """Means of clusters. They stand in for the training images, which an export must not hold."""
    from sklearn.cluster import KMeans

    count = int(np.clip(len(points) // (2 * LEAST_IN_PROTOTYPE), 1, _MOST_PROTOTYPES))
    with warnings.catch_warnings(action="ignore"):  # copies can leave clusters empty
        clusters = KMeans(count, n_init=1, random_state=0).fit(points.numpy())
    members = np.unique(np.c_[clusters.labels_, groups], axis=0)[:, 0]
    large = np.bincount(members, minlength=count) >= LEAST_IN_PROTOTYPE
    return torch.tensor(clusters.cluster_centers_[large])


def _extractor(problem: ModelSpec, parents: Sequence[State]) -> Callable[[Tensor], Tensor]:
    if parents and (network := _trained_body(parents[0])):
        return lambda images: _middle_layers(network, images)
    if (encoder := problem.encoder) and encoder.maps:
        return lambda features: torch.cat([*map(_pooled, encoder.as_maps(features)[1:])], 1)
    return nn.Flatten() if problem.encoder or problem.features else _tones_and_textures


def _trained_body(fit: State) -> Network | None:
    """The fit's network, whatever head it has. None if it keeps none as its part `weights`."""
    weights = fit.parts.get("weights")
    if not isinstance(weights, Mapping):
        return None
    network = build_network(fit.problem, fit.device)
    body = {k: v for k, v in network.state_dict().items() if not k.startswith("head.")}
    if any(getattr(weights.get(k), "shape", None) != v.shape for k, v in body.items()):
        return None
    network.load_state_dict({key: weights[key] for key in body}, strict=False)
    return network


def _middle_layers(network: Network, images: Tensor) -> Tensor:
    """Each channel's mean and deviation in a few evenly spaced layers, and the last features."""
    layers = [m for m in network.body.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    pooled: list[Tensor] = []

    def pool(layer: nn.Module, _inputs: object, output: Tensor) -> None:
        maps = output if isinstance(layer, nn.Conv2d) else output.movedim(-1, 1)
        pooled.append(_pooled(maps.reshape(len(images), maps.shape[1], -1)))

    with ExitStack() as hooks:
        for position in {len(layers) * n // _DEPTHS for n in range(_DEPTHS) if layers}:
            hooks.enter_context(layers[position].register_forward_hook(pool))
        last = network.features(images)
    return torch.cat([*pooled, _pooled(last.movedim(-1, 1)) if network.per_pixel else last], 1)


def _pooled(maps: Tensor) -> Tensor:
    """Each channel's mean, and then each one's deviation."""
    mean = (maps := maps.flatten(2)).mean(2, keepdim=True)
    return torch.cat([mean[:, :, 0], (maps - mean).square().mean(2).sqrt()], 1)


def _tones_and_textures(images: Tensor) -> Tensor:
    """Each cell's mean tone, and how much pixels differ from their neighbours there."""
    cells = [adaptive_avg_pool2d(images, _GRID)]
    for step in (1, 3):
        across = images[..., step:] - images[..., :-step]
        down = images[..., step:, :] - images[..., :-step, :]
        cells += [
            (adaptive_avg_pool2d(change.abs(), _TEXTURE_GRID) + 1 / 255).log()
            for change in (across, down)
        ]
    return torch.cat([values.flatten(1) for values in cells], 1)
