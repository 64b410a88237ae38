"""A zip of class folders, read in place."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uqsweep.data.errors import InputError
from uqsweep.data.reading import files
from uqsweep.data.reading.folders import entries_from_names
from uqsweep.data.reading.listing import Listing, check_count, check_file_size

MAX_UNPACKED_BYTES = 500 * 10**9


@contextmanager
def refusing_damage(file: Path) -> Iterator[None]:
    """Turn the errors of a damaged zip into one message. An npz and an xlsx are zips too."""
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        SyntaxError,
    ):  # the last is from XML
        raise InputError(f"{file} is damaged or not what its name says. Save it again.") from None


def open_archive(file: Path, limit: int) -> zipfile.ZipFile:
    """Open a zip that unpacks to at most `limit` bytes."""
    try:
        with refusing_damage(file):
            # macOS writes UTF-8 names without setting the flag that says so.
            archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        raise InputError(
            f"{file} holds names that are not UTF-8. Unpack it and pass the folder."
        ) from None
    if sum(member.file_size for member in archive.infolist()) > limit:
        raise InputError(f"{file} unpacks to over {limit / 1e9:g} GB, the limit. Pass a sample.")
    return archive


def list_zip(file: Path) -> Listing:
    """List a zip's images, labelled by their folders."""
    archive = open_archive(file, MAX_UNPACKED_BYTES)
    members = {}
    for member in archive.infolist():
        steps = [step for step in re.split(r"[\\/]", member.filename) if step != "."]
        if ".." in steps or re.match(r"[\\/]|[A-Za-z]:", member.filename):
            raise InputError(
                f"The entry {member.filename} of {file} points outside the archive's folder. "
                "Zip the class folders again."
            )
        if member.flag_bits & 1:
            raise InputError(f"{file} needs a password. Unpack it and pass the folder.")
        if steps and steps[-1] and not any(map(files.is_hidden, steps)):
            if steps[-1].lower().endswith(files.IMAGE_SUFFIXES):
                members["/".join(steps)] = member
            elif files.may_be_dicom(steps[-1]):
                with archive.open(member) as content:
                    if files.is_dicom(content.read(files.DICOM_HEADER_BYTES)):
                        members["/".join(steps)] = member
    check_count(len(members))

    def read(name: str) -> bytes:
        check_file_size(members[name].file_size)
        return archive.read(members[name])

    entries, unlabelled = entries_from_names(list(members))
    return Listing(entries, read, files.stamp_of([file]), unlabelled)
