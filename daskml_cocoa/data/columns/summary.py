"""What a part of a column holds, in a form that merges with that of any other part."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data.moments import WeightedMoments

from .levels import NUMBERS, exact_array, texts_of
from .read import Column, Empty, Levels, Numbers, Text, declared_orders, distinct, read
from .spelling import FLAGS, LEVELS, Spelling, parse_dates, parse_numbers
from .times import DURATIONS, INSTANTS, LOCAL_DATES, NEVER, Times

_TEXT = "strings"  # whose meaning only the whole column can tell
_SELDOM_LEVELS = {"date", "instant", "decimal", "prose"}
_BULKY = 10_000  # levels, which take longer to send than to count again
_NO_MOMENTS = WeightedMoments(0, np.zeros(()), np.zeros(()))


@dataclass(frozen=True)
class ColumnSummary:
    """A column's values that are not missing. The default is the summary of none.

    Text is summarised as levels, and also as the numbers or dates that all of it may spell.
    """

    contents: frozenset[str] = frozenset()
    moments: WeightedMoments = _NO_MOMENTS  # of numbers, or of dates and durations in seconds
    lowest: float = np.inf
    highest: float = -np.inf
    infinite: bool = False  # whether any number is; the fields above leave those out
    n_never: int = 0  # dates in the year 9999, which they leave out too
    float_sizes: frozenset[int] = frozenset()  # in bytes, of numbers and of numeric levels
    calendars: Array | int = 0  # rows in their own zone and in UTC, by part and place in `CALENDAR`
    zones: frozenset[str | None] = frozenset()
    n_labelled: int = 0  # rows that have a level
    kinds: frozenset[str] = frozenset()  # of the levels, by `levels.kind_of`
    counts: Counter[Any] = field(default_factory=Counter)  # rows by level
    spelling: Spelling = field(default_factory=Spelling)
    orders: frozenset[tuple[Any, ...]] = (
        frozenset()
    )  # of the parts' categories, if they are ordered

    @classmethod
    def of(cls, column: Column) -> "ColumnSummary":
        found = read(column)
        if isinstance(found, Numbers) and found.dtype.kind == "b":  # as another part may spell them
            found = Text(*distinct(column))
        summary = cls.of_values(found)
        return replace(summary, orders=declared_orders(column)) if summary.n_labelled else summary

    @classmethod
    def of_values(cls, found: Numbers | Times | Levels | Empty) -> "ColumnSummary":
        if isinstance(found, Empty):
            return cls()
        if isinstance(found, Numbers):
            summary = _of_numbers(found.values, 4 if found.dtype == np.float32 else 8)
            return replace(summary, contents=frozenset({NUMBERS}))
        if isinstance(found, Times):
            return replace(_of_times(found), contents=frozenset({found.kind}))
        return _of_levels(found)

    @classmethod
    def merge(cls, parts: Sequence["ColumnSummary"]) -> "ColumnSummary":
        if len(parts) == 1:
            return parts[0]
        moments, counts = _NO_MOMENTS, Counter[Any]()
        for part in parts:
            moments = moments.merge(part.moments)
            counts.update(part.counts)
        return cls(
            frozenset().union(*(part.contents for part in parts)),
            moments,
            min(part.lowest for part in parts),
            max(part.highest for part in parts),
            any(part.infinite for part in parts),
            sum(part.n_never for part in parts),
            frozenset().union(*(part.float_sizes for part in parts)),
            sum(part.calendars for part in parts),
            frozenset().union(*(part.zones for part in parts)),
            sum(part.n_labelled for part in parts),
            frozenset().union(*(part.kinds for part in parts)),
            counts,
            Spelling.merge([part.spelling for part in parts]),
            frozenset().union(*(part.orders for part in parts)),
        )

    @property
    def is_text(self) -> bool:
        """Whether no part of the column has a type that says what it is."""
        return self.contents == {_TEXT}

    @property
    def needs_float64(self) -> bool:
        """Whether its numbers or times, if it is read as those, are too fine for float32."""
        wide = 8 in self.float_sizes or self.n_never > 0
        return wide and self.spelling.readable_as != FLAGS

    @property
    def is_counted(self) -> bool:
        return self.counts.total() == self.n_labelled

    def abridged(self) -> "ColumnSummary":
        """Without bulky counts that may not be needed, or that would grow with the table."""
        doubtful = self.spelling.examples.keys() & _SELDOM_LEVELS
        bulky = len(self.counts) > max(_BULKY, 0 if doubtful else self.n_labelled / 2)
        return replace(self, counts=Counter()) if bulky else self

    def split_counts(self, n_buckets: int) -> list[Counter[Any]]:
        """The counts, dealt among buckets. A level goes to the same one in every process."""
        buckets = [Counter[Any]() for _ in range(n_buckets)]
        for level, count in self.counts.items():
            text = isinstance(level, str)  # whose own hash differs between processes
            code = zlib.crc32(level.encode(errors="replace")) if text else hash(level)
            buckets[code % n_buckets][level] = count
        return buckets

    def meaning(self, label: str) -> str | None:
        """What the whole column holds, or None if it has no values.

        That is `NUMBERS`, `FLAGS`, `LEVELS`, `PROSE` or a kind of `Times`.
        """
        typed = sorted(self.contents - {_TEXT})
        if typed == [LOCAL_DATES, INSTANTS]:
            refuse_mixed(label, "dates without a time zone", "dates with one")
        if len(typed) > 1:
            refuse_mixed(label, *typed[:2])
        if not typed:
            return self.spelling.meaning(self.n_labelled, label) if self.contents else None
        if typed != [LEVELS] and self.spelling.examples:
            spelled = self.spelling.readable_as
            if typed != [NUMBERS if spelled == FLAGS else spelled]:
                refuse_mixed(label, typed[0], LEVELS)
        return typed[0]


def refuse_mixed(label: str, one: str, other: str) -> NoReturn:
    raise ValueError(
        f"Column {label} of X holds {one} in some partitions and {other} in others. Give it one "
        "type."
    )


def _of_numbers(values: Array, size: int = 8) -> ColumnSummary:
    finite, infinite = np.isfinite(values), False
    if not finite.all():
        values, infinite = values[finite], bool(np.isinf(values).any())
    values = values.astype(np.float64, copy=False)
    if not len(values):
        return ColumnSummary(infinite=infinite)
    mean = values.mean()
    moments = WeightedMoments(len(values), mean, np.square(values - mean).sum())
    lowest, highest = float(values.min()), float(values.max())
    return ColumnSummary(frozenset(), moments, lowest, highest, infinite, 0, frozenset({size}))


def _of_times(times: Times) -> ColumnSummary:
    seconds = times.seconds()
    if times.kind == DURATIONS:
        return _of_numbers(seconds)
    never = seconds >= NEVER
    counted = {
        zone: [np.bincount(at[at >= 0], minlength=24) for at in times.calendar(zone).values()]
        for zone in {times.zone, times.zone and "UTC"}
    }
    return replace(
        _of_numbers(seconds[~never]),
        n_never=int(never.sum()),
        calendars=np.array([counted[times.zone], counted[times.zone and "UTC"]]),
        zones=frozenset({times.zone}),
    )


def _of_levels(found: Levels) -> ColumnSummary:
    rows = np.bincount(found.codes + 1, minlength=len(found.values) + 1)[1:].tolist()
    kind = found.kind
    levels = exact_array(found.values).tolist() if kind == NUMBERS else texts_of(found.values)
    counts = Counter(dict(zip(levels, rows, strict=True)))
    if len(counts) < len(rows):  # such as 1 and "1"
        counts.clear()
        for level, count in zip(levels, rows, strict=True):
            counts[level] += count
    if isinstance(found, Text):
        summary = _of_text(found.codes, texts_of(levels), rows)
    else:
        sizes = {np.array(found.values).itemsize} if type(levels[0]) is float else set()
        summary = ColumnSummary(frozenset({LEVELS}), float_sizes=frozenset(sizes))
    return replace(summary, n_labelled=sum(rows), kinds=frozenset({kind}), counts=counts)


def _of_text(codes: Array, texts: list[str], rows: list[int]) -> ColumnSummary:
    dates, summary = parse_dates(texts), ColumnSummary()
    spelling = Spelling.of(texts, rows, alike=dates is not None)
    if spelling.readable_as in (NUMBERS, FLAGS):
        summary = _of_numbers(np.append(parse_numbers(texts), np.nan)[codes])
    elif spelling.readable_as and dates is not None:
        summary = _of_times(dates.take(codes))
    return replace(summary, contents=frozenset({_TEXT}), spelling=spelling)
