"""What a part of a table holds, in a form that merges with that of any other part."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import checks
from daskml_cocoa.data.convert import is_frame, numpy_type
from daskml_cocoa.data.levels import (
    NUMBERS,
    STRINGS,
    as_levels,
    exact_array,
    kind_of,
    spell_numbers,
)
from daskml_cocoa.data.moments import WeightedMoments
from daskml_cocoa.data.schema import Schema

from . import columns

DATE_TEXT = "dates as text"  # which are dates, unless another partition has other text
_SAMPLE = 100  # levels that are looked at to tell whether text spells numbers
_MOSTLY = 0.8
_BYTES_PER_LEVEL = 100
_NO_MOMENTS = WeightedMoments(0, np.zeros(()), np.zeros(()))


@dataclass(frozen=True)
class ColumnSummary:
    """A column's values that are not missing. The default is the summary of none."""

    contents: frozenset[str] = frozenset()
    n_present: int = 0
    moments: WeightedMoments = _NO_MOMENTS  # of numbers, or of dates and durations in seconds
    lowest: float = np.inf
    highest: float = -np.inf
    float_sizes: frozenset[int] = frozenset()  # in bytes, of numbers and of numeric levels
    calendar: Array | int = 0  # rows by part of `CALENDAR` and position in it
    zones: frozenset[str | None] = frozenset()
    kinds: frozenset[str] = frozenset()  # of the levels, by `levels.kind_of`
    counts: Counter[Any] = field(default_factory=Counter)  # rows by level
    numeric_text: tuple[str, ...] | None = ()  # some levels, or None unless most are numbers

    @classmethod
    def merge(cls, parts: Sequence["ColumnSummary"]) -> "ColumnSummary":
        moments, counts = _NO_MOMENTS, Counter[Any]()
        for part in parts:
            moments = moments.merge(part.moments)
            counts.update(part.counts)
        samples = [part.numeric_text for part in parts]
        return cls(
            frozenset().union(*(part.contents for part in parts)),
            sum(part.n_present for part in parts),
            moments,
            min(part.lowest for part in parts),
            max(part.highest for part in parts),
            frozenset().union(*(part.float_sizes for part in parts)),
            sum(part.calendar for part in parts),
            frozenset().union(*(part.zones for part in parts)),
            frozenset().union(*(part.kinds for part in parts)),
            counts,
            None if None in samples else next(filter(None, samples), ()),
        )


@dataclass(frozen=True)
class TableSummary:
    n_rows: int
    columns: list[ColumnSummary]

    def __sizeof__(self) -> int:
        """Dask goes by this when it places tasks and spills their results."""
        return sum(1000 + _BYTES_PER_LEVEL * len(column.counts) for column in self.columns)

    def with_counts(self, counts: Sequence[Counter[Any]]) -> "TableSummary":
        pairs = zip(self.columns, counts, strict=True)
        return replace(self, columns=[replace(column, counts=new) for column, new in pairs])


def summarise(schema: Schema, text: frozenset[int], band: list[Any]) -> TableSummary:
    """The summary of side-by-side chunks, leaving out the columns of free text."""
    if not band[0].shape[0]:
        return TableSummary(0, [ColumnSummary()] * schema.n_features)
    arrays = columns.columns_of(band)
    checks.check_columns(band[0] if is_frame(band[0]) else None, len(arrays), schema)
    found = [
        ColumnSummary() if index in text else _summarise(array, schema.label(index))
        for index, array in enumerate(arrays)
    ]
    return TableSummary(band[0].shape[0], found)


def merge(*parts: TableSummary) -> TableSummary:
    by_column = zip(*(part.columns for part in parts), strict=True)
    return TableSummary(sum(p.n_rows for p in parts), list(map(ColumnSummary.merge, by_column)))


def split_levels(n_buckets: int, summary: TableSummary) -> list[TableSummary]:
    """Copies of a summary among which its levels are dealt, each always to the same one."""
    buckets = [[Counter[Any]() for _ in summary.columns] for _ in range(n_buckets)]
    for index, column in enumerate(summary.columns):
        for level, count in column.counts.items():
            # Python's hash of a string differs between processes, but not that of a number.
            code = (
                zlib.crc32(level.encode(errors="replace"))
                if isinstance(level, str)
                else hash(level)
            )
            buckets[code % n_buckets][index][level] = count
    return [summary.with_counts(counts) for counts in buckets]


def join_levels(*buckets: TableSummary) -> TableSummary:
    """The inverse of `split_levels`."""
    return buckets[0].with_counts([column.counts for column in merge(*buckets).columns])


def _summarise(column: Any, label: str) -> ColumnSummary:
    content = columns.content(column)
    if content is None:
        return ColumnSummary()
    if content == columns.LEVELS:
        return _summarise_levels(column)
    if content == columns.DATES:
        dates = columns.as_dates(column)
        if dates is None:
            return ColumnSummary(frozenset({content}), zones=frozenset({None, "UTC"}))
        return _summarise_dates(dates, content)
    if content == columns.DURATIONS:
        return _summarise_numbers(columns.as_seconds(column), content)
    values = columns.as_numbers(column)
    if np.isinf(values).any():
        checks.refuse_infinity(label)
    size = 4 if numpy_type(column.dtype) == np.float32 else 8
    return replace(_summarise_numbers(values, content), float_sizes=frozenset({size}))


def _summarise_numbers(values: Array, content: str) -> ColumnSummary:
    values = values[~np.isnan(values)]
    if not len(values):  # an Arrow column may hold NaN that it does not call missing
        return ColumnSummary()
    mean = values.mean()
    moments = WeightedMoments(len(values), mean, np.square(values - mean).sum())
    return ColumnSummary(frozenset({content}), len(values), moments, values.min(), values.max())


def _summarise_dates(dates: Any, content: str) -> ColumnSummary:
    zone = columns.zone_of(dates)
    seconds, parts = columns.split_dates(dates, zone)
    calendar = np.array([np.bincount(part[part >= 0], minlength=24) for part in parts.values()])
    return replace(_summarise_numbers(seconds, content), calendar=calendar, zones=frozenset({zone}))


def _numeric_text(sample: Array) -> tuple[str, ...] | None:
    """One stray "?" among a file's numbers is enough to make their whole column text."""
    numbers = tuple(level for level in sample if spell_numbers([level]))
    return numbers if len(numbers) >= _MOSTLY * len(sample) else None


def _summarise_levels(column: Any) -> ColumnSummary:
    codes, seen = columns.distinct(column)
    rows = np.bincount(codes + 1, minlength=len(seen) + 1)[1:].tolist()
    # Booleans are counted by their text, which is what another partition of a CSV file may hold.
    if all(isinstance(value, bool | np.bool_) for value in seen):
        seen = [str(value) for value in seen]
    kinds = {kind_of(value) for value in {type(value): value for value in seen}.values()}
    kind = kinds.pop() if len(kinds) == 1 else STRINGS
    levels = exact_array(seen) if kind == NUMBERS else as_levels(np.fromiter(seen, object))
    counts = Counter(dict(zip(levels.tolist(), rows, strict=True)))
    if len(counts) < len(rows):  # such as 1 and "1"
        counts.clear()
        for level, count in zip(levels.tolist(), rows, strict=True):
            counts[level] += count
    summary = ColumnSummary(frozenset({columns.LEVELS}), sum(rows), numeric_text=None)
    if kind == STRINGS and not columns.is_declared(column):
        if (dates := columns.parse_dates(seen)) is not None:
            summary = _summarise_dates(dates[codes[codes >= 0]], DATE_TEXT)
        else:
            summary = replace(summary, numeric_text=_numeric_text(levels[:_SAMPLE]))
    sizes = {levels.dtype.itemsize} if levels.dtype.kind == "f" else set()
    return replace(summary, kinds=frozenset({kind}), counts=counts, float_sizes=frozenset(sizes))
