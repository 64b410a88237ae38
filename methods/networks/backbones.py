"""Pretrained models, described so that they can be built again with no connection."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from uqsweep.data.errors import InputError
from uqsweep.methods.networks.architectures import architecture

StateDict = Mapping[str, Tensor]


@dataclass(frozen=True)
class Backbone:
    """A published model without its output layer, and the preprocessing that its weights expect."""

    model: str  # timm's name for it, or a registered architecture
    timm_arguments: str | None  # JSON; None for a registered architecture
    weights: str  # a hash, which names the file that holds them
    parameters: int
    batch_norm: bool  # without it, fine-tuning needs much smaller steps
    image_size: int  # the side of the decoded images
    input_size: int  # the side that the model takes, such as a multiple of its patches
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    def build(self, weights: StateDict | None = None) -> nn.Module:
        """The model in evaluation mode, with these weights or else random ones."""
        if self.timm_arguments is None:
            model = architecture(self.model).build(len(self.mean), self.input_size, False)
        else:
            model = _timm_model(self.model, json.loads(self.timm_arguments))
        if weights is not None:
            model.load_state_dict(weights)
        return model.eval()


class Preprocessing(nn.Module):
    """Brings images in [0, 1] to a backbone's size, channels and normalisation. Never crops."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.size = backbone.input_size
        self.register_buffer("mean", torch.tensor(backbone.mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(backbone.deviation)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        """Grey images are repeated over the backbone's channels."""
        if images.shape[-1] != self.size:
            images = interpolate(images, self.size, mode="bicubic", antialias=True)
        if images.shape[1] > len(self.mean):
            images = images.mean(1, keepdim=True)
        return (images - self.mean) / self.deviation


def _timm_model(name: str, arguments: dict[str, object]) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise InputError(f"timm {timm.__version__} has no model called {name}. Upgrade timm.")
    # Not `create_model`, which some names and arguments in an exported model would make read files.
    model, _, tag = name.partition(".")
    build = timm.models.model_entrypoint(model)
    return build(pretrained=False, pretrained_cfg=tag or None, **arguments | {"num_classes": 0})
