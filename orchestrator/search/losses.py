"""A prediction's NLL on the scale of the learning curve, with which a search compares it."""

import math
from collections.abc import Mapping

import numpy as np

from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.orchestrator.scoring.metrics import log_losses
from uqsweep.orchestrator.scoring.outlines.figures import Figures

Arrays = Mapping[str, np.ndarray]


def mean_nll(arrays: Arrays, labels: np.ndarray, problem: ModelSpec) -> float:
    """Nats an image: of its class, its standardised number, its known labels or its mean pixel."""
    return float(_LOSSES[problem.target](arrays, labels, problem).sum() / len(labels))


def _of_classes(arrays: Arrays, labels: np.ndarray, problem: ModelSpec) -> np.ndarray:
    return log_losses(arrays["probabilities"], labels)


def _of_numbers(arrays: Arrays, labels: np.ndarray, problem: ModelSpec) -> np.ndarray:
    offset, scale = problem.label_scale
    variance = (arrays["aleatoric"] + arrays["epistemic"]) / scale**2
    errors = labels - (arrays["mean"] - offset) / scale
    return (errors**2 / variance + np.log(2 * math.pi * variance)) / 2


def _of_labels(arrays: Arrays, labels: np.ndarray, problem: ModelSpec) -> np.ndarray:
    known = ~np.isnan(labels)
    present = arrays["probabilities"][known]
    return log_losses(np.stack([1 - present, present], 1), labels[known].astype(np.int64))


def _of_masks(arrays: Arrays, labels: np.ndarray, problem: ModelSpec) -> np.ndarray:
    return Figures.of(arrays["figures"][:, 0]).loss


_LOSSES = {
    CLASSIFICATION: _of_classes,
    REGRESSION: _of_numbers,
    MULTILABEL: _of_labels,
    SEGMENTATION: _of_masks,
}
