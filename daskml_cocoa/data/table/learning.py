"""From the summary of a whole table to the way each of its columns is encoded."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import checks
from daskml_cocoa.data.columns.levels import NUMBERS
from daskml_cocoa.data.columns.read import Levels
from daskml_cocoa.data.columns.spelling import FLAGS, LEVELS, PROSE
from daskml_cocoa.data.columns.summary import ColumnSummary
from daskml_cocoa.data.columns.times import CALENDAR, INSTANTS, LOCAL_DATES, NEVER, common_zone
from daskml_cocoa.data.columns.vocabulary import Vocabulary, count_levels, most_frequent
from daskml_cocoa.data.convert import is_missing
from daskml_cocoa.data.schema import Schema

from .encoding import (
    AVERAGE,
    NO_FEATURE,
    Amount,
    ColumnEncoding,
    Dated,
    Encoding,
    Hashed,
    Ignored,
    OneHot,
    Spline,
    Standardised,
    may_be_dense,
)
from .interactions import MOST_PRODUCTS, Interaction
from .splines import DEGREE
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
_SHOWN_LEVELS = 10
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
    bases: Mapping[int, object]  # levels to drop, in place of those that `drop` would choose
    text: frozenset[int]
    n_text_features: int
    splines: Mapping[int, int]  # numbers of knots
    interactions: tuple[tuple[int, int], ...]

    def prune(self, table: TableSummary) -> TableSummary:
        """Forget the levels that cannot be kept. The counts must be over all rows."""
        least = self._least_rows(table.n_rows, repeated=True)
        limit = self.max_categories
        return table.with_counts([most_frequent(c.counts, limit, least) for c in table.columns])

    def learn(self, table: TableSummary) -> Encoding:
        checks.check_not_empty(table.n_rows, self.schema.n_features)
        found = [self._column(at, table) for at in range(len(table.columns))]
        self._check_not_all_pooled(table, found)
        sizes = {
            column.float_sizes
            for column, each in zip(table.columns, found, strict=True)
            if isinstance(each, Amount) and each.content == NUMBERS
        }
        interactions = tuple(self._interaction(pair, found) for pair in self.interactions)
        return laid_out(found, interactions, "float32" if sizes == {frozenset({4})} else "float64")

    def _interaction(self, pair: tuple[int, int], found: list[ColumnEncoding]) -> Interaction:
        """With every product, until another pass has shown which of them the rows have."""
        left, right = (found[at].width for at in pair)
        if left * right > MOST_PRODUCTS:
            raise ValueError(
                f"The interaction of {' and '.join(map(self.schema.label, pair))} has {left:,} x "
                f"{right:,} columns, and the limit is {MOST_PRODUCTS:,}. Lower max_categories or "
                "n_text_features, or merge levels."
            )
        return Interaction(pair, (left, right), np.arange(left * right, dtype=np.int32))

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
        if index in self.splines and meaning in (None, PROSE, LEVELS, FLAGS):
            raise ValueError(
                f"splines names column {label}, which holds {meaning or 'no values'}. A spline "
                "needs numbers, dates or durations: convert the column, or leave it out of splines."
            )
        if index in self.bases and meaning not in (LEVELS, FLAGS):
            raise ValueError(
                f"drop gives column {label} a base level, but it holds {meaning or 'no values'}. "
                'If its values are labels, use astype("category").'
            )
        if meaning is None:
            return Ignored()
        if meaning == PROSE:
            return self._repeated_words(table, index)
        if meaning in (LOCAL_DATES, INSTANTS):
            return self._dated(table, index)
        if meaning in (LEVELS, FLAGS):
            return self._one_hot(column, n_rows, index)
        if column.infinite:
            checks.refuse_infinity(label)
        return self._amount(table, index, meaning, bool(column.moments.weight < n_rows))

    def _amount(
        self, table: TableSummary, index: int, content: str, flagged: bool
    ) -> Standardised | Spline:
        column = table.columns[index]
        plain = _standardised(column, content, flagged, table.n_rows)
        if index not in self.splines:
            return plain
        values = table.distributions.get(index)
        if values is None or values.n_distinct <= DEGREE or math.isinf(plain.scale):
            raise ValueError(
                f"splines names column {self.schema.label(index)}, but a cubic spline needs at "
                'least four distinct values. Leave it out of splines, or use astype("category").'
            )
        knots = values.knots(self.splines[index], column.lowest, column.highest)
        return Spline(content, plain.mean, knots, flagged)

    def _repeated_words(self, table: TableSummary, index: int) -> Hashed | Ignored:
        """Text that nobody named may be only names, so it gets no more features than levels do."""
        if index not in table.words:  # they were only unusual spaces
            return Ignored()
        least = _RARE_ROWS if self.min_frequency is None else self._least_rows(table.n_rows)
        limit = min(int(table.n_rows / least), self.max_categories or table.n_rows)
        kept = frequent_words(table.words[index], least, table.n_rows - least, limit)
        return Hashed(self.n_text_features, True, kept) if len(kept) else Ignored()

    def _dated(self, table: TableSummary, index: int) -> Dated:
        column = table.columns[index]
        flagged = bool(column.moments.weight + column.n_never < table.n_rows)
        calendar = np.asarray(column.calendars)[int(len(column.zones) > 1)]
        parts, typical = {}, {}
        for part, counts in zip(CALENDAR, calendar, strict=True):
            if np.count_nonzero(counts) > 1:
                parts[part], own = self._features(np.append(counts, 0), self.drop is not None)
                if own is not None:
                    typical[part] = own
                if flagged:  # a missing date has a feature of its own
                    parts[part][-1] = NO_FEATURE
        trend = self._amount(table, index, LOCAL_DATES, flagged)
        latest = column.highest if column.moments.weight else NEVER
        zone = common_zone(column.zones)
        return Dated(trend, parts, zone, typical or None, latest, column.n_never > 0)

    def _one_hot(self, column: ColumnSummary, n_rows: int, index: int) -> OneHot:
        label = self.schema.label(index)
        counts, kind = count_levels(column, label)
        least = self._least_rows(n_rows, repeated=self._is_tabulated(counts, column, n_rows))
        counts[None] = n_rows - column.n_labelled  # missing values compete like a level
        kept = most_frequent(counts, self.max_categories, least)
        if kept.total() < n_rows and len(kept) == self.max_categories:
            kept.popitem()  # the least frequent makes room for the pool
        n_pooled, n_missing = n_rows - kept.total(), kept.pop(None, 0)
        thin = self.min_frequency is None and 0 < n_pooled < min(least, _LEAST_POOL)
        known = Vocabulary.learn(kept, kind, min(column.float_sizes, default=8))
        rows = [*map(kept.get, sorted(kept)), n_missing, 0 if thin else n_pooled]
        if self.drop == "first" and column.orders:
            order = _declared_order(known, column.orders, label)
            known = Vocabulary(known.levels[order], kind, known.loose)
            rows[:-2] = [rows[place] for place in order]
        base = _base(known, self.bases[index], n_missing, label) if index in self.bases else None
        # A full set of indicators has its average at zero, unless rows there have pulled it away.
        averaged = not rows[-1] and (thin or self.drop is not None)
        features, typical = self._features(np.array(rows), averaged, base)
        if not n_missing:
            features[-2] = features[-1]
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

    def _features(
        self, counts: Array, averaged: bool, base: int | None = None
    ) -> tuple[Array, Array | None]:
        """The feature of each level with these counts, and `typical` if the absent are averaged."""
        used = counts > 0
        if base is not None:
            used[base] = False
        elif self.drop:
            used[np.argmax(used if self.drop == "first" else counts)] = False
        features = np.where(used, np.cumsum(used) - 1, NO_FEATURE).astype(np.int32)
        if not averaged:
            return features, None
        features[counts == 0] = AVERAGE
        frequent = np.argsort(-counts, kind="stable")[
            : min(_TYPICAL_LEVELS, np.count_nonzero(counts))
        ]
        return features, features[np.sort(frequent)]


def laid_out(
    columns: list[ColumnEncoding], interactions: tuple[Interaction, ...], dtype: str
) -> Encoding:
    """The encoding of these, which is dense if it would store enough of its entries."""
    stored = sum(each.entries_per_row for each in columns) + sum(
        min(each.width, math.prod(columns[at].entries_per_row for at in each.columns))
        for each in interactions
    )
    width = sum(each.width for each in columns) + sum(each.width for each in interactions)
    dense = stored >= _DENSE_SHARE * width and may_be_dense(columns)
    return Encoding(columns, dense, dtype, interactions)


def _declared_order(known: Vocabulary, orders: frozenset[tuple[Any, ...]], label: str) -> list[int]:
    """The levels' places, in the order of their categories. A file may list only its own."""
    chains = [known.places(Levels(np.empty(0), list(order)), label) for order in orders]
    sorter = TopologicalSorter[int](dict.fromkeys(range(len(known.levels)), ()))
    for chain in sorted(chains):
        for before, after in pairwise(dict.fromkeys(place for place in chain if place >= 0)):
            sorter.add(after, before)
    try:
        return list(sorter.static_order())
    except CycleError:
        raise ValueError(
            f"The partitions of column {label} of X put its categories in different orders. Give "
            "it one CategoricalDtype."
        ) from None


def _base(known: Vocabulary, level: object, n_missing: int, label: str) -> int:
    """The place of the level that the user chose. That of a missing value follows the others."""
    place = len(known.levels) if is_missing(level) and n_missing else -1
    with suppress(ValueError):  # if it has another type
        if not is_missing(level):
            (place,) = known.places(Levels(np.empty(0), [level]), label)
    if place < 0:
        shown = ", ".join(map(repr, known.levels[:_SHOWN_LEVELS].tolist()))
        raise ValueError(
            f"drop gives column {label} the base level {level!r}, which is not among its frequent "
            f"levels [{shown}{', ...' * (len(known.levels) > _SHOWN_LEVELS)}]. Choose one of "
            "those or, if it is only rare, lower min_frequency."
        )
    return place


def _standardised(column: ColumnSummary, content: str, flagged: bool, n_rows: int) -> Standardised:
    mean, lowest, highest = float(column.moments.mean), column.lowest, column.highest
    if not column.moments.weight:  # dates that are all in the year 9999
        return Standardised(content, NEVER, 1.0, flagged)
    if lowest == highest:  # where rounding would give a deviation just above zero
        mean, scale = lowest, 1.0
    elif highest - lowest <= _ROUNDING[min(column.float_sizes)] * max(-lowest, highest):
        scale = math.inf
    else:
        scale = math.sqrt(column.moments.squares / n_rows)  # imputed rows count, and add nothing
    return Standardised(content, mean, scale or 1.0, flagged, lowest, highest)
