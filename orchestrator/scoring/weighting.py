"""Tell whether a model was trained with its classes weighted equally.

The default threshold divides each probability by its class's share of the training images. A model
that was trained with class weights, or on resampled images, has that built in already.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from uqsweep.orchestrator.scoring.metrics import PROBABILITY_FLOOR, of_class

_TEMPERATURES = np.geomspace(0.25, 8, 11)


def is_class_weighted(probabilities: np.ndarray, labels: np.ndarray, counts: Sequence[int]) -> bool:
    """Whether these validation images favour that over a model that learnt the training `counts`.

    Each account gets its best temperature, and is judged by the NLL with every class weighted
    equally. So the validation images may have another mix of classes than the training images.
    """
    logits = np.log(np.maximum(probabilities, PROBABILITY_FLOOR))
    weights = 1 / np.bincount(labels)[labels]

    def least_loss(prior: np.ndarray | float) -> float:
        scaled = (log_softmax(logits / t - prior, axis=1) for t in _TEMPERATURES)
        return min(-weights @ of_class(own, labels) for own in scaled)

    return bool(least_loss(0.0) < least_loss(np.log(np.maximum(counts, 1))))
