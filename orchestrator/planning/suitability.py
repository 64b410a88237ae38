"""Keep a sweep to the methods that support its kind of label."""

from collections.abc import Iterable

from uqsweep.data.errors import InputError
from uqsweep.methods.core.registry import FOR_ONE_KIND, method_class, supports
from uqsweep.orchestrator.config.settings import Settings


def with_suited_methods(settings: Settings, asked: list[str], kind: str) -> Settings:
    """Validated settings without the methods that do not support this kind of label.

    `asked` is the methods as the user wrote them. One that is named there is refused.
    """
    require_support([name for name in settings.methods if name in asked], kind)
    further = FOR_ONE_KIND.get(kind, ()) if "all" in asked else ()
    methods = [
        name for name in dict.fromkeys([*settings.methods, *further]) if supports(name, kind)
    ]
    given = {name: values for name, values in settings.settings.items() if supports(name, kind)}
    return settings.model_copy(update={"methods": methods, "settings": given})


def require_support(names: Iterable[str], kind: str, needed_by: str = "") -> None:
    """Refuse these methods unless all support this kind of label."""
    if not (lacking := [name for name in names if not supports(name, kind)]):
        return
    causes = "; ".join(
        f"{name} is for {' and '.join(method_class(name).targets)}" for name in lacking
    )
    chain = f", and {needed_by} builds on it" if needed_by else ""
    raise InputError(
        f"The task is {kind}, but {causes}{chain}. Leave out {needed_by or ', '.join(lacking)}, "
        f"or pass --all for the methods that support {kind}."
    )
