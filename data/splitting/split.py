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
    """The split of each row of `image, label, group, given_split`; the last may be empty.

    A group is never in two splits. Splits that are not given are carved from the training images,
    and each gets every class. A group that is in several given splits stays in the latest of them,
    and its other images are `LEFT_OUT`.
    """
    images, labels, groups, given = (
        table[c].tolist() for c in ("image", "label", "group", "given_split")
    )
    latest: dict[str, int] = defaultdict(int)
    for group, split in zip(groups, given, strict=True):
        latest[group] = max(latest[group], SPLITS.index(split or "train"))
    assigned = [
        (split or "train") if (split or "train") == SPLITS[latest[group]] else LEFT_OUT
        for group, split in zip(groups, given, strict=True)
    ]
    free: dict[str, list[int]] = defaultdict(list)
    for row in sorted(range(len(assigned)), key=images.__getitem__):
        if assigned[row] == "train":
            free[groups[row]].append(row)
    shares = {split: SHARES[split] for split in SPLITS if split == "train" or split not in assigned}
    counts = {group: Counter(labels[row] for row in rows) for group, rows in free.items()}
    # One group for each carved split, and two to train on.
    _require_groups(counts, set(labels), least=len(shares) + 1)

    def shuffled(group: str) -> tuple[str, str]:
        first = free[group][0]
        return digest(labels[first], PurePosixPath(images[first]).stem), images[first]

    ordered = {group: counts[group] for group in sorted(free, key=shuffled)}
    for group, split in _apportion(ordered, shares).items():
        for row in free[group]:
            assigned[row] = split
    return assigned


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
    """Deal each group to the split that is furthest behind its share of the group's classes."""
    totals: Counter[str] = Counter()
    for counts in groups.values():
        totals.update(counts)
    undealt = Counter(label for counts in groups.values() for label in counts)
    images: dict[str, Counter[str]] = {split: Counter() for split in shares}
    owed = {split: dict.fromkeys(totals, 2 if split == "train" else 1) for split in shares}

    def bulk(group: str) -> float:
        share = max(count / totals[label] for label, count in groups[group].items())
        return share if share > 0.05 else 0.0

    def fullness(split: str, counts: Counter[str]) -> float:
        filled = sum(n * (images[split][c] + n / 2) / totals[c] ** 2 for c, n in counts.items())
        return filled / shares[split]

    dealt = {}
    # Bulky groups go first, while the small ones can still even things out.
    for group in sorted(groups, key=bulk, reverse=True):
        counts = groups[group]
        scarce = [c for c in counts if undealt[c] <= sum(owed[split][c] for split in shares)]
        candidates = [split for split in shares if any(owed[split][c] for c in scarce)] or shares
        dealt[group] = split = min(candidates, key=lambda split: fullness(split, counts))
        images[split].update(counts)
        for label in counts:
            undealt[label] -= 1
            owed[split][label] = max(0, owed[split][label] - 1)
    return dealt
