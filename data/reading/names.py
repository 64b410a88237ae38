"""What the words in the name of a folder, a file or a class usually mean."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

PERSON = "patient|person|subject|subj|sub|participant|volunteer|donor|pat|pt|pid"
EXAMINATION = "case|study|exam|series|slide|video|lesion|specimen|accession"
IMAGE_WORDS = "images?|imgs?|jpegimages|scans?|originals?|orig|raw|inputs?|frames"
MASK_WORDS = "masks?|segs?|segm|segmentations?|gts?|ground truths?|annos?|annot|annotations?"
READER = "reader|rater|annotator|observer|expert|grader|radiologist"
_SPLIT_SPELLINGS = {
    "train": "train|training",
    "validation": "val|valid|validate|validation|dev",
    "calibration": "cal|calib|calibration",
    "test": "test|testing",
}
# These patterns match a name's words, joined by single spaces.
_PIECE = re.compile(
    r"(.* )?(part|batch|fold|chunk|shard|half|archive|disk|vol|(sub|data)?set|images|imgs) "
    r"(\d+|[a-d]|i+|one|two)( of \d+)?"
)
_ACQUISITION = re.compile(
    r"\d+ (x|px)|x \d+|\d+ x \d+|(site|hospital|cent(er|re)|clinic|scanner|camera|cam) \w+"
    r"|left|right|od|os|ap|pa|cc|mlo|frontal|lateral|axial|coronal|sagittal|t [12]( \w+)?|flair"
    rf"|png|jpe?g|tiff?|dicom|dcm|data|files|augmented|{IMAGE_WORDS}"
)
_PERSON_OR_EXAMINATION = re.compile(rf"(.* )?({PERSON}|{EXAMINATION})( id| no)? \d.*|(p|id) \d+")
_NUMBERED_CLASS = re.compile(
    r"\b(class|label|category|grade|stage|level|type|score|digit)\b|^n \d{8}\b"  # or a WordNet noun
)
_NO_LABELS = re.compile(r"(\w+ )?(pred|predict|predictions?|inference|unlabell?ed|unsorted)( \w+)?")


def words(name: str) -> list[str]:
    """The lower-case words and numbers of a name: `CT_NonCOVID2` has ct, non, covid and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced.lower())


@lru_cache(maxsize=1000)
def split_named(name: str) -> str:
    """The split that a name such as `Training`, `val` or `seg_test` means, or an empty string."""
    found = words(name)
    for split, spellings in _SPLIT_SPELLINGS.items():
        if any(re.fullmatch(f"({spellings})(data)?(set|images|imgs)?", word) for word in found):
            return split
    return ""


def folded(name: str) -> str:
    """Equal for names that differ only in case or in how their accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


def folded_label(name: str) -> str:
    """Equal for labels that differ only in case, spaces, stored accents, or as 1 and 1.0."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", folded(" ".join(name.split())))


def stem_of(path: str) -> str:
    """A file's name without its folders and its suffix. A dotted number is not a suffix."""
    name = path.rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if stem and not suffix.isdigit() else name


def is_packaging(folder: str) -> bool:
    """Whether a folder tells how images were taken or stored, as `40X` and `part_2` do."""
    text = " ".join(words(folder))
    return bool(_PIECE.fullmatch(text) or _ACQUISITION.fullmatch(text))


def is_unlabelled(folder: str) -> bool:
    """Whether a folder is named as one of images that have no class yet, as `to_predict` is."""
    return bool(_NO_LABELS.fullmatch(" ".join(words(folder))))


def counts_up(numbers: Collection[float]) -> bool:
    """Whether the numbers are all those from 0 or 1 to the largest, as numbered classes are."""
    first = 0 if 0 in numbers else 1
    return set(numbers) == set(range(first, first + len(set(numbers))))


def look_like_ids(folders: Collection[str]) -> bool:
    """Whether sibling folders are named as patients are, and not as numbered classes are."""
    texts = [" ".join(words(folder)) for folder in folders]
    if len(texts) > 1 and all(map(_PERSON_OR_EXAMINATION.fullmatch, texts)):
        return True
    numbers = [re.findall(r"\d+", text) for text in texts]
    if len(texts) < 5 or not all(numbers) or any(map(_NUMBERED_CLASS.search, texts)):
        return False
    forms = {re.sub(r"\d+", "0", text) for text in texts}
    if len(forms) > len(texts) / 2:  # each has words of its own, as in `01_palm`, or is a hash
        if len(set(map(len, folders))) == 1 and all(re.search(r"\d{4}", text) for text in texts):
            return True
        return all(re.fullmatch(r"[0-9a-f-]{8,}", folder.lower()) for folder in folders)
    if all(len(found) == 1 for found in numbers):
        values = [int(found[0]) for found in numbers]
        if len(values) <= 10 and max(values) <= 20:  # a few classes, such as some of the digits
            return False
        return not (forms == {"0"} and counts_up(values))
    return True
