"""A method that does no work, for timing the scheduler."""

from collections.abc import Iterator
from dataclasses import dataclass

from uqsweep.methods import Context, Draw, Method, Parts, State, register


@register("empty")
@dataclass(frozen=True)
class Empty(Method):
    """Fits nothing, so that its jobs cost only their scheduling."""

    def fit(self, context: Context) -> Parts:
        """Return no parts."""
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """Refuse: the benchmark runs only fits."""
        raise TypeError("empty predicts nothing")
