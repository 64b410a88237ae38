"""A worker's view of the decoded images."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from uqsweep.data.cache import cached_path
from uqsweep.data.decoding.corruptions import corrupted
from uqsweep.data.digest import digest
from uqsweep.methods.networks.images import Masks
from uqsweep.orchestrator.planning.jobs import ImageSet
from uqsweep.orchestrator.storage.store import Store, pixels_file


class Pixels:
    """Opens decoded arrays, downloading or corrupting each only once on a node."""

    def __init__(self, files: Mapping[str, Path | None], store: Store) -> None:
        """`files` has each array's path on this machine, or None if it comes through the store."""
        self._files, self._store = files, store

    def of(self, images: ImageSet) -> tuple[np.ndarray, np.ndarray]:
        """An array, and the rows of it that are these images."""
        array = self._opened(source := images.source)
        if not images.corruption:
            return array, images.rows

        def write_corrupted(target: Path) -> None:
            shape = (len(images.rows), *array.shape[1:])
            result = np.lib.format.open_memmap(target, "w+", np.uint8, shape)
            for position, row in enumerate(images.rows):
                result[position] = corrupted(array[row], images.corruption)
            result.flush()

        file = _once_a_node(digest(source, images.key), write_corrupted)
        return np.load(file, mmap_mode="r"), np.arange(len(images.rows))

    def masks_of(self, images: ImageSet) -> Masks | None:
        """These images' masks, if they have any."""
        return Masks(self._opened(images.masks), images.rows) if images.masks else None

    def _opened(self, key: str) -> np.ndarray:
        download = partial(self._store.download, pixels_file(key))
        return np.load(self._files[key] or _once_a_node(key, download), mmap_mode="r")


def upload_pixels(store: Store, files: Mapping[str, Path]) -> None:
    """Put decoded arrays in the store, for workers on other machines."""
    for source, file in files.items():
        if not store.exists(pixels_file(source)):
            store.upload(file, pixels_file(source))


def _once_a_node(key: str, write: Callable[[Path], None]) -> Path:
    return cached_path(f"pixels-{key}.npy", write, thorough=True)
