"""How each column becomes features. These records are part of the model file's format.

Older models lack the fields that have defaults, which must therefore be plain values.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array
from daskml_cocoa.data import checks
from daskml_cocoa.data.columns.levels import NUMBERS
from daskml_cocoa.data.columns.read import Column, distinct, read_numbers, read_times
from daskml_cocoa.data.columns.times import (
    CALENDAR,
    DURATIONS,
    INSTANTS,
    LOCAL_DATES,
    NEVER,
    is_zone,
)
from daskml_cocoa.data.columns.vocabulary import Vocabulary

from .entries import Entry, shifted
from .interactions import Interaction
from .splines import DEGREE, basis
from .words import hash_words

#: In place of a feature's number: all zeros, or the mean of the features in `typical`.
NO_FEATURE, AVERAGE = -1, -2
#: The places in each part of `Dated.parts`: one for each hour, and the last for a missing date.
_CALENDAR_PLACES = 25


class ColumnEncoding(ABC):
    @property
    @abstractmethod
    def width(self) -> int:
        """How many features the column becomes."""

    @property
    def entries_per_row(self) -> int:
        """About how many of them are not zero."""
        return min(self.width, 1)

    def entries(self, column: Column, label: str) -> list[Entry]:
        """The column's values, in the order of the features. `label` is for messages."""
        return []


@dataclass(frozen=True, eq=False)
class Ignored(ColumnEncoding):
    """A column that had no values in `fit`."""

    @property
    def width(self) -> int:
        return 0


class Amount(ColumnEncoding):
    """Features of a number, which is `mean` if missing, and a flag for that if `fit` saw any."""

    content: str
    mean: float
    flagged: bool

    def __post_init__(self) -> None:
        known = self.content in (NUMBERS, DURATIONS, LOCAL_DATES) and self.flagged in (False, True)
        _require(known and math.isfinite(self.mean), self)

    def entries(self, column: Column, label: str) -> list[Entry]:
        if self.content == DURATIONS:
            return self.entries_of(read_times(column, label, DURATIONS).seconds(), label)
        return self.entries_of(read_numbers(column, label).astype(np.float64, copy=False), label)

    def entries_of(self, values: Array, label: str) -> list[Entry]:
        finite = np.isfinite(values)
        if np.count_nonzero(finite) == len(values):
            return self._of_finite(values)
        if np.isinf(values).any():
            checks.refuse_infinity(label)
        imputed = self._of_finite(np.where(finite, values, self.mean))
        return [*imputed, (self.width - 1, ~finite)] if self.flagged else imputed

    @abstractmethod
    def _of_finite(self, values: Array) -> list[Entry]: ...


@dataclass(frozen=True, eq=False)
class Standardised(Amount):
    """The `scale` is infinite for a column that varied only by rounding."""

    content: str
    mean: float
    scale: float
    flagged: bool
    lowest: float | None = None
    highest: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.scale > 0, self)

    @property
    def width(self) -> int:
        return 1 + self.flagged

    def _of_finite(self, values: Array) -> list[Entry]:
        return [(0, (values - self.mean) / self.scale)]


@dataclass(frozen=True, eq=False)
class Spline(Amount):
    """The cubic B-splines on these knots, but for the first: all of them would add up to one."""

    content: str
    mean: float
    knots: Array
    flagged: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self.knots.ndim == 1 and self.knots.dtype == np.float64, self)
        rising = np.isfinite(self.knots).all() and (np.diff(self.knots) > 0).all()
        _require(len(self.knots) > 1 and rising, self)

    @property
    def width(self) -> int:
        return len(self.knots) + DEGREE - 2 + self.flagged

    @property
    def entries_per_row(self) -> int:
        return min(self.width, DEGREE + 1)

    @property
    def lowest(self) -> float:
        return float(self.knots[0])

    @property
    def highest(self) -> float:
        return float(self.knots[-1])

    def _of_finite(self, values: Array) -> list[Entry]:
        first, heights = basis(values, self.knots)
        heights[0] *= first > 0
        return [(first + step, each) for step, each in enumerate(heights, -1)]


@dataclass(frozen=True, eq=False)
class OneHot(ColumnEncoding):
    """`features` has the feature of each level, then of a missing value, then of any other.

    `typical` has the features over which an `AVERAGE` is taken. `kind` and `loose` are as in a
    `Vocabulary`.
    """

    levels: Array
    kind: str
    features: Array
    loose: bool = False
    typical: Array | None = None
    _vocabulary: Vocabulary = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_vocabulary", Vocabulary(self.levels, self.kind, self.loose))
        _require(_are_features(self.features, len(self.levels) + 2, self.typical), self)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return OneHot, (self.levels, self.kind, self.features, self.loose, self.typical)

    @property
    def width(self) -> int:
        return _width(self.features)

    def entries(self, column: Column, label: str) -> list[Entry]:
        codes, places = self._vocabulary.positions(column, label)
        return _indicators(self.features[[*places, -2]][codes], self.typical)


@dataclass(frozen=True, eq=False)
class Dated(ColumnEncoding):
    """A trend, and for some parts of the calendar the feature of each value, as in a `OneHot`.

    A date in the year 9999 would flatten the trend, so there it counts as `latest`. If `fit` saw
    such a date, they are `endless`, and the last feature flags them.
    """

    trend: Standardised | Spline
    parts: dict[str, Array]
    zone: str | None
    typical: dict[str, Array] | None = None
    latest: float | None = None
    endless: bool = False

    def __post_init__(self) -> None:
        _require(self.zone is None or is_zone(self.zone), self)
        _require(math.isfinite(self.latest or 0) and self.endless in (False, True), self)
        for part, features in self.parts.items():
            _require(part in CALENDAR, self)
            _require(_are_features(features, _CALENDAR_PLACES, self._typical(part)), self)
            _require((features[len(CALENDAR[part]) :] < 0).all(), self)

    @property
    def width(self) -> int:
        return self.trend.width + sum(map(_width, self.parts.values())) + self.endless

    @property
    def entries_per_row(self) -> int:
        return self.trend.entries_per_row + len(self.parts)

    def entries(self, column: Column, label: str) -> list[Entry]:
        dates = read_times(column, label, LOCAL_DATES if self.zone is None else INSTANTS)
        seconds, places = dates.seconds(), dates.calendar(self.zone)
        never = seconds >= NEVER
        if self.latest is not None:
            seconds[never] = self.latest
        found, first = self.trend.entries_of(seconds, label), self.trend.width
        for part, features in self.parts.items():
            found += shifted(_indicators(features[places[part]], self._typical(part)), first)
            first += _width(features)
        return [*found, (first, never)] if self.endless else found

    def _typical(self, part: str) -> Array | None:
        return self.typical.get(part) if self.typical else None


@dataclass(frozen=True, eq=False)
class Hashed(ColumnEncoding):
    """Free text, as counts of hashed words and pairs of words, scaled to unit length.

    With `marks`, a word goes on through combining marks, such as the vowels of Indian scripts.
    With `kept`, there are no pairs, and only these hashes, which are sorted, have features.
    """

    n_features: int
    marks: bool = False
    kept: Array | None = None

    def __post_init__(self) -> None:
        _require(self.n_features > 0, self)
        if (kept := self.kept) is not None:
            _require(kept.ndim == 1 and kept.dtype == np.int32 and len(kept), self)
            _require((np.diff(kept, prepend=-1, append=self.n_features) > 0).all(), self)

    @property
    def width(self) -> int:
        return self.n_features if self.kept is None else len(self.kept)

    def entries(self, column: Column, label: str) -> list[Entry]:
        codes, seen = distinct(column)
        texts = [value if isinstance(value, str | bytes) else str(value) for value in seen]
        words = hash_words([*texts, ""], self.n_features, pairs=self.kept is None, marks=self.marks)
        if self.kept is not None:
            # Indexing by column would take time and memory for every possible hash.
            places = np.searchsorted(self.kept[:-1], words.indices).astype(words.indices.dtype)
            values = words.data * (self.kept[places] == words.indices)
            words = sp.csr_array((values, places, words.indptr), (words.shape[0], self.width))
            words.eliminate_zeros()
        return [(0, words[codes])]


@dataclass(frozen=True, eq=False)
class Encoding:
    """A whole table's features, in the order of its columns, and then of their interactions."""

    columns: list[ColumnEncoding]
    dense: bool
    dtype: str
    interactions: tuple[Interaction, ...] = ()
    starts: list[int] = field(init=False, repr=False)  # of each one's features, and their end

    def __post_init__(self) -> None:
        _require(self.dtype in ("float32", "float64"), self)
        _require(not self.dense or may_be_dense(self.columns), self)
        widths = [column.width for column in self.columns]
        for each in self.interactions:
            _require(len({*each.columns} & {*range(len(widths))}) == 2, self)
            _require(each.widths == tuple(widths[at] for at in each.columns), self)
        widths += [each.width for each in self.interactions]
        if sum(widths) > np.iinfo(np.int32).max:
            raise ValueError(f"A table may have 2**31 - 1 features at most, not {sum(widths):,}.")
        object.__setattr__(self, "starts", np.cumsum([0, *widths]).tolist())


def may_be_dense(columns: list[ColumnEncoding]) -> bool:
    return not any(isinstance(each, Hashed) and each.kept is None for each in columns)


def _width(features: Array) -> int:
    return max(int(features.max()) + 1, 0)


def _indicators(features: Array, typical: Array | None) -> list[Entry]:
    entries: list[Entry] = [(features, features >= 0)]
    if typical is not None and (averaged := features == AVERAGE).any():
        mean = np.bincount(typical[typical >= 0], minlength=1) / len(typical)
        entries.append((0, sp.csr_array([np.zeros_like(mean), mean])[averaged.astype(np.intp)]))
    return entries


def _are_features(features: Array, length: int, typical: Array | None) -> bool:
    """Whether these number some features from 0 with no gaps, and `typical` is among them."""
    if features.shape != (length,) or features.dtype != np.int32:
        return False
    used = np.unique(features[features >= 0])
    if not np.array_equal(used, np.arange(len(used))):
        return False
    if typical is None:
        return bool(features.min() >= NO_FEATURE)
    if typical.ndim != 1 or typical.dtype != np.int32 or not len(typical):
        return False
    return bool(
        features.min() >= AVERAGE and NO_FEATURE <= typical.min() <= typical.max() < len(used)
    )


def _require(holds: object, record: object) -> None:
    if not holds:
        raise ValueError(f"the fields of a {type(record).__name__} record do not fit together")
