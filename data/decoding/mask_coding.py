"""Which values of a set's masks are classes, and which class each pixel has."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from uqsweep.data.decoding.mask_census import Census
from uqsweep.data.decoding.mask_values import DEEP, GREY, WHITE, channels, code_of
from uqsweep.data.errors import InputError, some

MAX_CLASSES = 63  # besides the background
FOREGROUND = "foreground"
_VOC_VOID = 0xE0E0C0  # the colour of index 255 in the palette of PASCAL VOC
# Distances in grey levels, without and with lossy files. Values this near are one class,
_NEAR = (8, 40)
# and a value this far from every mixture of the classes is another, however thin its areas.
_FAR = (48, 110)
_SLIP = 3  # values this near, such as 254 and 255, are one class unless they are indices
_CLOSE, _MOST_UNSURE = 12, 0.4  # in a mask, fewer pixels than this share are further from a class
_THIN, _SOLID = 0.1, 0.25  # shares of a value's pixels that are flat
_AROUND = 0.9  # the share of the masks' borders at which white is their background
_COLOURS = {
    "black": 0x000000,
    "white": 0xFFFFFF,
    "grey": 0x808080,
    "red": 0xD00000,
    "green": 0x00C000,
    "blue": 0x0000D0,
    "yellow": 0xFFFF00,
    "cyan": 0x00FFFF,
    "magenta": 0xFF00FF,
    "orange": 0xFF8000,
    "purple": 0x800080,
}
_REMEDY = "save the masks as PNG files of class indices 0, 1, 2, …, which are taken as they are"


@dataclass(frozen=True)
class Coding:
    """How a set's masks write their classes."""

    codes: tuple[int, ...]  # of the background, and then of each class
    aliases: dict[int, int] = field(default_factory=dict)  # other codes, to the codes they mean
    tolerance: float = 0  # within which a value is its class's, if the masks have soft edges
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()

    @property
    def values(self) -> list[list[int]]:
        """For each class from the background on, its grey value or its colour."""
        colours = channels(np.array(self.codes))
        return (colours[:, :1] if (colours == colours[:, :1]).all() else colours).tolist()

    @property
    def spellings(self) -> list[str]:
        """`values` as text."""
        texts = [_spelt(code, len(self.values[0]) > 1) for code in self.codes]
        return [
            text if texts.count(text) == 1 else f"#{code:06x}"
            for text, code in zip(texts, self.codes, strict=True)
        ]

    @property
    def names(self) -> list[str]:
        """The foreground classes' names."""
        return [FOREGROUND] if len(self.codes) == 2 else self.spellings[1:]

    def indices(self, codes: np.ndarray) -> np.ndarray:
        """The class of each pixel, as uint8."""
        places, values = pd.factorize(codes.ravel())
        places = places.reshape(codes.shape)
        if not self.tolerance or values.max() <= GREY:
            values = np.array([self.aliases.get(code, code) for code in values.tolist()])
        if set(values.tolist()) <= set(self.codes):
            return np.array([self.codes.index(code) for code in values], np.uint8)[places]
        return self._nearest(channels(values), places)

    def _nearest(self, colours: np.ndarray, places: np.ndarray) -> np.ndarray:
        from scipy.ndimage import maximum_filter, minimum_filter

        found, least = np.zeros(places.shape, np.uint8), np.full(places.shape, np.inf, np.float32)
        for index, own in enumerate(channels(np.array(self.codes))):
            distance = _distance(colours, own).astype(np.float32)[places]
            if self._are_mixtures[index]:  # an edge from 0 to 255 passes 128, and is not that class
                areas = minimum_filter(distance <= self.tolerance, 3)
                distance[~maximum_filter(areas, 9)] = np.inf
            found[distance < least] = index
            least = np.minimum(least, distance)
        return found

    @cached_property
    def _are_mixtures(self) -> list[bool]:
        others = ([other for other in self.codes if other != code] for code in self.codes)
        return [
            len(rest) > 1 and _from_mixtures(code, rest) <= self.tolerance
            for code, rest in zip(self.codes, others, strict=True)
        ]


def coding_of(census: Census) -> Coding:
    """Find the classes among the values that were counted."""
    found = _classes(census)
    if len(found.codes) < 2:
        raise InputError(
            f"Every mask holds only the value {found.spellings[0]}, so there is nothing to learn. "
            "Check that these are the masks."
        )
    found = _with_background_first(found, census)
    if len(found.codes) > 4 and _are_indices(found.codes) and not census.has_gaps:
        files = census.table()["files"].loc[list(found.codes[1:])]
        if files.nunique() > 3:
            caution = (
                "The masks seem to number their objects, and each number is taken as a class. If "
                "they are all of one kind, save the masks as 0 and 1."
            )
            found = replace(found, cautions=(*found.cautions, caution))
    return found


def coding_like(census: Census, values: Sequence[Sequence[int]]) -> Coding:
    """The coding of other data, whose `Coding.values` these are, fitted to the counted masks."""
    own, known = _classes(census), Coding(tuple(code_of(value) for value in values))
    colours, binary = channels(np.array(known.codes)), [(0, GREY), (0, WHITE)]
    if own.codes in binary and tuple(sorted(known.codes)) in binary:
        first = _with_background_first(own, census).codes[0]
        if bool(first) != bool(known.codes[0]):
            raise InputError(
                f"The background of masks such as {census.example(own.codes[1])} is "
                f"{_spelt(first, False)}, and that of the masks that are learnt from is "
                f"{known.spellings[0]}. Invert them."
            )
        return replace(own, codes=own.codes[::-1] if first else own.codes)
    meanings = {}
    for code, spelling in zip(own.codes, own.spellings, strict=True):
        distances = _distance(colours, channels(code))
        if distances.min() > (0 if _are_indices(known.codes) else max(own.tolerance, _SLIP)):
            raise InputError(
                f"The mask {census.example(code)} has the value {spelling}, and the masks that "
                f"are learnt from have only {some(known.spellings)}. Write the classes as they "
                "are written there."
            )
        meanings[code] = known.codes[distances.argmin()]
    aliases = {code: meanings[to] if to else known.codes[0] for code, to in own.aliases.items()}
    return replace(own, codes=known.codes, aliases=meanings | aliases)


def _classes(census: Census) -> Coding:
    """A coding whose codes are in order of size."""
    others = set(census.counts)
    if census.zero_one and WHITE in others:
        found = _among(census.table(WHITE), census)
        if found.codes == (0, WHITE):
            note = "Masks: some are 0/1 and others 0/255. Both mean the same."
            return replace(found, aliases={GREY: WHITE}, notes=(*found.notes, note))
    return _among(census.table(), census)


def _among(table: pd.DataFrame, census: Census) -> Coding:
    codes = table.index.tolist()
    rest = [code for code in codes if code != WHITE]
    if census.lossy and 0 < channels(np.array(codes)).max() <= _NEAR[1]:
        raise InputError(
            "The masks are nearly black JPEG files, whose compression has mixed up their class "
            "indices. Export them again as PNG."
        )
    if not census.lossy and any(rest) and _are_indices(rest):
        return _without_void(table, WHITE) if WHITE in codes else Coding(tuple(codes))
    if not census.lossy and not _has_blends(table):
        if _VOC_VOID in codes and 0 in codes:
            return _without_void(table, _VOC_VOID)
        return Coding(_counted(codes, census))
    return _with_soft_edges(table, census)


def _are_indices(codes: Sequence[int]) -> bool:
    return all(code % GREY == 0 and code <= MAX_CLASSES * GREY for code in codes)


def _without_void(table: pd.DataFrame, void: int) -> Coding:
    pixels, name = table["pixels"], "255" if void == WHITE else f"#{void:06x}"
    if pixels[void] > pixels.drop([0, void], errors="ignore").sum():
        raise InputError(
            f"The masks have more pixels of {name} than of all their class indices, so it could be "
            "a class or mean 'not labelled'. Give those pixels a class's index, or 0."
        )
    caution = (
        f"The value {name} is taken to mean 'not labelled'. Its pixels, "
        f"{pixels[void] / pixels.sum():.2%} of all, are learnt and scored as background. If it is "
        "a class, give it the next free index."
    )
    codes = sorted({0, *table.index} - {void})
    return Coding(tuple(codes), {void: 0}, cautions=(caution,))


def _has_blends(table: pd.DataFrame) -> bool:
    """Whether some value occurs only along edges, as a mixture of others, or nearly is another."""
    pixels = table["pixels"]
    on_edges = (table["flat"] < _THIN * pixels) & (table["between"] > pixels / 2)
    if len(table) > MAX_CLASSES + 1:
        return bool(on_edges.any())
    bright = channels(np.array([c for c in table.index if c < DEEP and not _are_indices([c])]))
    if (_distance(bright[:, None], bright) <= _SLIP).sum() > len(bright):
        return True
    return any(
        _from_mixtures(code, table.index.drop(code).tolist()) <= 2 for code in table.index[on_edges]
    )


def _with_soft_edges(table: pd.DataFrame, census: Census) -> Coding:
    scale = max(1, channels(table.index.to_numpy()).max() / 255)
    near, far = _NEAR[census.lossy] * scale, _FAR[census.lossy] * scale
    solid = table[table["flat"] >= _SOLID * table["pixels"]].sort_values("flat", ascending=False)
    if not census.lossy:
        _counted(solid.index.tolist(), census)
        _refuse_indices_among(solid, census)
    if table["flat"].sum() < _SOLID * table["pixels"].sum() or solid.empty:
        raise _not_masks(census)
    codes: list[int] = []
    for code in solid.index:
        if not codes or _distance(channels(np.array(codes)), channels(code)).min() > near:
            codes.append(code)
    # A PNG file may once have been a JPEG, whose false colours never form an area.
    colours = channels(table.index.to_numpy())
    has_colour = np.ptp(colours, axis=1).any()
    may_be_false = (table["flat"] == 0) & has_colour
    least = dict(zip(table.index, np.where(may_be_false, _FAR[True] * scale, far), strict=True))
    rest = table.index.tolist()
    while rest := [code for code in rest if _from_mixtures(code, codes) > least[code]]:
        farthest = max(rest, key=lambda code: _from_mixtures(code, codes))
        # In colour it may be an overshoot, of a commoner value near it.
        alike = _distance(colours, channels(farthest)) <= _FAR[False] * has_colour
        codes.append(table["pixels"][alike & table.index.isin(rest)].idxmax())
    if census.lossy:  # compression leaves black and white a little off
        codes = [_snapped(code, near) for code in codes]
    distances = [_distance(colours, channels(code)) for code in codes]
    unsure = np.average(np.min(distances, axis=0) > _CLOSE * scale, weights=table["pixels"])
    if unsure > _MOST_UNSURE:
        raise _not_masks(census)
    note = (
        f"Masks: they have soft or compressed edges. The {unsure:.2%} of pixels that lie between "
        "classes get the nearest one."
    )
    return Coding(_counted(sorted(set(codes)), census), tolerance=near, notes=(note,))


def _refuse_indices_among(solid: pd.DataFrame, census: Census) -> None:
    """Refuse areas of 1, 2 and so on, which beside soft edges would pass for the background."""
    pixels = solid["pixels"].drop(0, errors="ignore")
    faint = pixels[[_are_indices([code]) and code <= _NEAR[0] * GREY for code in pixels.index]]
    if 0 in solid.index and faint.sum() > _THIN * pixels.sum():
        raise InputError(
            f"{census.example(faint.index[0])} holds class indices, and "
            f"{census.example(WHITE)} has bright or soft values. Write all alike: {_REMEDY}."
        )


def _snapped(code: int, near: float) -> int:
    colour = channels(code)
    return code_of(np.where(colour <= near / 4, 0, np.where(colour >= 255 - near / 4, 255, colour)))


def _counted(codes: list[int], census: Census) -> tuple[int, ...]:
    if len(codes) > MAX_CLASSES + 1:
        raise InputError(
            f"The masks have {len(codes) - 1:,} values besides the background, as in "
            f"{census.example(codes[-1])}, and the limit is {MAX_CLASSES} "
            "classes. If they number objects or give probabilities, save them as 0 and 1."
        )
    return tuple(codes)


def _not_masks(census: Census) -> InputError:
    return InputError(
        f"The masks, such as {census.example(WHITE)}, look like photographs or "
        f"probabilities, and not like areas of a few values. Check the files, or {_REMEDY}."
    )


def _with_background_first(coding: Coding, census: Census) -> Coding:
    """The background is 0 or black, unless the masks lack it or are white all round."""
    table, codes = census.table(coding.aliases.get(GREY, GREY)), coding.codes
    colours = channels(table.index.to_numpy())
    nearest = np.argmin([_distance(colours, channels(code)) for code in codes], axis=0)
    counts = table.groupby(np.array(codes)[nearest]).sum().reindex(list(codes), fill_value=0)
    around = counts["border"] / counts["border"].sum()
    first, caution = 0, ""
    if 0 not in codes:
        first = int(around.idxmax())
    elif around.get(WHITE, 0) > 0.5 and counts["whole"][WHITE] >= counts["whole"][0]:
        first = WHITE if around[WHITE] > _AROUND and not coding.aliases else 0
    if first or around.get(WHITE, 0) > 0.5:
        caution = (
            f"The value {coding.spellings[codes.index(first)]} is taken as the masks' background, "
            f"and covers {around[first]:.0%} of their borders. If that is wrong, {_REMEDY}."
        )
    return replace(
        coding,
        codes=(first, *(code for code in codes if code != first)),
        cautions=(*coding.cautions, *filter(None, [caution])),
    )


def _distance(colours: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """The root mean square over the channels, which for grey is the difference."""
    return np.sqrt(np.square((colours - colour).astype(float)).mean(axis=-1))


def _from_mixtures(code: int, others: Sequence[int]) -> float:
    """The distance from a colour to the nearest weighted mean of other colours."""
    from scipy.optimize import nnls

    colours = channels(np.array([code, *others])).astype(float)
    weight = 1000 * max(1.0, colours.max())  # of the equation that makes the weights sum to 1
    offsets = np.vstack([(colours[1:] - colours[0]).T, np.full(len(others), weight)])
    return float(nnls(offsets, np.array([0, 0, 0, weight]))[1] / np.sqrt(3))


def _spelt(code: int, as_colour: bool) -> str:
    colour = channels(code)
    if not as_colour or code >= DEEP:
        return str(colour[0])
    distances = _distance(channels(np.array(list(_COLOURS.values()))), colour)
    return list(_COLOURS)[distances.argmin()] if distances.min() <= _FAR[0] else f"#{code:06x}"
