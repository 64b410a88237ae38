"""The architectures of segmentation: `small`, `NAME@frozen` and `NAME@finetuned`."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from uqsweep.data.errors import InputError
from uqsweep.methods.networks.architectures import Architecture, adamw, architecture
from uqsweep.methods.networks.backbones import Backbone, StateDict
from uqsweep.methods.networks.encoders import Encoder, FeatureMaps
from uqsweep.methods.networks.transfer import CHECKPOINT, backbone_and_mode, finetuned
from uqsweep.methods.networks.unet import UNet

_DECODER_WIDTHS = (8, 16, 32, 32)
_COARSEST = 8  # pixels a side, down to which the small U-Net adds levels
# A posterior counts an image as one observation, and its pixels hold far more than that. So the
# chains are cold, under a prior that is as much wider. Chosen on validation images.
_CHAIN = {"temperature": 1e-3, "prior_precision": 0.01, "batch_size": 16, "cycle": 1, "burn_in": 2}
_DEFAULTS: dict[str, dict[str, Any]] = {
    **adamw(0.01, epochs=50, batch_size=16, warm_up=0.1),
    "swag": {"lr": 0.03, "weight_decay": 1e-5, "batch_size": 16},
    "sgd_long": {"batch_size": 16},
    "sgld": _CHAIN | {"lr": 0.3},
    "psgld": _CHAIN | {"lr": 5e-4},
    "sghmc": _CHAIN | {"lr": 0.03},
}


def outlining(
    arch: str, backbone: Backbone | None, encoder: Encoder | None, weights: StateDict | None
) -> Architecture:
    """How to build a body that gives features for each pixel. Refuses one that cannot."""
    if arch == "small":
        return Architecture(_small_unet, per_pixel=True, defaults=_DEFAULTS, least_steps=1000)
    if backbone is None and (own := architecture(arch)).per_pixel:
        return own
    if backbone is None or backbone_and_mode(arch)[1] == CHECKPOINT:
        raise InputError(
            f"{arch} classifies whole images, and cannot outline. Pass --archs small for a U-Net, "
            "or a backbone such as resnet18@frozen or resnet18@finetuned."
        )

    def build(channels: int, size: int, pretrained: bool) -> nn.Module:
        return _Decoded(encoder) if encoder else _Tuned(backbone, weights)

    light = Architecture(
        build, per_pixel=True, standardise=False, defaults=_DEFAULTS, least_steps=500
    )
    usual = finetuned(backbone, None)
    pretrained = usual.defaults["sgd"]
    factor = pretrained["lr"] * pretrained["body_lr_factor"] / _DEFAULTS["sgd"]["lr"]
    own_sgd = {"epochs": 15} if encoder else {"epochs": 10, "body_lr_factor": factor}
    defaults = _DEFAULTS | {"sgd": _DEFAULTS["sgd"] | own_sgd}
    return replace(light, defaults=defaults, lr_scale=1.0 if encoder else usual.lr_scale)


def _small_unet(channels: int, size: int, pretrained: bool) -> nn.Module:
    levels = max(2, (size // _COARSEST).bit_length())
    return UNet(channels, [(16, 16, 32, 64)[min(level, 3)] for level in range(levels)])


def _decoder(shapes: tuple[tuple[int, ...], ...]) -> UNet:
    """For the image and the maps that `FeatureMaps` gives."""
    image, *maps = (shape[0] for shape in shapes)
    return UNet(image, _DECODER_WIDTHS, maps, depth=1)


class _Decoded(nn.Module):
    """A decoder on cached maps."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, _decoder(encoder.maps)

    def forward(self, features: Tensor) -> Tensor:
        image, *maps = self.encoder.as_maps(features)
        return self.decoder(image, maps)


class _Tuned(nn.Module):
    """A backbone and its decoder, which both learn."""

    def __init__(self, backbone: Backbone, weights: StateDict | None) -> None:
        super().__init__()
        self.backbone = FeatureMaps(backbone, weights)
        self.decoder = _decoder(self.backbone.shapes())

    def forward(self, images: Tensor) -> Tensor:
        image, *maps = self.backbone.maps(images)
        return self.decoder(image.contiguous(memory_format=torch.channels_last), maps)
