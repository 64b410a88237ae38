"""The content-addressed store: a sweep's only state, on any fsspec file system.

A job writes its files under names of its attempt's own, and then commits one record that lists
them. The first record wins, so two overlapping attempts leave one whole result. Whatever is read
is checked: a job's file has its checksum in its name, and a record holds its own.
"""

import hashlib
import json
import re
import shutil
import time
import uuid
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import fsspec
from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel

from uqsweep.data.digest import sha256_of
from uqsweep.data.errors import InputError
from uqsweep.orchestrator.storage.checksums import (
    Damaged,
    is_well_formed,
    sealed_json,
    verified_json,
)
from uqsweep.orchestrator.storage.files import write_atomically

STORE_FORMAT = 1
Curve = list[dict[str, float]]
# Inputs that jobs share. Each has its checksum in a file beside it.
_SHARED_FOLDERS, CHECKSUM_SUFFIX = ("pretrained/", "data/"), ".sha256"
_CHECKSUM_IN_NAME = re.compile(r"files/[^/]+/[0-9a-f]{8}-([0-9a-f]{16})-")
_FOLDERS = {"files", "checkpoints", "curves", "failures", "searches", "pretrained", "data", "runs"}


class Record(BaseModel):
    """A finished job."""

    seconds: float
    files: dict[str, str]
    # Tells this result from a later one under the same key. Earlier releases' records have none.
    id: str = ""
    built_on: dict[str, str] = {}  # the id of each fit that the job used, by key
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
    dropped: bool = False  # its weights were deleted, once it had made its predictions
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

    kind: Literal[
        "error", "diverged", "gpu memory", "cuda", "disk full", "worker lost", "hung", "damaged"
    ]
    error: str  # the exception's type, which unlike its message can hold no path
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.error}: {self.message}"


def weights_file(weights_hash: str) -> str:
    """Where a store keeps a backbone's weights."""
    return f"pretrained/{weights_hash}.safetensors"


def pixels_file(pixels_key: str) -> str:
    """Where a store keeps decoded images, for workers on other machines."""
    return f"data/{pixels_key}.npy"


def job_file(key: str, attempt: str, sha256: str, name: str) -> str:
    """Where a store keeps a file of one attempt at a job."""
    return f"files/{key}/{attempt}-{sha256[:16]}-{name}"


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
        """Refuse a store that cannot be read or that a later release wrote, and others' files."""
        try:
            found = self._format()
            names = set() if found else set(self.names_in(""))
        except Exception as error:  # each file system has its own types
            raise InputError(f"Cannot read the store {self.url}: {error}") from None
        if found and found != STORE_FORMAT:
            raise InputError(f"The store {self.url} has format {found}. Upgrade uqsweep.")
        taken = names & {*_FOLDERS, "records", "format.json"}
        if taken and not any(re.fullmatch("[0-9a-f]{32}", key) for key in self.finished()):
            raise InputError(
                f"{self.url} is not a store, and has its own `{min(taken)}`. Pass a new or "
                "empty --store."
            )

    def initialise(self) -> None:
        """Mark a new store with its format."""
        if not self._format():
            try:
                self.write("format.json", json.dumps({"format": STORE_FORMAT}).encode())
            except OSError as error:
                raise InputError(f"Cannot write to the store {self.url}: {error}") from None

    def read(self, name: str) -> bytes:
        """A file's content. Raises Damaged if it is missing or has changed."""
        content = self.read_if_there(name)
        if content is None:
            raise self.damaged(name)
        if checksum := self._checksum(name):
            whole = hashlib.sha256(content).hexdigest().startswith(checksum)
        else:
            whole = is_well_formed(name, content)
        if not whole:
            raise self.damaged(name)
        return content

    def read_if_there(self, name: str) -> bytes | None:
        """A file's content, unchecked, or None if it does not exist."""
        try:
            return self._fs.cat_file(self._path(name))
        except FileNotFoundError:
            return None

    def read_json[Model: BaseModel](self, name: str, model: type[Model]) -> Model | None:
        """What `write_json` wrote, or None if that is missing or damaged."""
        try:
            return model.model_validate(verified_json(self.read_if_there(name) or b""))
        except ValueError:
            return None

    def write_json(self, name: str, value: BaseModel) -> None:
        """Write a value with its checksum."""
        self.write(name, sealed_json(value.model_dump_json()))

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
        if name.startswith(_SHARED_FOLDERS):  # first, so that the file is never seen without it
            self.write(name + CHECKSUM_SUFFIX, sha256_of(file).encode())
        if self.local_path:
            with file.open("rb") as stream:
                write_atomically(self.local_path / name, stream)
        else:
            self._fs.put_file(str(file), self._path(name))

    def download(self, name: str, file: Path) -> None:
        """Like `read`, for a file that may not fit in memory: copy it to this machine."""
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._fs.get_file(self._path(name), str(file))
        except FileNotFoundError:
            if name.startswith(("files/", *_SHARED_FOLDERS)):
                raise self.damaged(name) from None
            raise
        if (checksum := self._checksum(name)) and not sha256_of(file).startswith(checksum):
            raise self.damaged(name)

    def sizes_under(self, folder: str) -> dict[str, int]:
        """Every file below a folder, by its path from there."""
        root = self._path(folder).rstrip("/") + "/"
        found = self._fs.find(root, detail=True)
        return {path.removeprefix(root): details["size"] for path, details in found.items()}

    def age(self, name: str) -> float:
        """The seconds since a file was last written, or 0 if it is gone."""
        try:
            return time.time() - self._fs.modified(self._path(name)).timestamp()
        except FileNotFoundError:
            return 0.0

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
        """A finished job's record. Raises Damaged if it is missing or has changed."""
        if key not in self._records:
            if (record := self.read_json(name := f"records/{key}/record.json", Record)) is None:
                raise self.damaged(name)
            self._records[key] = record
        return self._records[key]

    def commit(self, key: str, record: Record, needs: Sequence[str] | None = None) -> None:
        """Publish the record, unless another attempt already has. Then delete unlisted files.

        `needs` are the keys of the jobs that it was computed from, or None if it is a copy.
        """
        if needs is not None:
            fits = {need: self.record(need).id for need in needs if self.record(need).method}
            record = record.model_copy(update={"id": uuid.uuid4().hex[:12], "built_on": fits})
        content = sealed_json(record.model_dump_json())
        if self.local_path:
            _publish_folder(self.local_path / "records" / key, content)
        else:
            with suppress(FileExistsError):
                self._fs.pipe_file(self._path(f"records/{key}/record.json"), content, mode="create")
        self._records.pop(key, None)
        self.discard_leftovers(key, kept=set(self.record(key).files.values()))

    def withdraw(self, key: str) -> None:
        """Delete a job's record, so that it counts as not run."""
        self._records.pop(key, None)
        if self.local_path:
            folder = self.local_path / "records" / key
            with suppress(FileNotFoundError):
                shutil.rmtree(folder.rename(folder.with_name(f".{uuid.uuid4().hex}")))
        else:
            self.remove(f"records/{key}/record.json")

    def drop_weights(self, key: str) -> None:
        """Delete a finished fit's files, but for its JSON values. It still counts as finished."""
        record = self.record(key)
        kept = {part: file for part, file in record.files.items() if file.endswith(".json")}
        # A run of a release whose records have no id may use the fit without having said so.
        if record.id and kept != record.files:
            self.write(f"dropped/{key}", b"")
            lighter = record.model_copy(update={"files": kept, "dropped": True})
            self.write_json(f"records/{key}/record.json", lighter)
            self._records.pop(key)
            self.discard_leftovers(key, kept=set(kept.values()))

    def without_weights(self) -> set[str]:
        """The keys of the fits that `drop_weights` emptied, and that have not been made again."""
        found = set()
        for key in self.names_in("dropped"):
            with suppress(Damaged):
                if self.record(key).dropped:
                    found.add(key)
        return found

    def is_whole(self, name: str) -> bool:
        """Whether a file is there and matches its checksum. It reads all of the file."""
        try:
            if not name.endswith(".npy"):
                self.read(name)
            elif not (checksum := self._checksum(name)):
                return self.exists(name)
            else:  # it may not fit in memory
                with self._fs.open(self._path(name)) as stream:
                    return hashlib.file_digest(stream, "sha256").hexdigest().startswith(checksum)
        except (Damaged, FileNotFoundError):
            return False
        return True

    def inspect(self, key: str) -> bool:
        """Check a finished job's record and files afresh. If damaged, set it aside: False."""
        self._records.pop(key, None)
        with suppress(Damaged):
            if all(map(self.is_whole, self.record(key).files.values())):
                return True
        self.set_aside(key)
        return False

    def inspect_shared(self, name: str) -> bool:
        """Check pretrained weights or pixels. If they are damaged, delete them: False."""
        if self.is_whole(name):
            return True
        self.remove(name)
        self.remove(name + CHECKSUM_SUFFIX)
        return False

    def set_aside(self, key: str) -> None:
        """Move a job's record to `damaged/`, which tells every run that it is to be made again."""
        self.mark_replaced(key)
        self.withdraw(key)

    def mark_replaced(self, key: str) -> None:
        """Have every run check whether its results came from this job as it is now."""
        self.write(f"damaged/{key}", self.read_if_there(f"records/{key}/record.json") or b"")

    def ever_set_aside(self) -> set[str]:
        """The keys of the jobs that were set aside, whether or not they have run again."""
        return set(self.names_in("damaged"))

    def is_current(self, key: str, fits: Iterable[str]) -> bool:
        """Whether a job was computed from these fits as they are now, and not from earlier ones."""
        try:
            built_on = self.record(key).built_on
            return all(built_on.get(fit, "") == self.record(fit).id for fit in fits)
        except Damaged:
            return False

    def damaged(self, name: str) -> Damaged:
        """The error for one of this store's files."""
        return Damaged(
            f"The store {self.url} is incomplete or damaged: {name} is missing or has changed."
        )

    def discard_leftovers(self, key: str, kept: Container[str] = ()) -> None:
        """Delete a job's checkpoint, curve and failure, and its files but for `kept`."""
        for name in self.names_in(f"files/{key}"):
            if f"files/{key}/{name}" not in kept:
                self.remove(f"files/{key}/{name}")
        for name in (f"checkpoints/{key}", f"curves/{key}", f"failures/{key}"):
            self.remove(name)

    def curve(self, key: str) -> Curve:
        """A fit's epochs so far, whether it is running, finished or failed."""
        with suppress(ValueError):  # not there, or damaged
            return json.loads(self.read_if_there(f"curves/{key}") or b"")
        try:
            return self.record(key).curve
        except Damaged:
            return []

    def record_failure(self, key: str, failure: Failure) -> None:
        """Keep a job's failure until the job succeeds."""
        self.write_json(f"failures/{key}", failure)

    def failures(self) -> dict[str, Failure]:
        """The last failure of each failed job, by key."""
        found = {k: self.read_json(f"failures/{k}", Failure) for k in self.names_in("failures")}
        return {key: failure for key, failure in found.items() if failure}

    def _format(self) -> int | None:
        try:
            return int(json.loads(self.read_if_there("format.json") or b"")["format"])
        except (ValueError, KeyError, TypeError):
            return None

    def _checksum(self, name: str) -> str:
        """The start of the SHA-256 that a file should have. Earlier releases recorded none."""
        if name.startswith(_SHARED_FOLDERS):
            return (self.read_if_there(name + CHECKSUM_SUFFIX) or b"").decode("latin-1")
        return match[1] if (match := _CHECKSUM_IN_NAME.match(name)) else ""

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
