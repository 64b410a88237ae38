"""Fetch pretrained weights once, on the driver, so that workers need no internet."""

from pathlib import Path

from uqsweep.data.cache import cached_path
from uqsweep.data.digest import digest, digest_bytes
from uqsweep.data.errors import InputError
from uqsweep.methods.core import parts
from uqsweep.methods.core.plugins import source_version
from uqsweep.methods.networks.architectures import architecture
from uqsweep.orchestrator.storage.files import write_atomically


def pretrained_file(arch: str, size: int) -> Path:
    """The cached weights of an architecture's body. The file's stem is their hash."""
    build = architecture(arch).build

    def fetch(folder: Path) -> None:
        try:
            body = build(3, size, True)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Could not fetch pretrained weights for {arch} ({type(error).__name__}: "
                f"{error}). Check the connection, or train from scratch with pretrained=false."
            ) from error
        _, content = parts.encode(body.state_dict())
        write_atomically(folder / f"{digest_bytes(content)}.safetensors", content)

    folder = cached_path(f"pretrained-{digest(arch, size, source_version(build))}", fetch)
    return next(folder.glob("*.safetensors"))
