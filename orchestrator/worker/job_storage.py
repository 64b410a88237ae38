"""One attempt at a job, and its files in the store."""

import io
import json
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from uqsweep.methods.core import parts
from uqsweep.orchestrator.storage.store import Curve, Store, weights_file


class JobStorage:
    """A sweep's `FitStorage`. File names are unique to the attempt, so attempts may overlap."""

    def __init__(self, store: Store, key: str, checkpoint_seconds: float) -> None:
        self._store, self._key, self._checkpoint_seconds = store, key, checkpoint_seconds
        self._attempt = uuid.uuid4().hex[:8]
        self._started = self._last_checkpoint = time.monotonic()
        self._earlier_seconds = 0.0

    @property
    def seconds(self) -> float:
        """Time spent on the job, including the work that a checkpoint saved."""
        return self._earlier_seconds + time.monotonic() - self._started

    def write(self, name: str, content: bytes) -> str:
        """Store a file, and return the name to read it by."""
        self._store.write(file := self._file(name), content)
        return file

    def upload(self, local: Path) -> str:
        """Like `write`, for a file that may not fit in memory."""
        self._store.upload(local, file := self._file(local.name))
        return file

    def read(self, file: str) -> bytes:
        """The content of a file that `write` stored."""
        return self._store.read(file)

    def report(self, curve: Curve) -> None:
        """Publish the epochs so far, for the progress display and W&B."""
        self._store.write(f"curves/{self._key}", json.dumps(curve).encode())

    def checkpoint_due(self) -> bool:
        """Whether enough time has passed since the last checkpoint."""
        return time.monotonic() - self._last_checkpoint >= self._checkpoint_seconds

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Replace the job's checkpoint."""
        buffer = io.BytesIO()
        torch.save({**checkpoint, "seconds": self.seconds}, buffer)
        self._store.write(f"checkpoints/{self._key}", buffer.getvalue())
        self._last_checkpoint = time.monotonic()

    def load_checkpoint(self) -> dict[str, Any] | None:
        """The last checkpoint of any attempt at this job."""
        if (content := self._store.read_if_there(f"checkpoints/{self._key}")) is None:
            return None
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        self._earlier_seconds = checkpoint["seconds"]
        return checkpoint

    def pretrained_weights(self, weights_hash: str) -> Mapping[str, torch.Tensor]:
        """Published weights that the driver put in the store."""
        return pretrained_weights(self._store, weights_hash)

    def _file(self, name: str) -> str:
        return f"files/{self._key}/{self._attempt}-{name}"


def pretrained_weights(store: Store, weights_hash: str) -> Mapping[str, torch.Tensor]:
    """A backbone's `state_dict`, from a sweep's store or an exported model's."""
    return parts.decode(file := weights_file(weights_hash), store.read(file))
