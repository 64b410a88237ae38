"""Reduced precision. Arithmetic is float32 except where these functions are used."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch

_BFLOAT16_ON: ContextVar[str] = ContextVar("the type of device", default="")


@contextmanager
def tf32_convolutions(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 for convolutions inside the block.

    cuDNN uses TF32 by default. It keeps 10 bits of mantissa, so an image's result can depend on its
    batch. Training steps allow it; validation and prediction do not.
    """
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


@contextmanager
def bfloat16_bodies(device: torch.device, allowed: bool) -> Iterator[None]:
    """Inside the block, networks run their bodies in bfloat16, if the device has it.

    Weights, output layers and losses stay float32. It is for steps on minibatches, whose noise is
    far above its rounding. Predictions never use it, so they are the same on every machine.
    """
    token = _BFLOAT16_ON.set(device.type if allowed and has_bfloat16(device) else "")
    try:
        yield
    finally:
        _BFLOAT16_ON.reset(token)


def body_precision() -> AbstractContextManager[object]:
    """The block in which a network runs its body."""
    return torch.autocast(on, torch.bfloat16) if (on := _BFLOAT16_ON.get()) else nullcontext()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 in hardware. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _cpu_has_bfloat16()


@cache
def _cpu_has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
