"""A column's levels, and which of them each of its values is."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array

from .levels import (
    BOOLEANS,
    DECIMALS,
    NUMBERS,
    STRINGS,
    as_levels,
    deduplicate,
    exact_array,
    is_text,
    may_spell_other_kind,
    positions,
    spell_any,
    spell_booleans,
    texts_of,
)
from .read import Column, Levels, distinct, refuse_other_type
from .spelling import LEVELS
from .summary import ColumnSummary, refuse_mixed

_INTEGERS = (int, np.integer, np.bool_)


class Vocabulary:
    """Levels in the order of their codes.

    `kind` is what they were in `fit`, by `levels.kind_of`; the oldest models do not know it. If
    `loose`, text also matches in another letter case or Unicode form, and with spaces around it.
    """

    def __init__(self, levels: Array, kind: str | None, loose: bool = False) -> None:
        if not _are_levels(levels, kind):
            raise ValueError(f"these are not the distinct levels of a column of {kind}")
        self.levels, self.kind, self.loose = levels, kind, loose
        self._text = kind == STRINGS and is_text(levels)
        self._integers = kind == NUMBERS and levels.dtype.kind in "biu"

    @classmethod
    def learn(cls, kept: Counter[Any], kind: str, float_size: int) -> "Vocabulary":
        """From some of the levels that `count_levels` gives."""
        names = sorted(kept)
        if kind != NUMBERS:
            loose = kind == STRINGS and len(set(fold(names))) == len(names)
            return cls(np.array(names, object), kind, loose)
        levels = exact_array(names)
        return cls(levels.astype(f"f{float_size}") if levels.dtype.kind == "f" else levels, kind)

    def find(self, value: object) -> int | None:
        """One value's position among the levels, or -1. None if only `positions` can tell."""
        if self._text and type(value) is str:
            if (place := self._places.get(value)) is not None:
                return place
            if self._may_spell_other_kind and may_spell_other_kind(value):
                return None
            return self._loosely([value])[0]
        if self._integers and isinstance(value, _INTEGERS) and type(value) is not np.timedelta64:
            return self._places.get(int(value), -1)
        return None

    def positions(self, column: Column, label: str) -> tuple[Array, list[int]]:
        """`distinct`'s codes, and each distinct value's position among the levels, or else -1."""
        found = Levels(*distinct(column))
        return found.codes, self.places(found, label)

    def places(self, found: Levels, label: str) -> list[int]:
        if not len(self.levels):
            return [-1] * len(found.values)
        if self._text and set(map(type, found.values)) == {str}:
            exact = list(map(self._places.get, found.values))
            unknown = [value for value, at in zip(found.values, exact, strict=True) if at is None]
            if not (unknown and self._may_spell_other_kind):
                near = iter(self._loosely(unknown))
                return [next(near) if at is None else at for at in exact]
        else:
            places: list[Any] = list(map(self.find, found.values))
            if None not in places:
                return places
        narrow = all(isinstance(value, np.floating) for value in found.values)
        values = np.array(found.values) if narrow else np.fromiter(found.values, object)
        self._check_kind(label, as_levels(values), found.kind)
        places = positions(values, self.levels).tolist()
        if not self.loose or -1 not in places:
            return places
        pairs = zip(places, self._loosely(texts_of(found.values)), strict=True)
        return [near if place < 0 else place for place, near in pairs]

    def _loosely(self, texts: list[str]) -> list[int]:
        if not (self.loose and texts):
            return [-1] * len(texts)
        return list(map(self._folded.get, fold(texts), repeat(-1)))

    @cached_property
    def _places(self) -> dict[object, int]:
        return dict(zip(self.levels.tolist(), range(len(self.levels)), strict=True))

    @cached_property
    def _may_spell_other_kind(self) -> bool:
        return any(map(may_spell_other_kind, self.levels.tolist()))

    @cached_property
    def _folded(self) -> dict[str, int]:
        """Continued training may have added levels that fold alike. Those match only exactly."""
        places: dict[str, int] = {}
        for place, text in enumerate(fold(texts_of(self.levels.tolist()))):
            places[text] = -1 if text in places else place
        return places

    def _check_kind(self, label: str, seen: Array, now: str) -> None:
        """Refuse a type in which none of the levels could be recognised."""
        then = self.kind or (STRINGS if is_text(self.levels) else NUMBERS)
        text, other = (seen, then) if now == STRINGS else (self.levels, now)
        if now == then or (now, then) == (DECIMALS, NUMBERS):
            comparable = True
        elif NUMBERS in (now, then):
            comparable = spell_booleans(text)
        else:  # without a kind, only the levels' text is known, which any other kind may match
            comparable = self.kind is None or (
                STRINGS in (now, then)
                and (spell_any(text, other) or not set(seen).isdisjoint(self.levels))
            )
        if not comparable:
            refuse_other_type(label, now, then)


def _are_levels(levels: Array, kind: str | None) -> bool:
    if levels.ndim != 1 or levels.dtype.kind not in "biufOU":
        return False
    values = levels.tolist()
    types = set(map(type, values))
    numeric = types <= {int, float, bool} and all(value == value for value in values)
    text = types <= {str}
    typed = (numeric or text) if kind is None else numeric if kind == NUMBERS else text
    return typed and len(set(values)) == len(values)


_in_one_form = partial(unicodedata.normalize, "NFKC")


def fold(texts: Sequence[str]) -> Iterator[str]:
    """What is left of each without its letter case, its Unicode form and the spaces around it."""
    return map(str.strip, map(str.casefold, map(_in_one_form, texts)))


def count_levels(column: ColumnSummary, label: str) -> tuple[Counter[Any], str]:
    """The rows of each level, in one spelling of each, and the levels' kind."""
    kind, seen = min(column.kinds - {STRINGS}, default=STRINGS), list(column.counts)
    texts = [v for v in seen if isinstance(v, str)] if NUMBERS in column.kinds else seen
    spelled: list[Any]
    if spell_booleans(texts) and (column.is_text or NUMBERS in column.kinds):
        kind, spelled = NUMBERS, [bool(BOOLEANS[v]) if v in BOOLEANS else v for v in seen]
    elif NUMBERS in column.kinds and len(column.kinds) > 1:
        if not all(isinstance(level, str | bool) for level in seen):
            refuse_mixed(label, NUMBERS, min(column.kinds - {NUMBERS}, default=LEVELS))
        kind, spelled = STRINGS, texts_of(seen)
    elif kind == NUMBERS and len(column.float_sizes) > 1:
        spelled = np.array(seen, f"f{min(column.float_sizes)}").tolist()
    elif kind not in (NUMBERS, STRINGS) and seen:
        levels = deduplicate(np.array(sorted(seen), object), kind)
        spelled = levels[positions(np.array(seen, object), levels)].tolist()
    else:
        return column.counts.copy(), kind
    counts = Counter[Any]()
    for level, count in zip(spelled, column.counts.values(), strict=True):
        counts[level] += count
    return counts, kind


def most_frequent(counts: Counter[Any], limit: int | None, least: float = 1) -> Counter[Any]:
    """The levels with enough rows, most frequent first. Ties go by the levels' own order."""
    if limit is not None and len(counts) > limit:
        least = max(least, sorted(counts.values())[-limit])
    ranked = sorted(
        (-count, level is None, isinstance(level, str), level)
        for level, count in counts.items()
        if count and count >= least
    )
    return Counter({level: -negated for negated, _, _, level in ranked[:limit]})
