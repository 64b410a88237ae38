"""Check settings against the registries, before any image is read."""

from typing import Any

from uqsweep.data.errors import InputError, unknown
from uqsweep.methods.core.registry import STUDY_METHODS, create, method_class, method_classes
from uqsweep.methods.networks.architectures import PIXELS, architecture
from uqsweep.orchestrator.config.settings import MethodSettings, Settings


def validated(settings: Settings) -> Settings:
    """The settings with `all` and `everything` spelt out, and each value in its own type."""
    runnable = [name for name, cls in method_classes().items() if not cls.helper]
    shorthands = {"all": STUDY_METHODS, "everything": [*STUDY_METHODS, *runnable]}
    methods = list(dict.fromkeys(m for n in settings.methods for m in shorthands.get(n, [n])))
    for name in methods:
        if name not in runnable:
            raise unknown("method", name, runnable)
    networks = [arch for arch in settings.archs if arch != PIXELS]
    for arch in networks:
        if not architecture(arch).has_pretrained and settings.pretrained:
            raise InputError(f"{arch} has no pretrained weights. Choose others with --archs.")
    if not networks and (neural := [m for m in methods if not method_class(m).classical]):
        raise InputError(f"{neural[0]} needs a network. Add one to --archs, such as small.")
    for task, by_arch in settings.tuned.items():
        if task not in ("multiclass", "binary"):
            raise unknown("task under tuned", task, ["multiclass", "binary"])
        for arch in by_arch.keys() - {PIXELS}:
            architecture(arch)
    return settings.model_copy(
        update={
            "methods": methods,
            "thresholds": sorted(set(settings.thresholds)),
            "settings": _all_typed(settings.settings),
            "defaults": _all_typed(settings.defaults, single=True),
            "tuned": {
                task: {arch: _all_typed(chosen, single=True) for arch, chosen in by_arch.items()}
                for task, by_arch in settings.tuned.items()
            },
        }
    )


def _all_typed(settings: MethodSettings, single: bool = False) -> MethodSettings:
    for name, values in settings.items():
        if single:
            create(name, values)
    return {name: _typed(name, values) for name, values in settings.items()}


def _typed(name: str, values: dict[str, Any]) -> dict[str, Any]:
    for key, value in values.items():
        if value == []:
            raise InputError(f"{name}.{key} has no value. Give it one, or leave it out.")
    first = {key: value[0] if isinstance(value, list) else value for key, value in values.items()}
    create(name, first)

    def convert(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return list(dict.fromkeys(convert(key, item) for item in value))
        return getattr(create(name, first | {key: value}), key)

    return {key: convert(key, value) for key, value in values.items()}
