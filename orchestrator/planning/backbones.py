"""Fetch a sweep's pretrained backbones once, on the driver, so that workers need no internet."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
from pydantic import BaseModel

from uqsweep.data.cache import cached_path, cached_value
from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, unknown
from uqsweep.methods.core import parts
from uqsweep.methods.core.plugins import source_version
from uqsweep.methods.core.settings import described
from uqsweep.methods.networks import hub
from uqsweep.methods.networks.architectures import FEATURES, architecture
from uqsweep.methods.networks.backbones import Backbone, StateDict
from uqsweep.methods.networks.checkpoint_files import MAX_BYTES, read_checkpoint
from uqsweep.methods.networks.checkpoints import OUTPUT_BIAS, Checkpoint, matched
from uqsweep.methods.networks.encoders import Encoder, FeatureMaps
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.transfer import CHECKPOINT, FROZEN, backbone_and_mode, is_frozen
from uqsweep.orchestrator.config.own_inputs import mean_and_deviation
from uqsweep.orchestrator.config.settings import Settings

_WEIGHTS_FILE, _DESCRIPTION_FILE = "weights.safetensors", "backbone.json"


class Trained(BaseModel):
    """What a checkpoint has beyond a published backbone."""

    first_bias: bool
    outputs: int
    classes: list[str]  # as its file lists them, if it does


class _Description(BaseModel):
    backbone: Backbone
    origin: dict[str, str]
    trained: Trained | None = None


@dataclass(frozen=True)
class Pretrained:
    """The backbone of one `NAME@frozen`, `@finetuned` or `@checkpoint`, ready on this machine."""

    backbone: Backbone
    origin: dict[str, str]  # `source`, `revision` and `sha256`
    file: Path
    plugin_version: str
    encoder: Encoder | None  # None if the whole backbone is tuned
    trained: Trained | None = None

    def applied_to(self, problem: ModelSpec, outputs: Iterable[int] = ()) -> ModelSpec:
        """The model on this backbone. Behind an encoder, the network's input is its features.

        `outputs` are a checkpoint's outputs for the problem's classes.
        """
        start = "" if is_frozen(problem.arch) else self.backbone.weights
        problem = replace(
            problem, pretrained=start, arch_version=self.plugin_version, backbone=self.backbone
        )
        if self.trained:
            checkpoint = Checkpoint(self.trained.first_bias, tuple(outputs))
            return replace(problem, checkpoint=checkpoint, channels=len(self.backbone.mean))
        if self.encoder is None:
            return problem
        return replace(problem, encoder=self.encoder, channels=self.encoder.width, size=1)

    def with_maps(self) -> "Pretrained":
        """For segmentation: a frozen backbone gives its feature maps, and not their means."""
        if self.encoder is None:
            return self
        if self.encoder.blocks:
            raise InputError("Segmentation tunes all of a backbone, or none. Drop frozen_blocks.")
        key = digest("maps", described(self.encoder))
        maps = tuple(
            map(tuple, cached_value(key, lambda: FeatureMaps(self.backbone, None).shapes()))
        )
        shape = (sum(map(math.prod, maps)),)
        return replace(self, encoder=replace(self.encoder, shape=shape, maps=maps))


def fetch_backbones(settings: Settings, checkpoint: Path | None = None) -> dict[str, Pretrained]:
    """The backbone of each architecture that has one. `checkpoint` is a copy of the settings'."""
    names = {arch: backbone_and_mode(arch) for arch in settings.archs if arch != FEATURES}
    return {
        arch: _imported(name, checkpoint or Path(settings.checkpoint), settings)
        if mode == CHECKPOINT
        else _fetched(name, settings.image_size, mode == FROZEN, settings.frozen_blocks)
        for arch, (name, mode) in names.items()
        if mode
    }


def _imported(name: str, file: Path, settings: Settings) -> Pretrained:
    if not file.is_file() or file.stat().st_size > MAX_BYTES:
        raise InputError(
            f"The checkpoint {file} is not a file of at most {MAX_BYTES // 10**9} GB. Pass the "
            "file that holds the weights."
        )
    sha256, size, start = hub.hash_of(file), settings.image_size, settings.checkpoint_prefix
    version = source_version(architecture(name).build) if hub.is_registered(name) else ""
    key = digest(CHECKPOINT, sha256, name, size, start, version)

    def convert(folder: Path) -> None:
        tensors, classes = read_checkpoint(file)
        if not (chosen := {n: tensor for n, tensor in tensors.items() if n.startswith(start)}):
            raise unknown("checkpoint_prefix", start, {n.partition(".")[0] for n in tensors})
        backbone, weights, first_bias = matched(chosen, name, size)
        trained = Trained(first_bias=first_bias, outputs=len(weights[OUTPUT_BIAS]), classes=classes)
        backbone = replace(backbone, weights=key)
        _save(folder, weights, _Description(backbone=backbone, origin={}, trained=trained))

    folder = cached_path(f"backbone-{key}", convert)
    found = _Description.model_validate_json((folder / _DESCRIPTION_FILE).read_bytes())
    mean, deviation = mean_and_deviation(settings.normalisation)
    if len(mean) > (channels := len(found.backbone.mean)):
        raise InputError(
            "The checkpoint takes grey images, so --normalisation needs one mean and one "
            "deviation, as in 0.5/0.25."
        )
    repeats = channels // len(mean)
    backbone = replace(found.backbone, mean=mean * repeats, deviation=deviation * repeats)
    origin = {"source": Path(settings.checkpoint).name, "revision": "", "sha256": sha256}
    return Pretrained(backbone, origin, folder / _WEIGHTS_FILE, version, None, found.trained)


def _save(folder: Path, weights: StateDict, description: _Description) -> None:
    folder.mkdir()
    (folder / _WEIGHTS_FILE).write_bytes(parts.encode(weights)[1])
    (folder / _DESCRIPTION_FILE).write_text(description.model_dump_json(), "utf-8")


def _fetched(name: str, size: int, frozen: bool, blocks: int) -> Pretrained:
    def download(folder: Path) -> None:
        backbone, weights, source, revision, sha256 = hub.fetch(name, size)
        origin = {"source": source, "revision": revision, "sha256": sha256}
        _save(folder, weights, _Description(backbone=backbone, origin=origin))

    version = source_version(architecture(name).build) if hub.is_registered(name) else ""
    folder = cached_path(f"backbone-{digest(name, size, version)}", download)
    found = _Description.model_validate_json((folder / _DESCRIPTION_FILE).read_bytes())
    file, encoder = folder / _WEIGHTS_FILE, None
    if frozen or blocks:
        encoder = Encoder(found.backbone, 0 if frozen else blocks, (), version)
        measure = encoder.measured_shape
        key = digest("shape", described(encoder))
        shape = cached_value(key, lambda: measure(safetensors.torch.load_file(file)))
        encoder = replace(encoder, shape=tuple(shape))
    return Pretrained(found.backbone, found.origin, file, version, encoder)
