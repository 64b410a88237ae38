"""Read and write a run folder."""

import copy
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from filelock import FileLock, Timeout

from uqsweep.data.audit.findings import Audit
from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import SPLITS
from uqsweep.orchestrator.config.settings import Settings, from_format_1
from uqsweep.orchestrator.storage.checksums import (
    sealed_json,
    sealed_parquet,
    verified,
    verified_json,
)
from uqsweep.orchestrator.storage.files import csv_text, write_atomically
from uqsweep.orchestrator.storage.results_csv import results_table
from uqsweep.orchestrator.storage.run_index import RUN_FORMAT, RunIndex, TrialResult

_LOCK = ".lock"
# The apostrophe that split.csv puts before text that a spreadsheet would run as a formula.
_APOSTROPHE = r"^'(\s*[=+\-@]|[\t\r])"


class RunFolder:
    """A sweep's `--out`. `index` is its `run.json`, as last read or changed here."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = self._read_index()

    @classmethod
    def existing(cls, path: Path) -> "RunFolder":
        """Open a folder that must already hold a run."""
        if not (path / "run.json").is_file():
            raise InputError(f"{path} is not a run folder. Pass the --out of a sweep.")
        return cls(path)

    def only(self, trials: Iterable[TrialResult]) -> "RunFolder":
        """The run with only these trials, which is quicker to send to a process. Never save it."""
        part = copy.copy(self)
        part.index = self.index.model_copy(update={"trials": {t.id.slug: t for t in trials}})
        return part

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The lock ends with the process, however that ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK, timeout=1).acquire()
        except Timeout:
            raise RunInUse(
                f"Another sweep is writing to {self.path}. Wait for it, stop it, or pass another "
                "--out."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from None
        with lock:
            self.index = self._read_index()
            yield

    def settings(self) -> Settings | None:
        """The settings in `config.yaml`, if the run has started."""
        file = self.path / "config.yaml"
        try:
            if not file.exists():
                return None
            return Settings(**from_format_1(yaml.safe_load(file.read_bytes())))
        except (yaml.YAMLError, ValueError, TypeError, AttributeError):
            raise InputError(
                f"{file} is not as a sweep wrote it. Undo the edit, or delete it."
            ) from None

    def store_url(self, settings: Settings) -> str:
        """The store that was asked for, else a cluster's UQSWEEP_STORE, else the folder's own."""
        inside = str((self.path / "store").resolve())
        return settings.store or os.environ.get("UQSWEEP_STORE") or inside

    def audit(self) -> Audit | None:
        """The audit of the run's data, once it has been made."""
        file = self.path / "audit.json"
        with _refusing_damage(file):
            return Audit(**verified_json(file.read_bytes())) if file.exists() else None

    def groups(self) -> pd.DataFrame:
        """`test_set, image, group` for every image, and `subgroup:<name>` for each subgroup."""
        return read_groups(self.path)

    def split(self) -> pd.DataFrame:
        """The cells of `split.csv`, as text."""
        return read_split(self.path)

    def training_counts(self, fold: int) -> dict[str, int]:
        """A fold's training images of each class. It is empty if the run does not know them."""
        if fold in self.index.training_counts:
            return self.index.training_counts[fold]
        audit = self.audit()  # where runs of formats 1 and 2 have them
        return {name: parts["train"] for name, parts in audit.balance.items()} if audit else {}

    def is_in_use(self) -> bool:
        """Whether a sweep holds the folder's lock."""
        try:
            with FileLock(self.path / _LOCK, timeout=0):
                return False
        except Timeout:
            return True

    def predictions(self, trial: TrialResult) -> pd.DataFrame:
        """A finished trial's predictions, one row an image."""
        return self.prediction_table(trial).to_pandas()

    def prediction_table(self, trial: TrialResult, without: tuple[str, ...] = ()) -> pa.Table:
        """The same as an Arrow table, which is quicker, less the columns in `without`."""
        with _refusing_damage(path := self.path / trial.predictions):
            file = pq.ParquetFile(pa.BufferReader(verified(path.read_bytes())), pre_buffer=False)
            columns = [name for name in file.schema_arrow.names if name not in without]
            return file.read(columns, use_threads=False)

    def write(self, name: str, content: bytes | str) -> None:
        """Write one of the folder's files atomically."""
        write_atomically(self.path / name, content)

    def write_settings(self, settings: Settings) -> None:
        """Write `config.yaml`."""
        self.write("config.yaml", yaml.safe_dump(settings.model_dump(), sort_keys=False))

    def write_groups(self, groups: pd.DataFrame) -> None:
        """Write the table that `groups` returns."""
        self.write("groups.parquet", sealed_parquet(groups))

    def write_audit(self, audit: Audit) -> None:
        """Write `audit.json`."""
        self.write("audit.json", sealed_json(audit.model_dump_json(indent=1)))

    def write_split(self, table: pd.DataFrame) -> None:
        """Write `split.csv`."""
        self.write("split.csv", csv_text(table))

    def save(self) -> None:
        """Write `run.json` and `results.csv` from the index."""
        self.index.format = RUN_FORMAT
        self.write("run.json", sealed_json(self.index.model_dump_json()))
        self.write("results.csv", csv_text(results_table(self.index)))

    def _read_index(self) -> RunIndex:
        file = self.path / "run.json"
        if not file.is_file():
            visible = self.path.is_dir() and any(self.path.glob("[!.]*"))
            if visible or self.path.is_file():
                raise InputError(f"{self.path} holds other files. Pass a new or empty --out.")
            return RunIndex()
        try:
            content = json.loads(stored := file.read_bytes())
            if content["format"] > RUN_FORMAT:
                raise InputError(f"{self.path} was made by a newer uqsweep. Upgrade to open it.")
            verified(stored)
            return RunIndex(**content)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{file} is damaged. Repeat the sweep with a new --out, --store "
                f"{self.path / 'store'} and --split-from {self.path}, which trains nothing again."
            ) from None


def read_groups(run: Path) -> pd.DataFrame:
    """A run's `groups.parquet`. It does not need `run.json`."""
    with _refusing_damage(file := run / "groups.parquet"):
        return pd.read_parquet(pa.BufferReader(verified(file.read_bytes())))


@contextmanager
def _refusing_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError):
        raise InputError(
            f"{file} is missing or damaged. Delete it if it is there, and repeat the command that "
            "made the run, to restore it."
        ) from None


def read_split(run: Path) -> pd.DataFrame:
    """The cells of a run's `split.csv`, as text. It does not need `run.json`."""
    file = run / "split.csv"
    try:
        table = pd.read_csv(file, dtype=str, keep_default_na=False)
        if not ({"image", "label"} <= set(table) and table["split"].isin(SPLITS).all()):
            raise ValueError
    except (OSError, ValueError, KeyError):
        raise InputError(f"{file} is not as a sweep wrote it. Undo the edit.") from None
    return table.apply(lambda cells: cells.str.replace(_APOSTROPHE, r"\1", regex=True))


class RunInUse(InputError):
    """Another process is writing to the run folder."""
