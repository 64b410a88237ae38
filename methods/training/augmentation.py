"""Random changes to training images. Each image gets its own, on the device that holds it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def randomly_translated(images: Tensor, fraction: float) -> Tensor:
    """Move each image by up to `fraction` of its side, repeating the edge."""
    count, _, side, _ = images.shape
    reach = round(side * fraction)
    if reach == 0:
        return images
    offsets = torch.randint(-reach, reach + 1, (2, count, 1), device=images.device)
    rows, columns = (torch.arange(side, device=images.device) + offsets).clamp(0, side - 1)
    which = torch.arange(count, device=images.device)[:, None, None]
    return images.permute(0, 2, 3, 1)[which, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def randomly_flipped(images: Tensor, vertically: bool) -> Tensor:
    """Mirror half of the images left to right, and if asked, half of them top to bottom too."""
    for axis in (3, 2) if vertically else (3,):
        chosen = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
        images = torch.where(chosen, images.flip(axis), images)
    return images


def randomly_rotated(images: Tensor, degrees: float) -> Tensor:
    """Turn each image by up to this angle either way, repeating the edge."""
    angle = math.radians(degrees) * (2 * torch.rand(len(images), device=images.device) - 1)
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    turns = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = affine_grid(turns, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)
