"""A sweep's settings: flags over the config file over the preset."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION, SEGMENTATION
from uqsweep.data.reading.features import holds_features
from uqsweep.data.reading.files import COLLECTION_SUFFIXES
from uqsweep.data.reading.listing import ReadOptions
from uqsweep.orchestrator.config.descriptions import DESCRIPTIONS
from uqsweep.orchestrator.config.own_inputs import (
    checkpoint_defaults,
    feature_settings,
    normalisation_text,
)
from uqsweep.orchestrator.config.presets import NO_SAVINGS, PRESETS

CLASS_TASKS = ("multiclass", "binary", "ood")
# Each further kind of label has one task, of its name.
TASKS = (*CLASS_TASKS, REGRESSION, MULTILABEL, SEGMENTATION)
IN_FOLD = " fold "  # joins a task to a fold's number in `tuned`, as in "binary fold 2"
NAMED_DATA = ("covid", "digits")
_MAX_CONFIG_BYTES = 5_000_000


def as_list(value: Any) -> Any:
    """Accept `a,b` and a lone value wherever a list is meant, and drop repeats."""
    if isinstance(value, str):
        value = [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return list(dict.fromkeys(value))
    return value


def as_text(value: Any) -> Any:
    """Accept a list wherever `a,b` is meant."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _as_texts(value: Any) -> Any:
    return [str(item) for item in value] if isinstance(value, list | tuple | range) else value


Names = Annotated[list[str], BeforeValidator(as_list)]
Threshold = Annotated[float, Field(gt=0, lt=1)]
# Method name to setting to value. A list of values is compared as variants.
MethodSettings = dict[str, dict[str, Any]]


class Settings(BaseModel):
    """All that a sweep is asked for. `RUN/config.yaml` holds it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    data: str = "covid"
    preset: str
    methods: Names = Field(min_length=1)
    archs: Names = Field(min_length=1)
    seeds: int = Field(ge=1, le=1000)
    thresholds: Annotated[list[Threshold], BeforeValidator(as_list)] = Field(
        [0.3, 0.5, 0.7, 0.9], min_length=1, max_length=100
    )
    tasks: Names = []
    binary: Names = []
    image_size: int = Field(ge=4, le=1024)
    frozen_blocks: int = Field(0, ge=0)
    interpolation: Literal["bicubic", "bilinear", "nearest", "lanczos", "opencv"] = "bicubic"
    resize: str = Field("", coerce_numbers_to_str=True)
    checkpoint: str = ""
    checkpoint_prefix: str = ""
    classes: Annotated[Names, BeforeValidator(_as_texts)] = []
    normalisation: Annotated[str, BeforeValidator(normalisation_text)] = ""
    new_images: bool = False
    plugins: list[str] = []
    store: str = ""
    external: list[str] = []
    shift: bool = False
    shift_seeds: int = Field(0, ge=0)
    keep_seeds: int = Field(0, ge=0)
    image_column: str = ""
    label_column: str = ""
    mask_column: Annotated[str, BeforeValidator(as_text)] = ""
    group_column: str = ""
    group_pattern: str = ""
    feature_columns: Names = []
    ignore_columns: Names = []
    split_from: str = ""
    folds: str = Field("", coerce_numbers_to_str=True)
    subgroups: Names = []
    skip_unreadable: bool = False
    search: int = Field(0, ge=0, le=1000)
    search_budget: float = Field(1.0, gt=0, le=1)
    share_search: bool = False
    precision: Literal["", "mixed", "float32"] = ""
    hang_seconds: float = Field(600, ge=1)
    # Methods' settings. Where two sections give one setting, the upper one wins.
    settings: MethodSettings = {}
    tuned: dict[str, dict[str, MethodSettings]] = {}  # by task and architecture
    arch_defaults: dict[str, MethodSettings] = {}
    defaults: MethodSettings = {}

    @property
    def resizing(self) -> str:
        """`interpolation` and `resize` as the decoder takes them. Empty for the defaults."""
        text = f"{self.interpolation} {self.resize}".strip()
        return "" if text == "bicubic" else text

    @property
    def kind(self) -> str:
        """The kind of label that the settings ask for, or nothing if the data is to show it."""
        asked = kind_asked([*self.tasks, *["binary"] * bool(self.binary)])
        return asked or SEGMENTATION * bool(self.mask_column)

    @property
    def read_options(self) -> ReadOptions:
        """How to read its data."""
        return ReadOptions(
            self.image_column,
            self.label_column,
            self.group_column,
            self.skip_unreadable,
            self.group_pattern,
            resizing=self.resizing,
            training_seen=bool(self.checkpoint) and not self.new_images,
            feature_columns=tuple(self.feature_columns),
            ignore_columns=tuple(self.ignore_columns),
            kind=self.kind,
            mask_column=self.mask_column,
        )


for _name, _field in Settings.model_fields.items():
    _field.description = DESCRIPTIONS[_name]


def kind_asked(tasks: Sequence[str]) -> str:
    """The kind of label that these tasks take, or nothing if there are none."""
    for task in tasks:
        if task not in TASKS:
            raise unknown("task", task, TASKS)
    kinds = {CLASSIFICATION if task in CLASS_TASKS else task: task for task in tasks}
    if len(kinds) > 1:
        raise InputError(
            f"The tasks {' and '.join(kinds.values())} read the labels in different ways. Ask for "
            "one of them, and give the other its own --out."
        )
    return next(iter(kinds), "")


def data_name(source: str) -> str:
    """A short name for a data source, for folders and test sets."""
    path = Path(source)
    # Released run folders and test sets are named with `.txt` left on.
    return path.stem if path.suffix.lower() in set(COLLECTION_SUFFIXES) - {".txt"} else path.name


def resolve_settings(
    flags: Mapping[str, Any],
    assignments: Sequence[str] = (),
    config_file: Path | None = None,
    default_preset: Callable[[], str] = lambda: "transfer",
) -> Settings:
    """Combine flags, `--set` assignments, a config file and the preset, strongest first."""
    config = _read_config(config_file) if config_file else {}
    flagged = _with_absolute_paths({**_parse_assignments(assignments), **flags}, Path())
    if "methods" not in config | flagged:
        raise InputError("Say which methods to run: --all, or --methods A,B.")
    preset = str(flagged.get("preset") or config.get("preset") or default_preset())
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    given = merge(config, flagged)
    merged = merge({**PRESETS[preset], "preset": preset, **checkpoint_defaults(given)}, given)
    if "pretrained" in merged:
        raise InputError(
            "The setting `pretrained` is gone. Remove it, and for pretrained weights name an "
            "architecture as in --archs resnet18@finetuned or --archs resnet18@frozen."
        )
    try:
        settings = Settings(**merged)
    except ValidationError as error:
        raise _explained(error) from None
    if holds_features(settings.data, settings.read_options):
        return settings.model_copy(update=feature_settings(settings.model_dump(), given))
    return settings


def from_format_1(config: Mapping[str, Any]) -> dict[str, Any]:
    """A `config.yaml` of format 1, which is known by its key `pretrained`, in today's terms."""
    current = {key: value for key, value in config.items() if key != "pretrained"}
    if "pretrained" in config and "defaults" in config:  # architectures had none of their own
        current["arch_defaults"] = {arch: {} for arch in config.get("archs", [])}
    return current


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with the values of `override`, merging nested dicts key by key."""
    merged = dict(base)
    for key, value in override.items():
        both_nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_nested else value
    return merged


def _parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (piece.strip() for piece in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set needs KEY=VALUE, as in sgd.epochs=20, but got '{assignment}'.")
        method, dot, setting = key.partition(".")
        if dot:
            values = as_list(value.strip("[]")) if "," in value else value
            parsed = merge(parsed, {"settings": {method: {setting: values}}})
        else:
            parsed[key] = value
    return parsed


class _ConfigLoader(yaml.BaseLoader):
    """Reads every value as text, so that a class `01` or `no` stays itself; pydantic converts."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"'{repeated[0]}' is given twice")
        return super().construct_mapping(node, deep)


def _read_config(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > _MAX_CONFIG_BYTES:
            raise InputError(f"{file} is over 5 MB, the limit for a config file.")
        with file.open("rb") as stream:
            config = yaml.load(stream, _ConfigLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the config file {file}: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{file} must hold `key: value` lines, such as `seeds: 3`.")
    given = {key: value for key, value in config.items() if value not in ("", "null", "~")}
    if given.get("pretrained") == "false":
        given = from_format_1(given)
    if {"defaults", "tuned"} <= set(given):  # a run's own
        given = given if "hang_seconds" in config else _from_format_2(given)
        given = given if "precision" in config else _from_format_3(given)
    return _with_absolute_paths(given, file.parent)


def _from_format_2(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's `config.yaml` from before format 3, whose classical methods had no smoothing."""
    unsmoothed = {"knn", "dt", "rf", "nb"} & set(map(str, config.get("methods", [])))
    return merge({"defaults": {name: {"pseudo_count": 0.0} for name in unsmoothed}}, config)


def _from_format_3(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's `config.yaml` from before format 4, which had no settings that save work."""
    before = {name: {"batch_norm_images": 2048} for name in ("swag", "bbb", "livi")}
    before["gb"] = {"bins": 256}
    used = {name: values for name, values in before.items() if name in config["defaults"]}
    return merge({**NO_SAVINGS, "precision": "float32", "defaults": used}, config)


def _with_absolute_paths(values: dict[str, Any], base: Path) -> dict[str, Any]:
    def absolute(path: Any) -> Any:
        return str((base / Path(path).expanduser()).resolve()) if isinstance(path, str) else path

    values = dict(values)
    if values.get("data", "covid") not in NAMED_DATA:
        values["data"] = absolute(values["data"])
    if values.get("store") and "://" not in values["store"]:
        values["store"] = absolute(values["store"])
    for key in ("split_from", "checkpoint"):
        if values.get(key):
            values[key] = absolute(values[key])
    for key in ("plugins", "external"):
        if paths := values.get(key):
            values[key] = [
                absolute(path) for path in (paths if isinstance(paths, list) else [paths])
            ]
    return values


def _explained(error: ValidationError) -> InputError:
    first = error.errors()[0]
    key = ".".join(str(step) for step in first["loc"] if isinstance(step, str))
    if first["type"] == "extra_forbidden":
        hint = " A method's setting is METHOD.KEY, or goes under `settings:` in a config file."
        return InputError(f"{unknown('setting', key, Settings.model_fields)}{hint}")
    return InputError(f"Bad value {key}={first['input']}. {first['msg']}.")
