"""Load methods and architectures from files and installed packages."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from uqsweep.data.digest import digest, digest_bytes
from uqsweep.data.errors import InputError

ENTRY_POINT_GROUP = "uqsweep.methods"
_FILE_MODULE_PREFIX = "uqsweep_plugin_"


@dataclass(frozen=True)
class PluginFile:
    """A plugin's file name and source.

    Workers get the source and not the path, so they run what was planned even if the file changes.
    """

    name: str
    source: bytes

    @classmethod
    def read(cls, path: Path) -> "PluginFile":
        """Read a plugin from disk. Raises InputError if that fails."""
        try:
            return cls(path.name, path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read the plugin {path}: {error.strerror}.") from None


def load_plugins(files: Sequence[PluginFile] = ()) -> None:
    """Import the installed plugins and these files, each once, which registers what they define."""
    _load_entry_points()
    for file in files:
        module = ModuleType(_FILE_MODULE_PREFIX + digest_bytes(file.source))
        if module.__name__ not in sys.modules:
            sys.modules[module.__name__] = module
            try:
                with _blaming(file.name):
                    exec(compile(file.source, file.name, "exec"), vars(module))
            except InputError:
                del sys.modules[module.__name__]
                raise


def method_version(method: Any) -> str:
    """The version in a method's job keys: its `version`, and a hash of its source if a plugin."""
    return "-".join(filter(None, [str(method.version), source_version(method)]))


@lru_cache
def source_version(definition: Any) -> str:
    """A hash of the plugin source behind a class or function; empty for built-in ones."""
    if isinstance(definition, partial):
        return source_version(definition.func)
    hashes = []
    for name in dict.fromkeys(
        base.__module__ for base in getattr(definition, "__mro__", [definition])
    ):
        if name.startswith(_FILE_MODULE_PREFIX):
            hashes.append(name)
        elif not name.startswith("uqsweep.") and name not in sys.stdlib_module_names:
            hashes.append(inspect.getsource(sys.modules[name]))
    return digest(hashes)[:12] if hashes else ""


@cache
def _load_entry_points() -> None:
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _blaming(f"{entry.name} ({entry.value})"):
            entry.load()


@contextmanager
def _blaming(plugin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Plugin {plugin}: {error}") from error
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == plugin
        ]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(
            f"Plugin {plugin} failed to load{where}: {type(error).__name__}: {error}. "
            "Fix it or leave it out."
        ) from error
