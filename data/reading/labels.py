"""What labels mean: which are classes, and which class is the healthy one."""

import re
import shlex
from collections import Counter
from collections.abc import Collection

from uqsweep.data.errors import InputError, unknown
from uqsweep.data.reading.names import counts_up, folded_label, words

AS_WRITTEN = "*"  # --label-column COLUMN=* makes a class of every value
UNCERTAIN = "is labelled -1, which means uncertain"
_MOST_NUMBERS = 12  # grading scales have fewer steps; more numbers are usually measurements
_MEASURES = {"age", "boneage", "months", "years", "days", "weeks", "weight", "height", "bmi"}
# What stands for a missing value among numbers. Among words, None may be a class.
_NO_NUMBER = {"na", "n/a", "nan", "null", "none", "inf", "-", "?", "."}
_NEGATION = re.compile(
    r"no|non|not|without|wo|free|absen(t|ce)|nega?ti[vf]\w*|neg|false|sans|sem|sin|ohne|keine?"
)
_HEALTHY = re.compile(
    r"normal(?!i[sz])\w*|norm|nml|health|healthy\w*|controls?|ctrl|hc|nc|cn|nilm|good|ok|clear|clean|intact|none|nothing"
    r"|background|sane?|sano|sain|gesund|saudavel|viable|unremarkable|regular|wildtype"
    r"|wt|bg|ctl|mock|sham|dmso|placebo|nil|nad|wnl|okay|pass(ed)?|fresh|sound"
    r"|empty|blank|safe|sana|saine|saludable|sehat|(flaw|fault|defect|spot|harm)less"
)
_MILD = re.compile(r"benign[eo]?|na?ev(us|i)|nv|low|mild|typical|others?|real|genuine|a?live")
_DISEASED = re.compile(
    r"positive|pos|yes|true|present|abnormal\w*|anomal\w+|sick|ill|diseased?|disorder|patients?"
    r"|cases?|covid|sars|cancer\w*|tumou?r\w*|malign\w*|mel|metasta\w+|pneumo\w+|tb|infect\w+"
    r"|parasit\w+|lesions?|nodules?|polyps?|mass|cysts?|stones?|ulcers?|fractur\w+|stroke|dr|bad"
    r"|h(ae|e)morrhage|effusion|cataract|dement\w+|alzheimers?|parkinsons?|defect\w*|damaged?"
    r"|crack\w*|faulty?|affected|referable|findings?|\w{2,}(oma|itis|osis|pathy|emia|plasia|megaly)"
    r"|symptom\w*|patholog(y|ic|ical)|mutant|mutated|knockout|ko|treated|broken|rotten|dead|fake"
    r"|fail(ed|ure)?|reject(ed)?|injur\w+|bleed\w*|blight|rust|rot|scab|caries|o?edema|opacity"
)


def sickness(label: str) -> int:
    """From -2 for a name that means healthy, through 0 for an unknown one, to 1 for a disease.

    `benign` and `nevus` are -1, so they are healthy beside a disease but not beside `normal`.
    """
    text = " ".join(words(re.sub(r"(?i)\bw/o\b", "without", label)))
    text = re.sub(r"\bwild type\b", "wildtype", text)
    found = [piece for word in text.split() for piece in _without_prefix(word)]
    negated = any(map(_NEGATION.fullmatch, found))
    # `vehicle` is a drug's control, but is the positive class beside `non-vehicle`.
    mild = any(map(_MILD.fullmatch, found)) or found[-1:] == ["n"] or found == ["vehicle"]
    if mild and not (negated and any(map(_DISEASED.fullmatch, found))):
        return 1 if negated else -1
    if any(map(_HEALTHY.fullmatch, found)):
        # `negative control` is healthy, but `not normal` and `positive control` are not.
        denied = {"no", "non", "not", "positive", "pos"} & set(found)
        return 1 if denied and not any(map(_DISEASED.fullmatch, set(found) - denied)) else -2
    return -2 if negated else int(any(map(_DISEASED.fullmatch, found)))


def _without_prefix(word: str) -> tuple[str, ...]:
    """Part a negation from its word, as in `notumor` and `unhealthy`, but not in `nodule`."""
    for prefix in ("non", "not", "no", "un", "a"):
        rest = word.removeprefix(prefix)
        known = _DISEASED.fullmatch(rest) or _HEALTHY.fullmatch(rest)
        if rest != word and known and (prefix != "a" or rest in ("normal", "symptomatic")):
            return "not", rest
    # Few other words begin as `nonviral`, `nofire` and `unexposed` do.
    match = re.fullmatch(r"(?:non|no(?=[fghklpw])|un(?=\w+ed$)(?!der))(\w{3,})", word)
    return ("not", match[1]) if match else (word,)


def classes_of(values: Counter[str], column: str, choice: str) -> tuple[dict[str, str], list[str]]:
    """The class of each value of a label column, and sentences on what was decided.

    A value that means uncertain has an empty class, and one that means missing is left out.
    `choice` is the text after the equals sign of --label-column. Without one, lists of findings
    and measurements are refused.
    """
    as_written = {value: value for value in values}
    if choice == AS_WRITTEN or not values:
        return as_written, []
    keep = shlex.quote(f"{column}={AS_WRITTEN}")
    lists = _as_lists(values)
    if choice:
        return _one_against_the_rest(lists, column, choice)
    if several := [value for value, findings in lists.items() if len(findings) > 1]:
        common = Counter(finding for value in several for finding in lists[value]).most_common(1)
        raise InputError(
            f"{sum(values[value] for value in several):,} images have several labels in the column "
            f"{column}, such as '{several[0]}'. Pick one finding to tell from the rest, as with "
            f"--label-column {shlex.quote(f'{column}={common[0][0]}')}, or make a class of each "
            f"combination with --label-column {keep}."
        )
    numbers = {v: float(v.replace(",", ".")) for v in values if re.fullmatch(r"-?\d+([.,]\d+)?", v)}
    blanks = [value for value in values if value.casefold() in _NO_NUMBER]
    if len(numbers) < max(2, 0.9 * (len(values) - len(blanks))):
        return as_written, []
    as_written = {value: value for value in values if value not in blanks}
    notes, known = [], set(numbers.values())
    if min(known) == -1 and 0 in known and len(known) > 2:
        uncertain = [value for value in numbers if numbers[value] == -1]
        as_written |= dict.fromkeys(uncertain, "")
        known.remove(-1)
        notes.append(
            f"{sum(values[value] for value in uncertain):,} images are labelled {uncertain[0]}, "
            f"which was taken to mean uncertain. To make it a class, pass --label-column {keep}."
        )
    many = len(known) > _MOST_NUMBERS
    if (many and not counts_up(known)) or (len(known) > 2 and _MEASURES & set(words(column))):
        raise InputError(
            f"The column {column} holds {len(known):,} different numbers from {min(known):g} to "
            f"{max(known):g}, which look like measurements and not classes. Add a column that "
            f"puts them in bands, or make a class of each number with --label-column {keep}."
        )
    if many:
        notes.append(f"The {len(known):,} numbers in {column} were taken as classes with no order.")
    return as_written, notes


def _as_lists(values: Collection[str]) -> dict[str, list[str]]:
    """The findings in each value. Only `|` always separates: a class's name may hold a comma."""
    bare = {v: re.sub(r"[\[\]'\"]", "", v) if v.startswith("[") else v for v in values}
    alone = set(bare.values())

    def parted(separator: str) -> dict[str, list[str]]:
        return {v: list(filter(None, map(str.strip, t.split(separator)))) for v, t in bare.items()}

    for separator in "|;,+/ ":
        lists = parted(separator)
        several = [findings for findings in lists.values() if len(findings) > 1]
        decimal = separator == "," and all(re.fullmatch(r"-?\d+(,\d+)?", v) for v in values)
        if not decimal and any(separator == "|" or alone.issuperset(found) for found in several):
            return lists
    return {value: [text] for value, text in bare.items()}


def _one_against_the_rest(
    lists: dict[str, list[str]], column: str, choice: str
) -> tuple[dict[str, str], list[str]]:
    findings = {folded_label(finding): finding for found in lists.values() for finding in found}
    if not (chosen := findings.get(folded_label(choice))):
        raise unknown(f"value of {column}", choice, sorted(findings.values()))
    classes = {
        value: chosen if folded_label(chosen) in map(folded_label, found) else f"not {chosen}"
        for value, found in lists.items()
    }
    return classes, [f"Images without {chosen} in {column} form the class 'not {chosen}'."]
