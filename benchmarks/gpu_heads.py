"""Many heads on frozen features, trained as one batched model in a bare loop."""

import torch
from torch.nn.functional import cross_entropy, dropout, gelu

from benchmarks.speed.loop import EpochClock
from uqsweep.methods.networks.network import Network
from uqsweep.methods.neural.sgd import Sgd
from uqsweep.methods.testing.local import LocalFits


def batched_heads(fits: LocalFits, recipe: Sgd, count: int) -> tuple[float, float]:
    """Images a second, summed over `count` heads, and their mean validation NLL.

    Each has its own start, order and dropout. Like our loop, it validates after each epoch.
    """
    heads, clock = [Network(fits.problem) for _ in range(count)], EpochClock()
    weights = [
        torch.stack([torch.atleast_2d(t.detach().t()) for t in own]).to(fits.device)
        for own in zip(*(head.parameters() for head in heads), strict=True)
    ]
    w1, b1, w2, b2 = (tensor.requires_grad_() for tensor in weights)
    first, second = (layer.p for layer in heads[0].modules() if hasattr(layer, "p"))
    features, held_out = (
        torch.cat([batch.flatten(1) for batch, _ in part.batches()])
        for part in (fits.train, fits.validation)
    )

    def nll(inputs: torch.Tensor, labels: torch.Tensor, training: bool) -> torch.Tensor:
        hidden = gelu(b1.baddbmm(dropout(inputs, first, training), w1))
        logits = b2.baddbmm(dropout(hidden, second, training), w2)
        return cross_entropy(logits.flatten(0, 1), labels.flatten())

    steps = fits.train.steps(recipe.batch_size)
    optimizer = torch.optim.SGD(
        weights, momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, recipe.lr, recipe.epochs * steps, cycle_momentum=False
    )
    for _ in range(recipe.epochs):
        orders = torch.rand(count, len(features), device=fits.device).argsort(1)
        for rows in orders.tensor_split(steps, 1):
            optimizer.zero_grad()
            (count * nll(features[rows], fits.train.labels[rows], True)).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            labels = fits.validation.labels.expand(count, -1)
            last = nll(held_out.expand(count, -1, -1), labels, False).item()
        clock.report([])
    return count * clock.images_a_second(fits.train), last
