"""How a method declares its settings."""

from dataclasses import field
from typing import Annotated, NamedTuple, TypeVar

from pydantic import Field

Fraction = Annotated[float, Field(ge=0, lt=1)]
Number = TypeVar("Number", int, float)


class SearchRange(NamedTuple):
    low: float
    high: float
    log: bool


def searchable(
    default: Number,
    *,
    log: tuple[Number, Number] | None = None,
    linear: tuple[Number, Number] | None = None,
) -> Number:
    """A setting with the range that a search explores."""
    bounds = log or linear
    if bounds is None or not bounds[0] <= default <= bounds[1]:
        raise ValueError(f"searchable({default}) needs a log= or linear= range that holds it")
    return field(default=default, metadata={"search": SearchRange(*bounds, log is not None)})
