"""Copy folders to and from a store."""

from pathlib import Path

from uqsweep.orchestrator.storage.store import Store


def upload_folder(folder: Path, store: Store, name: str) -> None:
    """Copy a folder's files to `name` in the store, except locks and unfinished files."""
    there = store.sizes_under(name)
    files = (file for file in folder.rglob("*") if file.is_file() and not _is_transient(file.name))
    # run.json goes last, so that it never names a file that has not arrived.
    for file in sorted(files, key=lambda file: file.name == "run.json"):
        relative = file.relative_to(folder).as_posix()
        if not _is_unchanged(relative, file, there.get(relative)):
            store.upload(file, f"{name}/{relative}")


def download_folder(store: Store, name: str, folder: Path) -> None:
    """Copy the store's files under `name` into a folder, replacing each file atomically."""
    for relative, size in sorted(store.sizes_under(name).items(), key=lambda x: x[0] == "run.json"):
        file = folder / relative
        inside = file.resolve().is_relative_to(folder.resolve())
        if inside and not _is_transient(file.name) and not _is_unchanged(relative, file, size):
            store.download(f"{name}/{relative}", partial := file.with_name(".fetch.partial"))
            partial.replace(file)


def _is_unchanged(relative: str, file: Path, size: int | None) -> bool:
    """True for a prediction file that both sides have. Those are large and never rewritten."""
    return relative.startswith("predictions/") and file.exists() and file.stat().st_size == size


def _is_transient(name: str) -> bool:
    return name.endswith((".partial", ".lock"))
