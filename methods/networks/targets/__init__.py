"""The kinds of label that a network can learn, one module each."""

from typing import Protocol

from uqsweep.methods.networks.targets.base import Target
from uqsweep.methods.networks.targets.classification import Classification
from uqsweep.methods.networks.targets.multilabel import Multilabel
from uqsweep.methods.networks.targets.regression import Regression
from uqsweep.methods.networks.targets.segmentation import Segmentation

__all__ = [
    *("EVERY_TARGET", "WHOLE_IMAGE_TARGETS", "Classification", "Multilabel", "Regression"),
    *("Segmentation", "Target", "target_of"),
]

_TARGETS: dict[str, type[Target]] = {
    cls.kind: cls for cls in (Classification, Regression, Multilabel, Segmentation)
}
# The `Method.targets` of a method that leaves all that depends on the labels to its Target.
EVERY_TARGET: tuple[str, ...] = tuple(_TARGETS)
# The same for one that needs a network's outputs to be one row for each image.
WHOLE_IMAGE_TARGETS = tuple(kind for kind, cls in _TARGETS.items() if not cls.per_pixel)


class _Spec(Protocol):
    @property
    def target(self) -> str: ...
    @property
    def classes(self) -> int: ...
    @property
    def label_scale(self) -> tuple[float, float]: ...


def target_of(spec: _Spec) -> Target:
    """The Target of a `ModelSpec`."""
    return _TARGETS[spec.target](spec.classes, spec.label_scale)
