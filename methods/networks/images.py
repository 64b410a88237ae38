"""Labelled images as tensors, read from the shared array a batch at a time."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqsweep.methods.networks.heartbeat import beat
from uqsweep.methods.networks.memory import memory_budget

_LUMA = (0.299, 0.587, 0.114)  # weights of red, green and blue in grey, from ITU-R BT.601
_MOST_HELD_FEATURES = 2**25  # bytes; a head's steps are short enough for a slow gather to show


class Masks(NamedTuple):
    """A uint8 array of images × readers × height × width, and the rows of it that are meant."""

    array: np.ndarray
    rows: np.ndarray


class Images:
    """Some rows of a uint8 array of images × size × size × channels.

    With `masks`, those are the labels that its batches have.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        rows: np.ndarray,
        labels: np.ndarray,
        channels: int,
        device: torch.device,
        groups: np.ndarray | None = None,
        masks: Masks | None = None,
    ) -> None:
        self.masks = masks
        self.labels = torch.tensor(labels, device=device)
        # Equal for images of one patient or copies of one picture.
        self.groups = np.arange(len(rows)) if groups is None else groups
        self._pixels, self._rows, self._channels, self._device = pixels, rows, channels, device
        self._luma = torch.tensor(_LUMA, device=device)
        self._resident: Tensor | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def subset(self, indices: np.ndarray) -> "Images":
        """The images at these positions, which may repeat. No pixels are copied."""
        labels, groups = self.labels.cpu().numpy()[indices], self.groups[indices]
        masks = self.masks and Masks(self.masks.array, self.masks.rows[indices])
        return type(self)(
            self._pixels, self._rows[indices], labels, self._channels, self._device, groups, masks
        )

    def to(self, device: torch.device) -> "Images":
        """The same images, giving their batches on another device."""
        labels = self.labels.cpu().numpy()
        return type(self)(
            self._pixels, self._rows, labels, self._channels, device, self.groups, self.masks
        )

    def sample(self, most: int, seed: int) -> "Images":
        """A random subset of at most this many images."""
        if len(self) <= most:
            return self
        return self.subset(np.random.default_rng(seed).choice(len(self), most, replace=False))

    def batches(self, size: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Images and labels in order. The default size keeps a batch within a budget of pixels."""
        if size is None:
            budget = 2**23 if self._device.type == "cuda" else 2**18
            # Cached maps are one row of features, and cost as much as the image that they hold.
            pixels = max(self._pixels.shape[1] ** 2, self._pixels.shape[-1] // 16)
            size = int(np.clip(budget // pixels, 8, 256))
        for indices in torch.arange(len(self), device=self._device).split(size):
            yield self.take(indices), self._labels_at(indices)

    def shuffled(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch, drawn from torch's global generator, in batches of nearly equal size."""
        order = torch.randperm(len(self)).to(self._device)
        for indices in order.tensor_split(self.steps(size)):
            yield self.take(indices), self._labels_at(indices)

    def steps(self, batch_size: int) -> int:
        """The number of batches that `shuffled` gives for this batch size."""
        # BatchNorm cannot train on a batch of one.
        return max(1, min(-(-len(self) // batch_size), len(self) // 2))

    def take(self, indices: Tensor) -> Tensor:
        """Float images in [0, 1], batch × channels × size × size, with channels last in memory."""
        beat()
        if self._resident is None and self._is_worth_holding:
            self._resident = torch.from_numpy(self._pixels[self._rows]).to(self._device)
        if self._resident is not None:
            pixels = self._resident.index_select(0, indices.to(self._device))
        else:
            rows = self._rows[indices.cpu().numpy()]
            pixels = torch.from_numpy(self._pixels[rows]).to(self._device)
        return self._as_input(pixels)

    def _labels_at(self, indices: Tensor) -> Tensor:
        if self.masks is None:
            return self.labels.index_select(0, indices)
        rows = self.masks.rows[indices.cpu().numpy()]
        return torch.from_numpy(self.masks.array[rows]).to(self._device)

    def _as_input(self, pixels: Tensor) -> Tensor:
        if pixels.is_floating_point():  # the data is features
            return pixels.permute(0, 3, 1, 2)
        images = pixels.float()
        if images.shape[-1] > self._channels:
            images = (images * self._luma).sum(-1, keepdim=True).round()
        return (images / 255).permute(0, 3, 1, 2).expand(-1, self._channels, -1, -1)

    @cached_property
    def _is_worth_holding(self) -> bool:
        """Whether to copy all the images to the device at once."""
        size = len(self) * math.prod(self._pixels.shape[1:]) * self._pixels.dtype.itemsize
        on_cpu = _MOST_HELD_FEATURES if self._pixels.shape[1] == 1 else 0
        return size < memory_budget(self._device, on_cpu, 1 / 8)


class EncodedImages(Images):
    """A frozen encoder's features, as images of one pixel with a channel for each feature.

    In that form they suit every method as it is. Their array is float32.
    """

    def _as_input(self, pixels: Tensor) -> Tensor:
        return pixels.permute(0, 3, 1, 2)


class FeatureRows:
    """Stands in for `Images` where a method reads their features."""

    def __init__(self, values: Tensor) -> None:
        self._batches = values.split(2048)

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def batches(self) -> Iterator[tuple[Tensor, None]]:
        """Features in order, with None where `Images.batches` gives labels."""
        return ((batch, None) for batch in self._batches)


Inputs = Images | FeatureRows
