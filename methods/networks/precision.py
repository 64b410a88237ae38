"""Where a GPU may round. Everything is full float32 unless it asks for less here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from uqsweep.methods.networks.network import Network


@contextmanager
def tf32_convolutions(allowed: bool) -> Iterator[None]:
    """cuDNN rounds convolutions to 10 bits by default, which makes results depend on the batch."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def in_mixed_precision(network: Network, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The network's pass with its body in bfloat16, on a GPU that has it. Weights stay float32.

    For plain descent only: rounding would add to the noise that a posterior is made of.
    """
    if not has_bfloat16(device):
        return network

    def forward(images: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            features = network.features(images)
        return network.head(features.float())

    return forward


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
