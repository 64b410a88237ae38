"""The frozen part of a backbone, whose outputs are computed once and cached."""

import inspect
import math
import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from uqsweep.data.errors import InputError
from uqsweep.methods.networks.backbones import Backbone, Preprocessing, StateDict

# Raise it when equal weights and pixels would give other features, and keep the earlier way for
# exported models.
ENCODER_VERSION = 1
_DEPTHS, _STAGES = 6, 4  # chosen without test images; docs/pretrained.md has the comparison
_BLOCK_CONTAINERS = re.compile(r"layer\d+|blocks|stages|features")
_NO_CHAIN = (
    "This backbone is not a plain chain of blocks, so its first ones cannot be frozen. Leave "
    "frozen_blocks out, or use @frozen."
)


@dataclass(frozen=True)
class Encoder:
    """Maps images to pooled features from several depths, or to the output of the first blocks."""

    backbone: Backbone
    blocks: int  # 0 gives the pooled features
    shape: tuple[int, ...]  # of one image's output
    plugin_version: str = ""  # hash of a plugin architecture's source
    version: int = ENCODER_VERSION
    # If any, the output is these maps end to end, each of channels × height × width.
    maps: tuple[tuple[int, ...], ...] = field(default=(), metadata={"earlier": ()})

    @property
    def width(self) -> int:
        """The number of values that one image gives."""
        return math.prod(self.shape)

    def build(self, weights: StateDict | None) -> nn.Module:
        """The encoder, in evaluation mode."""
        if self.maps:
            return FeatureMaps(self.backbone, weights).eval()
        model = self.backbone.build(weights)
        frozen = cut(model, self.blocks)[0] if self.blocks else PooledDepths(model)
        return nn.Sequential(Preprocessing(self.backbone), frozen).eval()

    def as_maps(self, features: Tensor) -> list[Tensor]:
        """A batch of its outputs as the `maps` that they hold, with channels last in memory."""
        pieces = features.flatten(1).split([math.prod(shape) for shape in self.maps], 1)
        return [
            piece.reshape(-1, height, width, channels).contiguous().permute(0, 3, 1, 2)
            for piece, (channels, height, width) in zip(pieces, self.maps, strict=True)
        ]

    @torch.no_grad()
    def measured_shape(self, weights: StateDict) -> list[int]:
        """The value for `shape`. Refuses a cut that would change what the backbone computes."""
        size = self.backbone.image_size
        probe = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
        if not self.blocks:
            return list(self.build(weights)(probe).shape[1:])
        model, inputs = self.backbone.build(weights), Preprocessing(self.backbone)(probe)
        expected = model(inputs)
        first, rest = cut(model, self.blocks)
        try:
            outputs = first(inputs)
            intact = torch.allclose(rest(outputs), expected, atol=1e-4)
        except (RuntimeError, TypeError, ValueError, AttributeError):
            intact = False
        if not intact:
            raise InputError(_NO_CHAIN)
        return list(outputs.shape[1:])


class PooledDepths(nn.Module):
    """From several depths: every channel's mean, deviation and maximum, and any class token.

    Middle layers keep the texture that the last has discarded, and the maximum keeps a small
    finding that the mean would dilute. A model that cannot show its layers gives its last features.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        """Batch × features."""
        if not hasattr(self.model, "forward_intermediates"):
            return self.model(images).flatten(1)
        count = len(self.model.feature_info)
        # A transformer lists each of its blocks, and a convolutional network its few stages.
        if count > _DEPTHS:
            depths = [count * n // _DEPTHS - 1 for n in range(1, _DEPTHS + 1)]
        else:
            depths = list(range(count))[-_STAGES:]
        pooled = []
        for output in _intermediates(self.model, images, depths, "norm", "return_prefix_tokens"):
            maps, tokens = output if isinstance(output, tuple) else (output, None)
            maps = maps.flatten(2)
            pooled += [maps.mean(2), maps.std(2, correction=0), maps.amax(2)]
            pooled += [] if tokens is None else [tokens[:, 0]]
        return torch.cat(pooled, 1)


class FeatureMaps(nn.Module):
    """What a decoder needs: the image, which alone has fine edges, and maps from a few depths."""

    def __init__(self, backbone: Backbone, weights: StateDict | None) -> None:
        super().__init__()
        self.size, self.preprocessing = backbone.image_size, Preprocessing(backbone)
        self.model: Any = backbone.build(weights)
        if not hasattr(self.model, "forward_intermediates"):
            raise InputError(
                f"{backbone.model} does not show its feature maps, so it cannot outline. Choose "
                "one of timm's backbones, such as resnet18 or dinov2_small."
            )

    def maps(self, images: Tensor) -> list[Tensor]:
        """Each as batch × channels × height × width."""
        count = len(self.model.feature_info)
        depths = [count // 2 - 1, count - 1] if count > _DEPTHS else list(range(count))[-3:]
        found = _intermediates(self.model, self.preprocessing(images), depths, "norm")
        return [(images.expand(-1, 3, -1, -1) - 0.5) * 4, *found]

    @torch.no_grad()
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape of each of one image's `maps`."""
        return tuple(tuple(m.shape[1:]) for m in self.maps(torch.zeros(1, 3, self.size, self.size)))

    def forward(self, images: Tensor) -> Tensor:
        """The maps as one row for each image; see `Encoder.as_maps`."""
        return torch.cat([found.movedim(1, -1).flatten(1) for found in self.maps(images)], 1)


def _intermediates(model: Any, images: Tensor, depths: list[int], *wanted: str) -> list[Any]:
    """timm's outputs at these depths, with those of the `wanted` options that the model has."""
    known = inspect.signature(model.forward_intermediates).parameters
    options = {name: True for name in wanted if name in known}
    return model.forward_intermediates(images, indices=depths, intermediates_only=True, **options)


def cut(model: nn.Module, blocks: int) -> tuple[nn.Module, nn.Module]:
    """A model's stem with its first blocks, and the rest. The model itself is used up."""
    from timm.models import VisionTransformer

    if isinstance(model, VisionTransformer):
        _require_blocks(len(model.blocks), blocks)
        rest = nn.Sequential(*model.blocks[blocks:], model.norm, _TokenPooling(model))
        model.blocks, model.norm = model.blocks[:blocks], nn.Identity()
        return _Tokens(model), rest
    layers: list[nn.Module] = []
    ends: list[int] = []
    for name, child in model.named_children():
        if _BLOCK_CONTAINERS.fullmatch(name) and isinstance(child, nn.Sequential):
            ends += range(len(layers) + 1, len(layers) + len(child) + 1)
            layers += child
        else:
            layers.append(child)
    _require_blocks(len(ends), blocks)
    return nn.Sequential(*layers[: ends[blocks - 1]]), nn.Sequential(*layers[ends[blocks - 1] :])


def _require_blocks(count: int, frozen: int) -> None:
    if not count:
        raise InputError(_NO_CHAIN)
    if frozen >= count:
        raise InputError(
            f"frozen_blocks={frozen} leaves nothing to tune in a backbone of {count} blocks. Lower "
            "it, or use @frozen."
        )


class _Tokens(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)


class _TokenPooling(nn.Module):
    """A vision transformer's last step, holding none of its other weights."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.attention, self.norm = model.attn_pool, model.fc_norm
        self.kind, self.prefix = model.global_pool, model.num_prefix_tokens

    def forward(self, tokens: Tensor) -> Tensor:
        from timm.models.vision_transformer import global_pool_nlc

        if self.attention is not None:
            return self.norm(self.attention(tokens[:, self.prefix :]))
        return self.norm(global_pool_nlc(tokens, self.kind, self.prefix))
