"""Fetch a sweep's pretrained backbones once, on the driver, so that workers need no internet."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import safetensors.torch
from pydantic import BaseModel

from uqsweep.data.cache import cached_path, cached_value
from uqsweep.data.digest import digest
from uqsweep.methods.core import parts
from uqsweep.methods.core.plugins import source_version
from uqsweep.methods.networks import hub
from uqsweep.methods.networks.architectures import architecture
from uqsweep.methods.networks.backbones import Backbone
from uqsweep.methods.networks.encoders import Encoder
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.transfer import FROZEN, backbone_and_mode, is_frozen
from uqsweep.orchestrator.config.settings import Settings

_WEIGHTS_FILE, _DESCRIPTION_FILE = "weights.safetensors", "backbone.json"


class _Description(BaseModel):
    backbone: Backbone
    origin: dict[str, str]


@dataclass(frozen=True)
class Pretrained:
    """The backbone of one `NAME@frozen` or `NAME@finetuned`, ready on this machine."""

    backbone: Backbone
    origin: dict[str, str]  # `source`, `revision` and `sha256`
    file: Path
    plugin_version: str
    encoder: Encoder | None  # None if the whole backbone is tuned

    def applied_to(self, problem: ModelSpec) -> ModelSpec:
        """The model on this backbone. Behind an encoder, the network's input is its features."""
        start = "" if is_frozen(problem.arch) else self.backbone.weights
        problem = replace(
            problem, pretrained=start, arch_version=self.plugin_version, backbone=self.backbone
        )
        if self.encoder is None:
            return problem
        return replace(problem, encoder=self.encoder, channels=self.encoder.width, size=1)


def fetch_backbones(settings: Settings) -> dict[str, Pretrained]:
    """The backbone of each architecture that has one."""
    names = {arch: backbone_and_mode(arch) for arch in settings.archs}
    return {
        arch: _fetched(name, settings.image_size, mode == FROZEN, settings.frozen_blocks)
        for arch, (name, mode) in names.items()
        if mode
    }


def _fetched(name: str, size: int, frozen: bool, blocks: int) -> Pretrained:
    def download(folder: Path) -> None:
        backbone, weights, source, revision, sha256 = hub.fetch(name, size)
        origin = {"source": source, "revision": revision, "sha256": sha256}
        folder.mkdir()
        (folder / _WEIGHTS_FILE).write_bytes(parts.encode(weights)[1])
        description = _Description(backbone=backbone, origin=origin)
        (folder / _DESCRIPTION_FILE).write_text(description.model_dump_json(), "utf-8")

    version = source_version(architecture(name).build) if hub.is_registered(name) else ""
    folder = cached_path(f"backbone-{digest(name, size, version)}", download)
    found = _Description.model_validate_json((folder / _DESCRIPTION_FILE).read_bytes())
    file, encoder = folder / _WEIGHTS_FILE, None
    if frozen or blocks:
        encoder = Encoder(found.backbone, 0 if frozen else blocks, (), version)
        measure = encoder.measured_shape
        key = digest("shape", asdict(encoder))
        shape = cached_value(key, lambda: measure(safetensors.torch.load_file(file)))
        encoder = replace(encoder, shape=tuple(shape))
    return Pretrained(found.backbone, found.origin, file, version, encoder)
