"""Find a launched cluster. Without local traces of `ray up`, nothing is asked of any cloud."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from uqsweep.orchestrator.cluster.heads import LauncherHead


def launched_cluster(folder: Path) -> Path | None:
    """The folder's `cluster.yaml`, if this machine launched it and its head is up."""
    file = (folder / "cluster.yaml").resolve()
    try:
        config = yaml.safe_load(file.read_bytes())
        traced = _has_traces(config)
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None  # missing, or some other program's file
    return file if traced and LauncherHead(file).is_up() else None


def _has_traces(config: dict[str, Any]) -> bool:
    # `ray up` leaves an SSH key, and a copy of the config in the temporary folder until a reboot.
    key = config["provider"].get("key_pair", {}).get("key_name")
    if key and any(Path("~/.ssh").expanduser().glob(f"{key}*.pem")):
        return True
    for cache in Path(tempfile.gettempdir()).glob("ray-config-*"):
        with suppress(OSError, ValueError, KeyError):
            if _identity(json.loads(cache.read_bytes())["config"]) == _identity(config):
                return True
    return False


def _identity(config: dict[str, Any]) -> tuple[str, str]:
    return config.get("cluster_name", "default"), config["provider"]["type"]
