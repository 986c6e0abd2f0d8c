"""From the summary of a whole table to the way each of its columns is encoded."""

import math
from collections import Counter
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import checks
from daskml_cocoa.data.columns.levels import NUMBERS
from daskml_cocoa.data.columns.spelling import FLAGS, LEVELS, PROSE
from daskml_cocoa.data.columns.summary import ColumnSummary
from daskml_cocoa.data.columns.times import CALENDAR, INSTANTS, LOCAL_DATES, NEVER, common_zone
from daskml_cocoa.data.columns.vocabulary import Vocabulary, count_levels, most_frequent
from daskml_cocoa.data.schema import Schema

from .encoding import (
    AVERAGE,
    NO_FEATURE,
    ColumnEncoding,
    Dated,
    Encoding,
    Hashed,
    Ignored,
    OneHot,
    Standardised,
    may_be_dense,
)
from .summary import TableSummary
from .words import frequent_words

#: By default a level is rare if it has fewer rows than both of these.
_RARE_ROWS, _RARE_SHARE = 10, 0.01
#: Identifiers recur by chance, so the variance of their numbers of rows is over half the mean, or
#: else more than a quarter of the rows have one that never recurs. A table of counts is more even.
_EVEN_DISPERSION, _EVEN_SINGLES = 0.4, 0.25
#: Fewer rows than this, which may all be slips, must not set the price of every unseen level.
_LEAST_POOL = 5
#: An average level is spread over this many frequent ones at most, as each takes an entry.
_TYPICAL_LEVELS = 128
_DENSE_SHARE = 0.5  # of its entries that a dense result stores
#: How far apart rounding may leave equal numbers, relative to their size, by the bytes of a float.
#: That is a few dozen operations in float64. float32 has too few digits to spare more than a few.
_ROUNDING = {4: 4 * 2.0**-23, 8: 32 * 2.0**-52}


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
        least = self._least_rows(table.n_rows, repeated=True)
        limit = self.max_categories
        return table.with_counts([most_frequent(c.counts, limit, least) for c in table.columns])

    def learn(self, table: TableSummary) -> Encoding:
        checks.check_not_empty(table.n_rows, self.schema.n_features)
        found = [self._column(at, table) for at in range(len(table.columns))]
        self._check_not_all_pooled(table, found)
        stored = sum(each.entries_per_row for each in found)
        dense = stored >= _DENSE_SHARE * sum(each.width for each in found)
        dense &= may_be_dense(found)
        sizes = {
            column.float_sizes
            for column, each in zip(table.columns, found, strict=True)
            if isinstance(each, Standardised) and each.content == NUMBERS
        }
        return Encoding(found, dense, "float32" if sizes == {frozenset({4})} else "float64")

    def _check_not_all_pooled(self, table: TableSummary, found: list[ColumnEncoding]) -> None:
        """Levels of a row each pass for identifiers, but not if the table has nothing else."""
        if self.min_frequency is not None or self.max_categories == 1:
            return
        pooled = []
        for index, (column, each) in enumerate(zip(table.columns, found, strict=True)):
            if isinstance(each, OneHot) and not len(each.levels):
                pooled.append(self.schema.label(index))
            elif each.width > 1 or isinstance(each, Hashed) or column.lowest < column.highest:
                return
        if pooled:
            raise ValueError(
                f"Every level in column {pooled[0]} of X is rare, and no other column varies, so "
                "a model could learn nothing. Set min_frequency=1 to keep the levels, as a table "
                "with one row for each needs. If they are amounts, use astype(float)."
            )

    def _column(self, index: int, table: TableSummary) -> ColumnEncoding:
        if index in self.text:
            return Hashed(self.n_text_features, marks=True)
        column, n_rows, label = table.columns[index], table.n_rows, self.schema.label(index)
        meaning = column.meaning(label)
        if meaning is None:
            return Ignored()
        if meaning == PROSE:
            return self._repeated_words(table, index)
        if meaning in (LOCAL_DATES, INSTANTS):
            return self._dated(column, n_rows)
        if meaning in (LEVELS, FLAGS):
            return self._one_hot(column, n_rows, label)
        if column.infinite:
            checks.refuse_infinity(label)
        return _standardised(column, meaning, flagged=column.moments.weight < n_rows, n_rows=n_rows)

    def _repeated_words(self, table: TableSummary, index: int) -> Hashed | Ignored:
        """Text that nobody named may be only names, so it gets no more features than levels do."""
        if index not in table.words:  # they were only unusual spaces
            return Ignored()
        least = _RARE_ROWS if self.min_frequency is None else self._least_rows(table.n_rows)
        limit = min(int(table.n_rows / least), self.max_categories or table.n_rows)
        kept = frequent_words(table.words[index], least, table.n_rows - least, limit)
        return Hashed(self.n_text_features, True, kept) if len(kept) else Ignored()

    def _dated(self, column: ColumnSummary, n_rows: int) -> Dated:
        flagged = column.moments.weight + column.n_never < n_rows
        calendar = np.asarray(column.calendars)[int(len(column.zones) > 1)]
        parts, typical = {}, {}
        for part, counts in zip(CALENDAR, calendar, strict=True):
            if np.count_nonzero(counts) > 1:
                parts[part], own = self._features(np.append(counts, 0), self.drop is not None)
                if own is not None:
                    typical[part] = own
                if flagged:  # a missing date has a feature of its own
                    parts[part][-1] = NO_FEATURE
        trend = _standardised(column, LOCAL_DATES, flagged, n_rows)
        latest = column.highest if column.moments.weight else NEVER
        zone = common_zone(column.zones)
        return Dated(trend, parts, zone, typical or None, latest, column.n_never > 0)

    def _one_hot(self, column: ColumnSummary, n_rows: int, label: str) -> OneHot:
        counts, kind = count_levels(column, label)
        least = self._least_rows(n_rows, repeated=self._is_tabulated(counts, column, n_rows))
        counts[None] = n_rows - column.n_labelled  # missing values compete like a level
        kept = most_frequent(counts, self.max_categories, least)
        if kept.total() < n_rows and len(kept) == self.max_categories:
            kept.popitem()  # the least frequent makes room for the pool
        n_pooled, n_missing = n_rows - kept.total(), kept.pop(None, 0)
        thin = self.min_frequency is None and 0 < n_pooled < min(least, _LEAST_POOL)
        rows = [*map(kept.get, sorted(kept)), n_missing, 0 if thin else n_pooled]
        # A full set of indicators has its average at zero, unless rows there have pulled it away.
        averaged = not rows[-1] and (thin or self.drop is not None)
        features, typical = self._features(np.array(rows), averaged)
        if not n_missing:
            features[-2] = features[-1]
        known = Vocabulary.learn(kept, kind, min(column.float_sizes, default=8))
        return OneHot(known.levels, kind, features, known.loose, typical)

    def _least_rows(self, n_rows: int, repeated: bool = False) -> float:
        """The rows that a level needs. With `repeated`, the default asks only that it repeats."""
        if self.min_frequency is None:
            return min(2 if repeated else _RARE_ROWS, _RARE_SHARE * n_rows)
        return self.min_frequency * (1 if isinstance(self.min_frequency, Integral) else n_rows)

    def _is_tabulated(self, counts: Counter[Any], column: ColumnSummary, n_rows: int) -> bool:
        """Whether most levels are rare, but repeat by design, as in a table of counts."""
        rows = np.sort(np.fromiter(counts.values(), np.int64))[::-1][: self.max_categories]
        repeating = rows[rows > 1]
        if 2 * repeating[repeating < self._least_rows(n_rows)].sum() <= repeating.sum():
            return False
        # `prune` has forgotten the single rows, and cannot tell them from levels past the limit.
        n_single = column.n_labelled - int(repeating.sum())
        if not n_single:
            return True
        if len(repeating) == self.max_categories:
            return bool(repeating[0] == repeating[-1])
        sizes = np.minimum(repeating, 2 * _RARE_ROWS)  # or one large level would hide the rest
        if n_single > _EVEN_SINGLES * (n_single + sizes.sum()):
            return False
        sizes = np.append(sizes, np.ones(n_single))
        return bool(sizes.var() <= _EVEN_DISPERSION * sizes.mean())

    def _features(self, counts: Array, averaged: bool) -> tuple[Array, Array | None]:
        """The feature of each level with these counts, and `typical` if the absent are averaged."""
        used = counts > 0
        if self.drop:
            used[np.argmax(used if self.drop == "first" else counts)] = False
        features = np.where(used, np.cumsum(used) - 1, NO_FEATURE).astype(np.int32)
        if not averaged:
            return features, None
        features[counts == 0] = AVERAGE
        frequent = np.argsort(-counts, kind="stable")[
            : min(_TYPICAL_LEVELS, np.count_nonzero(counts))
        ]
        return features, features[np.sort(frequent)]


def _standardised(column: ColumnSummary, content: str, flagged: bool, n_rows: int) -> Standardised:
    flagged, lowest, highest = bool(flagged), column.lowest, column.highest
    if not column.moments.weight:  # dates that are all in the year 9999
        return Standardised(content, NEVER, 1.0, flagged)
    if lowest == highest:  # where rounding would give a deviation just above zero
        return Standardised(content, lowest, 1.0, flagged)
    if highest - lowest <= _ROUNDING[min(column.float_sizes)] * max(-lowest, highest):
        return Standardised(content, float(column.moments.mean), math.inf, flagged)
    scale = math.sqrt(column.moments.squares / n_rows)  # imputed rows count, and add nothing
    return Standardised(content, float(column.moments.mean), scale or 1.0, flagged)
