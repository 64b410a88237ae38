"""Compute a frozen encoder's features once, and read them back in place of the images."""

import json
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqsweep.data.cache import cache_folder, cached_path
from uqsweep.methods.networks.encoders import Encoder
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.precision import tf32_convolutions
from uqsweep.methods.networks.products import FastLinears
from uqsweep.methods.networks.views import View
from uqsweep.orchestrator.planning.jobs import EncodeJob, ImageSet
from uqsweep.orchestrator.storage.store import Record, Store
from uqsweep.orchestrator.worker.job_storage import JobStorage, pretrained_weights

_FEATURES_FILE, _SECONDS_FILE = "features.npy", "seconds.json"


def run_encode_job(job: EncodeJob, images: Images, store: Store, storage: JobStorage) -> Record:
    """Encode the images, unless an earlier sweep left their features in this machine's cache."""

    def compute(file: Path) -> float:
        module = loaded_encoder(job.encoder, store, images.labels.device)
        started = time.monotonic()
        encode(lambda batch: module(job.view(batch)), job.encoder, images, file)
        return time.monotonic() - started

    folder = _cached(job, compute)
    file = storage.upload(folder / _FEATURES_FILE)
    return Record(
        seconds=json.loads((folder / _SECONDS_FILE).read_bytes()), files={"features": file}
    )


def is_cached(job: EncodeJob) -> bool:
    """Whether this machine has the job's features from any sweep."""
    return (cache_folder() / _entry(job)).exists()


def encode_new(
    encoder: Encoder, store: Store, images: Images, file: Path, view: View
) -> np.ndarray:
    """The features of images that no sweep has met, memory-mapped from `file`."""
    module = loaded_encoder(encoder, store, images.labels.device)
    return encode(lambda batch: module(view(batch)), encoder, images, file)


@torch.no_grad()
def encode(
    module: Callable[[Tensor], Tensor], encoder: Encoder, images: Images, file: Path
) -> np.ndarray:
    """Write the images' features to a .npy file, in the layout of `EncodedImages`."""
    shape, done = (len(images), 1, 1, encoder.width), 0
    features = np.lib.format.open_memmap(file, "w+", np.float32, shape)
    batch_size = None if encoder.backbone.input_size <= 2 * encoder.backbone.image_size else 16
    with tf32_convolutions(False), FastLinears():
        for batch, _ in images.batches(batch_size):
            features[done : done + len(batch), 0, 0] = module(batch).flatten(1).cpu().numpy()
            done += len(batch)
    features.flush()
    return features


def stored_features(images: ImageSet, store: Store) -> tuple[Any, np.ndarray]:
    """The features from the images' encoder jobs as one array, and the images' rows of it."""

    def opened(job: EncodeJob) -> np.ndarray:
        def download(file: Path) -> float:
            store.download(store.record(job.key).files["features"], file)
            return store.record(job.key).seconds

        return np.load(_cached(job, download) / _FEATURES_FILE, mmap_mode="r")

    encoded = np.concatenate([job.images.rows for job in images.encodings])
    order = np.argsort(encoded)
    rows = order[np.searchsorted(encoded, images.rows, sorter=order)]
    return _Stacked([opened(job) for job in images.encodings]), rows


class _Stacked:
    """Arrays end to end, from which rows are read without copying the others."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._arrays, self._starts = arrays, np.cumsum([0, *map(len, arrays)])
        self.shape, self.dtype = (self._starts[-1], *arrays[0].shape[1:]), arrays[0].dtype

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        holders = np.searchsorted(self._starts, rows, side="right") - 1
        for holder in np.unique(holders):
            held = holders == holder
            found[held] = self._arrays[holder][rows[held] - self._starts[holder]]
        return found


def _entry(job: EncodeJob) -> str:
    return f"features-{job.key}"


def _cached(job: EncodeJob, write: Callable[[Path], float]) -> Path:
    """The job's folder in the cache. `write` fills the file, and returns the encoder's seconds."""

    def build(folder: Path) -> None:
        folder.mkdir()
        (folder / _SECONDS_FILE).write_text(json.dumps(write(folder / _FEATURES_FILE)))

    return cached_path(_entry(job), build, thorough=True)


@lru_cache(maxsize=1)
def loaded_encoder(encoder: Encoder, store: Store, device: torch.device) -> nn.Module:
    """The encoder with its weights from the store. The last one is kept."""
    module: Any = encoder.build(pretrained_weights(store, encoder.backbone.weights))
    return module.to(device, memory_format=torch.channels_last)
