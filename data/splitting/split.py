"""One stratified split that keeps each group of images on one side."""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

import pandas as pd

from uqsweep.data.digest import digest
from uqsweep.data.errors import InputError, listed
from uqsweep.data.reading.listing import SPLITS

SHARES = dict(zip(SPLITS, (0.65, 0.10, 0.10, 0.15), strict=True))
LEFT_OUT = "left out"


def split_images(table: pd.DataFrame) -> list[str]:
    """A part for each row of `image, label, group, part`, where `part` is given or empty.

    Parts that are not given are carved from the training images. A group that straddles given
    parts stays in the latest of them, and its other images are `LEFT_OUT`.
    """
    images, labels, groups, given = (table[c].tolist() for c in ("image", "label", "group", "part"))
    latest: dict[str, int] = defaultdict(int)
    for group, part in zip(groups, given, strict=True):
        latest[group] = max(latest[group], SPLITS.index(part or "train"))
    split = [
        (part or "train") if (part or "train") == SPLITS[latest[group]] else LEFT_OUT
        for group, part in zip(groups, given, strict=True)
    ]
    free: dict[str, list[int]] = defaultdict(list)
    for row in sorted(range(len(split)), key=images.__getitem__):
        if split[row] == "train":
            free[groups[row]].append(row)
    shares = {part: SHARES[part] for part in SPLITS if part == "train" or part not in split}
    counts = {group: Counter(labels[row] for row in rows) for group, rows in free.items()}
    # One group for each carved part, and two to train on.
    _require_groups(counts, set(labels), least=len(shares) + 1)

    def shuffled(group: str) -> tuple[str, str]:
        first = free[group][0]
        return digest(labels[first], PurePosixPath(images[first]).stem), images[first]

    ordered = {group: counts[group] for group in sorted(free, key=shuffled)}
    for group, part in _apportion(ordered, shares).items():
        for row in free[group]:
            split[row] = part
    return split


def _require_groups(counts: dict[str, Counter[str]], classes: set[str], least: int) -> None:
    available = Counter(label for group in counts.values() for label in group)
    if small := [
        f"{name}: {available[name]}" for name in sorted(classes) if available[name] < least
    ]:
        raise InputError(
            f"Each class needs at least {least} distinct images to split, counting copies and one "
            "patient's images as one. Add images to these classes or remove them; or, if the "
            "patient IDs are placeholders, pass --group-column none:" + listed(small)
        )


def _apportion(groups: dict[str, Counter[str]], shares: dict[str, float]) -> dict[str, str]:
    """Deal each group to the part that is furthest behind its share of the group's classes."""
    totals: Counter[str] = Counter()
    for counts in groups.values():
        totals.update(counts)
    undealt = Counter(label for counts in groups.values() for label in counts)
    images: dict[str, Counter[str]] = {part: Counter() for part in shares}
    owed = {part: dict.fromkeys(totals, 2 if part == "train" else 1) for part in shares}

    def bulk(group: str) -> float:
        share = max(count / totals[label] for label, count in groups[group].items())
        return share if share > 0.05 else 0.0

    def fullness(part: str, counts: Counter[str]) -> float:
        filled = sum(n * (images[part][c] + n / 2) / totals[c] ** 2 for c, n in counts.items())
        return filled / shares[part]

    dealt = {}
    # Bulky groups go first, while the small ones can still even things out.
    for group in sorted(groups, key=bulk, reverse=True):
        counts = groups[group]
        scarce = [c for c in counts if undealt[c] <= sum(owed[part][c] for part in shares)]
        candidates = [part for part in shares if any(owed[part][c] for c in scarce)] or shares
        dealt[group] = part = min(candidates, key=lambda part: fullness(part, counts))
        images[part].update(counts)
        for label in counts:
            undealt[label] -= 1
            owed[part][label] = max(0, owed[part][label] - 1)
    return dealt
