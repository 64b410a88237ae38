"""A class for each pixel: a softmax over the background and the foreground classes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from uqsweep.methods.networks.targets.base import Factors, Loss, Target
from uqsweep.methods.networks.views import View

_LEAST_SHARE = 1e-4  # for a class that the training images lack


class Segmentation(Target):
    """A batch's labels are uint8 masks, images × readers × height × width, where 0 is background.

    `Images.labels` has the share of each image that each foreground class covers. A network gives
    images × size × size × classes, and a draw log-probabilities, images × classes × size × size.
    """

    kind = "segmentation"
    per_pixel = True

    @property
    def outputs(self) -> int:
        """The background, and then each class."""
        return self.classes + 1

    @torch.no_grad()
    def start(self, head: nn.Module, training_labels: Tensor) -> None:
        """Start at the classes' shares. From equal ones, a small lesion is unlearnt for epochs."""
        assert isinstance(head, nn.Linear)
        head.bias.copy_(_shares(training_labels).log())

    def nll(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The mean over pixels and readers, so that an image counts as one observation."""
        return -self._of_truth(outputs, labels).mean()

    def likelihoods(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The probability of the class that each reader gave each pixel."""
        return self._of_truth(outputs, labels).exp().flatten(1)

    def balanced_nll(self, training_labels: Tensor) -> Loss:
        """Gives the pixels of each class, and of the background, an equal share."""
        weights = 1 / (self.outputs * _shares(training_labels))

        def loss(outputs: Tensor, labels: Tensor) -> Tensor:
            masks = resized_masks(labels, outputs.shape[1])
            return -(weights[masks.long()] * self._of_truth(outputs, masks)).mean()

        return loss

    def curve_metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, float]:
        """The Dice of all foreground pixels together, against each reader."""
        said, masks = outputs.argmax(-1)[:, None], resized_masks(labels, outputs.shape[1])
        sizes = (masks > 0).sum() + (said > 0).sum() * masks.shape[1]
        return {"pooled_dice": (2 * ((said == masks) & (masks > 0)).sum() / sizes.clamp(1)).item()}

    def augmented(
        self, change: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each pixel's position moves with it, and the masks are then read at those positions."""
        count, _, side, _ = images.shape
        if side == 1:  # cached features
            return images, labels
        steps = torch.arange(side, device=images.device, dtype=images.dtype)
        places = torch.stack(torch.meshgrid(steps, steps, indexing="ij")).expand(count, -1, -1, -1)
        moved = change(torch.cat([images, places], 1))
        # A random point of each pixel, so that finer masks teach the share of it that they cover.
        within = torch.rand(count, 2, 1, 1, device=images.device)
        height, width = labels.shape[2:]
        rows, columns = (
            ((moved[:, axis] + within[:, axis]) * (length / side)).long().clamp(0, length - 1)
            for axis, length in ((-2, height), (-1, width))
        )
        source = (rows * width + columns).flatten(1)[:, None].expand(-1, labels.shape[1], -1)
        masks = labels.flatten(2).gather(2, source).unflatten(2, (side, side))
        return moved[:, :-2].contiguous(memory_format=torch.channels_last), masks

    def unviewed(self, view: View, finished: Tensor) -> Tensor:
        """The maps, moved back onto the image."""
        return view.undone(finished)

    def hessian_roots(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Refuse: an image has as many roots as it has pixels."""
        raise TypeError("segmentation has a curvature for the last layer only")

    def last_layer_factors(self, outputs: Tensor, features: Tensor, labels: Tensor) -> Factors:
        """Pixels are weighted by their curvature, or else the background would be all of it.

        For two classes that is the exact GGN.
        """
        p, rows = outputs.softmax(-1).flatten(0, 2), features.flatten(0, 2)
        traces = 1 - p.square().sum(1)
        gram = (rows.T * traces) @ rows / (outputs.shape[1] * outputs.shape[2])
        return Factors(p.sum(0).diag() - p.T @ p, gram, traces.sum())

    def finish(self, outputs: Tensor) -> Tensor:
        """The log-softmax. With the classes first in memory, it is several times faster."""
        return outputs.movedim(-1, -3).contiguous().log_softmax(-3)

    def check(self, finished: Tensor) -> None:
        """There must be a map for each class, and each pixel's probabilities must sum to 1."""
        if finished.ndim != 4 or finished.shape[1] != self.outputs:
            raise ValueError(f"a draw must give images × {self.outputs} classes × size × size")
        if (finished[0].exp().sum(0) - 1).abs().max() > 1e-3:
            raise ValueError("a draw's probabilities do not sum to 1; return log-probabilities")

    def moments(self, finished: Tensor) -> Tensor:
        """The probabilities and then their entropy. Maps are large, so these stay float32."""
        p = finished.exp()
        return torch.cat([p, -(p * finished.clamp(min=-100)).sum(1, keepdim=True)], 1)

    def summary(self, mean: Tensor) -> dict[str, Tensor]:
        """Maps of `probabilities`, and of `aleatoric`: the draws' mean entropy, in nats."""
        return {"probabilities": mean[:, :-1], "aleatoric": mean[:, -1]}

    def _of_truth(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.finish(outputs).gather(1, resized_masks(labels, outputs.shape[1]).long())


def resized_masks(masks: Tensor, size: int) -> Tensor:
    """Images × readers × size × size, by nearest neighbour."""
    if masks.shape[2:] == (size, size):
        return masks
    return interpolate(masks, size, mode="nearest-exact")  # `nearest` is off by half a pixel


def _shares(labels: Tensor) -> Tensor:
    foreground = labels.mean(0)
    return torch.cat([1 - foreground.sum(0, keepdim=True), foreground]).clamp(min=_LEAST_SHARE)
