"""A stratified split that keeps each group whole, and that hardly changes when images are added.

A hash gives each group a position between 0 and 1, and one of two lanes. In each class and lane,
the groups with the lowest positions are for testing and the highest for training. Those between
are for validation in one lane and for calibration in the other. So a new image pushes at most one
group over each of its lane's two borders, and a test group has a whole split to cross before it
could reach training.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from uqsweep.data.errors import InputError, listed
from uqsweep.data.reading.listing import SPLITS

SHARES = dict(zip(SPLITS, (0.65, 0.10, 0.10, 0.15), strict=True))
LEFT_OUT = "left out"
_BULKY = 1 / 3  # a group with more of a class than this would swamp any held-out split


@dataclass(eq=False, slots=True)
class _Group:
    rows: list[int] = field(default_factory=list)
    labels: tuple[str, ...] = ()
    position: float = 0.0
    lane: int = 0
    split: str = ""


def split_images(table: pd.DataFrame, kept: Sequence[str] | None = None) -> list[str]:
    """The split of each row of `identity, label, group, given_split`; the last may be empty.

    `identity` names the image's patient, or the image itself. Splits that are not given are carved
    from the training images, and each gets every class. A group that is in several given splits
    stays in the latest of them, and its other images are `LEFT_OUT`.

    `kept` holds an earlier split for each row, or an empty string. Those rows stay where they are,
    and a new image joins its group. Apart from them, no group is in two splits.

    If each group is one image and each class has a few dozen, k new images move at most 2k others.
    """
    identities, labels, names, given = (
        table[column].tolist() for column in ("identity", "label", "group", "given_split")
    )
    given = [split or "train" for split in given]
    members = defaultdict(list)
    for row, name in enumerate(names):
        members[name].append(row)
    latest = {
        name: max((given[r] for r in rows), key=SPLITS.index) for name, rows in members.items()
    }
    carved = [split for split in SPLITS[1:] if split not in latest.values()]
    assigned, free = [LEFT_OUT] * len(table), []
    fixed: list[tuple[str, str]] = []  # the label and split of each kept group
    for name, rows in members.items():
        if kept is not None and (earlier := {kept[row] for row in rows} - {""}):
            # A new image that links two splits would leak in either.
            joined = min(earlier) if len(earlier) == 1 else LEFT_OUT
            for row in rows:
                fits = given[row] == ("train" if joined in carved else joined)
                assigned[row] = kept[row] or (joined if fits else LEFT_OUT)
            fixed += {(labels[row], kept[row]) for row in rows if kept[row]}
        elif latest[name] == "train":
            classes = tuple(sorted({labels[row] for row in rows}))
            free.append(_Group(rows, classes, *_place({identities[row] for row in rows}, classes)))
        else:
            for row in rows:
                assigned[row] = given[row] if given[row] == latest[name] else LEFT_OUT
    needed = {**dict.fromkeys(reversed(carved), 1), "train": 2}
    _require_groups(free, fixed, needed, set(labels))
    _carve(free, carved, labels)
    _give_every_class_every_split(free, Counter(fixed), needed)
    for group in free:
        for row in group.rows:
            assigned[row] = group.split
    return assigned


def _place(identities: set[str], classes: tuple[str, ...]) -> tuple[float, int]:
    """A group's position and lane. The position is uniform, whatever the group's size.

    It follows the member with the lowest hash, so it rises only a little when a copy joins. Any
    other way to name the group would now and then send a test image to training.
    """
    lowest = min(hashlib.sha256(identity.encode()).digest() for identity in identities)
    # Classes whose files are numbered alike would otherwise all have the same lane too short.
    lane = hashlib.sha256(lowest + "/".join(classes).encode()).digest()[0] % 2
    return 1 - (1 - int.from_bytes(lowest[:6]) / 256**6) ** len(identities), lane


def _require_groups(
    free: list[_Group], fixed: list[tuple[str, str]], needed: dict[str, int], classes: set[str]
) -> None:
    available = Counter(label for group in free for label in group.labels)
    available.update(label for label, split in fixed if split in needed)
    least = sum(needed.values())
    if small := [
        f"{name}: {available[name]}" for name in sorted(classes) if available[name] < least
    ]:
        raise InputError(
            f"Each class needs at least {least} distinct images to split, counting copies and one "
            "patient's images as one. Add images to these classes or remove them; or, if the "
            "patient IDs are placeholders, pass --group-column none:" + listed(small)
        )


def _carve(groups: list[_Group], carved: list[str], labels: list[str]) -> None:
    """Cut each lane of each class at the splits' shares of its images."""
    total = SHARES["train"] + sum(SHARES[split] for split in carved)
    middle = [split for split in carved if split != "test"] or ["train"]
    test_end = SHARES["test"] / total if "test" in carved else 0.0
    held_out_end = 1 - SHARES["train"] / total
    sizes = Counter(labels[row] for group in groups for row in group.rows)
    lanes = defaultdict(list)
    for group in groups:
        if len(group.rows) > 1:
            own = Counter(labels[row] for row in group.rows)
            if any(count > max(2, _BULKY * sizes[label]) for label, count in own.items()):
                group.position += 1  # last in its lane
        # Patients who have several classes are stratified by that combination.
        lanes[group.labels, middle[group.lane % len(middle)]].append(group)
    for (_, between), lane in lanes.items():
        images, before = sum(len(group.rows) for group in lane), 0
        for group in sorted(lane, key=_order):
            # A group that lies across a border goes to the side that its own hash is on.
            at = min(
                max(group.position, before / images), (before + len(group.rows)) / images - 1e-9
            )
            group.split = "test" if at < test_end else between if at < held_out_end else "train"
            before += len(group.rows)


def _give_every_class_every_split(
    groups: list[_Group], held: Counter[tuple[str, str]], needed: dict[str, int]
) -> None:
    """Move groups of a small class to the splits that lack it. `held` counts settled groups."""
    by_class = defaultdict(list)
    for group in sorted(groups, key=_order):
        for label in group.labels:
            by_class[label].append(group)
    settled: set[_Group] = set()
    for label in sorted(by_class, key=lambda label: (len(by_class[label]), label)):
        for split, least in needed.items():
            while held[label, split] < least:
                spare = [group for group in by_class[label] if group not in settled]
                if not spare:  # its groups are all needed elsewhere, for other classes
                    break
                # Take the group nearest to this split, and a test group only as a last resort.
                spare = spare[::-1] if split == "train" else spare
                donors = (split,) if split == "test" else (split, "train", *SPLITS[1:3])
                chosen = next((g for d in donors for g in spare if g.split == d), spare[0])
                chosen.split = split
                settled.add(chosen)
                held.update((name, split) for name in chosen.labels)


def _order(group: _Group) -> tuple[float, tuple[str, ...]]:
    return group.position, group.labels
