"""Fixed views of an image, for a method that averages over several."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from uqsweep.methods.networks.images import FeatureRows, Images


@dataclass(frozen=True)
class View:
    """A mirroring and then a translation that repeats the edge. The default changes nothing."""

    # Shares of the side. Any but zero moves the image by at least one pixel.
    down: float = 0.0
    right: float = 0.0
    mirrored: tuple[int, ...] = ()  # axes of a batch: 2 is vertical and 3 horizontal

    def __call__(self, images: Tensor) -> Tensor:
        """This view of a batch × channels × size × size."""
        if self.mirrored:
            images = images.flip(self.mirrored)
        for axis, share in ((2, self.down), (3, self.right)):
            if share:
                side = images.shape[axis]
                pixels = max(1, round(side * abs(share))) * (1 if share > 0 else -1)
                source = (torch.arange(side, device=images.device) - pixels).clamp(0, side - 1)
                images = images.index_select(axis, source)
        return images

    def undone(self, maps: Tensor) -> Tensor:
        """Maps of this view, put back in the image's own place."""
        return View(mirrored=self.mirrored)(View(-self.down, -self.right)(maps))


class EncodedViews(FeatureRows):
    """An encoder's features of several views of the same images: batch × channels × views × 1."""

    def __init__(self, views: Sequence[Images]) -> None:
        self._views = views

    def __len__(self) -> int:
        return len(self._views[0])

    def batches(self) -> Iterator[tuple[Tensor, None]]:
        """Features in order, with None where `Images.batches` gives labels."""
        for alike in zip(*(view.batches() for view in self._views), strict=True):
            yield torch.cat([features for features, _ in alike], 2), None
