"""The kinds of label, and how each is written as text in split.csv and prediction files."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line imports this module, and must start quickly
    import numpy as np

KINDS = ("classification", "regression", "multilabel", "segmentation")
CLASSIFICATION, REGRESSION, MULTILABEL, SEGMENTATION = KINDS
PRESENT, ABSENT, UNKNOWN = "10?"  # one of these for each label, joined as in `1|0|?|0`
JOINER = "|"
# Images with a label, and without it. With fewer, one image moves its AUROC by up to a quarter.
LEAST_IMAGES = 5


def label_values(kind: str, texts: Iterable[str], names: Sequence[str]) -> "np.ndarray":
    """Labels as numbers. `names` are the outputs' names, as in `Dataset.classes`.

    - classification: int64 [n], the position in `names`, or -1 for another class
    - regression: float64 [n], in the label's own unit
    - multilabel: float64 [n, labels] of 1, 0, and NaN for unknown
    - segmentation: float64 [n, foreground classes], the share of the image that each covers, as a
      mean over the readers. The masks themselves are in `Dataset.masks_file`.
    """
    import numpy as np

    texts = list(texts)
    if kind == REGRESSION:
        return np.array(texts, np.float64)
    if kind == SEGMENTATION:
        shares = [text.split(JOINER) for text in texts]
        return np.array(shares, np.float64).reshape(len(texts), len(names))
    if kind == MULTILABEL:
        characters = np.frombuffer("".join(text[::2] for text in texts).encode(), np.uint8)
        marks = characters.reshape(len(texts), len(names))
        return np.where(marks == ord(UNKNOWN), np.nan, marks == ord(PRESENT))
    positions = {name: at for at, name in enumerate(names)}
    return np.array([positions.get(text, -1) for text in texts], np.int64)


def label_texts(kind: str, values: "np.ndarray", names: Sequence[str] = ()) -> list[str]:
    """The texts from which `label_values` gives `values`."""
    if kind == REGRESSION:
        return [repr(float(value) + 0.0) for value in values.tolist()]  # + 0.0 turns -0.0 into 0.0
    if kind == SEGMENTATION:
        return [JOINER.join(f"{share:.4g}" for share in row) for row in values.tolist()]
    if kind == MULTILABEL:
        marks = {1: PRESENT, 0: ABSENT}
        return [JOINER.join(marks.get(value, UNKNOWN) for value in row) for row in values.tolist()]
    return [names[at] for at in values.tolist()]


def all_unknown(kind: str, text: str) -> bool:
    """Whether an image has several labels and none of them is known."""
    return kind == MULTILABEL and PRESENT not in text and ABSENT not in text


def fewest_images(labels: "np.ndarray") -> "np.ndarray":
    """For each of several labels, its positive or its negative images, whichever are fewer."""
    import numpy as np

    return np.minimum((labels == 0).sum(0), (labels == 1).sum(0))


def rated_labels(labels: "np.ndarray") -> "np.ndarray":
    """True for each label that counts in a mean AUROC or average precision on these images.

    Those have `LEAST_IMAGES` on either side. If no label has, one image is enough.
    """
    fewest = fewest_images(labels)
    return fewest >= (LEAST_IMAGES if (fewest >= LEAST_IMAGES).any() else 1)
