"""Migrate the skops files of scikit-learn 1.9, whose trees 1.10 cannot load.

A file is a zip of arrays and of `schema.json`, which describes each object as a node. In 1.10,
trees gained splits on categories. An earlier tree is one that has none.
"""

import io
import json
import re
import zipfile
from functools import partial
from typing import Any

import numpy as np

Node = dict[str, Any]

_SCHEMA, _MIGRATED = "schema.json", "1.10.0"
_EARLIER = re.compile(rb'"_sklearn_version": {[^}]*"content": "\\"1\.9\.')
# These are tested to predict as they did. Any other keeps scikit-learn's warning about versions.
_TESTED = {
    "CalibratedClassifierCV",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GaussianNB",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "LogisticRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "SVC",
    "SVR",
    "_SigmoidCalibration",
}
_ABOUT_CATEGORIES = (
    "categorical_features",
    "is_categorical_",
    "_categorical_counts",
    "_categorical_encoder",
    "_preprocessor",
)


def migrated(content: bytes) -> bytes:
    """A skops file as scikit-learn 1.10 would have written it. A later one is left as it is."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not _EARLIER.search(archive.read(_SCHEMA)):
            return content
        files = {name: archive.read(name) for name in archive.namelist()}
    schema = json.loads(files[_SCHEMA], object_hook=partial(_migrated_node, files))
    files[_SCHEMA] = json.dumps(schema).encode()
    with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
        for name, file in files.items():
            archive.writestr(name, file)
    return written.getvalue()


def _migrated_node(files: dict[str, bytes], node: Node) -> Node:
    if node.get("__loader__") == "TreeNode":
        _migrate_tree(files, node)
    elif node.get("__loader__") == "ObjectNode" and node["__module__"].startswith("sklearn."):
        state = node["content"]
        if "ccp_alpha" in state["content"]:  # a tree, or an ensemble of them
            _add(state, dict.fromkeys(_ABOUT_CATEGORIES))
        if node["__class__"] == "LogisticRegression":
            _add(state, {"alpha": 1.0})  # the default, at which `C` still holds
        if node["__class__"] in _TESTED:
            state["content"]["_sklearn_version"] = _value(_MIGRATED)
    return node


def _add(state: Node, attributes: dict[str, Any]) -> None:
    types = state["key_types"]["content"]
    types += [types[0]] * len(attributes)
    state["content"] |= {name: _value(value) for name, value in attributes.items()}


def _migrate_tree(files: dict[str, bytes], tree: Node) -> None:
    from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF

    state, arguments = tree["content"]["content"], tree["__reduce__"]["args"]["content"]
    earlier = np.load(io.BytesIO(files[state["nodes"]["file"]]))
    nodes = np.zeros(len(earlier), NODE_DTYPE)
    for field in earlier.dtype.names:
        nodes[field] = earlier[field]
    nodes["split_kind"][nodes["left_child"] == TREE_LEAF] = -1  # and 0 splits on a number
    state["nodes"] = _array(files, nodes)
    features = json.loads(arguments[0]["content"])
    arguments.append(_array(files, np.full(features, -1, np.intp)))  # none has categories


def _value(value: object) -> Node:
    node = {"__class__": "str", "__module__": "builtins", "__loader__": "JsonNode"}
    return node | {"content": json.dumps(value), "is_json": True}


def _array(files: dict[str, bytes], values: np.ndarray) -> Node:
    """Add an array to the files, and return the node that names it."""
    np.save(written := io.BytesIO(), values)
    files[name := f"migrated-{len(files)}.npy"] = written.getvalue()
    node = {"__class__": "ndarray", "__module__": "numpy", "__loader__": "NdArrayNode"}
    return node | {"type": "numpy", "file": name}
