from collections.abc import Iterator
from dataclasses import dataclass

from uqsweep.methods import Context, Draw, Method, Parts, State, register


@register("empty")
@dataclass(frozen=True)
class Empty(Method):
    """Fits nothing, so that its jobs cost only their scheduling."""

    def fit(self, context: Context) -> Parts:
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        raise TypeError("empty predicts nothing")
