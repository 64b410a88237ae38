"""A data set before decoding: which images, with which labels."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

PARTS = ("train", "validation", "calibration", "test")


@dataclass(frozen=True, order=True)
class Entry:
    image: str  # path relative to the data, with forward slashes
    label: str
    part: str = ""  # of a split that came with the data


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    open_image: Callable[[str], Image.Image]
    stamp: str  # changes whenever an image's content may have
