"""From the summary of a whole table to the way each of its columns is encoded."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import checks
from daskml_cocoa.data.levels import (
    BOOLEANS,
    NUMBERS,
    STRINGS,
    deduplicate,
    exact_array,
    positions,
    spell_booleans,
)
from daskml_cocoa.data.schema import Schema

from . import columns
from .encoding import ColumnEncoding, Dated, Encoding, Hashed, Ignored, OneHot, Standardised
from .summary import DATE_TEXT, ColumnSummary, TableSummary

# By default a level is rare if it has fewer rows than both of these.
_RARE_ROWS, _RARE_SHARE = 10, 0.01
_DENSE_SHARE = 0.5  # of its entries that a dense result stores


class Learned(NamedTuple):
    encoding: Encoding
    numeric_text: dict[int, tuple[str, ...]]  # some levels of each column that may be amounts


@dataclass(frozen=True)
class Rules:
    """`TableEncoder`'s parameters, and the columns that they apply to."""

    schema: Schema
    min_frequency: float | None
    max_categories: int | None
    drop: str | None
    text: frozenset[int]
    n_text_features: int

    def prune(self, table: TableSummary) -> TableSummary:
        """Forget the levels that cannot be kept. The counts must be over all rows."""
        return table.with_counts([self._frequent(c.counts, table.n_rows) for c in table.columns])

    def learn(self, table: TableSummary) -> Learned:
        checks.check_not_empty(table.n_rows, self.schema.n_features)
        found = [self._column(at, column, table.n_rows) for at, column in enumerate(table.columns)]
        stored = sum(each.entries_per_row for each in found)
        dense = not self.text and stored >= _DENSE_SHARE * sum(each.width for each in found)
        numbers = [c.float_sizes for c in table.columns if columns.NUMBERS in c.contents]
        dtype = "float32" if set(numbers) == {frozenset({4})} else "float64"
        doubtful = {
            index: column.numeric_text
            for index, column in enumerate(table.columns)
            if column.numeric_text and isinstance(found[index], OneHot)
        }
        return Learned(Encoding(found, dense, dtype), doubtful)

    def _column(self, index: int, column: ColumnSummary, n_rows: int) -> ColumnEncoding:
        label, contents = self.schema.label(index), column.contents
        if index in self.text:
            return Hashed(self.n_text_features)
        if not contents:
            return Ignored()
        if contents <= {columns.DATES, DATE_TEXT}:
            return self._dated(column, n_rows, label)
        if contents <= {columns.LEVELS, DATE_TEXT}:
            return self._one_hot(column, n_rows, label)
        if len(contents) > 1:
            first, second, *_ = sorted(contents)
            checks.refuse_mixed(label, first, second)
        return _standardised(column, n_rows, next(iter(contents)))

    def _dated(self, column: ColumnSummary, n_rows: int, label: str) -> Dated:
        if len(column.zones) > 1:
            zones = ", ".join(sorted(zone or "none" for zone in column.zones))
            raise ValueError(
                f"Column {label} of X holds dates in several time zones ({zones}). Give it one."
            )
        parts = {}
        for part, counts in zip(columns.CALENDAR, np.asarray(column.calendar), strict=True):
            if np.count_nonzero(counts) > 1:
                parts[part] = self._features(np.append(counts, 0))
        return Dated(_standardised(column, n_rows, columns.DATES), parts, *column.zones)

    def _one_hot(self, column: ColumnSummary, n_rows: int, label: str) -> OneHot:
        counts, kind = _canonical(column, label)
        counts[None] = n_rows - column.n_present  # missing values compete like a level
        kept = self._frequent(counts, n_rows)
        if kept.total() < n_rows and len(kept) == self.max_categories:
            kept.popitem()  # the least frequent makes room for the pool
        n_pooled, n_missing = n_rows - kept.total(), kept.pop(None, 0)
        names = sorted(kept)
        features = self._features(np.array([*(kept[name] for name in names), n_missing, n_pooled]))
        if not n_missing:
            features[-2] = features[-1]
        if kind != NUMBERS:
            return OneHot(np.array(names, object), kind, features)
        levels = exact_array(names)
        if levels.dtype.kind == "f":
            levels = levels.astype(f"f{min(column.float_sizes, default=8)}")
        return OneHot(levels, kind, features)

    def _frequent(self, counts: Counter[Any], n_rows: int) -> Counter[Any]:
        """The levels that may be kept, most frequent first. Ties go by the levels' own order."""
        least = self.min_frequency
        if least is None:
            least = min(_RARE_ROWS, _RARE_SHARE * n_rows)
        elif not isinstance(least, Integral):
            least *= n_rows
        ranked = [
            (-count, level is None, isinstance(level, str), level)
            for level, count in counts.items()
            if count and count >= least
        ]
        best = heapq.nsmallest(self.max_categories or len(ranked), ranked)
        return Counter({level: -negated for negated, _, _, level in best})

    def _features(self, counts: Array) -> Array:
        """The feature of each level with these counts, or -1 for the dropped and the absent."""
        used = counts > 0
        if self.drop:
            used[np.argmax(used if self.drop == "first" else counts)] = False
        return np.where(used, np.cumsum(used) - 1, -1).astype(np.int32)


def _standardised(column: ColumnSummary, n_rows: int, content: str) -> Standardised:
    flagged = column.n_present < n_rows
    if column.lowest == column.highest:  # where rounding would give a deviation just above zero
        return Standardised(content, float(column.lowest), 1.0, flagged)
    scale = math.sqrt(column.moments.squares / n_rows)  # imputed rows count, and add nothing
    return Standardised(content, float(column.moments.mean), scale or 1.0, flagged)


def _canonical(column: ColumnSummary, label: str) -> tuple[Counter[Any], str]:
    """The counts with one spelling of each level, and the levels' kind."""
    kind, seen = min(column.kinds - {STRINGS}, default=STRINGS), list(column.counts)
    if NUMBERS in column.kinds and len(column.kinds) > 1:
        checks.refuse_mixed(label, NUMBERS, min(column.kinds - {NUMBERS}))
    if kind == STRINGS and spell_booleans(seen):
        kind, spelled = NUMBERS, [bool(BOOLEANS[text]) for text in seen]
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
