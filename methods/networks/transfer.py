"""Architectures on a pretrained backbone: `NAME@frozen` and `NAME@finetuned`."""

from torch import nn

from uqsweep.data.errors import unknown
from uqsweep.methods.networks.architectures import TRAINERS, Architecture, Outline, adamw
from uqsweep.methods.networks.backbones import Backbone, Preprocessing, StateDict
from uqsweep.methods.networks.encoders import Encoder, cut

FROZEN, FINETUNED = "frozen", "finetuned"
_HEAD_WIDTH, _LEAST_STEPS = 64, 200


def backbone_and_mode(arch: str) -> tuple[str, str]:
    """`resnet18@frozen` as its two halves. The mode of a network from scratch is empty."""
    name, at, mode = arch.rpartition("@")
    if at and mode not in (FROZEN, FINETUNED):
        raise unknown("way to use a backbone", f"@{mode}", [f"@{FROZEN}", f"@{FINETUNED}"])
    return (name, mode) if at else (arch, "")


def is_frozen(arch: str) -> bool:
    """Whether methods get a backbone's features in place of images."""
    return backbone_and_mode(arch)[1] == FROZEN


def _head(channels: int, size: int, pretrained: bool) -> nn.Module:
    hidden = nn.Linear(channels, _HEAD_WIDTH)
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.1), hidden, nn.GELU(), nn.Dropout(0.3))


# The defaults here and below were chosen on validation images; see docs/pretrained.md.
HEAD = Architecture(
    _head,
    outline=lambda channels, size: Outline((channels + 1) * _HEAD_WIDTH, _HEAD_WIDTH, 1),
    standardise=False,
    least_steps=_LEAST_STEPS,
    defaults={
        **{name: {"weight_decay": 0.01} for name in TRAINERS},
        **{name: {"prior_precision": 30.0} for name in ("sgld", "psgld", "sghmc")},
        "livi": {"epochs": 6, "latent_side": 16, "hidden_side": 48},
        "features": {"components": 128},
        "svm": {"gamma": 0.004, "c": 10.0},
        "lr": {"c": 0.05},
        "gp": {"inducing": 100},
    },
)


def finetuned(
    backbone: Backbone, encoder: Encoder | None, weights: StateDict | None = None
) -> Architecture:
    """The layers that are tuned: the whole backbone, or what follows a frozen `encoder`."""

    def build(channels: int, size: int, pretrained: bool) -> nn.Module:
        model = backbone.build(weights)
        if encoder is None:
            return nn.Sequential(Preprocessing(backbone), model)
        return nn.Sequential(
            nn.Flatten(), nn.Unflatten(1, encoder.shape), cut(model, encoder.blocks)[1]
        )

    body_lr_factor = 0.5 if backbone.batch_norm else 0.025
    return Architecture(
        build,
        lr_scale=0.2 if backbone.batch_norm else 0.01,
        standardise=False,
        least_steps=_LEAST_STEPS,
        defaults=adamw(2e-3, body_lr_factor=body_lr_factor, epochs=6, batch_size=32),
    )
