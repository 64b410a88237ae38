"""The decision rule: from probabilities to a predicted class, a conformal set and a referral.

The report, the model card and `predict` all decide through this module, so they agree.
`calibration` fits the cutoffs and thresholds that are applied here.
"""

from collections.abc import Sequence

import numpy as np

BINARY_THRESHOLD = 0.5  # where both classes are equally probable
# Methods such as a decision tree give many images exactly a cutoff's probability, and rounding on
# another machine must not drop them all. The allowance is relative, since a cutoff can be tiny.
_ROUNDING = 1e-12


def default_threshold(task: str) -> float | None:
    """The threshold for `decide` when the user names none. Only the binary task has one."""
    return BINARY_THRESHOLD if task == "binary" else None


def decide(probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """Each image's predicted class number.

    With a threshold it is 1 where the second class's probability reaches it, and otherwise 0.
    With none it is the most probable class.
    """
    if threshold is None:
        return probabilities.argmax(1)
    return (probabilities[:, 1] >= threshold).astype(int)


def conformal_sets(probabilities: np.ndarray, cutoffs: Sequence[float] | np.ndarray) -> np.ndarray:
    """Images × classes: True where the probability reaches the class's cutoff."""
    return _reaches(probabilities, np.asarray(cutoffs))


def referred(probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """True for images whose confidence is below the threshold. With no threshold, for all."""
    return ~_reaches(probabilities.max(1), np.inf if threshold is None else threshold)


def _reaches(values: np.ndarray, cutoff: np.ndarray | float) -> np.ndarray:
    return values >= cutoff * (1 - _ROUNDING)
