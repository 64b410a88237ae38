"""The content-addressed store: a sweep's only state, on any fsspec file system.

A job writes its files under names of its attempt's own, and then commits one record that lists
them. The first record wins, so two overlapping attempts leave one whole result.
"""

import json
import shutil
import uuid
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import fsspec
from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.storage.files import write_atomically

STORE_FORMAT = 1
Curve = list[dict[str, float]]


class Record(BaseModel):
    """A finished job."""

    seconds: float
    files: dict[str, str]
    # Set by a fit: all that is needed to load it from the store.
    method: str = ""
    version: str = ""
    settings: dict[str, Any] = {}
    problem: dict[str, Any] = {}
    parents: list[str] = []
    projection: str = ""  # the key of the fit that reduces a frozen backbone's features for it
    notes: list[str] = []
    embeds_training_data: bool = False
    curve: Curve = []
    # Set by a prediction: the number of draws and a sampler's diagnostics.
    figures: dict[str, float] = {}

    @property
    def needs(self) -> list[str]:
        """The keys of the other fits that this one predicts with."""
        return [*self.parents, *filter(None, [self.projection])]

    @property
    def encoder_file(self) -> str:
        """The weights of its frozen encoder, in the store. Empty if it has none."""
        encoder = self.problem.get("encoder")
        return weights_file(encoder["backbone"]["weights"]) if encoder else ""


class Failure(BaseModel):
    """Why an attempt at a job failed. Its `kind` decides whether it is tried again."""

    kind: Literal["error", "diverged", "gpu memory", "cuda", "disk full", "worker lost"]
    error: str  # the exception's type, which unlike its message can hold no path
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.error}: {self.message}"


def weights_file(weights_hash: str) -> str:
    """Where a store keeps a backbone's weights."""
    return f"pretrained/{weights_hash}.safetensors"


class Store:
    """Files and job records under a folder or URL. Names are relative to it."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._root: str
        try:
            self._fs, self._root = fsspec.core.url_to_fs(url) if "://" in url else _local(url)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open the store {url}: {error}") from None
        self.local_path = Path(self._root) if isinstance(self._fs, LocalFileSystem) else None
        # Other machines write here too, so a cached listing would go stale.
        self._fs.dircache.use_listings_cache = False
        self._records: dict[str, Record] = {}

    def check_format(self) -> None:
        """Refuse a store that cannot be read, or that a later release wrote."""
        try:
            content = self.read_if_there("format.json")
        except Exception as error:  # each file system has its own types
            raise InputError(f"Cannot read the store {self.url}: {error}") from None
        if content is not None:
            found = json.loads(content)["format"]
            if found != STORE_FORMAT:
                raise InputError(f"The store {self.url} has format {found}. Upgrade uqsweep.")

    def initialise(self) -> None:
        """Mark a new store with its format."""
        if not self.exists("format.json"):
            try:
                self.write("format.json", json.dumps({"format": STORE_FORMAT}).encode())
            except OSError as error:
                raise InputError(f"Cannot write to the store {self.url}: {error}") from None

    def read(self, name: str) -> bytes:
        """A file's content."""
        return self._fs.cat_file(self._path(name))

    def read_if_there(self, name: str) -> bytes | None:
        """A file's content, or None if it does not exist."""
        try:
            return self.read(name)
        except FileNotFoundError:
            return None

    def exists(self, name: str) -> bool:
        """Whether a file exists."""
        return self._fs.exists(self._path(name))

    def write(self, name: str, content: bytes) -> None:
        """Write a file, whole or not at all."""
        if self.local_path:
            write_atomically(self.local_path / name, content)
        else:
            self._fs.pipe_file(self._path(name), content)  # object stores write whole or not at all

    def upload(self, file: Path, name: str) -> None:
        """Like `write`, for a file that may not fit in memory."""
        if self.local_path:
            with file.open("rb") as stream:
                write_atomically(self.local_path / name, stream)
        else:
            self._fs.put_file(str(file), self._path(name))

    def download(self, name: str, file: Path) -> None:
        """Copy a file to this machine."""
        file.parent.mkdir(parents=True, exist_ok=True)
        self._fs.get_file(self._path(name), str(file))

    def sizes_under(self, folder: str) -> dict[str, int]:
        """Every file below a folder, by its path from there."""
        root = self._path(folder) + "/"
        found = self._fs.find(root, detail=True)
        return {path.removeprefix(root): details["size"] for path, details in found.items()}

    def remove(self, name: str) -> None:
        """Delete a file if it exists."""
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    def names_in(self, folder: str) -> list[str]:
        """The names directly inside a folder, without those still being written."""
        try:
            paths = self._fs.ls(self._path(folder), detail=False)
        except FileNotFoundError:
            return []
        names = (path.rstrip("/").rpartition("/")[2] for path in paths)
        return [name for name in names if not name.startswith(".")]

    def finished(self) -> set[str]:
        """The keys of all finished jobs."""
        return set(self.names_in("records"))

    def record(self, key: str) -> Record:
        """A finished job's record."""
        if key not in self._records:
            self._records[key] = Record.model_validate_json(self.read(f"records/{key}/record.json"))
        return self._records[key]

    def commit(self, key: str, record: Record) -> None:
        """Publish the record, unless another attempt already has. Then delete unlisted files."""
        content = record.model_dump_json().encode()
        if self.local_path:
            _publish_folder(self.local_path / "records" / key, content)
        else:
            with suppress(FileExistsError):
                self._fs.pipe_file(self._path(f"records/{key}/record.json"), content, mode="create")
        self.discard_leftovers(key, kept=set(self.record(key).files.values()))

    def discard_leftovers(self, key: str, kept: Container[str] = ()) -> None:
        """Delete a job's checkpoint, curve and failure, and its files but for `kept`."""
        for name in self.names_in(f"files/{key}"):
            if f"files/{key}/{name}" not in kept:
                self.remove(f"files/{key}/{name}")
        for name in (f"checkpoints/{key}", f"curves/{key}", f"failures/{key}"):
            self.remove(name)

    def curve(self, key: str) -> Curve:
        """A fit's epochs so far, whether it is running, finished or failed."""
        if content := self.read_if_there(f"curves/{key}"):
            return json.loads(content)
        try:
            return self.record(key).curve
        except FileNotFoundError:
            return []

    def record_failure(self, key: str, failure: Failure) -> None:
        """Keep a job's failure until the job succeeds."""
        self.write(f"failures/{key}", failure.model_dump_json().encode())

    def failures(self) -> dict[str, Failure]:
        """The last failure of each failed job, by key."""
        return {
            key: Failure.model_validate_json(self.read(f"failures/{key}"))
            for key in self.names_in("failures")
        }

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"


def _local(path: str) -> tuple[LocalFileSystem, str]:
    return LocalFileSystem(), Path(path).resolve().as_posix()


def _publish_folder(folder: Path, content: bytes) -> None:
    """Publish by renaming a folder, which is atomic and fails if another attempt came first."""
    staged = folder.with_name(f".{uuid.uuid4().hex}")
    try:
        write_atomically(staged / "record.json", content)
        staged.rename(folder)
    except OSError:
        if not folder.exists():
            raise
    finally:
        shutil.rmtree(staged, ignore_errors=True)
