"""A graph's inputs: a table's columns, each read as it was in `fit`."""

import re
from collections.abc import Sequence

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Schema
from daskml_cocoa.data.columns.levels import (
    DECIMALS,
    NUMBERS,
    is_text,
    may_spell_other_kind,
    texts_of,
)
from daskml_cocoa.data.columns.spelling import parse_dates
from daskml_cocoa.data.columns.times import DURATIONS, INSTANTS, LOCAL_DATES
from daskml_cocoa.data.columns.vocabulary import Vocabulary

from .graph import Graph, Tensor, side_by_side
from .text import match_exactly, match_loosely

_MEANINGS = {
    NUMBERS: "A number",
    DURATIONS: "A duration in seconds",
    LOCAL_DATES: "Seconds since 1970 began",
    INSTANTS: "Seconds since 1970 began in UTC",
}
#: A tensor of strings has no missing value. All but the first are what Python's become in one.
_MISSING_TEXTS = ("", "nan", "None", "<NA>")


class Columns:
    """The inputs of a new graph. A `matrix` of numbers has one, and a table one a column."""

    def __init__(self, schema: Schema, matrix: bool) -> None:
        self.schema, n_columns = schema, schema.n_features
        labels = schema.names or schema.headers
        matrix &= labels is None
        self._names = ["X"] if matrix else list(labels or (f"x{at}" for at in range(n_columns)))
        if "" in self._names or len(set(self._names)) < len(self._names):
            raise ValueError(
                "ONNX needs each column to have a name of its own, which is not empty."
            )
        self.graph = Graph(self._names)
        self._read: dict[int, Tensor] = {}
        self._matrix = self.graph.input("X", float, n_columns, "Numbers") if matrix else None

    def numbers(self, at: int, content: str = NUMBERS) -> Tensor:
        if self._matrix:
            return self._matrix.columns([at])
        return self._input(at, float, f"{_MEANINGS[content]}, or NaN if missing")

    def several(self, positions: Sequence[int]) -> Tensor:
        """Columns of numbers or times, side by side."""
        if self._matrix:
            whole = list(positions) == list(range(self.schema.n_features))
            return self._matrix if whole else self._matrix.columns(positions)
        times = self.schema.times or {}
        return side_by_side([self.numbers(at, times.get(at, NUMBERS)) for at in positions])

    def ignore(self, at: int) -> None:
        """A column that no model reads may hold anything, as only text can."""
        if not self._matrix:
            self._input(at, object, "Any text, which is ignored")

    def codes(self, at: int, vocabulary: Vocabulary, codes: Array) -> Tensor:
        """Each row's code. `codes` has that of each level, of a missing value, and of any other.

        A level with the last of those is left out of the graph, since it may name a person.
        """
        *own, missing, other = codes.tolist()
        label, (kept,) = self.schema.label(at), np.nonzero(codes[:-2] != other)
        if (found := _as_numbers(vocabulary, label)) is None:
            return self._codes_of_text(at, vocabulary, own, missing, other)
        content, keys = found
        values = self.numbers(at, content)
        rounded = values.astype(keys.dtype).astype(float)  # narrow floats match in their own type
        known = rounded.translate(keys[kept].astype(float), codes[kept].astype(np.int64), other)
        return known if missing == other else known.replace(values.isnan(), missing)

    def _codes_of_text(
        self, at: int, vocabulary: Vocabulary, codes: list[int], missing: int, other: int
    ) -> Tensor:
        label, levels = self.schema.label(at), texts_of(vocabulary.levels.tolist())
        blanks = [text for text in _MISSING_TEXTS if not _is_level(text, vocabulary)]
        if not blanks:
            raise ValueError(
                f"Column {label} has all of {_MISSING_TEXTS} as levels, so ONNX has no text left "
                "for a missing value. Make them missing values before the fit."
            )
        text = self._input(at, object, f"Text, or {blanks[0]!r} if missing")
        pairs = [(level, code) for level, code in zip(levels, codes, strict=True) if code != other]
        taken = set(levels)
        exact = {
            **{new: code for level, code in pairs for new in _respelt(level) if new not in taken},
            **dict(pairs),
            **dict.fromkeys(blanks, missing),
        }
        if not (vocabulary.loose and pairs):
            return match_exactly(text, exact, other)
        # The vocabulary gives -1 for levels that fold alike, which match only exactly.
        forms = vocabulary._folded.items()
        folded = {form: codes[at] for form, at in forms if at >= 0 and codes[at] != other}
        return match_loosely(text, exact, folded, other)

    def _input(self, at: int, dtype: type, meaning: str) -> Tensor:
        if at not in self._read:
            self._read[at] = self.graph.input(self._names[at], dtype, 1, meaning)
        return self._read[at]


def holds_numbers(vocabulary: Vocabulary) -> bool:
    return vocabulary.kind in (NUMBERS, None) and not is_text(vocabulary.levels)


def _as_numbers(vocabulary: Vocabulary, label: str) -> tuple[str, Array] | None:
    """What the levels are, and the float for each, unless they are given as text."""
    levels = vocabulary.levels
    if holds_numbers(vocabulary):
        keys = levels if levels.dtype.kind == "f" else levels.astype(float)
        if keys.tolist() != levels.tolist():
            raise ValueError(
                f"The levels of column {label} have more digits than the doubles that ONNX would "
                "be given. Convert the column with astype(str) before the fit."
            )
        return NUMBERS, keys
    if vocabulary.kind == DECIMALS:
        content, keys = NUMBERS, levels.astype(float)
    elif len(levels) and (dates := parse_dates(levels.tolist())) is not None:
        content, keys = dates.kind, dates.seconds()
    else:
        return None
    distinct = len(np.unique(keys)) == len(keys) and not np.isnan(keys).any()
    return (content, keys) if distinct else None


def _is_level(text: str, vocabulary: Vocabulary) -> bool:
    place = vocabulary.find(text)
    return text in vocabulary.levels if place is None else place >= 0


def _respelt(level: str) -> list[str]:
    """The other usual ways to write a date, or an interval whose ends are whole numbers."""
    if not may_spell_other_kind(level):
        return []
    if level[0] in "([":
        bare = re.sub(r"\.0(?=[,)\]])", "", level)
        return [bare, re.sub(r"(?<![\d.:e])(-?\d+)(?=[,)\]])", r"\1.0", bare)]
    day, time = level[:10], level[11:] or "00:00:00"
    return [f"{day} {time}", f"{day}T{time}", *[day] * (time == "00:00:00")]
