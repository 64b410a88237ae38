"""The model average of maps, in memory that does not grow with the number of draws."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from uqsweep.methods.core.draws import Draw, Prediction, checked
from uqsweep.methods.networks.images import Inputs
from uqsweep.methods.networks.targets import Target

MOST_OUTLINES = 16  # draws whose own masks are kept, to compare with the readers'


def average_maps(draws: Iterable[Draw], images: Inputs, target: Target) -> Prediction:
    """Each draw is added to the total a batch at a time, and then forgotten."""
    totals: dict[int, Tensor] = defaultdict(int)  # type: ignore[arg-type]
    outlines: dict[int, list[Tensor]] = {}
    areas: dict[int, list[list[Tensor]]] = defaultdict(list)  # by chain, draw and batch
    slots, weight, count, of_noise = _reservoir(), 0.0, 0, True
    for stage, alike in itertools.groupby(draws, key=lambda draw: draw.shared):
        while together := list(itertools.islice(alike, None if stage else 1)):
            kept = {next(slots): number for number in range(len(together))}
            slot_of = {number: slot for slot, number in kept.items() if slot < MOST_OUTLINES}
            outlines |= {slot: [] for slot in slot_of.values()}
            traces: list[list[Tensor]] = [[] for _ in together]
            for position, (batch, _) in enumerate(images.batches()):
                inputs = stage(batch) if stage else batch
                for number, draw in enumerate(together):
                    finished = checked(draw, draw.log_probabilities(inputs), len(batch), target)
                    moments = target.moments(finished)
                    traces[number].append(moments[:, 0].mean((1, 2)))
                    totals[position] += moments.mul_(draw.weight)
                    if number in slot_of:
                        outlines[slot_of[number]].append(finished.max(1).indices.byte())
            for draw, trace in zip(together, traces, strict=True):
                weight, count = weight + draw.weight, count + 1
                of_noise &= draw.of_noise
                if draw.chain is not None:
                    areas[draw.chain].append(trace)
    if not weight > 0:
        raise ValueError("the method gave no draw with a positive weight")
    mean = torch.cat([*totals.values()]).div_(weight)
    found = target.summary(all_aleatoric(mean, target) if of_noise else mean)
    chains = [torch.stack([torch.cat(trace) for trace in chain]) for chain in areas.values()]
    return Prediction(
        {name: values.cpu().numpy() for name, values in found.items()},
        count,
        torch.stack(chains).cpu().double().numpy() if chains else None,
        torch.stack([torch.cat(masks) for masks in outlines.values()], 1).cpu().numpy(),
    )


def all_aleatoric(mean: Tensor, target: Target) -> Tensor:
    """Mean moments as those of one draw, for draws that differ only by the readers' noise."""
    return target.moments(target.summary(mean)["probabilities"].log())


def _reservoir() -> Iterator[int]:
    """Each draw's slot. Keeping those below `MOST_OUTLINES` leaves a uniform sample."""
    source = random.Random(0)
    return (n if n < MOST_OUTLINES else source.randint(0, n) for n in itertools.count())
