"""Measure a model's maps against the readers' masks, a part of the images at a time."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from uqsweep.data.masks import consensus
from uqsweep.methods.core.averaging import Prediction
from uqsweep.methods.networks.heartbeat import beat
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.targets.segmentation import resized_masks
from uqsweep.orchestrator.scoring.metrics import PROBABILITY_FLOOR
from uqsweep.orchestrator.scoring.outlines import maps
from uqsweep.orchestrator.scoring.outlines.figures import (
    AGGREGATIONS,
    BINS,
    CUTOFFS,
    Figures,
    Reading,
    aurc,
    class_mean,
)
from uqsweep.orchestrator.scoring.outlines.maps import Maps
from uqsweep.orchestrator.scoring.outlines.pictures import Picture

# From some images' positions to their model average and their masks.
Part = Callable[[np.ndarray], tuple[Prediction, np.ndarray]]
_PART_VALUES, _BATCH_VALUES = 2**23, 2**20  # in one array of maps; these bound the memory
_IMAGES_IN_A_PART = (32, 256)
_TEMPERATURE_RANGE = (0.25, 4.0)
_BACKGROUND_WEIGHTS = (1.0, 0.7, 0.5, 0.35, 0.25)  # in a tie, the first


def measured_in_parts(
    part: Part,
    images: int,
    problem: ModelSpec,
    earlier: Mapping[str, np.ndarray] | None,
    with_pictures: bool,
) -> Prediction:
    """Arrays with a row for each image: `figures`, `entropies` and `readings`, and `pictures`.

    The first three have a second axis: without a temperature, and with it. The readings are those
    of the `earlier` arrays. Without any, these are validation images, and they choose the readings.
    """
    most = np.clip(
        _PART_VALUES // (problem.classes + 2) // problem.image_size**2, *_IMAGES_IN_A_PART
    )
    parts = math.ceil(images / most)
    readings = [Reading.of_numbers(row) for row in earlier["readings"][0]] if earlier else []
    figures, entropies, pictures, traces = [], [], [], None
    # Each part takes every so many images, so that the first can stand for all.
    positions = [np.arange(start, images, parts) for start in range(parts)]
    for chosen in positions:
        average, masks = part(chosen)
        readings = readings or _readings(average, masks)
        traces = average.traces if traces is None else traces
        for arrays, outlines, own in _batches(average, masks):
            both = [Maps.of(arrays, reading) for reading in readings]
            ged = energy_distance(outlines, resized_masks(own, outlines.shape[-1]), problem.classes)
            figures.append(np.stack([measured(found, own, ged).as_matrix() for found in both], 1))
            entropies.append(np.stack([torch.stack(m[1:3], 1).mean((2, 3)) for m in both], 1))
            pictures += _pictures(both[1], own) if with_pictures else [b""] * len(own)
    order = np.argsort(np.concatenate(positions))
    matrices = np.concatenate(figures)[order]
    if not earlier:
        readings = [_with_best_aggregation(r, matrices[:, n]) for n, r in enumerate(readings)]
    found = {
        "figures": matrices,
        "entropies": np.concatenate(entropies)[order],
        "readings": np.tile([reading.as_numbers() for reading in readings], (images, 1, 1)),
        "pictures": np.array(pictures)[order],
    }
    return Prediction(found, average.draws, traces)


def measured(found: Maps, masks: Tensor, ged: Tensor) -> Figures:
    """The figures of some images, on the masks' own grid of pixels."""
    probabilities = maps.resized(found.probabilities, masks.shape[2:])
    classes, pixels = probabilities.shape[1] - 1, math.prod(masks.shape[2:])
    mask, truth = found.mask(probabilities), _truth(masks, classes)
    true_area = _areas(truth)
    marks = sum(maps.one_hot(reader, classes).float() for reader in masks.unbind(1)) / len(masks[0])
    foreground, marks = probabilities[:, 1:].flatten(2), torch.as_tensor(marks).flatten(2)
    levels = torch.bucketize(maps.reach(probabilities, mask), torch.tensor(CUTOFFS), right=True)

    def by_level(level: Tensor, values: Tensor, count: int) -> Tensor:
        sums = values.new_zeros(len(masks), classes, count)
        return sums.scatter_add_(2, level.flatten(2), values.flatten(2)) / pixels

    def outside(values: Tensor) -> Tensor:
        """At each cutoff, the area of the marked pixels that are below it."""
        return by_level(levels, values, len(CUTOFFS) + 1).cumsum(2)[:, :, :-1]

    bins, aggregations = (foreground * BINS).long().clamp(max=BINS - 1), found.aggregations
    values = (
        aggregations[:, AGGREGATIONS.index(found.reading.aggregation)],
        aggregations,
        _losses(probabilities, masks),
        marks.sum(1).mean(1),
        ged,
        _dice(maps.one_hot(mask, classes), truth),
        true_area,
        (marks + (1 - marks) * foreground).mean(2),
        by_level(bins, foreground - marks, BINS),
        outside(truth.float()) / true_area[:, :, None],
        1 - outside(torch.ones_like(foreground)),
    )
    return Figures(*(tensor.numpy() for tensor in values))


def energy_distance(drawn: Tensor, read: Tensor, classes: int) -> Tensor:
    """Each image's squared generalised energy distance (Kohl et al. 2018), or NaN for one reader.

    It is 2 E d(drawn, read) - E d(drawn, drawn) - E d(read, read), for d = 1 - IoU as a mean over
    the classes. Two masks that both lack a class agree on it.
    """
    if read.shape[1] == 1:
        return torch.full((len(read),), math.nan)
    masks, distances = torch.cat([drawn, read], 1).flatten(2), torch.zeros(())
    for label in range(1, classes + 1):
        marked = (masks == label).float()
        shared, sizes = marked @ marked.mT, marked.sum(2)
        union = sizes[:, :, None] + sizes[:, None] - shared
        distances = distances + (union - shared) / union.clamp(min=1) / classes
    signs = torch.cat(
        [torch.full((n,), s / n) for s, n in ((1, len(drawn[0])), (-1, len(read[0])))]
    )
    return -(distances @ signs @ signs)


def _readings(average: Prediction, masks: np.ndarray) -> list[Reading]:
    """Without a temperature, and with the one that minimises the NLL."""
    from scipy.optimize import minimize_scalar

    def nll(temperature: float) -> float:
        total = 0.0
        for arrays, _, own in _batches(average, masks):
            scaled = maps.with_temperature(arrays["probabilities"], temperature)
            total += _losses(maps.resized(scaled, own.shape[2:]), own).sum().item()
        return total

    def reading(temperature: float) -> Reading:
        options = [Reading(temperature, weight) for weight in _BACKGROUND_WEIGHTS]
        dice = []
        for arrays, _, own in _batches(average, masks):
            found = Maps.of(arrays, options[0])
            on_grid = maps.resized(found.probabilities, own.shape[2:])
            truth = _truth(own, classes := on_grid.shape[1] - 1)
            said = (found._replace(reading=option).mask(on_grid) for option in options)
            dice.append(torch.stack([_dice(maps.one_hot(one, classes), truth) for one in said]))
        scores = [class_mean(own) for own in torch.cat(dice, 1).numpy()]
        best = options[np.argmax(np.nan_to_num(scores))]
        # As in ValUES, as many pixels are above the threshold as are predicted to be foreground.
        found_maps = Maps.of(average.arrays, best)
        area = (found_maps.mask() > 0).float().mean().item()
        entropy = (found_maps.aleatoric + found_maps.epistemic).numpy()
        return best._replace(entropy_threshold=float(np.quantile(entropy, 1 - area)))

    fitted = minimize_scalar(nll, bounds=_TEMPERATURE_RANGE, options={"xatol": 0.01}).x
    # With nothing marked, the NLL falls for ever as the model is made more certain.
    return [reading(1.0), reading(float(fitted) if masks.any() else 1.0)]


def _with_best_aggregation(reading: Reading, matrix: np.ndarray) -> Reading:
    """The one that best finds failures. The matrix's own uncertainty is changed to it."""
    figures = Figures.of(matrix)
    best = np.argmin([aurc(scores, figures.image_dice) for scores in figures.aggregations.T])
    matrix[:, 0] = figures.aggregations[:, best]
    return reading._replace(aggregation=AGGREGATIONS[best])


def _batches(
    average: Prediction, masks: np.ndarray
) -> Iterator[tuple[dict[str, Tensor], Tensor, Tensor]]:
    """A few images' arrays, their draws' outlines, and their masks."""
    assert average.outlines is not None
    count = max(1, _BATCH_VALUES // (average.probabilities.shape[1] * masks[0, 0].size))
    for start in range(0, len(masks), count):
        beat()
        rows = slice(start, start + count)
        arrays = {name: torch.from_numpy(values[rows]) for name, values in average.arrays.items()}
        yield arrays, torch.from_numpy(average.outlines[rows]), torch.from_numpy(masks[rows])


def _pictures(found: Maps, masks: Tensor) -> list[bytes]:
    classes = found.probabilities.shape[1] - 1
    truth = consensus(resized_masks(masks, found.aleatoric.shape[-1]).numpy(), classes)
    planes = found.mask(), found.aleatoric, found.epistemic
    images = zip(truth, *(plane.numpy() for plane in planes), strict=True)
    return [Picture(*own).png(classes) for own in images]


def _truth(masks: Tensor, classes: int) -> Tensor:
    return maps.one_hot(torch.from_numpy(consensus(masks.numpy(), classes)), classes)


def _losses(probabilities: Tensor, masks: Tensor) -> Tensor:
    return -probabilities.gather(1, masks.long()).clamp(min=PROBABILITY_FLOOR).log().mean((1, 2, 3))


def _areas(marked: Tensor) -> Tensor:
    return marked.float().mean((2, 3))


def _dice(said: Tensor, truth: Tensor) -> Tensor:
    return 2 * _areas(said & truth) / (_areas(said) + _areas(truth))
