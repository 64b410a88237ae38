"""Add a command to a run folder: new work accumulates, and altering a result is refused."""

from collections.abc import Mapping
from typing import Any

from uqsweep.data.dataset import Dataset
from uqsweep.data.errors import InputError, listed
from uqsweep.data.kinds import CLASSIFICATION
from uqsweep.methods.core.registry import method_classes
from uqsweep.methods.core.settings import earlier_values
from uqsweep.orchestrator.config.own_inputs import CHECKPOINT_SETTINGS
from uqsweep.orchestrator.config.presets import FORMER_STUDY, NO_SAVINGS, PRESETS
from uqsweep.orchestrator.config.settings import MethodSettings, Settings, merge
from uqsweep.orchestrator.planning.arch_defaults import own_defaults
from uqsweep.orchestrator.planning.backbones import Pretrained
from uqsweep.orchestrator.planning.method_settings import IMPLIED, ON, SEARCHED
from uqsweep.orchestrator.planning.plan import Planner, Trial
from uqsweep.orchestrator.planning.tasks import kind_of
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import RunIndex, TrialResult
from uqsweep.orchestrator.sweep.data_identity import DATA, described_data

_RESIZING, _USUAL_RESIZING = "the resizing", "bicubic"
_WAY_OF_SEARCHING = ("search_budget", "share_search")
_EARLIER_PRECISION = "float32"  # of a run from before the setting


def continued(settings: Settings, earlier: Settings | None, run: RunFolder) -> Settings:
    """The settings, completed by the run folder's kind, store, subgroups and defaults."""
    began_with = (earlier.precision or _EARLIER_PRECISION) if earlier else "mixed"
    settings = settings.model_copy(update={"precision": settings.precision or began_with})
    if earlier is None:
        return settings
    if earlier.preset == settings.preset or run.index.finished:
        settings = _with_own_preset(settings, earlier)
    # A run with no results yet searches again, since the command may have changed. If it has
    # not, the search replays its points from the store.
    tuned = earlier.tuned if settings.search and run.index.finished else {}
    # A run that was told to read grades as numbers goes on reading them so.
    same_labels = all(
        getattr(settings, name) == getattr(earlier, name)
        for name in ("data", "label_column", "mask_column")
    )
    kept = [task for task in earlier.tasks if same_labels and kind_of(task) != CLASSIFICATION]
    update = {
        "tasks": settings.tasks or (kept if run.index.finished else []),
        "store": settings.store or earlier.store,
        "subgroups": settings.subgroups or earlier.subgroups,
        "tuned": merge(tuned, settings.tuned),
        "defaults": merge(_began_with(earlier, run.index), settings.defaults),
    }
    return settings.model_copy(update=update)


def _with_own_preset(settings: Settings, earlier: Settings) -> Settings:
    """The run's own values in place of its preset's, which a later release may have changed."""
    preset = PRESETS[settings.preset]
    update = {
        key: getattr(earlier, key)
        for key in NO_SAVINGS
        if key not in settings.model_fields_set or getattr(settings, key) == preset.get(key)
    }
    if (offered := preset.get("defaults")) is not None:
        given = {
            name: {k: v for k, v in values.items() if offered.get(name, {}).get(k) != v}
            for name, values in settings.defaults.items()
        }
        own = {name: earlier.defaults[name] for name in offered if name in earlier.defaults}
        fixed = {
            name: values
            for name, values in FORMER_STUDY.items()
            if values.items() <= earlier.settings.get(name, {}).items()
        }
        update["defaults"] = merge(own, {name: values for name, values in given.items() if values})
        update["settings"] = merge(fixed, settings.settings)
    return settings.model_copy(update=update)


def with_arch_defaults(
    settings: Settings,
    earlier: Settings | None,
    backbones: Mapping[str, Pretrained],
    dataset: Dataset,
) -> Settings:
    """The settings with each architecture's defaults spelt out.

    A run keeps those that it began with, so a release with better ones cannot alter its results.
    An empty entry in the settings asks for none.
    """
    resolved = dict(settings.arch_defaults)
    images = min(int((fold.table["split"] == "train").sum()) for fold in dataset.folds.values())
    width = len(dataset.features)
    for arch in settings.archs:
        if earlier and arch in earlier.archs:
            own = earlier.arch_defaults.get(arch, {})
        elif resolved.get(arch) == {}:
            own = {}
        else:
            own = own_defaults(arch, backbones, images, width, dataset.kind)
        resolved[arch] = merge(own, resolved.get(arch, {}))
    return settings.model_copy(update={"arch_defaults": resolved})


def _began_with(earlier: Settings, index: RunIndex) -> MethodSettings:
    """The built-in methods' defaults that the run's results have, whatever they are today."""
    kept = {
        name: earlier.defaults[name]
        for name, cls in method_classes().items()
        if name in earlier.defaults and index.finished and cls.__module__.startswith("uqsweep.")
    }
    return merge(kept, _added_since(index))


def _added_since(index: RunIndex) -> MethodSettings:
    """The settings that the run's methods have gained since, at the values that it implies."""
    added: MethodSettings = {}
    for name, cls in method_classes().items():
        for key, value in earlier_values(cls).items():
            if any(_predates(result, name, key) for result in index.finished):
                added.setdefault(name, {})[key] = value
    return added


def _predates(result: TrialResult, method: str, setting: str) -> bool:
    # A recipe lists all the settings of the methods it uses, but for those in the variant's name.
    key = f"{method}.{setting}"
    in_recipe = key in result.recipe or key + ON + result.id.arch in result.recipe
    named = in_recipe or f"{setting}=" in result.id.variant
    return f"the version of {method}" in result.recipe and not named


def shared_facts(planner: Planner, trials: list[Trial]) -> dict[str, Any]:
    """What all results in one run folder must agree on, apart from the methods' settings."""
    settings = planner.settings
    facts = {
        DATA: described_data(planner.dataset),
        "folds": settings.folds or "none",
        **({} if planner.dataset.features else {"image_size": settings.image_size}),
        _RESIZING: settings.resizing or _USUAL_RESIZING,
        "search": settings.search,
        **{key: getattr(settings, key) for key in _WAY_OF_SEARCHING if settings.search},
        "precision": settings.precision,
        **{name: described_data(dataset) for name, dataset in planner.inputs.externals.items()},
    }
    for trial in trials:
        problem = trial.fit.problem
        if trial.task.pair:
            facts["the binary pair"] = ",".join(trial.task.pair)
        weights = problem.backbone.weights if problem.backbone else ""
        facts[f"the source or weights of {problem.arch}"] = weights + problem.arch_version or "none"
        if problem.pretrained:
            facts[f"frozen_blocks of {problem.arch}"] = settings.frozen_blocks
    return facts


def admit(index: RunIndex, facts: dict[str, Any], trials: list[Trial], decoder: int) -> None:
    """Update the index for these trials, unless they contradict results that it holds."""
    finished = index.finished
    usual: dict[str, Any] = {_RESIZING: _USUAL_RESIZING, "precision": _EARLIER_PRECISION}
    usual |= {key: NO_SAVINGS[key] for key in _WAY_OF_SEARCHING}
    held = usual | index.shared if finished else {}
    for name, values in _added_since(index).items():
        held |= {f"{name}.{key}": value for key, value in values.items()}
    for result in finished:
        held |= result.recipe
    fitted = {result.id: result.fit for result in finished}
    asked = dict(facts)
    for trial in trials:
        asked |= trial.recipe
    differences = [
        f"{key} was {held[key]}, and is now {value}"
        for key, value in asked.items()
        if held.get(key, value) != value
    ] or [
        f"{trial.id} was fitted with other settings"
        for trial in trials
        if fitted.get(trial.id, trial.fit.key) != trial.fit.key
    ]
    if differences:
        raise InputError(
            "This run folder holds results that the command would alter:"
            + listed(differences, 10)
            + "\nPass a new --out, or repeat the run's own settings with --config RUN/config.yaml."
        )
    index.decoder = decoder  # the data's hash shows that it gives the same pixels
    index.shared = index.shared | facts if finished else facts
    # A failure under settings that have since changed says nothing about this run.
    index.trials = {
        slug: result
        for slug, result in index.trials.items()
        if finished and all(asked.get(key, value) == value for key, value in result.recipe.items())
    }


def accumulated(earlier: Settings | None, planner: Planner, trials: list[Trial]) -> Settings:
    """Settings that repeat both the earlier commands and this one, with no default left out."""
    now = planner.settings
    defaults: MethodSettings = merge({}, now.defaults)
    used: MethodSettings = {}
    for key, value in {k: v for trial in trials for k, v in trial.recipe.items()}.items():
        method, dot, setting = key.partition(".")
        if dot:
            used[method] = now.settings.get(method, {})
            if value not in (SEARCHED, IMPLIED) and ON not in key and setting not in used[method]:
                defaults[method] = {**defaults.get(method, {}), setting: value}
    pair = next((trial.task.pair for trial in trials if trial.task.pair), ())
    update: dict[str, Any] = {
        "tasks": list(dict.fromkeys(trial.task.name for trial in trials)),
        "binary": list(pair),
        "defaults": defaults,
    }
    now = now.model_copy(update=update)
    if earlier is None:
        return now
    for axis in ("methods", "archs", "tasks", "thresholds", "plugins", "external"):
        update[axis] = list(dict.fromkeys([*getattr(earlier, axis), *getattr(now, axis)]))
    update["seeds"] = max(earlier.seeds, now.seeds)
    update["binary"] = now.binary or earlier.binary
    update["shift"] = now.shift or earlier.shift
    update["frozen_blocks"] = now.frozen_blocks or earlier.frozen_blocks
    if not now.checkpoint:
        update |= {name: getattr(earlier, name) for name in CHECKPOINT_SETTINGS}
    update["arch_defaults"] = earlier.arch_defaults | now.arch_defaults
    update["tuned"] = merge(earlier.tuned, now.tuned)
    update["defaults"] = merge(earlier.defaults, defaults)
    update["settings"] = merge(merge(now.settings, earlier.settings), used)
    for name, values in earlier.settings.items():
        for key, before in values.items():
            if isinstance(before, list) and isinstance(
                after := update["settings"][name][key], list
            ):
                update["settings"][name][key] = list(dict.fromkeys([*before, *after]))
    return now.model_copy(update=update)
