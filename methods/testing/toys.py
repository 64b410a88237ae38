"""An easy problem for each kind of label, and what any method must get right on it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from uqsweep.methods.core.averaging import Prediction
from uqsweep.methods.networks.images import Images, Masks
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.targets import Classification, Multilabel, Regression, Segmentation

_BANDS, _SIZE = 3, 16
_NOISE = 0.3  # of the numeric label, whose standard deviation is about 1
_OFFSET, _SCALE = 120.0, 40.0  # its unit, which a method that forgets to standardise gets wrong


class Toy(NamedTuple):
    """A problem, its images for a count and a seed, and the faults of a prediction of labels."""

    problem: ModelSpec
    images: Callable[[int, int], Images]
    faults: Callable[[Prediction, np.ndarray], Iterator[str]]


def toy_images(count: int, seed: int, size: int = _SIZE, channels: int = 1) -> Images:
    """Noisy pictures whose class is the position of a bright band."""
    labels = np.arange(count) % _BANDS
    return _banded(np.eye(_BANDS)[labels], labels, np.random.default_rng(seed), size, channels)


def toy_numbers(count: int, seed: int, size: int = _SIZE, channels: int = 1) -> Images:
    """Noisy pictures whose standardised label is their brightness, plus noise."""
    source = np.random.default_rng(seed)
    level = source.uniform(-1.65, 1.65, count)
    labels = (level + _NOISE * source.normal(size=count)).astype(np.float32)
    return _banded(level[:, None].repeat(_BANDS, 1) / 2, labels, source, size, channels)


def toy_findings(count: int, seed: int, size: int = _SIZE, channels: int = 1) -> Images:
    """Noisy pictures with a label for each bright band, and a last label that no image has.

    A tenth of the labels are unknown.
    """
    source = np.random.default_rng(seed)
    bright = source.random((count, _BANDS)) < 0.5
    labels = np.pad(bright, ((0, 0), (0, 1))).astype(np.float32)
    labels[source.random(labels.shape) < 0.1] = np.nan
    return _banded(2.0 * bright, labels, source, size, channels)


def toy_outlines(count: int, seed: int, size: int = _SIZE, channels: int = 1) -> Images:
    """Noisy pictures whose bands are background, dark objects or bright ones, with two readers."""
    source = np.random.default_rng(seed)
    bands = source.integers(3, size=(count, _BANDS))
    masks = np.tile(bands[:, None, np.arange(size) * _BANDS // size, None], (1, 2, 1, size))
    shares = np.stack([(masks == label).mean((1, 2, 3)) for label in (1, 2)], 1)
    images = _banded(np.array([0, -2, 2])[bands], shares.astype("f4"), source, size, channels)
    images.masks = Masks(masks.astype(np.uint8), np.arange(count))
    return images


def _banded(
    levels: np.ndarray, labels: np.ndarray, source: np.random.Generator, size: int, channels: int
) -> Images:
    rows = levels[:, np.arange(size) * _BANDS // size, None, None]
    noise = source.normal(100, 40, (len(labels), size, size, channels))
    pixels = (noise + 40 * rows).clip(0, 255).astype(np.uint8)
    return Images(pixels, np.arange(len(labels)), labels, channels, torch.device("cpu"))


def _class_faults(found: Prediction, labels: np.ndarray) -> Iterator[str]:
    if found.probabilities.shape[1] != _BANDS:
        yield f"it gives {found.probabilities.shape[1]} probabilities for {_BANDS} classes"
    if (accuracy := (found.probabilities.argmax(1) == labels).mean()) < 0.6:
        yield f"its accuracy on an easy problem is {accuracy:.2f}, too close to chance"


def _number_faults(found: Prediction, labels: np.ndarray) -> Iterator[str]:
    error = np.sqrt(np.mean(((found.arrays["mean"] - _OFFSET) / _SCALE - labels) ** 2))
    spread = np.sqrt(np.mean(found.arrays["aleatoric"] + found.arrays["epistemic"])) / _SCALE
    if error > 0.7:
        yield f"its error on an easy problem is {error:.2f} of the label's standard deviation"
    if not 1 / 4 < spread / error < 4:
        yield f"its standard deviation is {spread / error:.2g} times its error"


def _finding_faults(found: Prediction, labels: np.ndarray) -> Iterator[str]:
    right = np.where(np.isnan(labels), np.nan, (found.probabilities > 0.5) == labels)
    if (accuracy := np.nanmean(right[:, :_BANDS])) < 0.75:
        yield f"its accuracy on an easy problem is {accuracy:.2f}, too close to chance"
    if (absent := found.probabilities[:, _BANDS].mean()) > 0.3:
        yield f"it gives a mean probability of {absent:.2f} to a label that no image has"


def _mask_faults(found: Prediction, masks: np.ndarray) -> Iterator[str]:
    if (accuracy := (found.probabilities.argmax(1) == masks[:, 0]).mean()) < 0.75:
        yield f"it gets {accuracy:.2f} of the pixels of an easy problem right"


TOYS = {
    Classification.kind: Toy(ModelSpec("small", _BANDS, 1, _SIZE), toy_images, _class_faults),
    Regression.kind: Toy(
        ModelSpec("small", 1, 1, _SIZE, target=Regression.kind, label_scale=(_OFFSET, _SCALE)),
        toy_numbers,
        _number_faults,
    ),
    Multilabel.kind: Toy(
        ModelSpec("small", _BANDS + 1, 1, _SIZE, target=Multilabel.kind),
        toy_findings,
        _finding_faults,
    ),
    Segmentation.kind: Toy(
        ModelSpec("small", 2, 1, _SIZE, target=Segmentation.kind), toy_outlines, _mask_faults
    ),
}
