"""Download published weights, and find out how they expect their images."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import nn

from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, unknown
from uqsweep.methods.networks.architectures import TIMM_PREFIX, architecture, architecture_names
from uqsweep.methods.networks.backbones import Backbone, StateDict

HUB_PREFIX = "hf-hub:"
# Short names for timm's models. The versions are fixed, since timm's defaults may change.
BUILT_IN = {
    "dinov2_small": "vit_small_patch14_dinov2.lvd142m",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
}
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_ANSWER_SECONDS, _LONGEST_WAIT = 10, 24 * 3600


class Published(NamedTuple):
    """A backbone with its weights, and where they came from."""

    backbone: Backbone
    weights: StateDict
    source: str
    revision: str
    sha256: str  # of the downloaded file, or of the weights where a library fetched them


def is_registered(name: str) -> bool:
    """Whether a registered architecture fetches these weights itself, and not timm."""
    return name in architecture_names() and name not in BUILT_IN


def fetch(name: str, image_size: int) -> Published:
    """The backbone of this name, for images of this size. Earlier downloads need no connection."""
    try:
        return (_from_registry if is_registered(name) else _from_timm)(name, image_size)
    except InputError:
        raise
    except Exception as error:  # the hub, its HTTP client and timm each have their own types
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(
            f"Could not fetch the weights of {name} ({cause}). Check the name and the connection, "
            "or train from scratch with --preset quick, which downloads nothing."
        ) from error


def _from_registry(name: str, size: int) -> Published:
    if not architecture(name).has_pretrained:
        raise InputError(f"{name} has no pretrained weights. Use dinov2_small@frozen, for one.")
    model = architecture(name).build(3, size, True).eval()
    sha256 = hash_of(model)
    backbone = _described(model, name, None, sha256, size, size, {})
    return Published(backbone, model.state_dict(), name, "", sha256)


def _from_timm(name: str, size: int) -> Published:
    import timm

    file: Path | None = None
    overlay: dict[str, Any] = {}
    if name.startswith(HUB_PREFIX):
        source = name.removeprefix(HUB_PREFIX)
        config = json.loads(_download(source, "config.json").read_bytes())
        if "architecture" not in config:
            raise InputError(f"{name} is not in timm's format. Choose a model that timm can load.")
        file = _download(source, "model.safetensors", "pytorch_model.bin")
        model_name, arguments = config["architecture"], config.get("model_args") or {}
        location = f"local-dir:{file.parent}"
    else:
        location = BUILT_IN.get(name, name.removeprefix(TIMM_PREFIX))
        published = _timm_config(location)
        model_name, arguments = f"{published.architecture}.{published.tag}".rstrip("."), {}
        if source := published.hf_hub_id or "":
            named = published.hf_hub_filename or "pytorch_model.bin"
            safe = Path(named.replace("pytorch_", "")).with_suffix(".safetensors").name
            file = _download(source, safe, named)
            overlay = {"pretrained_cfg_overlay": {"file": str(file), "custom_load": False}}
        source = source or published.url

    def loaded(**sized: Any) -> Any:
        return timm.create_model(
            location, pretrained=True, num_classes=0, **overlay, **sized
        ).eval()

    model = loaded()
    sha256 = hash_of(file or model)
    model, side, sized = _at_size(model, size, loaded)
    backbone = _described(
        model, model_name, json.dumps(arguments | sized), sha256, size, side, model.pretrained_cfg
    )
    backbone.build(model.state_dict())  # fails here, and not on a worker, if it cannot be rebuilt
    return Published(backbone, model.state_dict(), source, file.parent.name if file else "", sha256)


def _timm_config(name: str) -> Any:
    import timm

    if not timm.is_model(name):
        raise unknown("backbone", name, [*BUILT_IN, *timm.list_models()])
    tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    if "." in name and name not in tags:
        raise unknown("backbone", name, tags)
    config = timm.get_pretrained_cfg(name)
    if not (config and config.has_weights):
        raise InputError(f"{name} has no pretrained weights. Use dinov2_small@frozen, for one.")
    return config


def _at_size(model: Any, size: int, loaded: Any) -> tuple[Any, int, dict[str, int]]:
    """The model at the size nearest the images' that it can take, that size, and its arguments."""
    channels, own, _ = model.pretrained_cfg["input_size"]
    fixed = model.pretrained_cfg.get("fixed_input_size")
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", 1)
    patch = patch if isinstance(patch, int) else patch[0]
    side = max(1, round(size / patch)) * patch
    try:
        resized = loaded(img_size=side) if fixed else model  # timm resamples position embeddings
        with torch.no_grad():
            resized(torch.zeros(1, channels, side, side))
    except (RuntimeError, AssertionError, ValueError, TypeError):
        return model, own, {}
    return resized, side, {"img_size": side} if fixed else {}


def _described(
    model: nn.Module,
    name: str,
    arguments: str | None,
    sha256: str,
    image_size: int,
    input_size: int,
    config: dict[str, Any],
) -> Backbone:
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules())
    return Backbone(
        model=name,
        timm_arguments=arguments,
        weights=digest(sha256, arguments),
        parameters=sum(tensor.numel() for tensor in model.parameters()),
        batch_norm=has_batch_norm,
        image_size=image_size,
        input_size=input_size,
        mean=tuple(config.get("mean", _IMAGENET_MEAN)),
        deviation=tuple(config.get("std", _IMAGENET_DEVIATION)),
    )


def _download(source: str, *names: str) -> Path:
    """The first of these files that a repository has. Its folder is named after the revision."""
    import huggingface_hub as hub

    repository, _, revision = source.partition("@")
    where: dict[str, Any] = {"revision": revision or None}
    for name in names:
        if isinstance(found := hub.try_to_load_from_cache(repository, name, **where), str):
            return Path(found)
    for name in names:
        try:
            # Ask once: with no connection, the download itself would retry for a long time.
            url = hub.hf_hub_url(repository, name, **where)
            hub.get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
            break
        except hub.errors.EntryNotFoundError:
            if name == names[-1]:
                raise
    # Users of a mirror often set a timeout of years, which overflows in the HTTP client.
    hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    return Path(hub.hf_hub_download(repository, name, **where))


def hash_of(weights: Path | nn.Module) -> str:
    """The SHA-256 of a file, or of a model's weights."""
    if isinstance(weights, Path):
        with weights.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    tensors = {name: value.contiguous().clone() for name, value in weights.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()
