"""Find copies and near-copies: one picture re-encoded, resized or brightened.

Two images are near-copies when their grey thumbnails correlate both as they are and with the
coarse shading taken out. The second test is what tells two chest X-rays apart.
"""

import numpy as np

MIN_CORRELATION = 0.96
MIN_DETAIL_CORRELATION = 0.93
# A longer chain of look-alikes is a series, such as neighbouring slices, not one picture.
MAX_CHAIN = 12
# Different pictures of a few pixels, such as handwritten digits, can be very much alike.
_TINY_SIDE, _MIN_TINY_CORRELATION = 48, 0.99
_BLOCK = 2048


def copy_groups(thumbnails: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """A number for each image, shared by copies of one picture. `sides` are the originals'."""
    flat = thumbnails.reshape(len(thumbnails), -1)
    distinct, position = np.unique(flat, axis=0, return_inverse=True)
    pairs = near_copy_pairs(distinct.reshape(-1, *thumbnails.shape[1:]))
    tiny = np.zeros(len(distinct), bool)
    tiny[position[sides < _TINY_SIDE]] = True
    pairs = [(s, a, b) for s, a, b in pairs if s >= _MIN_TINY_CORRELATION or not tiny[[a, b]].all()]
    group = np.arange(len(distinct))
    members = {int(index): [int(index)] for index in group}
    for similarity, first, second in sorted(pairs, reverse=True):
        kept, merged = int(group[first]), int(group[second])
        within_limit = len(members[kept]) + len(members[merged]) <= MAX_CHAIN
        if kept != merged and (within_limit or similarity > 0.9995):
            group[members[merged]] = kept
            members[kept] += members.pop(merged)
    return group[position]


def near_copy_pairs(thumbnails: np.ndarray) -> list[tuple[float, int, int]]:
    """Similarity and indices of the near-copies, at most `MAX_CHAIN` an image and block."""
    from scipy.ndimage import gaussian_filter

    shades = thumbnails.astype(np.float32)
    detail = _unit_rows(shades - gaussian_filter(shades, (0, 2, 2)))
    shades = _unit_rows(shades)
    pairs = []
    for top in range(0, len(detail), _BLOCK):
        for left in range(top, len(detail), _BLOCK):
            similarity = detail[top : top + _BLOCK] @ detail[left : left + _BLOCK].T
            if left == top:
                similarity = np.triu(similarity, 1)
            for row in np.flatnonzero(similarity.max(axis=1) >= MIN_DETAIL_CORRELATION):
                for column in np.argsort(-similarity[row], kind="stable")[:MAX_CHAIN]:
                    first, second = int(top + row), int(left + column)
                    score = float(similarity[row, column])
                    if (
                        score >= MIN_DETAIL_CORRELATION
                        and shades[first] @ shades[second] >= MIN_CORRELATION
                    ):
                        # Rounded, so that the order does not depend on the processor.
                        pairs.append((round(score, 4), first, second))
    return pairs


def _unit_rows(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    # A blank image has no pattern to compare; scaling up its rounding errors would invent one.
    return rows / np.where(length > 0.1, length, np.inf)
