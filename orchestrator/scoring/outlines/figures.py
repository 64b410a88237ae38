"""One image's figures against its masks, and the metrics of many images. Needs no torch."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

# Ways from a map of entropy to one number. The first three are those of ValUES (Kahl et al. 2024).
# They grow with an object's size, while its Dice improves, so the last is the model's own
# expectation of its Dice, taken from 1.
AGGREGATIONS = ("sum", "patch", "threshold", "expected_dice")
# The probabilities from which a pixel may be in an outer mask. The first takes every pixel.
CUTOFFS = np.r_[0, expit(np.linspace(-12, 0, 49))].astype(np.float32)
BINS = 10  # of a pixel's probability, for the ECE


class Reading(NamedTuple):
    """How a model's maps become a mask and an uncertainty. Validation images choose it."""

    temperature: float = 1.0
    background_weight: float = 1.0  # on its probability; see `Maps.mask`
    entropy_threshold: float = 0.0  # in nats, for the `threshold` aggregation
    aggregation: str = AGGREGATIONS[0]

    def as_numbers(self) -> list[float]:
        """For storing in an array."""
        return [*self[:3], AGGREGATIONS.index(self.aggregation)]

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Reading":
        """The reading that gave these numbers."""
        temperature, weight, threshold, aggregation = numbers.tolist()
        return cls(temperature, weight, threshold, AGGREGATIONS[int(aggregation)])


class Figures(NamedTuple):
    """Each array has an entry for each image. Areas are shares of the image.

    The truth is the readers' consensus, except in the figures of probabilities, which take each
    reader. A class is a foreground class.
    """

    uncertainty: np.ndarray  # by the chosen aggregation
    aggregations: np.ndarray
    loss: np.ndarray  # the mean NLL of its pixels
    foreground: np.ndarray  # the area that a reader marks, on average
    ged: np.ndarray  # NaN with one reader
    dice: np.ndarray  # by class; NaN where neither the truth nor the prediction has it
    true_area: np.ndarray  # by class
    soft_union: np.ndarray  # by class: the area that a reader marks, or else the probability
    gaps: np.ndarray  # by class and bin: its pixels' part in the mean of probability less mark
    missed: np.ndarray  # by class and cutoff: the share of the truth outside the outer mask, or NaN
    outer_area: np.ndarray  # by class and cutoff

    def as_matrix(self) -> np.ndarray:
        """A row for each image, which starts with its uncertainty."""
        return np.hstack([values.reshape(len(values), -1) for values in self])

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Figures":
        """Views of the columns that `as_matrix` gave."""
        k = (matrix.shape[1] - 4 - len(AGGREGATIONS)) // (3 + BINS + 2 * len(CUTOFFS))
        curves = [(k, BINS), (k, len(CUTOFFS)), (k, len(CUTOFFS))]
        shapes = [(), (len(AGGREGATIONS),), (), (), (), (k,), (k,), (k,), *curves]
        pieces = np.hsplit(matrix, np.cumsum([*map(math.prod, shapes)])[:-1])
        return cls(*(p.reshape(len(p), *s) for p, s in zip(pieces, shapes, strict=True)))

    @property
    def iou(self) -> np.ndarray:
        """By class, as `dice`."""
        return self.dice / (2 - self.dice)

    @property
    def image_dice(self) -> np.ndarray:
        """The mean over an image's classes. One that is rightly left empty has 1."""
        return np.nan_to_num(defined_mean(self.dice, 1), nan=1.0)


def defined_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of the values that are not NaN, or NaN if there are none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def class_mean(values: np.ndarray) -> float:
    """Of images × classes: each class's mean where it is defined, and then the mean of those."""
    return float(defined_mean(defined_mean(values, 0), 0))


def risk_area(images: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """The AURC, from the images and their summed risks at each rising level of uncertainty."""
    kept = images.cumsum(-1)
    return (images * risks.cumsum(-1) / np.maximum(kept, 1)).sum(-1) / kept[..., -1]


def aurc(uncertainty: np.ndarray, image_dice: np.ndarray) -> float:
    """The mean, over all shares of images that might be referred, of 1 less the rest's Dice."""
    level = np.unique(uncertainty, return_inverse=True)[1]
    return float(risk_area(np.bincount(level), np.bincount(level, 1 - image_dice)))


def most_certain(uncertainty: np.ndarray, referred: float) -> np.ndarray:
    """True for the images that are left once the most uncertain share is referred."""
    return uncertainty <= np.quantile(uncertainty, 1 - referred, method="inverted_cdf")


def outline_metrics(figures: Figures) -> dict[str, float]:
    """The metrics that need no calibration images.

    The NLL and the ECE sum over all pixels, and divide by an amount of foreground. So background
    that is rightly certain changes neither, and the NLL is still a proper score.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.abs(figures.gaps.sum(0)).sum(1) / figures.soft_union.sum(0)
        nll = figures.loss.sum() / figures.foreground.sum()
    return {
        "dice": class_mean(figures.dice),
        "iou": class_mean(figures.iou),
        "nll": float(nll),
        "ece": float(defined_mean(errors[figures.true_area.any(0)], 0)),
        "aurc": aurc(figures.uncertainty, figures.image_dice),
        "ged": float(figures.ged.mean()),
    }
