"""A network: normalisation, an architecture's body, and a linear head."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import Features
from uqsweep.methods.networks.architectures import Architecture, architecture
from uqsweep.methods.networks.backbones import Backbone, StateDict
from uqsweep.methods.networks.caches import without_weight_caches
from uqsweep.methods.networks.checkpoints import Checkpoint
from uqsweep.methods.networks.encoders import Encoder
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.outlining import outlining
from uqsweep.methods.networks.precision import body_precision
from uqsweep.methods.networks.targets import Target, target_of
from uqsweep.methods.networks.transfer import HEAD, finetuned, is_frozen


@dataclass(frozen=True)
class ModelSpec:
    """All that a network's shape and starting point depend on."""

    arch: str
    classes: int  # or the number of labels, or 1 for a number
    channels: int
    size: int
    pretrained: str = ""  # hash of the weights that the body starts from
    arch_version: str = ""  # hash of a plugin architecture's source
    # `earlier` keeps a field out of keys at that value; see `core.settings.setting`.
    backbone: Backbone | None = field(default=None, metadata={"earlier": None})
    # With one, the network takes its features in place of images, as `channels` at a `size` of 1.
    encoder: Encoder | None = field(default=None, metadata={"earlier": None})
    # With one, the `backbone` is the body of a network that the user has trained.
    checkpoint: Checkpoint | None = field(default=None, metadata={"earlier": None})
    resizing: str = field(default="", metadata={"earlier": ""})  # of images to `image_size`
    # Where the data is features, what the `channels` are. Empty once they have been projected.
    features: Features = field(default=(), metadata={"earlier": ()})
    target: str = field(default="classification", metadata={"earlier": "classification"})
    # The training mean and standard deviation that a numeric label was standardised by.
    label_scale: tuple[float, float] = field(default=(0.0, 1.0), metadata={"earlier": (0.0, 1.0)})
    # Whether training steps run the body in bfloat16, on hardware that has it.
    mixed_precision: bool = field(default=False, metadata={"earlier": False})

    @property
    def image_size(self) -> int:
        """The side, in pixels, of the images that the whole model takes."""
        return self.backbone.image_size if self.backbone else self.size

    @property
    def lr_scale(self) -> float:
        """Multiplies every step size but AdamW's."""
        return self.architecture().lr_scale

    @property
    def is_projected(self) -> bool:
        """Whether methods get the principal components of a frozen backbone's features."""
        return is_frozen(self.arch) and not target_of(self).per_pixel

    def architecture(self, published: StateDict | None = None) -> Architecture:
        """How to build the body. One that is fine-tuned starts from the `published` weights."""
        if target_of(self).per_pixel:
            return outlining(self.arch, self.backbone, self.encoder, published)
        if is_frozen(self.arch):
            return HEAD
        if self.backbone is None:
            if (found := architecture(self.arch)).per_pixel:
                raise InputError(f"{self.arch} is for segmentation. Change --archs.")
            return found
        if self.checkpoint:
            return self.checkpoint.architecture(self.backbone, published)
        return finetuned(self.backbone, self.encoder, published)


class Network(nn.Module):
    """Maps images in [0, 1] to its `target`'s outputs. The head takes `width` features."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, problem: ModelSpec, published: StateDict | None = None) -> None:
        super().__init__()
        arch = problem.architecture(published)
        self.body_channels = 3 if arch.rgb_only else problem.channels
        self.per_pixel = arch.per_pixel
        self.register_buffer("mean", torch.zeros(problem.channels, 1, 1))
        self.register_buffer("deviation", torch.ones(problem.channels, 1, 1))
        self.body = without_weight_caches(arch.build(self.body_channels, problem.size, False))
        self.adds_dropout = not dropout_layers(self.body)
        # Every network trains with some dropout, so that mcd can share it.
        self.dropout = nn.Dropout(arch.added_dropout) if self.adds_dropout else nn.Identity()
        with torch.no_grad():
            blank = torch.zeros(2, problem.channels, problem.size, problem.size)
            self.width = self.eval().features(blank).shape[-1]
        self.classes = problem.classes
        self.aim_at(target_of(problem))

    def aim_at(self, target: Target) -> None:
        """Give the network a new output layer, on the default device, for this target."""
        self.target = target
        self.head: nn.Module = nn.Linear(self.width, target.outputs)
        self.link = target.link()

    def normalised(self, images: Tensor) -> Tensor:
        """The body's input."""
        return ((images - self.mean) / self.deviation).expand(-1, self.body_channels, -1, -1)

    def features(self, images: Tensor) -> Tensor:
        """The head's input: batch × width, or for segmentation batch × size × size × width."""
        with body_precision():
            found = self.body(self.normalised(images))
        return self.dropout((found if self.per_pixel else found.flatten(1)).to(images.dtype))

    def is_new(self, parameter: str) -> bool:
        """Whether the parameter of this name lies above any pretrained layers."""
        return parameter.startswith(("head.", "body.decoder.") if self.per_pixel else "head.")

    def forward(self, images: Tensor) -> Tensor:
        """The outputs, such as logits: one row for each image."""
        return self.link(self.head(self.features(images)))

    def log_probabilities(self, images: Tensor) -> Tensor:
        """What a `Draw` returns: for classes, the log-softmax. See `Target.finish`."""
        return self.target.finish(self(images))

    def normalise_like(self, train: Images) -> None:
        """Standardise inputs by these images' mean and standard deviation in each channel."""
        moments = torch.zeros(2, len(self.mean), dtype=torch.float64, device=self.mean.device)
        for images, _ in train.batches():
            values = images.double()
            moments += torch.stack([values.mean((2, 3)), values.square().mean((2, 3))]).sum(1)
        mean, square = moments / len(train)
        self.mean.copy_(mean[:, None, None])
        self.deviation.copy_((square - mean**2).clamp(min=1e-6).sqrt()[:, None, None])


def build_network(
    problem: ModelSpec,
    device: torch.device,
    weights: StateDict | None = None,
    published: StateDict | None = None,
) -> Network:
    """A network in evaluation mode on `device`, with these weights or else at its start."""
    # A start that the weights replace is drawn on a GPU, where that takes no time.
    with device if weights is not None and device.type == "cuda" else nullcontext():
        network = Network(problem, published)
    if weights is not None:
        network.load_state_dict(weights)
    return network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def dropout_layers(module: nn.Module) -> list[nn.Dropout | nn.Dropout2d]:
    """The module's dropout layers whose rate is above zero."""
    kinds = (nn.Dropout, nn.Dropout2d)
    return [layer for layer in module.modules() if isinstance(layer, kinds) and layer.p > 0]


def count_weights(problem: ModelSpec) -> int:
    """The network's size, found without allocating it. Refuses an input that it cannot take."""
    if problem.backbone and not is_frozen(problem.arch):
        return problem.backbone.parameters  # at most, since its first blocks may be frozen
    if problem.encoder and problem.encoder.maps:
        return sum(p.numel() for p in Network(problem).parameters())
    if (outline := problem.architecture().outline) is None:
        return traced_weights(problem)
    weights, width, least_size = outline(problem.channels, problem.size)
    if problem.size < least_size:
        raise _too_small(problem, least_size)
    return weights + (width + 1) * target_of(problem).outputs


def traced_weights(problem: ModelSpec) -> int:
    """Count a network's weights by building it on the meta device, which allocates nothing.

    If it cannot take the image size, the InputError names the least size that works.
    """

    def count(size: int) -> int:
        with torch.device("meta"):
            return sum(p.numel() for p in Network(replace(problem, size=size)).parameters())

    def fits(size: int) -> bool:
        try:
            count(size)
        except (RuntimeError, AssertionError, ValueError):
            return False
        return True

    try:
        return count(problem.size)
    except (RuntimeError, AssertionError, ValueError) as error:
        least = next(filter(fits, range(problem.size + 1, 300)), None)
        if least is None:
            raise InputError(f"Cannot build {problem.arch}: {error}") from error
        raise _too_small(problem, least) from None


def _too_small(problem: ModelSpec, least: int) -> InputError:
    return InputError(
        f"{problem.arch} cannot take {problem.size}×{problem.size} images. The least size that "
        f"works is {least}: pass --set image_size={least} or more."
    )
