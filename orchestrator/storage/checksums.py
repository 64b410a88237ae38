"""Checksums, so that a damaged file is never taken for a result.

They guard against accidents, and not against someone who means harm. A file that an earlier
release wrote has none, and passes.
"""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Container
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors

from uqsweep.data.digest import digest_bytes, sha256_of
from uqsweep.data.errors import InputError

CHECKSUMS_FILE = "SHA256SUMS"
# A file that holds its own checksum is hashed with zeros in its place.
_MARK, _DIGITS = b"uqsweep-checksum:", 32
PLACEHOLDER = _MARK + b"0" * _DIGITS


class Damaged(InputError):
    """A stored file is missing, or is not what was written."""


def sealed(content: bytes) -> bytes:
    """The content, with its own checksum in place of its last `PLACEHOLDER`."""
    before, _, after = content.rpartition(PLACEHOLDER)
    return before + _MARK + digest_bytes(content).encode() + after


def verified(content: bytes) -> bytes:
    """The content, unless it holds a checksum that it does not match: that raises ValueError.

    Damage can also take the checksum away, so put that where the file's own parser would notice.
    """
    if (start := content.rfind(_MARK)) >= 0:
        view, end = memoryview(content), start + len(PLACEHOLDER)
        found = digest_bytes(view[:start], PLACEHOLDER, view[end:]).encode()
        if found != content[start + len(_MARK) : end]:
            raise ValueError("the checksum does not match")
    return content


def sealed_json(text: str) -> bytes:
    """A JSON object with at least one key, and the further key `checksum`."""
    return sealed(b'%b,"checksum":"%b"}' % (text.removesuffix("}").encode(), PLACEHOLDER))


def verified_json(content: bytes) -> dict[str, Any]:
    """What `sealed_json` was given. Damage raises ValueError."""
    found = json.loads(verified(content))
    if not isinstance(found, dict):
        raise ValueError("not a JSON object")
    found.pop("checksum", None)
    return found


def sealed_parquet(table: pd.DataFrame) -> bytes:
    """A Parquet file with a checksum in its footer, for `verified`."""
    arrow, buffer = pa.Table.from_pandas(table, preserve_index=False), io.BytesIO()
    # Nothing reads the statistics, and a dictionary of measurements only adds size and time.
    texts: Any = [field.name for field in arrow.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(
        buffer, arrow.schema, use_dictionary=texts, write_statistics=False
    ) as writer:
        writer.write_table(arrow)
        writer.add_key_value_metadata({"checksum": PLACEHOLDER})
    return sealed(buffer.getvalue())


def is_well_formed(name: str, content: bytes) -> bool:
    """What can be told of a file that has no checksum: mainly that it was not cut short."""
    try:
        if name.endswith((".npz", ".skops")):
            return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
        if name.endswith(".safetensors"):
            safetensors.deserialize(content)
        elif name.endswith(".json"):
            json.loads(content)
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile, safetensors.SafetensorError):
        return False
    return True


def seal_folder(folder: Path, editable: Container[str] = ()) -> None:
    """List each file's checksum as `sha256sum` does, but for the paths in `editable`."""
    names = sorted(f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file())
    lines = (
        f"{sha256_of(folder / name)}  {name}\n"
        for name in names
        if name not in editable and name != CHECKSUMS_FILE
    )
    (folder / CHECKSUMS_FILE).write_bytes("".join(lines).encode())


def verify_folder(folder: Path, required: bool) -> None:
    """Refuse a folder that has changed since `seal_folder`. Files added since do not count.

    A folder with no checksums passes, unless they are `required`.
    """

    def refusal(name: str) -> Damaged:
        return Damaged(
            f"{folder} is incomplete or damaged: {name} is missing or has changed. Copy or export "
            "it again."
        )

    if not (file := folder / CHECKSUMS_FILE).is_file():
        if required:
            raise refusal(CHECKSUMS_FILE)
        return
    present = {f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file()}
    for line in file.read_text("utf-8", "replace").splitlines() or [""]:
        if not (match := re.fullmatch(r"([0-9a-f]{64})  (.+)", line)):
            raise refusal(CHECKSUMS_FILE)
        if match[2] not in present or sha256_of(folder / match[2]) != match[1]:
            raise refusal(match[2])
