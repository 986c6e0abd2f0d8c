"""The summaries of all of a table's columns, and how workers share out the counting of levels."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Shaped
from daskml_cocoa.data import checks
from daskml_cocoa.data.columns.read import Column, read_numbers, read_times
from daskml_cocoa.data.columns.summary import ColumnSummary
from daskml_cocoa.data.columns.times import DURATIONS, INSTANTS, LOCAL_DATES, NEVER
from daskml_cocoa.data.convert import columns_of, is_frame
from daskml_cocoa.data.schema import Schema

from .splines import Distribution
from .words import count_words

_BYTES_PER_LEVEL, _BYTES_PER_ENTRY = 100, 16


@dataclass(frozen=True)
class TableSummary:
    n_rows: int
    columns: list[ColumnSummary]
    words: dict[int, sp.csr_array] = field(default_factory=dict)  # by column, from `count_words`
    distributions: dict[int, Distribution] = field(default_factory=dict)  # by column, for splines

    def __sizeof__(self) -> int:
        """Dask goes by this when it places tasks and spills their results."""
        levels = sum(1000 + _BYTES_PER_LEVEL * len(column.counts) for column in self.columns)
        return levels + _BYTES_PER_ENTRY * sum(int(each.nnz) for each in self.words.values())

    def with_counts(self, counts: Sequence[Counter[Any]]) -> "TableSummary":
        pairs = zip(self.columns, counts, strict=True)
        return replace(self, columns=[replace(column, counts=new) for column, new in pairs])


def summarise(
    schema: Schema,
    text: frozenset[int],
    n_hashes: int,
    splines: Collection[int],
    band: list[Shaped],
) -> TableSummary:
    """The summary of side-by-side chunks, leaving out the columns that are named as `text`."""
    if not band[0].shape[0]:
        return TableSummary(0, [ColumnSummary()] * schema.n_features)
    arrays = columns_of(band)
    checks.check_columns(band[0] if is_frame(band[0]) else None, len(arrays), schema)
    found = [
        ColumnSummary() if index in text else ColumnSummary.of(array)
        for index, array in enumerate(arrays)
    ]
    words = {
        index: counted
        for index, column in enumerate(found)
        if column.is_text and (counted := count_words(column.counts, n_hashes)) is not None
    }
    distributions = {
        index: _distribution(arrays[index], found[index], schema.label(index))
        for index in splines
        if found[index].moments.weight
    }
    return TableSummary(band[0].shape[0], found, words, distributions)


def _distribution(column: Column, summary: ColumnSummary, label: str) -> Distribution:
    """Of the values that the summary's moments are of."""
    if summary.zones:
        seconds = read_times(
            column, label, INSTANTS if any(summary.zones) else LOCAL_DATES
        ).seconds()
        return Distribution.of(seconds[seconds < NEVER])
    if DURATIONS in summary.contents:
        values = read_times(column, label, DURATIONS).seconds()
    else:
        values = read_numbers(column, label).astype(np.float64, copy=False)
    return Distribution.of(values[np.isfinite(values)])


def merge(*parts: TableSummary) -> TableSummary:
    by_column = zip(*(part.columns for part in parts), strict=True)
    columns = list(map(ColumnSummary.merge, by_column))
    words: dict[int, sp.csr_array] = {}
    for part in parts:
        for index, counted in part.words.items():
            words[index] = words[index] + counted if index in words else counted
    distributions = {
        index: Distribution.merge(
            [p.distributions[index] for p in parts if index in p.distributions]
        )
        for index in {index for part in parts for index in part.distributions}
    }
    return TableSummary(sum(part.n_rows for part in parts), columns, words, distributions)


def split_levels(n_buckets: int, summary: TableSummary) -> list[TableSummary]:
    """Copies of a summary among which its levels are dealt. The first has all else."""
    dealt = [column.split_counts(n_buckets) for column in summary.columns]
    first, *others = [summary.with_counts(counts) for counts in zip(*dealt, strict=True)]
    return [first, *(replace(other, words={}, distributions={}) for other in others)]


def join_levels(*buckets: TableSummary) -> TableSummary:
    """The inverse of `split_levels`."""
    return buckets[0].with_counts([column.counts for column in merge(*buckets).columns])
