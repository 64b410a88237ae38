"""Which level of folders holds the classes, and which a given split."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from uqsweep.data.errors import InputError
from uqsweep.data.reading.labels import sickness
from uqsweep.data.reading.listing import Entry, ReadOptions
from uqsweep.data.reading.names import folded_label, is_packaging, look_like_ids, split_named, words

Folder = tuple[str, ...]  # the steps of a path
Level = dict[Folder, str]  # for each folder of images, its path's name at one level
_IMAGES = {"images", "image", "imgs", "img"}
_COLLECTION = {"set", "sets", "dataset", "data", "database", "db", "collection", "cohort"}
_ID_AND_ENDING = re.compile(r"(.*\d)[ _.-]+(\D+)")


class NoClasses(InputError):
    """The folders say nothing about classes, so the labels must be elsewhere."""


def chosen_level(label_column: str) -> int:
    """The N of `--label-column folderN`, or 0."""
    return int(match[1]) if (match := re.fullmatch(r"folder([1-9]\d?)", label_column)) else 0


class Levels:
    """The levels of folders above some images, not counting wrappers and the folders of a split."""

    def __init__(self, names: Sequence[str]) -> None:
        self._folder_of = {name: tuple(name.split("/")[:-1]) for name in names}
        self._images = Counter(self._folder_of.values())
        self._splits: Level = {}
        self._levels: list[Level] = []
        rest = _without_last_images_folder(list(self._images))
        while any(rest.values()):
            first = {folder: steps[0] for folder, steps in rest.items() if steps}
            if len(set(first.values())) == 1 and any(steps[1:] for steps in rest.values()):
                taken = first  # archives often unpack into a folder of their own
            elif not (taken := self._wrappers(rest) or self._take_splits(first, rest)):
                self._levels.append(taken := first)
            rest = {folder: steps[folder in taken :] for folder, steps in rest.items()}
        # The endings of `study1_positive` and its like are further levels, counted after the rest.
        self._depth = len(self._levels)
        self._levels += list(filter(None, map(_endings, self._levels)))

    def names_at(self, number: int) -> list[str]:
        """The different names at a level, which counts from 1."""
        return sorted(set(self._levels[number - 1].values())) if number <= len(self._levels) else []

    def class_level(self, options: ReadOptions) -> int:
        """The level that holds the classes. Refuses if there is none, or if two could."""
        numbers = range(1, len(self._levels) + 1)
        if number := chosen_level(options.label_column):
            if number not in numbers:
                raise InputError(
                    f"The data has {len(numbers)} levels of folders besides wrappers and parts of "
                    f"a split, so there is no folder{number}. Pass a lower number."
                )
            return number
        known = set(map(folded_label, options.known_classes))
        shared = {n: len(known & set(map(folded_label, self.names_at(n)))) for n in numbers}
        if any(shared.values()):
            return max(shared, key=shared.__getitem__)
        possible = [n for n in numbers[: self._depth] if not _cannot_be_classes(self.names_at(n))]
        # Below patients, folders that each patient names differently are visits or series.
        possible = [n for n in possible if n == 1 or self._may_follow(n)]
        if not options.trust_labels:
            possible += [n for n in numbers[self._depth :] if _healthy_and_not(self.names_at(n))]
        if not possible:
            raise NoClasses(self._why_no_classes())
        first, *deeper = possible
        for other in deeper:
            if not options.trust_labels and self._competes(other, first):
                raise InputError(
                    f"Either the folders {self.shown(first)} or the folders {self.shown(other)} "
                    f"inside them could be the classes. Pass --label-column folder{first} for the "
                    f"first, or --label-column folder{other} for the second."
                )
        return first

    def entries(self, number: int) -> tuple[list[Entry], list[str]]:
        """The images labelled by one level, and those that have no folder there."""
        # macOS stores accents apart from their letters.
        labels = {f: unicodedata.normalize("NFC", n) for f, n in self._levels[number - 1].items()}
        entries, unlabelled = [], []
        for name, folder in sorted(self._folder_of.items()):
            if folder in labels:
                entries.append(Entry(name, labels[folder], self._splits.get(folder, "")))
            else:
                unlabelled.append(f"{name}: is in no class folder")
        return entries, unlabelled

    def shown(self, number: int) -> str:
        """The first few names at a level, for a message."""
        names = self.names_at(number)
        more = f" and {len(names) - 4:,} more" if names[4:] else ""
        return ("that end in " if number > self._depth else "") + ", ".join(names[:4]) + more

    def _wrappers(self, rest: dict[Folder, Folder]) -> Level:
        """Folders that only wrap one split's classes, as in `train/train/` or `train/images/`."""
        if self._levels or not self._splits:
            return {}
        inside: dict[tuple[Folder, str | None], set[str]] = defaultdict(set)
        for folder, steps in rest.items():
            inside[folder[: len(folder) - len(steps)], self._splits.get(folder)].update(steps[:1])
        return {
            folder: steps[0]
            for folder, steps in rest.items()
            if steps[1:]
            and (split_named(steps[0]) or steps[0].lower() in _IMAGES)
            and len(inside[folder[: len(folder) - len(steps)], self._splits.get(folder)]) == 1
        }

    def _take_splits(self, first: Level, rest: dict[Folder, Folder]) -> Level:
        """If this level is a split, note it, and return the folders that have a part of it."""
        named = {folder: split for folder, name in first.items() if (split := split_named(name))}
        # A lone folder named like a split may be a class, as `train/` is beside `car/`. It is a
        # split only if it holds class folders.
        holds_folders = any(rest[folder][1:] for folder in named)
        if self._splits or not named:
            return {}
        if self._levels:  # CLASS/SPLIT/, where images outside it are for training
            above = self._levels[-1]
            everywhere = {above.get(folder) for folder in named} >= set(above.values())
            most = sum(self._images[folder] for folder in named) > self._images.total() / 2
            if not (everywhere or most) or not (holds_folders or set(named.values()) != {"train"}):
                return {}
        elif len(set(named.values())) == 1 and not holds_folders:
            return {}
        elif others := sorted({name for name in first.values() if not split_named(name)}):
            splits = sorted({first[folder] for folder in named})
            raise NoClasses(
                f"The data mixes folders named like parts of a split ({', '.join(splits)}) with "
                f"other folders ({', '.join(others[:10])}). Move those away, or name them train, "
                "validation or test. If all are classes, rename the first kind, or pass a manifest."
            )
        self._splits = named
        return named

    def _may_follow(self, number: int) -> bool:
        """Whether a level could hold the classes, given the levels above it."""
        above = [n for n in range(1, number) if look_like_ids(self.names_at(n))]
        return len(self.names_at(number)) > 1 and all(self._repeats(number, n) for n in above)

    def _competes(self, inner: int, outer: int) -> bool:
        """Whether an inner level is about as likely to hold the classes as an outer one."""
        inside, outside = self.names_at(inner), self.names_at(outer)
        repeats = self._repeats(inner, outer)
        if any(sickness(name) in (-2, 1) for name in outside):
            return repeats and _healthy_and_not(inside)
        collections = all(_COLLECTION & set(words(name)) for name in outside)
        return repeats or collections or min(map(sickness, inside)) < 0

    def _repeats(self, inner: int, outer: int) -> bool:
        """Whether most images lie in inner folders whose names recur in several outer folders."""
        level, parents = self._levels[inner - 1], defaultdict(set)
        for folder, name in level.items():
            parents[name].add(self._levels[outer - 1].get(folder))
        recurring = {name for name, found in parents.items() if len(found) > 1}
        images = sum(self._images[folder] for folder, name in level.items() if name in recurring)
        return len(recurring) > 1 and images >= 0.8 * self._images.total()

    def _why_no_classes(self) -> str:
        remedy = "Give each class a subfolder, or pass a table that labels the images."
        if not self._levels:
            return f"The data holds no images in class folders. {remedy}"
        if len(self._levels) > (depth := self._depth):
            remedy += (
                f" To class the images by the folders {self.shown(depth + 1)}, pass "
                f"--label-column folder{depth + 1}."
            )
        kind = (
            "patients or other IDs" if look_like_ids(self.names_at(1)) else "ways to store images"
        )
        return (
            f"The folders {self.shown(1)} look like {kind}, not classes. {remedy} If each is a "
            "class, pass --label-column folder1."
        )


def _endings(level: Level) -> Level:
    """What follows the ID in each name, if the names are IDs with a few different endings."""
    names = set(level.values())
    ends = {name: match[2] for name in names if (match := _ID_AND_ENDING.fullmatch(name))}
    kinds = set(ends.values())
    if len(ends) < len(names) or len(kinds) < 2 or all(map(is_packaging, kinds)):
        return {}
    return {folder: ends[name] for folder, name in level.items()} if look_like_ids(names) else {}


def _healthy_and_not(names: list[str]) -> bool:
    levels = set(map(sickness, names))
    return min(levels) < 0 and len(levels) > 1


def _cannot_be_classes(names: list[str]) -> bool:
    return look_like_ids(names) or all(map(is_packaging, names))


def _without_last_images_folder(folders: list[Folder]) -> dict[Folder, Folder]:
    """Drop the `images` of `CLASS/images/`, unless other folders lie beside it."""
    siblings = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            siblings[folder[:depth]].add(name)
    return {
        folder: folder[:-1]
        if folder
        and folder[-1].lower() in _IMAGES
        and (len(siblings[folder[:-1]]) == 1 or split_named("".join(folder[-2:-1])))
        else folder
        for folder in folders
    }
