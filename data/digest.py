"""Content hashes that are equal on every machine."""

import hashlib
import json
from pathlib import Path


def digest(*values: object) -> str:
    """Hash JSON values. The order of a mapping's keys does not matter."""
    return digest_bytes(json.dumps(values, sort_keys=True).encode())


def digest_bytes(*pieces: bytes | memoryview) -> str:
    """The first 128 bits of the SHA-256 of the pieces end to end, as 32 hexadecimal digits."""
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
    return hashed.hexdigest()[:32]


def sha256_of(file: Path) -> str:
    """The SHA-256 of a file of any size, as `sha256sum` prints it."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
