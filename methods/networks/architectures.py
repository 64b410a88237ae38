"""Architectures by name. Each builds the body of a network: images in, features out."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uqsweep.data.errors import InputError, unknown

# Takes the input's channels, its side in pixels, and whether to fetch pretrained weights.
Builder = Callable[[int, int, bool], nn.Module]
TIMM_PREFIX, TORCHVISION_PREFIX = "timm/", "torchvision/"
TRAINERS = ("sgd", "het", "sngp", "quantile")  # they train a network of their own
PIXELS = "pixels"  # the `arch` of a classical method that uses no network
FEATURES = "features@frozen"  # the `arch` of every method where the data is features


class Outline(NamedTuple):
    """A body's sizes, known without building it: weights, features and least image side."""

    weights: int
    width: int  # of its features
    least_size: int


@dataclass(frozen=True)
class Architecture:
    """How to build a body, and what training needs to know about it."""

    build: Builder
    rgb_only: bool = False  # grey images are repeated over three channels
    has_pretrained: bool = False
    # Multiplies step sizes, except AdamW's. Deep networks diverge at those that suit the others.
    lr_scale: float = 1.0
    added_dropout: float = 0.2  # before the output layer, if the body has none
    # From the channels and the side. Without it a plan traces the body, which takes seconds.
    outline: Callable[[int, int], Outline] | None = None
    standardise: bool = True  # inputs, by the training images' mean and deviation
    # By method, the settings that suit it better than the method's own defaults.
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # On few images, the default epochs of a method's own network rise to give this many steps.
    least_steps: int = 0
    per_pixel: bool = False  # the body gives batch × size × size × features, for segmentation


_ARCHITECTURES: dict[str, Architecture] = {}


def register_architecture[AnyBuilder: Builder](
    name: str, **traits: Any
) -> Callable[[AnyBuilder], AnyBuilder]:
    """Register a `Builder`. `traits` are the other fields of `Architecture`."""

    def add(build: AnyBuilder) -> AnyBuilder:
        taken = _ARCHITECTURES.get(name)
        if name == PIXELS or (taken and taken.build.__module__ in sys.modules):  # else reloaded
            raise InputError(f"The architecture name '{name}' is taken. Choose another.")
        _ARCHITECTURES[name] = Architecture(build, **traits)
        return build

    return add


def adamw(lr: float, **more: Any) -> dict[str, dict[str, Any]]:
    """`Architecture.defaults` that train every method's own network with AdamW."""
    settings = {"optimizer": "adamw", "lr": lr, "weight_decay": 0.05, **more}
    return dict.fromkeys(TRAINERS, settings)


def architecture_names() -> list[str]:
    """The registered names, which leave out `timm/NAME`."""
    return list(_ARCHITECTURES)


def architecture(name: str) -> Architecture:
    """Look up a registered name, `timm/NAME` or `torchvision/NAME`, and refuse any other."""
    if name.startswith(TORCHVISION_PREFIX):
        if (model := name.removeprefix(TORCHVISION_PREFIX)) not in torchvision_names():
            raise unknown("torchvision model", model, torchvision_names())
        return Architecture(partial(_torchvision_body, model), rgb_only=True, defaults=adamw(1e-3))
    if name.startswith(TIMM_PREFIX):
        build = partial(_timm_body, name.removeprefix(TIMM_PREFIX))
        return Architecture(build, rgb_only=True, has_pretrained=True, defaults=adamw(1e-3))
    if name not in _ARCHITECTURES:
        raise unknown("architecture", name, [*_ARCHITECTURES, f"{TIMM_PREFIX}NAME"])
    return _ARCHITECTURES[name]


def torchvision_names() -> list[str]:
    """The names of torchvision's classifiers that end in a linear layer."""
    from torchvision import models

    return [name for name in models.list_models(models) if not name.startswith("squeezenet")]


def timm_options(name: str, size: int) -> dict[str, Any]:
    """The arguments that one of timm's models needs for images of this size."""
    import timm

    config = timm.get_pretrained_cfg(name)
    return {"img_size": size} if config and config.fixed_input_size else {}


class Halving(nn.MaxPool2d):
    """2×2 max-pooling. With no gradient to route, comparing strided views is thrice as fast."""

    def __init__(self) -> None:
        super().__init__(2)

    def forward(self, maps: Tensor) -> Any:
        """The same values as `MaxPool2d` gives."""
        if torch.is_grad_enabled() or maps.shape[2] % 2 or maps.shape[3] % 2:
            return super().forward(maps)
        rows = torch.maximum(maps[:, :, 0::2], maps[:, :, 1::2])
        return torch.maximum(rows[..., 0::2], rows[..., 1::2])


def _small_outline(channels: int, size: int) -> Outline:
    # Counted from `_small_body`: its fixed layers, its first convolution and its dense layer.
    return Outline(60_496 + 144 * channels + 4096 * (size // 16) ** 2, 64, 16)


@register_architecture("small", outline=_small_outline)
def _small_body(channels: int, size: int, pretrained: bool) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (16, 32, 64, 64):
        # Pooling before ReLU gives the same output for a quarter of ReLU's work.
        convolution = nn.Conv2d(channels, width, 3, padding=1)
        layers += [convolution, nn.BatchNorm2d(width), Halving(), nn.ReLU()]
        channels = width
    dense = nn.Linear(channels * max(1, size // 16) ** 2, 64)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU(), nn.Dropout(0.3))


def _torchvision_body(name: str, channels: int, size: int, pretrained: bool) -> nn.Module:
    from torchvision.models import get_model

    options: dict[str, Any] = {"weights": "DEFAULT" if pretrained else None}
    if name in ("googlenet", "inception_v3"):
        # Its pretrained weights load only with the auxiliary heads, which torchvision then drops.
        options |= {} if pretrained else {"aux_logits": False, "init_weights": False}
        options["transform_input"] = False
    if name == "resnet50":
        # Start each residual branch at zero. Otherwise the features are so large that SGD diverges.
        options["zero_init_residual"] = True
    if name.startswith("vit_"):
        options["image_size"] = size
    model = get_model(name, **options)
    *_, output = (path for path, layer in model.named_modules() if isinstance(layer, nn.Linear))
    model.set_submodule(output, nn.Identity())
    if name == "alexnet" and not pretrained:
        # With torch's default initialisation the signal fades and training stalls for epochs.
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return model


def _timm_body(name: str, channels: int, size: int, pretrained: bool) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models())
    return timm.create_model(name, pretrained=pretrained, num_classes=0, **timm_options(name, size))


# The networks that AdamW trains better than SGD does, on validation images; see docs/methods.md.
_ADAMW_LR = {"resnet18": 1e-3, "resnet50": 1e-3}
# The outlines are those of torchvision's models without their output layers.
for _name, _outline in {
    "alexnet": Outline(57_003_840, 4096, 63),
    "resnet18": Outline(11_176_512, 512, 1),
    "resnet50": Outline(23_508_032, 2048, 1),
    "vgg16": Outline(134_260_544, 4096, 32),
    "googlenet": Outline(5_599_904, 1024, 15),
    "mobilenet_v2": Outline(2_223_872, 1280, 1),
    "efficientnet_b0": Outline(4_007_548, 1280, 1),
}.items():
    register_architecture(
        _name,
        rgb_only=True,
        has_pretrained=True,
        lr_scale=0.2 if _name in ("alexnet", "resnet50", "vgg16") else 1.0,
        defaults=adamw(_ADAMW_LR[_name]) if _name in _ADAMW_LR else {},
        outline=lambda channels, size, outline=_outline: outline,
    )(partial(_torchvision_body, _name))
