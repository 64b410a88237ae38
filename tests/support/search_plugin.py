"""Methods whose best setting is known, and far from their default."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch

from uqsweep.methods import Draw, Method, register, searchable


@dataclass(frozen=True)
class Bowl(Method):
    best: ClassVar[float]
    knob: float = searchable(1.0, log=(1e-4, 1e4))
    epochs: int = 6

    def fit(self, context):
        miss = abs(math.log10(self.knob / self.best))
        for _ in context.epochs(self.epochs):
            context.report(validation_nll=miss)
        return {"miss": miss}

    def earliest_stop(self):
        return 3

    def draws(self, state, seed):
        logits = torch.tensor([state["miss"], 0.0, 0.0])
        yield Draw(lambda images: logits.expand(len(images), 3).log_softmax(-1))


@register("high")
@dataclass(frozen=True)
class High(Bowl):
    best = 1e3


@register("low")
@dataclass(frozen=True)
class Low(Bowl):
    best = 1e-3
