"""One attempt at a job, and its files in the store."""

import io
import json
import time
import uuid
from collections.abc import Mapping
from typing import Any

import torch

from uqsweep.methods.core import parts
from uqsweep.orchestrator.storage.store import Curve, Store


class JobStorage:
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
        file = f"files/{self._key}/{self._attempt}-{name}"
        self._store.write(file, content)
        return file

    def read(self, file: str) -> bytes:
        return self._store.read(file)

    def report(self, curve: Curve) -> None:
        self._store.write(f"curves/{self._key}", json.dumps(curve).encode())

    def checkpoint_due(self) -> bool:
        return time.monotonic() - self._last_checkpoint >= self._checkpoint_seconds

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save({**checkpoint, "seconds": self.seconds}, buffer)
        self._store.write(f"checkpoints/{self._key}", buffer.getvalue())
        self._last_checkpoint = time.monotonic()

    def load_checkpoint(self) -> dict[str, Any] | None:
        if (content := self._store.read_if_there(f"checkpoints/{self._key}")) is None:
            return None
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        self._earlier_seconds = checkpoint["seconds"]
        return checkpoint

    def pretrained_weights(self, weights_hash: str) -> Mapping[str, torch.Tensor]:
        file = f"pretrained/{weights_hash}.safetensors"
        return parts.decode(file, self._store.read(file))
