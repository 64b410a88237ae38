"""Write data from memory to the cache as one file, named after its content."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from uqsweep.data.cache import cache_folder, cached_path
from uqsweep.data.digest import digest, digest_bytes
from uqsweep.data.errors import InputError
from uqsweep.data.reading.columns import FINDING, matching_columns
from uqsweep.data.reading.feature_columns import embedding_columns
from uqsweep.data.reading.files import IMAGE_SUFFIXES
from uqsweep.orchestrator.api.memory.columns import described, label_columns
from uqsweep.orchestrator.api.memory.items import Items
from uqsweep.orchestrator.api.memory.outlines import given_masks, with_mask_files
from uqsweep.orchestrator.api.memory.pictures import as_array, pixels_of
from uqsweep.orchestrator.evaluation.cells import flat_frame

_ROW_GROUP_BYTES = 50 * 10**6  # a reader unpacks one row group at a time
_WEIGHTS_FILE = "model.safetensors"
_MASK_NAMES = "names of the masks' indices"
_STORED_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def saved(
    data: Any = None,
    *,
    images: Any = None,
    embeddings: Any = None,
    labels: Any = None,
    class_names: Sequence[str] | None = None,
    patients: Any = None,
    split: Any = None,
    metadata: Any = None,
    image_column: str = "",
    name: str = "",
    needs_labels: bool = True,
    has_features: bool = False,
) -> Path:
    """A file that holds the data, or lists its files. Equal data gives the same file.

    The arguments are those of `api.sweep`. `name` is the file's stem. `has_features` says that a
    DataFrame's columns are features, even if one of them names image files.
    """
    if sum(value is not None for value in (data, images, embeddings)) != 1:
        raise InputError("Pass one of data=, images= and embeddings=.")
    column = "image"
    if isinstance(data, pd.DataFrame):
        if metadata is not None:
            raise InputError("metadata= goes with arrays. Put those columns in the DataFrame.")
        table = flat_frame(data)
        column = _image_column(table, image_column)
        items = Items(table.pop(column)) if column else None
        if items is None and needs_labels and not has_features:
            _refuse_missing_files(table)
    else:
        items = Items(next(value for value in (data, images, embeddings) if value is not None))
        table = pd.DataFrame(index=range(len(items)))
        if needs_labels and labels is None and items[0][1] is None:
            raise InputError("Pass labels=, with the class of each image.")
    masks = given_masks(labels, items) if needs_labels else []
    table = described(table, None if masks else labels, class_names, patients, split, metadata)

    with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="saving-") as scratch:
        folder = Path(scratch, "data")
        folder.mkdir()
        vectors = embeddings is not None or (images is None and items and items.holds_vectors)
        stem = name or ("embeddings" if vectors else "images" if items else "table")
        file = folder / (re.sub(r"[^\w .-]", "_", stem) + (".npz" if vectors else ".parquet"))
        if items and needs_labels and not vectors:
            table = with_mask_files(table, masks, folder)
        if masks and class_names is not None:
            table.attrs[_MASK_NAMES] = list(map(str, class_names))
        if masks and items:
            items.drop_labels()
        root: Path | None = None
        if items is None:
            pq.write_table(_arrow(table), file)
        elif vectors:
            _write_vectors(items, _with_own_labels(table, items, class_names), file)
        elif items.holds_paths:
            root = _write_paths(items, column, _with_own_labels(table, items, class_names), file)
        else:
            _write_images(items, column, table, class_names, file)
        with file.open("rb") as stream:
            key = digest(file.name, str(root), hashlib.file_digest(stream, "sha256").hexdigest())
        return cached_path(f"given-{key}", folder.rename) / file.name


def saved_weights(model: Any) -> Path:
    """A safetensors file of a torch module or a state dict. Equal weights give the same file."""
    import torch
    from safetensors.torch import save

    state = model.state_dict() if hasattr(model, "state_dict") else model
    if not (isinstance(state, Mapping) and all(map(torch.is_tensor, state.values()))):
        raise InputError("checkpoint= is a path, a torch module, or the state_dict() of one.")
    # Copies, since safetensors refuses tensors that share memory.
    content = save({key: value.detach().cpu().clone().contiguous() for key, value in state.items()})

    def write(folder: Path) -> None:
        folder.mkdir()
        (folder / _WEIGHTS_FILE).write_bytes(content)

    return cached_path(f"given-{digest_bytes(content)}", write) / _WEIGHTS_FILE


def _image_column(table: pd.DataFrame, given: str) -> str:
    """The column that holds images or names existing files. A table of features has none."""

    def holds_image(cell: Any) -> bool:
        if isinstance(cell, str | os.PathLike):
            return os.path.isfile(os.path.expanduser(cell))  # noqa: PTH111, PTH113 - Path's raise
        return hasattr(cell, "getexif") or getattr(cell, "ndim", 0) > 1

    named = table.columns[matching_columns(list(table), "image", given)]
    candidates = named if given else [*named, *table.select_dtypes(exclude="number")]
    return next((c for c in candidates if any(map(holds_image, table[c].head(250)))), "")


def _refuse_missing_files(table: pd.DataFrame) -> None:
    """Refuse a list of image files of which none was found, unless it holds their embeddings."""
    named = table.iloc[:1, matching_columns(list(table), "image", "")].to_numpy().ravel()
    files = [cell for cell in named if str(cell).lower().endswith(IMAGE_SUFFIXES)]
    vectors = any(np.ndim(cell) for cell in table.head(1).to_numpy().ravel())
    if files and not vectors and not embedding_columns(table):
        raise InputError(
            f"The DataFrame's images, such as {files[0]}, do not exist. Give their whole paths, or "
            f"paths from {Path.cwd()}. If its columns are features, pass feature_columns='*'."
        )


def _with_labels(
    table: pd.DataFrame, own: list[Any], items: Items, names: Sequence[str] | None
) -> pd.DataFrame:
    """The table with the items' own labels, unless it has labels or they have none."""
    if any(n == "label" or n.startswith(FINDING) for n in table) or own[0] is None:
        return table
    values = [as_array(label).squeeze().tolist() for label in own]
    if names is None and isinstance(values[0], int):
        names = items.class_names()
    return table.assign(**label_columns(values, names, len(table)))


def _with_own_labels(
    table: pd.DataFrame, items: Items, names: Sequence[str] | None
) -> pd.DataFrame:
    rows = range(1 if items[0][1] is None else len(items))
    return _with_labels(table, [items[row][1] for row in rows], items, names)


def _arrow(table: pd.DataFrame) -> pa.Table:
    """The table with no index or pandas notes, so that equal values give equal bytes."""

    def array(values: pd.Series) -> pa.Array:
        if (
            values.dtype.kind == "f"
            and (values.dropna() % 1 == 0).all()
            and values.abs().max() < 2**53
        ):
            values = values.astype("Int64")  # one missing value makes a column of IDs floats
        try:
            return pa.array(values, from_pandas=True)
        except pa.ArrowException:  # mixed types
            return pa.array(values.map(str, na_action="ignore"), pa.string(), from_pandas=True)

    notes = None
    if names := table.attrs.get(_MASK_NAMES):  # where Hugging Face keeps the names of classes
        features = {column: {"names": names} for column in ("mask", "mask_1")}
        notes = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({name: array(table[name]) for name in table}, metadata=notes)


def _write_vectors(items: Items, table: pd.DataFrame, file: Path) -> None:
    try:
        rows = (as_array(items[row][0]) for row in range(len(items)))
        vectors = np.stack(list(rows)).astype(np.float32)
    except (TypeError, ValueError):
        vectors = np.empty(0, np.float32)
    if vectors.ndim != 2 or not vectors.size:
        raise InputError("embeddings= needs numbers in the shape (images, features).")
    columns = {
        "labels" if name == "label" else name: np.array(
            cells.cast(pa.string()).fill_null("").to_pylist(), str
        )
        for name, cells in zip(table, _arrow(table).columns, strict=True)
    }
    np.savez(file, **columns | {"features": vectors})  # type: ignore[arg-type]


def _write_paths(items: Items, column: str, table: pd.DataFrame, file: Path) -> Path:
    """List the files, with links to their folders beside the list. Returns their common folder."""
    cells = [items[row][0] for row in range(len(items))]
    if wrong := [row for row, cell in enumerate(cells) if not isinstance(cell, str | os.PathLike)]:
        raise InputError(f"Row {wrong[0]} has {cells[wrong[0]]!r} for a path. Repair or remove it.")
    paths = [Path(os.path.abspath(Path(cell).expanduser())) for cell in cells]  # noqa: PTH100
    root = Path(os.path.commonpath({path.parent.parent for path in paths}))
    names = [path.relative_to(root).as_posix() for path in paths]
    for top in {name.partition("/")[0] for name in names}:
        (file.parent / top).symlink_to(root / top)
    pq.write_table(_arrow(table.assign(**{column: names})), file)
    return root


def _write_images(
    items: Items, column: str, table: pd.DataFrame, names: Sequence[str] | None, file: Path
) -> None:
    scale, paths, own = items.scale(), items.names(), []
    # A Dataset's labels are known only once it is read, so its images wait on disk till then.
    with tempfile.TemporaryFile(dir=file.parent) as spool:
        sizes = []
        for row in range(len(items)):
            image, label = items[row]
            own.append(label)
            sizes.append(spool.write(scale.png(pixels_of(image, row), row)))
        spool.seek(0)
        others = _arrow(_with_labels(table, own, items, names))
        step = max(1, _ROW_GROUP_BYTES // max(sizes))
        schema = others.schema.append(pa.field(column, _STORED_IMAGE))
        with pq.ParquetWriter(file, schema) as writer:
            for start in range(0, len(items), step):
                rows = range(start, min(start + step, len(items)))
                cells = [{"bytes": spool.read(sizes[row]), "path": paths[row]} for row in rows]
                columns = [*others.slice(start, step).columns, pa.array(cells, _STORED_IMAGE)]
                writer.write_table(pa.table(columns, schema=schema))
