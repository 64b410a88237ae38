"""Methods that misbehave, loaded with --plugin."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from uqsweep.methods import Draw, Method, Parent, register


@register("faulty")
@dataclass(frozen=True)
class Faulty(Method):
    fault: str = "raise"
    # If set, the fault strikes only while this file is missing, and creates it.
    once: str = ""

    def fit(self, context):
        if self.once and Path(self.once).exists():
            return {}
        if self.once:
            Path(self.once).touch()
        if self.fault == "die":
            os._exit(1)
        raise {
            "raise": ValueError(f"cannot read {Path.cwd()}/CANARY file.png"),
            "disk": OSError(errno.ENOSPC, "No space left on device"),
            "cuda": RuntimeError("CUDA error: an illegal memory access was encountered"),
        }[self.fault]

    def draws(self, state, seed):
        yield Draw(lambda images: torch.zeros(len(images), state.problem.classes).log_softmax(-1))


@register("dependant")
@dataclass(frozen=True)
class Dependant(Method):
    def parents(self, arch):
        return [Parent("faulty")]

    def fit(self, context):
        return {}

    def draws(self, state, seed):
        return state.parents[0].draws(seed)
