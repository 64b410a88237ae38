"""All that a method needs to know about a kind of label."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from uqsweep.methods.networks.views import View

Loss = Callable[[Tensor, Tensor], Tensor]  # outputs and labels, to a mean over the batch


class Factors(NamedTuple):
    """Sums over some images. The output layer's GGN is about (hessian / weight) ⊗ gram."""

    hessian: Tensor  # outputs × outputs
    gram: Tensor  # features × features
    weight: Tensor | float


class Link(nn.Module):
    """What follows a network's output layer. It has no weights, and by default does nothing."""

    def forward(self, outputs: Tensor) -> Tensor:
        """The outputs that the target's likelihood takes."""
        return outputs

    def reset(self) -> None:
        """Forget what `fit` found."""

    def fit(self, outputs: Iterable[Tensor], labels: Tensor) -> None:
        """Set any buffers from a trained network's outputs, in batches, on held-out images."""


@dataclass(frozen=True)
class Target(ABC):
    """The head, likelihood, curvature and model average of one kind of label.

    A network gives `outputs`, and a draw gives them `finish`ed. The model average is the `summary`
    of the weighted mean of the draws' `moments`. Those three steps trace to ONNX.
    """

    kind: ClassVar[str]
    # Gradient descent shortens any gradient of the mean NLL that is longer than this.
    gradient_limit: ClassVar[float | None] = None
    learns_noise: ClassVar[bool] = False  # if so, it has a `stiffness` and a `widening`
    per_pixel: ClassVar[bool] = False  # whether features, outputs and a batch's labels are maps
    classes: int = 0  # the number of classes, of labels, or 1 for a number
    label_scale: tuple[float, float] = (0.0, 1.0)  # a numeric label's training mean and sd

    @property
    def outputs(self) -> int:
        """The width of the network's output layer."""
        return self.classes

    def link(self) -> Link:
        """A new module to follow the output layer."""
        return Link()

    def start(self, head: nn.Module, training_labels: Tensor) -> None:  # noqa: B027
        """Adjust a new network's output layer to the labels."""

    def augmented(
        self, change: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A batch after a random `change` that moves its pixels."""
        return change(images), labels

    def unviewed(self, view: View, finished: Tensor) -> Tensor:
        """What a draw that saw this view of the images says of the images themselves."""
        return finished

    @abstractmethod
    def nll(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The negative log-likelihood of an image's label, in nats, as a mean over the batch."""

    @abstractmethod
    def likelihoods(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Images × the independent parts of a label: the probability or density of each."""

    def balanced_nll(self, training_labels: Tensor) -> Loss | None:
        """`nll` with rare classes weighted up, or None for labels that have no classes."""
        return None

    @abstractmethod
    def curve_metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """What a learning curve shows beside the NLL."""

    @abstractmethod
    def hessian_roots(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Vectors r, rank × images × outputs, whose Σ r rᵀ is each image's curvature.

        That is the NLL's Hessian in the outputs that `linearised_part` keeps.
        """

    def mean_hessian(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The mean over the images of that curvature, outputs × outputs."""
        roots = self.hessian_roots(outputs, labels)
        return torch.einsum("rni,rnj->ij", roots, roots) / len(outputs)

    def last_layer_factors(self, outputs: Tensor, features: Tensor, labels: Tensor) -> Factors:
        """A batch's part in the Kronecker factors of the output layer, which takes `features`."""
        count = len(outputs)
        return Factors(count * self.mean_hessian(outputs, labels), features.T @ features, count)

    def stiffness(self, outputs: Iterable[Tensor]) -> float:
        """How many times more curved the NLL is at these outputs than a cross-entropy can be.

        Step sizes were chosen for classes, so methods divide them by this.
        """
        return 1.0

    def has_blown_up(self, outputs: Tensor) -> bool:
        """Whether a training batch's outputs show a divergence that the NLL would hide."""
        return False

    def linearised_part(self, change: Tensor) -> Tensor:
        """A change to the outputs, with zeros for any that a Laplace posterior holds fixed."""
        return change

    @abstractmethod
    def finish(self, outputs: Tensor) -> Tensor:
        """The network's outputs in the form that a `Draw` returns."""

    @abstractmethod
    def check(self, finished: Tensor) -> None:
        """Raise ValueError if a draw's rows are not in the form that `finish` gives."""

    @abstractmethod
    def moments(self, finished: Tensor) -> Tensor:
        """What is averaged over the draws: one float64 row for each image."""

    @abstractmethod
    def summary(self, mean: Tensor) -> dict[str, Tensor]:
        """The prediction's arrays, from the weighted mean of the draws' `moments`."""

    def widening(self, summary: Mapping[str, np.ndarray], labels: np.ndarray) -> float:
        """The factor on the noise, at least 1, that makes the spread as large as the errors."""
        return 1.0

    def widened(self, finished: Tensor, factor: float) -> Tensor:
        """A draw's rows, with their noise multiplied by `factor`."""
        return finished

    def monitored(self, moments: Tensor, mean: Tensor) -> Tensor:
        """One number for each image, on which a sampler's mixing is judged.

        `moments` is chains × draws × images × columns, and `mean` is their mean over all draws.
        """
        return moments[..., 0]
