"""A small U-Net (Ronneberger et al. 2015), which can also decode a backbone's feature maps."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

_DROPOUT = 0.1  # of whole channels, in the two coarsest levels of the way up


class UNet(nn.Module):
    """Images to `widths[0]` features a pixel, as batch × size × size × features.

    Each further width is a level of half the size. The way up adds each level's own features
    instead of appending them, which halves the work. `context` is the channels of each map that
    `forward` is given besides the images. Those join at the coarsest level.
    """

    def __init__(
        self, channels: int, widths: Sequence[int], context: Sequence[int] = (), depth: int = 2
    ) -> None:
        """`depth` is the number of convolutions in each level of the way down."""
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(*(_convolution(width if n else before, width) for n in range(depth)))
            for before, width in zip([channels, *widths], widths, strict=False)
        )
        self.context = nn.ModuleList(_convolution(given, widths[-1], 1) for given in context)
        coarse, fine = widths[:0:-1], widths[-2::-1]
        self.narrow = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(_DROPOUT * (level < 2)), _convolution(wide, width))
            for level, (wide, width) in enumerate(zip(coarse, fine, strict=True))
        )
        self.up = nn.ModuleList(_convolution(width, width) for width in fine)

    def forward(self, images: Tensor, maps: Sequence[Tensor] = ()) -> Tensor:
        """The features of each pixel."""
        levels: list[Tensor] = []
        for block in self.down:
            levels.append(block(max_pool2d(levels[-1], 2, ceil_mode=True) if levels else images))
        found = levels.pop()
        for block, given in zip(self.context, maps, strict=True):
            found = found + interpolate(block(given), found.shape[2:], mode="bilinear")
        for narrow, block, own in zip(self.narrow, self.up, reversed(levels), strict=True):
            doubled = interpolate(narrow(found), scale_factor=2.0)
            found = block(own + doubled[:, :, : own.shape[2], : own.shape[3]])
        return found.permute(0, 2, 3, 1)


def _convolution(before: int, width: int, kernel: int = 3) -> nn.Module:
    layer = nn.Conv2d(before, width, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True))
