"""How a method declares its settings, and which of them identify a result."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field

Fraction = Annotated[float, Field(ge=0, lt=1)]
_ALWAYS_THERE: Any = object()


class SearchRange(NamedTuple):
    """The values that a search may try; with `log`, evenly spread over their logarithm."""

    low: float
    high: float
    log: bool


def setting[Value](default: Value, description: str, *, earlier: Value = _ALWAYS_THERE) -> Value:
    """A setting with its meaning and unit, which `orchestrate methods` prints.

    A setting that is added after a release needs `earlier`: the value that gives the behaviour
    from before it existed. At that value it is left out of keys, so stored results stay valid.
    """
    added = {} if earlier is _ALWAYS_THERE else {"earlier": earlier}
    return dataclasses.field(default=default, metadata={"description": description, **added})


def searchable[Number: (int, float)](
    default: Number,
    description: str = "",
    *,
    log: tuple[Number, Number] | None = None,
    linear: tuple[Number, Number] | None = None,
) -> Number:
    """A setting with the range that a search explores."""
    bounds = log or linear
    if bounds is None or not bounds[0] <= default <= bounds[1]:
        raise ValueError(f"searchable({default}) needs a log= or linear= range that holds it")
    search = SearchRange(*bounds, log is not None)
    return dataclasses.field(
        default=default, metadata={"description": description, "search": search}
    )


def earlier_values(cls: Any) -> dict[str, Any]:
    """For each field that a dataclass gained after a release, the value that it had before."""
    fields = dataclasses.fields(cls)
    return {
        field.name: field.metadata["earlier"] for field in fields if "earlier" in field.metadata
    }


def identifying(cls: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values to hash: all but those of later fields that still give the earlier behaviour."""
    earlier = earlier_values(cls)
    return {k: v for k, v in values.items() if k not in earlier or v != earlier[k]}


def described(instance: Any) -> dict[str, Any]:
    """A dataclass, and any within it, as the values to hash; see `identifying`."""
    values = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return {
        name: described(value) if dataclasses.is_dataclass(value) else value
        for name, value in identifying(instance, values).items()
    }
