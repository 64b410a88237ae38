"""Methods by name, and their validated settings."""

import dataclasses
import importlib
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache
from inspect import isabstract
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.kinds import REGRESSION, SEGMENTATION
from uqsweep.methods.core.method import Method
from uqsweep.methods.core.settings import SearchRange, earlier_values

STUDY_METHODS = (
    *("sgd", "mcd", "de", "swag", "mswag", "sgld", "psgld", "sghmc", "bbb", "livi"),
    *("kfl", "dl", "ll", "sl"),
    *("gb", "rf", "gp", "svm", "knn", "lr", "dt", "nb"),
)
CONTROLS = ("sgd_long", "swa", "snapshots")
ALL_METHODS = (*STUDY_METHODS, *CONTROLS)  # `--all` runs those that support the kind of label
# `--all` adds these for one kind. The study's four Laplace methods cannot outline.
FOR_ONE_KIND = {REGRESSION: ("quantile",), SEGMENTATION: ("ssn", "lll", "tta")}

_BUILT_IN_PACKAGES = ("uqsweep.methods.neural", "uqsweep.methods.classical")
_METHODS: dict[str, type[Method]] = {}


def register[MethodClass: type[Method]](name: str) -> Callable[[MethodClass], MethodClass]:
    """A class decorator that makes a method available under a name."""

    def add(cls: MethodClass) -> MethodClass:
        if not cls.__module__.startswith(_BUILT_IN_PACKAGES):
            _import_built_in()  # so that a clash is reported against the plugin
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name == "everything":
            raise InputError(f"Name the method '{name}' with lower-case letters, digits and _.")
        if name in _METHODS and _METHODS[name].__module__ in sys.modules:  # else it is reloaded
            taken = _METHODS[name].__qualname__
            raise InputError(f"The method name '{name}' is taken by {taken}. Choose another.")
        is_dataclass = "__dataclass_fields__" in vars(cls)
        if not (issubclass(cls, Method) and is_dataclass) or isabstract(cls):
            raise InputError(
                f"The method '{name}' must be a dataclass that subclasses Method and defines "
                "fit and draws."
            )
        cls()  # fails unless every setting has a default
        cls.name = name
        _METHODS[name] = cls
        return cls

    return add


def method_classes() -> Mapping[str, type[Method]]:
    """All registered methods, by name."""
    _import_built_in()
    return _METHODS


def method_class(name: str) -> type[Method]:
    """The method of this name. An unknown name is refused with the nearest known one."""
    if name not in method_classes():
        raise unknown("method", name, _METHODS)
    return _METHODS[name]


def supports(name: str, kind: str) -> bool:
    """Whether a method can be fitted to this kind of label. A helper serves every kind."""
    return (cls := method_class(name)).helper or kind in cls.targets


def create(name: str, settings: Mapping[str, Any]) -> Method:
    """The method with these settings in place of its defaults."""
    cls = method_class(name)
    valid = default_settings(cls)
    checked = {}
    for key, value in {**valid, **settings}.items():
        if key not in valid:
            raise unknown("setting", f"{name}.{key}", [f"{name}.{other}" for other in valid])
        try:
            checked[key] = _validator(cls, key).validate_python(value)
        except ValidationError as error:
            raise InputError(
                f"Bad value {name}.{key}={value}. {error.errors()[0]['msg']}."
            ) from None
    try:
        return cls(**checked)
    except ValueError as error:
        raise InputError(f"Bad settings for {name}: {error}.") from None


def restored(name: str, stored: Mapping[str, Any]) -> Method:
    """The method of a stored fit. A setting that it predates takes its earlier value."""
    return create(name, {**earlier_values(method_class(name)), **stored})


def default_settings(cls: type[Method]) -> dict[str, Any]:
    """Each setting's default."""
    return settings_of(cls())


def summary_of(cls: type[Method], kind: str = "") -> str:
    """What tables show: its `summaries` for this kind of label, or its docstring's first line."""
    own = vars(cls).get("summaries", {}).get(kind)
    return own or (cls.__doc__ or "").strip().partition("\n")[0]


def search_ranges(cls: Any) -> dict[str, SearchRange]:
    """The range of each searchable setting."""
    return {f.name: f.metadata["search"] for f in dataclasses.fields(cls) if "search" in f.metadata}


def settings_of(method: Any) -> dict[str, Any]:
    """A method's settings, by name."""
    return {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}


@cache
def _validator(cls: type[Method], key: str) -> TypeAdapter[Any]:
    hint = get_type_hints(cls, include_extras=True)[key]
    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False))


@cache
def _import_built_in() -> None:
    for name in _BUILT_IN_PACKAGES:
        for module in pkgutil.iter_modules(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
