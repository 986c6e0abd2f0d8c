"""How each column becomes features. These records are part of the model file's format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data import checks
from daskml_cocoa.data.few_rows import LevelIndex
from daskml_cocoa.data.levels import as_levels, is_text, kind_of, positions
from daskml_cocoa.data.schema import Schema

from . import columns

#: For each row, one of a column's features and its value. A value of zero stores nothing.
Entry = tuple[Array | int, Array]


class ColumnEncoding(ABC):
    @property
    @abstractmethod
    def width(self) -> int:
        """How many features the column becomes."""

    @property
    def entries_per_row(self) -> int:
        """About how many of them are not zero."""
        return min(self.width, 1)

    @abstractmethod
    def names(self, column: str) -> list[str]: ...

    def entries(self, column: Any, label: str) -> list[Entry]:
        """The column's values, in the order of the features. `label` is for messages."""
        return []


@dataclass(frozen=True, eq=False)
class Ignored(ColumnEncoding):
    """A column that had no values in `fit`."""

    @property
    def width(self) -> int:
        return 0

    def names(self, column: str) -> list[str]:
        return []


@dataclass(frozen=True, eq=False)
class Standardised(ColumnEncoding):
    """A number, which is zero if missing, and then a flag for that if `fit` saw any missing."""

    content: str
    mean: float
    scale: float
    flagged: bool

    @property
    def width(self) -> int:
        return 1 + self.flagged

    def names(self, column: str) -> list[str]:
        return [column, f"{column}_missing"][: self.width]

    def entries(self, column: Any, label: str) -> list[Entry]:
        values = (self._read(column, label) - self.mean) / self.scale
        return self.entries_of(values, label)

    def entries_of(self, values: Array, label: str) -> list[Entry]:
        finite = np.isfinite(values)
        if np.count_nonzero(finite) == len(values):
            return [(0, values)]
        if np.isinf(values).any():
            checks.refuse_infinity(label)
        imputed = np.where(finite, values, 0.0)
        return [(0, imputed), (1, ~finite)] if self.flagged else [(0, imputed)]

    def _read(self, column: Any, label: str) -> Array:
        if self.content == columns.NUMBERS and column.dtype.kind in "biuf":
            return columns.as_numbers(column)
        if columns.is_declared(column):
            column = np.asarray(column, object)
        content = columns.content(column)
        if content is None:
            return np.full(len(column), np.nan)
        if content != self.content:
            checks.refuse_other_type(label, content, self.content, columns.distinct(column)[1])
        return (columns.as_numbers if content == columns.NUMBERS else columns.as_seconds)(column)


@dataclass(frozen=True, eq=False)
class OneHot(ColumnEncoding):
    """`features` has the feature, or -1, of each level, then of a missing value, then of others."""

    levels: Array
    kind: str
    features: Array
    _index: LevelIndex = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.features.shape != (len(self.levels) + 2,):
            raise ValueError("the features do not match the levels")
        object.__setattr__(self, "_index", LevelIndex(self.levels, self.kind))

    def __reduce__(self) -> tuple[Any, ...]:
        return OneHot, (self.levels, self.kind, self.features)

    @property
    def width(self) -> int:
        return int(self.features.max()) + 1

    def names(self, column: str) -> list[str]:
        levels = self.levels.tolist() if is_text(self.levels) else list(self.levels)
        named = dict(zip(self.features.tolist(), [*levels, "missing", "infrequent"], strict=True))
        return [f"{column}_{named[feature]!s}" for feature in range(self.width)]

    def entries(self, column: Any, label: str) -> list[Entry]:
        codes, seen = columns.distinct(column)
        places: list[Any] = (
            list(map(self._index.find, seen)) if len(self.levels) else [-1] * len(seen)
        )
        if None in places:
            places = self._search(seen, label)
        return [_indicator(self.features[[*places, -2]][codes])]

    def _search(self, seen: list[Any], label: str) -> list[int]:
        """The places of values that may be levels in another type or spelling."""
        kinds = {kind_of(value) for value in {type(value): value for value in seen}.values()}
        narrow = all(isinstance(value, np.floating) for value in seen)
        values = np.array(seen) if narrow else np.fromiter(seen, object)
        if len(kinds) == 1:
            checks.check_same_kind(label, as_levels(values), kinds.pop(), self.levels, self.kind)
        return positions(values, self.levels).tolist()


@dataclass(frozen=True, eq=False)
class Dated(ColumnEncoding):
    """A trend, and for some parts of the calendar the feature, or -1, of each value."""

    trend: Standardised
    parts: dict[str, Array]
    zone: str | None

    @property
    def width(self) -> int:
        return self.trend.width + sum(int(part.max()) + 1 for part in self.parts.values())

    @property
    def entries_per_row(self) -> int:
        return 1 + len(self.parts)

    def names(self, column: str) -> list[str]:
        return [f"{column}_trend", f"{column}_missing"][: self.trend.width] + [
            f"{column}_{part}_{columns.CALENDAR[part][place]}"
            for part, features in self.parts.items()
            for place in np.flatnonzero(features >= 0)
        ]

    def entries(self, column: Any, label: str) -> list[Entry]:
        dates, then = columns.as_dates(column), _dates_in(self.zone)
        if dates is None or (dates.tz is None) != (self.zone is None):
            content = columns.content(column)
            if content is None:
                return self.trend.entries_of(np.full(len(column), np.nan), label)
            checks.refuse_other_type(label, content if dates is None else _dates_in(dates.tz), then)
        seconds, places = columns.split_dates(dates, self.zone)
        found = self.trend.entries_of((seconds - self.trend.mean) / self.trend.scale, label)
        first = self.trend.width
        for part, features in self.parts.items():
            chosen, values = _indicator(features[places[part]])
            found.append((first + chosen, values))
            first += int(features.max()) + 1
        return found


@dataclass(frozen=True, eq=False)
class Hashed(ColumnEncoding):
    """Free text, as counts of hashed words and pairs of words, scaled to unit length."""

    n_features: int

    @property
    def width(self) -> int:
        return self.n_features

    def names(self, column: str) -> list[str]:
        return [f"{column}_hash_{feature}" for feature in range(self.n_features)]

    def matrix(self, column: Any, dtype: str) -> Matrix:
        from sklearn.feature_extraction.text import HashingVectorizer

        codes, seen = columns.distinct(column)
        hasher = HashingVectorizer(
            n_features=self.n_features,
            ngram_range=(1, 2),
            alternate_sign=False,
            dtype=np.dtype(dtype).type,
        )
        texts = [value if isinstance(value, str | bytes) else str(value) for value in seen]
        return sp.csr_array(hasher.transform([*texts, ""]))[codes]


@dataclass(frozen=True, eq=False)
class Encoding:
    """A whole table's features, in the order of its columns."""

    columns: list[ColumnEncoding]
    dense: bool
    dtype: str
    starts: list[int] = field(init=False, repr=False)  # of each column's features, and their end

    def __post_init__(self) -> None:
        widths = [column.width for column in self.columns]
        if sum(widths) > np.iinfo(np.int32).max:
            raise ValueError(f"A table may have 2**31 - 1 features at most, not {sum(widths):,}.")
        object.__setattr__(self, "starts", np.cumsum([0, *widths]).tolist())


@dataclass(frozen=True)
class EncodeRows:
    """The function from side-by-side chunks to their features."""

    encoding: Encoding
    schema: Schema

    def empty_result(self) -> Matrix:
        shape, dtype = (0, self.encoding.starts[-1]), self.encoding.dtype
        return np.empty(shape, dtype) if self.encoding.dense else sp.csr_array(shape, dtype=dtype)

    def __call__(self, band: list[Any]) -> Matrix:
        if not band[0].shape[0]:
            return self.empty_result()
        arrays = columns.columns_of(band)
        checks.check_columns(band[0], len(arrays), self.schema)
        return self.of_columns(arrays)

    def of_columns(self, arrays: list[Any]) -> Matrix:
        encoding, n_rows = self.encoding, len(arrays[0])
        entries: list[Entry] = []
        texts = []
        for index, (column, array) in enumerate(zip(encoding.columns, arrays, strict=True)):
            start = encoding.starts[index]
            if isinstance(column, Hashed):
                texts.append((start, column.matrix(array, encoding.dtype)))
            for feature, values in column.entries(array, self.schema.label(index)):
                entries.append((start + feature, values))
        shape = n_rows, encoding.starts[-1]
        if encoding.dense:
            return _dense(entries, shape, encoding.dtype)
        matrix = _sparse(entries, shape, encoding.dtype)
        for start, words in texts:
            matrix += sp.csr_array((words.data, words.indices + start, words.indptr), shape)
        return matrix


def _indicator(features: Array) -> tuple[Array, Array]:
    return features, features >= 0


def _dates_in(zone: Any) -> str:
    return "dates" if zone is None else "dates with a time zone"


def _dense(entries: list[Entry], shape: tuple[int, int], dtype: str) -> Matrix:
    matrix = np.zeros(shape, dtype)
    for feature, values in entries:
        if isinstance(feature, int):
            matrix[:, feature] = values
        else:
            (rows,) = values.nonzero()
            matrix[rows, feature[rows]] = 1
    return matrix


def _sparse(entries: list[Entry], shape: tuple[int, int], dtype: str) -> Matrix:
    features = np.empty((len(entries), shape[0]), np.int32)
    values = np.empty(features.shape, dtype)
    for slot, entry in enumerate(entries):
        features[slot], values[slot] = entry
    stored = (values != 0).T
    starts = np.zeros(shape[0] + 1, sp.get_index_dtype(maxval=values.size))
    np.cumsum(stored.sum(axis=1), out=starts[1:])
    matrix = sp.csr_array((values.T[stored], features.T[stored], starts), shape)
    matrix.has_canonical_format = True
    return matrix
