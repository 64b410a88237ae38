"""Large float32 matrix products on a CPU.

torch sends them to MKL, which on AMD's processors runs at half the speed of oneDNN.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LEAST_WORK = 2**24  # multiplications; below it, oneDNN's set-up costs more than it saves


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, for tensors that need no gradient."""
    suits = input.is_cpu and input.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    if not suits or input.numel() * len(weight) < _LEAST_WORK:
        return functional.linear(input, weight, bias)
    return functional.linear(input.contiguous().to_mkldnn(), weight, bias).to_dense()


class FastLinears(TorchFunctionMode):
    """Inside it, every dense layer uses `linear`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (linear if func is functional.linear else func)(*args, **kwargs or {})
