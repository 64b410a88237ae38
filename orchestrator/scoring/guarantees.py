"""Cutoffs that carry a statistical guarantee, fixed on calibration images.

Every guarantee assumes that patients are independent, that new ones come from the same source, and
that the calibration images were not used to fit or choose the model. `groups` gives each image's
patient. One patient's images may be alike to any degree, so they count as one case. Each guarantee
must hold twice: with every image weighted equally, and with every patient.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import betainc

from uqsweep.orchestrator.scoring.metrics import of_class

_MOST_SENSITIVITY_LEVELS = 500  # bounds the work on a large calibration set


def conformal_cutoffs(
    probabilities: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    coverage: float,
    per_class: bool = True,
) -> np.ndarray:
    """Each class's cutoff for `decisions.conformal_sets`, by hierarchical conformal prediction.

    Guarantee (Lee, Barber and Willett 2023): the set of a new patient's image holds its true class
    with probability at least `coverage`, within each class if `per_class` and otherwise over all
    images. That probability is an average over calibration sets; one given set can fall short.

    With too few patients the cutoff is 0, which keeps the guarantee by putting the class in every
    set.
    """
    own, classes = of_class(probabilities, labels), probabilities.shape[1]
    if not per_class:
        return np.full(classes, _cutoff(own, groups, coverage))
    members = (labels == label for label in range(classes))
    return np.array([_cutoff(own[m], groups[m], coverage) for m in members])


def least_for_coverage(coverage: float) -> int:
    """The fewest calibration patients with which a conformal cutoff can be above 0."""
    return math.ceil(1 / (1 - coverage) - 1 - 1e-9)


def rate_p_value(failed: np.ndarray, groups: np.ndarray, rate: float) -> float:
    """The p-value of "the true share of failures is above `rate`", given which images failed.

    With one image a patient it is the exact binomial test. With more it uses Kish's effective
    number of patients, as if each one's images all failed or passed together.
    """
    return float(rate_p_values(failed, groups, rate, np.ones((1, len(failed)), bool))[0])


def rate_p_values(
    failed: np.ndarray, groups: np.ndarray, rate: float, kept: np.ndarray
) -> np.ndarray:
    """`rate_p_value` among the images that each row of `kept` marks. With none it is 1."""
    patient = _numbered(groups)
    shape = len(kept), patient.max(initial=0) + 1
    cells = (np.arange(len(kept))[:, None] * shape[1] + patient).ravel()
    sizes, failures = (
        np.bincount(cells, marks.ravel(), math.prod(shape)).reshape(shape)
        for marks in (kept, kept * failed)
    )
    images = sizes.sum(1)
    per_image = images / np.maximum(np.square(sizes).sum(1), 1)  # of an effective patient
    # With images equal, and with patients equal.
    cases = np.array([images * per_image, np.count_nonzero(sizes, 1)])
    bad = np.array([failures.sum(1) * per_image, (failures / np.maximum(sizes, 1)).sum(1)])
    p_values = betainc(np.maximum(cases - bad, 1e-9), bad + 1, 1 - rate).max(0)
    return np.where(images > 0, p_values, 1.0)


def least_for_rate(rate: float, assurance: float) -> int:
    """The fewest patients that can show, with no failure, that a rate is within `rate`."""
    return math.ceil(math.log(1 - assurance) / math.log(1 - rate))


def learn_then_test(
    levels: np.ndarray,
    scores: np.ndarray,
    wrong: np.ndarray,
    groups: np.ndarray,
    rate: float,
    assurance: float,
) -> float | None:
    """Test the `levels` in order until one is not shown to be safe, and return the one before.

    A level is safe if at most `rate` of the images that score at least as much are wrong.
    Guarantee (Angelopoulos et al. 2021, fixed-sequence testing): with probability `assurance` over
    calibration sets, the result is safe or None. The levels must be chosen without these images.
    """
    safe = rate_p_values(wrong, groups, rate, scores >= levels[:, None]) <= 1 - assurance
    passed = levels[np.logical_and.accumulate(safe)]
    return float(passed[-1]) if len(passed) else None


def sensitivity_threshold(
    scores: np.ndarray, groups: np.ndarray, sensitivity: float, assurance: float
) -> float | None:
    """The highest of these positive images' scores that is shown to reach `sensitivity`.

    Guarantee: with probability `assurance` over calibration sets, at least that share of new
    positive images score as much. None if the patients are too few to show it for any score.
    """
    ordered = np.sort(scores)[: math.ceil((1 - sensitivity) * len(scores)) + 1]
    passed = None
    for level in ordered[:: len(ordered) // _MOST_SENSITIVITY_LEVELS + 1]:
        if rate_p_value(scores < level, groups, 1 - sensitivity) > 1 - assurance:
            break
        passed = float(level)
    return passed


def high_quantile(scores: np.ndarray, groups: np.ndarray, coverage: float) -> float | None:
    """The least score that `coverage` of them stay within, were a new patient's above it too.

    It has the guarantee of `conformal_cutoffs`. None if the patients are too few.
    """
    order, found = np.argsort(-scores), []
    for weights, patient_weight in _weightings(groups[order]):
        above = weights.cumsum() - weights + patient_weight
        allowed = np.flatnonzero(above <= (1 - coverage) * (weights.sum() + patient_weight) + 1e-9)
        if not len(allowed):
            return None
        found.append(float(scores[order[allowed[-1]]]))
    return max(found, default=None)


def controlled_level(losses: np.ndarray, groups: np.ndarray, risk: float) -> int | None:
    """Of images × levels of a loss that rises from 0 to at most 1, the highest safe level.

    Guarantee (conformal risk control; Angelopoulos et al. 2024): a new patient's image has an
    expected loss of at most `risk` at that level, on average over calibration sets. It holds
    because the level would be safe even if one more patient lost everything. None if no level is.
    """
    safe = np.full(losses.shape[1], bool(len(groups)))
    for weights, patient_weight in _weightings(groups):
        safe &= weights @ losses + patient_weight <= risk * (weights.sum() + patient_weight) + 1e-9
    return int(safe.sum()) - 1 if safe.any() else None


def _cutoff(probabilities: np.ndarray, groups: np.ndarray, coverage: float) -> float:
    return abs(high_quantile(-probabilities, groups, coverage) or 0.0)


def _weightings(groups: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Each image's weight and a typical patient's: with images equal, and with patients equal."""
    if len(groups):
        sizes = np.bincount(patient := _numbered(groups))
        yield np.ones(len(groups)), float(sizes @ sizes / len(groups))
        yield 1 / sizes[patient], 1.0


def _numbered(groups: np.ndarray) -> np.ndarray:
    """Each image's patient as a small number. A report passes such numbers, thousands of times."""
    if groups.dtype.kind == "i" and len(groups) and 0 <= groups.min() <= groups.max() < 10**4:
        return groups
    return np.unique(groups, return_inverse=True)[1]
