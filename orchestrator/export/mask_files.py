"""Write predicted masks and maps as PNG files."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from PIL import Image

from uqsweep.orchestrator.export.outlines import Outline
from uqsweep.orchestrator.export.targets.segmentation import OUTLINE

_MOST_NAME_BYTES = 200  # file systems take 255


class MaskFiles:
    """Writes each image's files under one name, in `masks/`, `uncertainty/` and the like."""

    def __init__(self, folder: Path, names: Sequence[str], coding: list[list[int]]) -> None:
        """`names` are all the images'. `coding` has each class's value in the user's own masks."""
        self._folder, self._taken = folder, set[str]()
        self._coding = np.array(coding, np.uint8 if np.max(coding) < 256 else np.uint16)
        folders = zip(*(PurePath(name).parts[:-1] for name in names), strict=False)
        shared = (len(set(level)) == 1 for level in folders)
        self._shared_levels = [*shared, False].index(False)

    def write(self, table: pd.DataFrame) -> pd.DataFrame:
        """Write a chunk's files. Returns its rows, with the mask's path in place of the maps."""
        paths = []
        for image, outline, epistemic in table[["image", OUTLINE, "epistemic"]].to_numpy():
            if not isinstance(outline, Outline):  # the file is unreadable
                paths.append("")
                continue
            name = self._new_name(image)
            for folder, pixels in self._pictures(outline, not math.isnan(epistemic)):
                (file := self._folder / folder / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(file, compress_level=3)
            paths.append(f"masks/{name}")
        table = table.drop(columns=OUTLINE)
        table.insert(1, "mask", paths)
        return table

    def _pictures(self, outline: Outline, has_draws: bool) -> Iterator[tuple[str, np.ndarray]]:
        mask, outer = outline.masks()
        coded = self._coding[mask]
        yield "masks", coded[..., 0] if coded.shape[2] == 1 else coded
        for label, own in enumerate(outer, 1):
            yield f"outer/{label}" if len(outer) > 1 else "outer", own * np.uint8(255)

        def grey(entropy: np.ndarray) -> np.ndarray:
            return (entropy * (255 / math.log(len(self._coding))) + 0.5).clip(0, 255).astype("u1")

        epistemic = outline.epistemic
        yield "uncertainty", grey(outline.aleatoric + epistemic)
        if has_draws:
            yield "epistemic", grey(epistemic)

    def _new_name(self, image: str) -> str:
        """The image's path below the folder that all share, which stays inside the output."""
        path = PurePath(image)
        levels = [p for p in path.parts[self._shared_levels : -1] if p not in ("..", path.anchor)]
        stem = path.stem.encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
        name, number = "/".join([*levels, f"{stem}.png"]), 1
        while name.casefold() in self._taken:  # such as a.jpg beside a.png
            number += 1
            name = "/".join([*levels, f"{stem}-{number}.png"])
        self._taken.add(name.casefold())
        return name
