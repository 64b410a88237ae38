"""The parts of a fit as bytes, in formats that run no code when they are loaded."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from uqsweep.methods.core.earlier_estimators import migrated

# What a fit learned, by name. `encode` lists the types that a part may have.
Parts = dict[str, Any]
# Plain containers inside estimators, which skops does not trust by default.
_TRUSTED = [
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
]


def encode(part: Any) -> tuple[str, bytes]:
    """A file suffix and content for a dict of tensors, an estimator, bytes or a JSON value."""
    if isinstance(part, bytes):
        return "bin", part
    if isinstance(part, Mapping) and all(isinstance(value, Tensor) for value in part.values()):
        # Copied, since safetensors refuses tensors that share memory.
        tensors = {
            name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, value in part.items()
        }
        return "safetensors", safetensors.torch.save(tensors)
    if hasattr(part, "get_params"):
        import skops.io

        return "skops", skops.io.dumps(part)
    try:
        return "json", json.dumps(part).encode()
    except TypeError:
        raise TypeError(
            f"cannot store a {type(part).__name__}: a part is a dict of tensors, a scikit-learn "
            "estimator, bytes or a JSON value"
        ) from None


def decode(file: str, content: bytes) -> Any:
    """The part that `encode` turned into this content. The file's suffix gives its type."""
    if file.endswith(".safetensors"):
        return safetensors.torch.load(content)
    if file.endswith(".skops"):
        import skops.io

        return skops.io.loads(migrated(content), trusted=_TRUSTED)
    return json.loads(content) if file.endswith(".json") else content


class StoredParts(Mapping[str, Any]):
    """Reads a part each time it is asked for, so that only those in use take memory."""

    def __init__(self, files: Mapping[str, str], read: Callable[[str], bytes]) -> None:
        self.files, self.read = files, read

    def __getitem__(self, name: str) -> Any:
        return decode(self.files[name], self.read(self.files[name]))

    def __contains__(self, name: object) -> bool:
        return name in self.files

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)
