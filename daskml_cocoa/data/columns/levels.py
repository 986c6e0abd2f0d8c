"""When two values are the same category, though a file or Dask has changed the type of one.

A column's levels are kept as numbers if all are, and otherwise as text, which sorts and saves.

Two integers are compared exactly, however large they are, and two floats in the narrower type.
Decimals match with any trailing zeros, strings match their UTF-8 bytes, and dates match if both or
neither have a time zone. Any other object matches its text.
"""

import datetime
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np

from daskml_cocoa._typing import Array

NUMBERS, STRINGS, DECIMALS, INTERVALS = "numbers", "strings", "decimals", "intervals"
# What pandas reads as booleans in a CSV file. Dask makes them text if the column has a blank.
BOOLEANS = {"True": 1, "TRUE": 1, "true": 1, "False": 0, "FALSE": 0, "false": 0}

_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|-?inf")  # "007" is a code
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")


class _Interval(NamedTuple):
    brackets: str
    left: object
    right: object


def kind_of(value: object) -> str:
    """A value's type in the plural, as messages name it. Types that compare alike share one."""
    if isinstance(value, str | bytes):
        return STRINGS
    if isinstance(value, int | float | np.number | np.bool_):
        return NUMBERS
    if isinstance(value, Decimal):
        return DECIMALS
    if isinstance(value, datetime.date):
        return "dates with a time zone" if getattr(value, "tzinfo", None) else "dates"
    name = type(value).__name__.lstrip("_")
    return INTERVALS if name == "Interval" else f"{name} values"


def is_text(levels: Array | Sequence[object]) -> bool:
    return len(levels) > 0 and isinstance(levels[0], str)


def spell_booleans(levels: Array | Sequence[object]) -> bool:
    return is_text(levels) and all(level in BOOLEANS for level in levels)


def spell_any(levels: Iterable[str], kind: str) -> bool:
    """Whether any of this text stands for a value of that kind."""
    return any(kind_of(_parse(level, kind == DECIMALS)) == kind for level in levels)


def may_spell_other_kind(text: str) -> bool:
    """Whether this text may be a date or an interval, which have more than one spelling."""
    return bool(_DATE.fullmatch(text) or _INTERVAL.fullmatch(text))


def exact_array(values: Sequence[object]) -> Array:
    """An array that holds these values exactly. NumPy alone makes floats of 1 and 2**63 + 1."""
    array = np.array(values)
    if array.dtype.kind != "f" or np.isnan(array).any() or array.tolist() == values:
        return array
    unsigned = all(isinstance(value, int) and value >= 0 for value in values)
    return np.array(values, np.uint64 if unsigned else object)


def as_levels(distinct: Array) -> Array:
    """The levels for some distinct values."""
    array = np.asarray(distinct)
    if array.dtype.kind in "biuf":
        return array if array.dtype.kind == "f" else exact_array(array.tolist())
    values = distinct.tolist()
    if all(kind_of(value) == NUMBERS for value in values):
        return exact_array(values)
    return np.array(texts_of(values), object)


def union(parts: Sequence[Array]) -> Array:
    """The sorted distinct values of several arrays. Floats meet in their narrowest type."""
    if all(part.dtype.kind == "f" for part in parts):
        return np.unique(np.concatenate(parts, dtype=_narrowest(parts)))
    joined = np.concatenate(parts)
    if joined.dtype.kind == "f":
        joined = exact_array([value for part in parts for value in part.tolist()])
    return np.unique(joined)


def deduplicate(levels: Array, kind: str) -> Array:
    """One spelling of each level of that kind: "(0, 1]" or "(0.0, 1.0]", but not both."""
    if kind in (NUMBERS, STRINGS):
        return levels
    spellings = {_parse(level, kind == DECIMALS): level for level in levels}
    return np.array(sorted(spellings.values()), object)


def positions(distinct: Array, levels: Array) -> Array:
    """Where each distinct value is among the levels, which may be in any order, or else -1."""
    if is_text(levels):
        return _positions_in_text(distinct.tolist(), levels.tolist())
    if len(distinct) and isinstance(distinct[0], Decimal):
        distinct = np.array(
            [int(d) if d == d.to_integral() else float(d) for d in distinct], object
        )
    seen = as_levels(distinct)
    if is_text(seen):
        return _find([BOOLEANS.get(text) for text in seen], levels.tolist())
    if seen.dtype.kind == levels.dtype.kind == "f":
        dtype = _narrowest([seen, levels])
        with np.errstate(over="ignore"):
            seen, levels = seen.astype(dtype), levels.astype(dtype)
    return _find(seen.tolist(), levels.tolist())


def _positions_in_text(values: list[object], levels: list[str]) -> Array:
    found = _find(texts_of(values), levels)
    (lost,) = np.nonzero(found < 0)
    if not len(lost):
        return found
    values = [values[index] for index in lost]
    if isinstance(values[0], bytes):  # older models kept their repr
        found[lost] = _find(map(str, values), levels)
    elif kind_of(values[0]) == NUMBERS:
        found[lost] = _find(values, map(BOOLEANS.get, levels))
    else:
        decimal = isinstance(values[0], Decimal)
        meanings = [_parse(text, decimal) for text in texts_of(values)]
        if not all(isinstance(meaning, str) for meaning in meanings):
            found[lost] = _find(meanings, (_parse(level, decimal) for level in levels))
    return found


def _find(keys: Iterable[object], among: Iterable[object]) -> Array:
    """Python's equality is exact between integers, floats and booleans. pandas' is not."""
    places = dict(zip(among, count()))
    return np.fromiter(map(places.get, keys, repeat(-1)), np.intp)


def _narrowest(floats: Sequence[Array]) -> np.dtype[np.floating]:
    return min((array.dtype for array in floats), key=lambda dtype: dtype.itemsize)


def texts_of(values: list[Any]) -> list[str]:
    """The text by which each value is known."""
    if set(map(type, values)) == {str}:
        return values
    return [v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v) for v in values]


def _parse(text: str, decimal: bool = False) -> object:
    """The date, interval or (if asked) decimal that the text spells, or else the text."""
    if decimal and _NUMBER.fullmatch(text):
        return Decimal(text)
    if _DATE.fullmatch(text):
        import pandas as pd

        with suppress(ValueError):
            return pd.Timestamp(text)
    if match := _INTERVAL.fullmatch(text):
        opening, left, right, closing = match.groups()
        return _Interval(opening + closing, _edge(left), _edge(right))
    return text


def _edge(text: str) -> object:
    if not _NUMBER.fullmatch(text):
        return _parse(text)
    # A float32 edge is printed with the digits that widening gave it.
    widened = abs(float(text)) % 1 > 0 and float(np.float32(text)) == float(text)
    return Decimal(str(np.float32(text)) if widened else text)
