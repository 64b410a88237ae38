"""Pair the images in a folder or a zip with their masks, by their folders and names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from uqsweep.data.errors import InputError
from uqsweep.data.reading.listing import Readers
from uqsweep.data.reading.names import (
    IMAGE_WORDS,
    MASK_WORDS,
    READER,
    folded,
    split_named,
    stem_of,
    words,
)

_MASK = re.compile(rf"\b({MASK_WORDS}|labels?|targets?|ann|manual|trimaps?)\b")
_IMAGE = re.compile(rf"\b(jpeg images|{IMAGE_WORDS})\b")
_READER = re.compile(rf"\b({READER})s?\b")
_PART = re.compile(rf"{_MASK.pattern} \d{{1,2}}$")  # as in `a_mask_1`
_IN_A_MANIFEST = "If they are readers, list them in a table's columns mask_1, mask_2 and so on."
Key = tuple[str, ...]


@dataclass
class Pairs:
    """Every image file of a tree is an image with masks, one without, or a mask."""

    files: dict[str, Readers] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)  # of the images without
    orphans: list[str] = field(default_factory=list)  # masks with no image
    readers: int = 1
    notes: list[str] = field(default_factory=list)


def paired(names: Sequence[str]) -> Pairs:
    """Find each image's masks: in a folder such as `masks`, or named as `a_mask` is after `a`."""
    folders = {name: name.rpartition("/")[0] for name in names}
    steps = {folder: folder.split("/") for folder in set(folders.values())}
    common = set.intersection(*map(set, steps.values())) if steps else set()
    own = {f: [_text(step) for step in steps[f] if step and step not in common] for f in steps}
    of_masks = {folder for folder in own if _holds_masks(own[folder])}
    stems = {stem_of(name) for name in names if folders[name] in of_masks}
    masks = {
        name
        for name in names
        if folders[name] in of_masks
        or (_MASK.search(_text(stem_of(name))) and stem_of(name) not in stems)
    }
    bare = {folder: tuple(filter(None, map(_bare, own[folder]))) for folder in own}
    keys = {name: bare[folders[name]] for name in names}
    images = _Images(keys, masks)
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    pairs = Pairs()
    for mask in sorted(masks):
        partners = images.partners(mask)
        if len(partners) == 1:
            # What tells the mask's folder from its image's tells one reader from another.
            source = [step for step in own[folders[mask]] if _bare(step) not in keys[partners[0]]]
            found[partners[0]]["/".join(source)].append(mask)
        elif partners:
            pairs.causes |= dict.fromkeys(partners, f"shares the mask {mask} with another image")
        else:
            pairs.orphans.append(mask)
    readers = _readers(found)
    pairs.readers = len(readers) or 1
    for image in images.names:
        if lacking := [reader for reader in readers if reader not in found.get(image, ())]:
            pairs.causes[image] = f"has no mask by {lacking[0]}"
        elif image not in found:
            pairs.causes.setdefault(
                image, "has no mask; where nothing is seen, give it a black one"
            )
        elif image not in pairs.causes:
            pairs.files[image] = tuple(tuple(found[image][r]) for r in readers or found[image])
    pairs.notes = [f"Readers: {', '.join(readers)}."] * bool(readers) + _on_parts(pairs.files)
    return pairs


class _Images:
    """The images, by the names that their masks may have."""

    def __init__(self, keys: dict[str, Key], masks: set[str]) -> None:
        """`keys` has the folders of every file, without words such as `images` and `masks`."""
        self.names, self._keys = [name for name in keys if name not in masks], keys
        self._known, served = {keys[name] for name in self.names}, {keys[name] for name in masks}
        self._named: dict[tuple[Key | None, str], list[str]] = defaultdict(list)
        for name in self.names:
            # Under None are the images whose folder has no matching one of masks.
            for place in [keys[name]] if keys[name] in served else [keys[name], None]:
                for spelling in _spellings(name)[:2]:
                    self._named[place, spelling].append(name)

    def partners(self, mask: str) -> list[str]:
        """The images that a mask may belong to: in the matching folder, if there is one."""
        key = self._keys[mask]
        shorter = [key[:at] + key[at + 1 :] for at in reversed(range(len(key)))]
        # A further folder names a reader, unless it names a part of the split.
        place = next(
            (k for k in (key, *shorter) if k in self._known and _split(k) == _split(key)), None
        )
        for spelling in _spellings(mask):
            found = self._named.get((place, spelling), [])
            if place is None and _split(key):
                found = [n for n in found if _split(self._keys[n]) in ("", _split(key))]
            if found:
                return found
        return []


def _readers(found: dict[str, dict[str, list[str]]]) -> list[str]:
    """The readers' folders. Empty if each image has its masks in one."""
    several = next((own for own in found.values() if len(own) > 1), None)
    if several is None:
        return []
    readers = sorted({source for own in found.values() for source in own})
    if not all(map(_READER.search, readers)):
        first, second, *_ = (names[0] for names in several.values())
        raise InputError(
            f"{first} and {second} are masks of one image, in different folders. "
            f"{_IN_A_MANIFEST} Otherwise merge them into one mask, or move one folder away."
        )
    return readers


def _on_parts(files: dict[str, Readers]) -> list[str]:
    """A sentence on masks in several files. Refuses if those could as well be readers."""
    parted = [parts for own in files.values() for parts in own if len(parts) > 1]
    if len(parted) > sum(map(len, files.values())) / 2:
        raise InputError(
            f"Most images have several masks, such as {parted[0][0]} and {parted[0][1]}. "
            f"{_IN_A_MANIFEST} Otherwise merge them into one mask."
        )
    return [
        f"Masks: {len(parted):,} are in several files, such as {parts[0]} and {parts[1]}, whose "
        "areas are joined."
        for parts in parted[:1]
    ]


def _holds_masks(steps: list[str]) -> bool:
    """The innermost folder that says what it holds decides."""
    for step in reversed(steps):
        if _MASK.search(step) or _IMAGE.search(step):
            return bool(_MASK.search(step))
    return any(map(_READER.search, steps))


def _spellings(name: str) -> list[str]:
    """A file's stem, that without words such as `mask`, and that without a part's number too."""
    text = _text(stem_of(name))
    return [f"/{folded(stem_of(name))}", _bare(text), _bare(_PART.sub("", text))]


def _text(name: str) -> str:
    return folded(" ".join(words(name)))


def _bare(text: str) -> str:
    return " ".join(_IMAGE.sub("", _MASK.sub("", text)).split())


def _split(key: Key) -> str:
    return next(filter(None, map(split_named, key)), "")
