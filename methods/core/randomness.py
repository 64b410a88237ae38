"""Seeds and noise that are the same on every device."""

import torch
from torch import Tensor

from uqsweep.data.digest import digest


def derived_seed(*purpose: object) -> int:
    """A seed of its own for each purpose, such as `derived_seed(seed, "epoch", 3)`."""
    return int(digest(*purpose)[:15], 16)


def generator(*purpose: object) -> torch.Generator:
    """A CPU random number generator seeded with `derived_seed(*purpose)`."""
    return torch.Generator().manual_seed(derived_seed(*purpose))


def normal_like(like: Tensor, source: torch.Generator) -> Tensor:
    """Standard normal noise with the shape, type and device of `like`.

    It is drawn on the CPU, so that a model fitted on a GPU gives the same draws without one.
    """
    return torch.randn(like.shape, generator=source, dtype=like.dtype).to(like.device)
