"""What `--data` may name."""

from pathlib import Path

import numpy as np

from uqsweep.data.cache import cache_folder
from uqsweep.data.digest import digest_bytes
from uqsweep.data.errors import InputError
from uqsweep.data.reading.archives import ZipTree
from uqsweep.data.reading.arrays import list_npz
from uqsweep.data.reading.files import TABLE_SUFFIXES, FileTree, unsupported
from uqsweep.data.reading.listing import Entry, Listing, ReadOptions
from uqsweep.data.reading.manifests import IF_FEATURES, list_manifest
from uqsweep.data.reading.mask_trees import list_labelled
from uqsweep.data.reading.sheets import NoImageColumn

KAGGLE_HANDLE = "tawsifurrahman/covid19-radiography-database"


def list_source(source: str, options: ReadOptions = ReadOptions()) -> Listing:  # noqa: B008
    """List the images of `covid`, `digits`, a folder, a zip, a table or an npz."""
    if source == "digits":
        return _list_digits()
    path = _fetch_covid() if source == "covid" else Path(source).expanduser()
    suffix = path.suffix.lower() if path.is_file() else ""
    if path.is_dir():
        return list_labelled(FileTree(path), options)
    if suffix in TABLE_SUFFIXES:
        try:
            return list_manifest(path, options)
        except NoImageColumn as error:
            raise NoImageColumn(f"{error} {IF_FEATURES}") from None
    if suffix == ".zip":
        return list_labelled(ZipTree(path), options)
    if suffix == ".npz":
        return list_npz(path, options)
    if suffix and (cause := unsupported(path.name)):
        raise InputError(f"{source} {cause}.")
    raise InputError(
        f"The data '{source}' {'is of no known kind' if path.exists() else 'does not exist'}. Pass "
        "covid, digits, a folder, a zip, an npz, or a table: CSV, TSV, xlsx, JSON Lines or "
        "Parquet. Unpack other archives first."
    )


def _list_digits() -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)
    entries = [Entry(f"{row:04d}", str(label)) for row, label in enumerate(digits.target)]
    return Listing(entries, lambda name: pixels[int(name)], digest_bytes(pixels.tobytes()))


def _fetch_covid() -> Path:
    # kagglehub asks Kaggle for the newest version at every call, so remember where it unpacked.
    pointer = cache_folder() / "covid-folder.txt"
    if pointer.exists() and (folder := Path(pointer.read_text("utf-8"))).is_dir():
        return folder
    import kagglehub

    try:
        folder = Path(kagglehub.dataset_download(KAGGLE_HANDLE))
    except Exception as error:
        raise InputError(
            f"Could not fetch the COVID-19 Radiography Database ({type(error).__name__}). "
            f"Download it from https://www.kaggle.com/datasets/{KAGGLE_HANDLE}, unpack it, and "
            "pass the folder with --data FOLDER."
        ) from error
    pointer.write_text(str(folder), "utf-8")
    return folder
