"""Tell masks, overlays and other annotations from the images that they describe.

A word in a name is not enough, since `mask` may be a class. It takes a second sign: a partner image
of the same name, a folder of images beside it, or pixels of only a few colours.
"""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np
from PIL import Image

from uqsweep.data.reading.files import is_dicom
from uqsweep.data.reading.listing import MAX_PIXELS
from uqsweep.data.reading.names import IMAGE_WORDS, folded, split_named, stem_of, words

MASKS = "masks, overlays or annotations"
TO_SEGMENT = "The images have masks. To learn those, pass --tasks segmentation."
Read = Callable[[str], bytes]
_WORDS = (
    "masks?|segs?|segm|segmentations?|gts?|ground[ _-]?truths?|annos?|annot|annotations?|annotated"
    "|overlays?|overlaid|labels?|labell?ed|contours?|outlines?|heat[ _-]?maps?|trimaps?|superpixels"
    "|manual|bbox(?:es)?|rois?"
)
_IN_FILE_NAME = re.compile(rf"(?<![a-z])({_WORDS})(?![a-z])")
_IN_FOLDER_NAME = re.compile(rf"\b({_WORDS})\b")
_IMAGE_WORD = re.compile(rf"(?<![a-z])({IMAGE_WORDS})(?![a-z])")
_TAGGED = re.compile(r"(.+)[ _.-]([a-z]+)\d?")  # a partner's name, then a tag
_WITH_OR_WITHOUT = {"with", "without", "no", "non", "not"}
_MOST_COLOURS = 24  # one for each class of a segmentation
_SAMPLE = 5
_MASK_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP")


def annotations(names: Sequence[str], read: Read, classes: Collection[str] = ()) -> set[str]:
    """Those of the images that annotate others. Folders named in `classes` are not suspected."""
    found = _beside_images(names, read)
    kept = {folded(name) for name in classes}
    return found | _in_own_folders([name for name in names if name not in found], read, kept)


def _beside_images(names: Sequence[str], read: Read) -> set[str]:
    """Annotations in their partners' folder: `a_mask.png`, `a-d.bmp` or `a.png` beside `a.jpg`."""
    plain: dict[str, dict[str, str]] = defaultdict(dict)  # folder to stem to image
    worded, tagged = defaultdict(list), defaultdict(list)
    for name in names:
        folder, stem = name.rpartition("/")[0], stem_of(name).lower()
        word = _IN_FILE_NAME.search(stem)
        if word and word[1].rstrip("s") not in folder.rpartition("/")[2].lower():
            worded[word[1]].append(name)
        elif (partner := plain[folder].setdefault(stem, name)) != name:
            for one, other in ((name, partner), (partner, name)):
                tagged[one.rpartition(".")[2]].append((one, other))
    for stems in plain.values():
        for stem, name in stems.items():
            if (match := _TAGGED.fullmatch(stem)) and match[1] in stems:
                tagged[match[2]].append((name, stems[match[1]]))
    found: set[str] = set()
    for pairs in tagged.values():
        suspects, partners = zip(*pairs, strict=True)
        if _are_flat(suspects, read) and not _are_flat(partners, read):
            found.update(suspects)
    keys = {folder: set(map(_key, stems)) for folder, stems in plain.items()} if worded else {}
    for family in worded.values():
        beside = {name: keys[f] for name in family if (f := name.rpartition("/")[0]) in keys}
        paired = sum(not _partner_keys(name).isdisjoint(known) for name, known in beside.items())
        if beside and (paired >= len(beside) / 2 or _are_flat(list(beside), read)):
            found.update(beside)
    return found


def _in_own_folders(names: Sequence[str], read: Read, classes: set[str]) -> set[str]:
    """Annotations in folders of their own. All the folders of one name are judged together."""
    files = defaultdict(list)
    for name in names:
        files[tuple(name.split("/")[:-1])].append(name)
    children, members, parents = defaultdict(set), defaultdict(list), defaultdict(set)
    for path in files:
        for depth, folder in enumerate(path):
            children[path[:depth]].add(folder)
            parents[folder].add(path[:depth])
            members[folder].append(path)
    worded = {folder for folder in members if _IN_FOLDER_NAME.search(_text(folder))}
    beside_images = {
        parent
        for parent, folders in children.items()
        if any(_IMAGE_WORD.search(_text(folder)) for folder in folders - worded)
    }
    suspects = {}
    for folder, paths in members.items():
        if folded(folder) in classes or len(set(paths)) == len(files):
            continue
        inside = [name for path in paths for name in files[path]]
        if folder in worded:
            siblings = {name for parent in parents[folder] for name in children[parent]}
            if not any(_WITH_OR_WITHOUT & set(words(name)) for name in siblings & worded):
                suspects[folder] = inside
        # Hundreds of different names are patients or classes, and opening each would be slow.
        elif len(members) <= 100 and not split_named(folder) and _are_flat(inside, read):
            suspects[folder] = inside
    if not suspects:
        return set()
    others = {path: found for path, found in files.items() if suspects.keys().isdisjoint(path)}
    other_folders = {folder for path in others for folder in path}
    # With fewer, setting a folder aside would leave nothing to classify, so it must be a class.
    two_classes = len({path[-1:] for path in others if not split_named("".join(path[-1:]))}) > 1
    homes = Counter(_key(stem_of(name).lower()) for found in others.values() for name in found)
    plain_is_flat = _are_flat([found[0] for found in others.values()], read)

    def is_annotation(folder: str, inside: list[str]) -> bool:
        partners = [max(homes[key] for key in _partner_keys(name)) for name in inside]
        # Files that are numbered afresh in each class have several partners, by chance.
        paired = partners.count(1) >= 0.8 * len(inside)
        has_images = not parents[folder].isdisjoint(beside_images)
        if folder not in worded:
            enough = all(partners) if has_images else paired and two_classes
            return enough and not plain_is_flat
        bare = _IN_FOLDER_NAME.sub("", _text(folder)).split()
        numbered = bare and all(map(str.isdigit, bare))  # `label_0` is a class
        mirrors = any(other_folders & set(p[p.index(folder) + 1 :]) for p in members[folder])
        named_after = any(words(other) == bare for other in other_folders)
        in_classes = {p[-1] for p in parents[folder] if p and not split_named(p[-1])}
        below_images = any(parent and parent in others for parent in parents[folder])
        return bool(others) and bool(
            has_images
            or (not bare and (len(in_classes) > 1 or (below_images and two_classes)))
            or (two_classes and not numbered and (paired or named_after))
            or (two_classes and mirrors and all(partners))
            or (not plain_is_flat and _are_flat(inside, read))
        )

    return {n for f, inside in suspects.items() if is_annotation(f, inside) for n in inside}


def _text(folder: str) -> str:
    return " ".join(words(folder))


def _key(stem: str) -> str:
    """What a mask's name and its image's name have in common."""
    return re.sub(r"[\W_]+", " ", _IMAGE_WORD.sub("", stem)).strip()


def _partner_keys(name: str) -> set[str]:
    stem = stem_of(name).lower()
    return {_key(_IN_FILE_NAME.sub("", stem)), _key(_IN_FILE_NAME.split(stem)[0]) or "/"}


def _are_flat(names: Sequence[str], read: Read) -> bool:
    """Whether a sample of the images has only a few colours, or, as JPEGs, black and white."""

    def is_flat(name: str) -> bool:
        try:
            if is_dicom(content := read(name)):  # which may begin like a TIFF
                return False
            with Image.open(io.BytesIO(content), formats=_MASK_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    return False
                values = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST))
                lossy = image.format == "JPEG"
        except Exception:  # decoders raise many types, and decoding reports the file later
            return False
        if lossy and ((values < 16) | (values > 239)).mean() > 0.98:
            return True
        return len(np.unique(values.reshape(64 * 64, -1), axis=0)) <= _MOST_COLOURS

    return bool(names) and all(map(is_flat, names[:: max(1, len(names) // _SAMPLE)]))
