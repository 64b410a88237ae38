"""Find copies and near-copies: one picture re-encoded, resized or brightened.

Two images are near-copies when their grey thumbnails correlate both as they are and with the
coarse shading taken out. The second test is what tells two chest X-rays apart.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

MIN_CORRELATION = 0.96
MIN_DETAIL_CORRELATION = 0.93
# A longer chain of look-alikes is a series, such as neighbouring slices, not one picture.
MAX_CHAIN = 12
_IDENTICAL = 0.9995  # images that correlate this well are linked however long the chain
# Chains whose images correlate this well on average are copies of one picture, and are joined.
MIN_MEAN_CORRELATION = 0.97
# A larger set of look-alikes is taken to be different pictures from one fixed camera.
MAX_COPIES = 100
# Different pictures of a few pixels, such as handwritten digits, can be very much alike.
_TINY_SIDE, _MIN_TINY_CORRELATION = 48, 0.99
_BLOCK, _SKETCH_SIZE = 2048, 127
Pair = tuple[float, int, int]  # similarity, and two indices


class Copies(NamedTuple):
    """Which images are copies of one picture, with a value for each image."""

    group: np.ndarray  # a number for each image, shared by copies of one picture
    look_alike: np.ndarray  # the most similar near-copy that is in another group, or -1


def find_copies(thumbnails: np.ndarray, sides: np.ndarray) -> Copies:
    """Group the copies among `thumbnails`. `sides` are the originals' shorter sides, in pixels."""
    numbers: dict[bytes, int] = {}
    position = np.array([numbers.setdefault(t.tobytes(), len(numbers)) for t in thumbnails])
    del numbers
    first = np.unique(position, return_index=True)[1]
    distinct = thumbnails[first]
    pairs = sorted(near_copy_pairs(distinct, sides[first]), reverse=True)
    group = _with_many_copies_joined(_chains(pairs, len(first)), pairs, distinct)
    look_alike = np.full(len(first), -1)
    for _, a, b in reversed(pairs):
        if group[a] != group[b]:
            look_alike[a], look_alike[b] = first[b], first[a]
    return Copies(group[position], look_alike[position])


def _chains(pairs: list[Pair], count: int) -> np.ndarray:
    """Link the pairs in order, until a chain has `MAX_CHAIN` images. Gives each image's chain."""
    if not pairs:  # saves the import
        return np.arange(count)
    from scipy.cluster.hierarchy import DisjointSet

    chains = DisjointSet(index for _, *indices in pairs for index in indices)
    for similarity, a, b in pairs:
        if chains.subset_size(a) + chains.subset_size(b) <= MAX_CHAIN or similarity > _IDENTICAL:
            chains.merge(a, b)
    chain = np.arange(count)
    chain[list(chains)] = [chains[index] for index in chains]
    return chain


def _with_many_copies_joined(
    chain: np.ndarray, pairs: list[Pair], thumbnails: np.ndarray
) -> np.ndarray:
    """Join chains that are alike throughout. A series drifts, but copies of one picture do not."""
    cuts = dict.fromkeys((chain[a], chain[b]) for _, a, b in pairs if chain[a] != chain[b])
    if not cuts:
        return chain
    from scipy.cluster.hierarchy import DisjointSet

    members = pd.Series(chain).groupby(chain).indices
    joined = DisjointSet(members)
    sums = {c: _detail(thumbnails[members[c]]).sum(0) for c in {c for cut in cuts for c in cut}}
    sizes = {c: len(members[c]) for c in sums}
    for cut in cuts:
        a, b = (joined[c] for c in cut)
        if a != b and sums[a] @ sums[b] >= MIN_MEAN_CORRELATION * sizes[a] * sizes[b]:
            joined.merge(a, b)
            sums[joined[a]], sizes[joined[a]] = sums[a] + sums[b], sizes[a] + sizes[b]
    group = np.array([joined[c] for c in chain])
    return np.where(np.bincount(group)[group] <= min(MAX_COPIES, len(group) // 2), group, chain)


def near_copy_pairs(thumbnails: np.ndarray, sides: np.ndarray, border: int = 0) -> list[Pair]:
    """The pairs of near-copies, at most `MAX_CHAIN` for each image.

    With `border`, only pairs of one image before that index and one from it on.
    """
    sketches, count = _sketches(thumbnails), len(thumbnails)
    pairs: list[Pair] = []
    for top in range(0, border or count, _BLOCK):
        bottom, found = min(top + _BLOCK, border or count), []
        for left in range(border or top, count, _BLOCK):
            bound = sketches[top:bottom] @ sketches[left : left + _BLOCK].T
            if left == top:
                bound = np.triu(bound, 1)
            rows = np.flatnonzero(bound.max(axis=1) >= MIN_DETAIL_CORRELATION - 1e-3)
            if len(rows):
                columns = np.flatnonzero(bound[rows].max(axis=0) >= MIN_DETAIL_CORRELATION - 1e-3)
                found += _compared(thumbnails, sides, top + rows, left + columns)
        partners: Counter[int] = Counter()
        for pair in sorted(found, reverse=True):  # keeps a set of look-alikes from filling memory
            partners[pair[1]] += 1
            if partners[pair[1]] <= MAX_CHAIN:
                pairs.append(pair)
    return pairs


def _compared(
    thumbnails: np.ndarray, sides: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> list[Pair]:
    ours, theirs = thumbnails[rows], thumbnails[columns]
    similarity = _detail(ours) @ _detail(theirs).T
    both_tiny = np.maximum.outer(sides[rows], sides[columns]) < _TINY_SIDE
    alike = similarity >= np.where(both_tiny, _MIN_TINY_CORRELATION, MIN_DETAIL_CORRELATION)
    alike &= (_unit_rows(ours) @ _unit_rows(theirs).T >= MIN_CORRELATION) & (
        rows[:, None] < columns
    )
    best = np.argsort(-np.where(alike, similarity, 0), kind="stable")[:, :MAX_CHAIN]
    return [
        # Rounded, so that the order does not depend on the processor.
        (round(float(similarity[row, column]), 4), int(rows[row]), int(columns[column]))
        for row in np.flatnonzero(alike.any(axis=1))
        for column in best[row]
        if alike[row, column]
    ]


def _sketches(thumbnails: np.ndarray) -> np.ndarray:
    """Short vectors whose products are upper bounds on the detail correlations.

    Each holds the leading principal components and the length of what they leave out, so the
    search is eight times faster and still misses nothing.
    """
    sample = _detail(thumbnails[:: max(1, len(thumbnails) // 4000)])
    axes = np.linalg.eigh(sample.T @ sample)[1][:, -_SKETCH_SIZE:]
    blocks = []
    for start in range(0, len(thumbnails), _BLOCK):
        detail = _detail(thumbnails[start : start + _BLOCK])
        leading = detail @ axes
        rest = np.square(detail).sum(1) - np.square(leading).sum(1)
        blocks.append(np.column_stack([leading, np.sqrt(rest.clip(0))]))
    return np.concatenate(blocks)


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    shades = thumbnails.astype(np.float32)
    return _unit_rows(shades - gaussian_filter(shades, (0, 2, 2)))


def _unit_rows(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    # A blank image has no pattern to compare; scaling up its rounding errors would invent one.
    return rows / np.where(length > 0.1, length, np.float32(np.inf))
