"""Each method's settings on each architecture, from all the places that may give them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from uqsweep.methods.core.controls import Control
from uqsweep.methods.core.method import Method
from uqsweep.methods.core.registry import create, default_settings, method_class, search_ranges
from uqsweep.methods.core.settings import SearchRange
from uqsweep.orchestrator.config.settings import Settings
from uqsweep.orchestrator.planning.jobs import FitJob
from uqsweep.orchestrator.planning.tasks import Task

# `method.setting` to the value that one variant gives it.
Overrides = Mapping[str, Any]
# These stand in a trial's recipe for a value that may differ between the trials of one run.
SEARCHED, IMPLIED = "searched", "implied by another setting"
# Joins a setting to an architecture that has its own default for it, in a recipe's keys.
ON = " on "
PRIOR = "prior_precision"  # at 0, the method tunes it as it fits


@dataclass(frozen=True)
class SettingSources:
    """Strongest first: a variant, `settings`, `tuned`, `arch_defaults`, `defaults`, the class.

    Just above the class, a control has the values of the methods that it matches.
    """

    settings: Settings

    def method(
        self, name: str, arch: str, overrides: Overrides, task: Task | None = None
    ) -> Method:
        """The method as one variant runs it. Without a task, searches' choices are left out."""
        chosen = {key: values[0] for key, values in self._fixed(name).items()}
        chosen |= {k.partition(".")[2]: v for k, v in overrides.items() if k.startswith(f"{name}.")}
        implied = self._implied(name, arch, {key: [value] for key, value in chosen.items()})
        tuned = self.tuned(task, arch, name) if task else {}
        return create(name, self._defaults(name, arch) | implied | tuned | chosen)

    def tuned(self, task: Task, arch: str, name: str) -> dict[str, Any]:
        """What a search chose for a method, less the settings that the user has fixed."""
        chosen = self.settings.tuned.get(task.tuning, {}).get(arch, {}).get(name, {})
        return {key: value for key, value in chosen.items() if key not in self._fixed(name)}

    def search_ranges(self, name: str, arch: str) -> dict[str, SearchRange]:
        """The settings that a search may change.

        A logarithmic range moves with its default, so that AdamW is not tried at SGD's step sizes.
        """
        cls, start, ranges = method_class(name), self.method(name, arch, {}), {}
        moved = self._of_arch(name, arch) | self._matched(name, arch)
        moved |= self._implied(name, arch, self._fixed(name))
        for key, (low, high, log) in search_ranges(cls).items():
            if isinstance(getattr(start, key), str):  # it is taken from another method
                continue
            if key in moved and log and (value := getattr(start, key)):
                factor = value / default_settings(cls)[key]
                low, high = (type(value)(bound * factor) or low for bound in (low, high))
            if key not in self._fixed(name):
                ranges[key] = SearchRange(low, high, log)
        return ranges

    def shares_prior(self, name: str, arch: str) -> bool:
        """Whether the prior that the method tunes on the first seed serves all seeds."""
        asked = self.settings.search and self.settings.share_search
        if not asked or PRIOR in self._fixed(name):
            return False
        return getattr(self.method(name, arch, {}), PRIOR, None) == 0

    def recipe(self, task: Task, fit: FitJob, overrides: Overrides) -> Iterator[tuple[str, Any]]:
        """The settings of one fit that all of a run's trials must agree on."""
        name, arch, fixed = fit.method, fit.problem.arch, self._fixed(fit.method)
        matched = _matches(name).keys() - self.settings.defaults.get(name, {}).keys()
        implied = self._implied(name, arch, fixed).keys() | matched
        varying = dict.fromkeys(implied - fixed.keys(), IMPLIED)
        searched = self.search_ranges(name, arch) if self.settings.search else {}
        varying |= dict.fromkeys([*self.tuned(task, arch, name), *searched], SEARCHED)
        if PRIOR in fit.settings and self.shares_prior(name, arch):
            varying[PRIOR] = SEARCHED
        yield f"the version of {name}", fit.version
        for key, value in fit.settings.items():
            if f"{name}.{key}" not in overrides:
                where = ON + arch if key in self._of_arch(name, arch) else ""
                yield f"{name}.{key}{where}", varying.get(key, value)

    def _fixed(self, name: str) -> dict[str, list[Any]]:
        given = self.settings.settings.get(name, {})
        return {key: value if isinstance(value, list) else [value] for key, value in given.items()}

    def _of_arch(self, name: str, arch: str) -> dict[str, Any]:
        return self.settings.arch_defaults.get(arch, {}).get(name, {})

    def _defaults(self, name: str, arch: str) -> dict[str, Any]:
        own = default_settings(method_class(name)) | self._matched(name, arch)
        return own | self.settings.defaults.get(name, {}) | self._of_arch(name, arch)

    def _matched(self, name: str, arch: str) -> dict[str, Any]:
        """A control's values from its rivals. Their variants and searches do not move it."""
        rivals = {}
        for rival in {rival for names in _matches(name).values() for rival in names}:
            given = self.settings.settings.get(rival, {})
            single = {key: value for key, value in given.items() if not isinstance(value, list)}
            rivals[rival] = create(rival, self._defaults(rival, arch) | single)
        return {
            key: max(getattr(rivals[rival], key) for rival in names)
            for key, names in _matches(name).items()
        }

    def _implied(self, name: str, arch: str, chosen: Mapping[str, list[Any]]) -> dict[str, Any]:
        """The defaults that follow from choices such as another optimizer."""
        implied: dict[str, Any] = {}
        for (key, value), others in method_class(name).implied_defaults.items():
            if value in chosen.get(key, []) and value != self._defaults(name, arch)[key]:
                implied |= others
        return implied


def _matches(name: str) -> Mapping[str, tuple[str, ...]]:
    cls = method_class(name)
    return cls.matches if issubclass(cls, Control) else {}
