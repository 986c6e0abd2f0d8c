"""The summaries of all of a table's columns, and how workers share out the counting of levels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from daskml_cocoa._typing import Data
from daskml_cocoa.data import checks
from daskml_cocoa.data.columns.summary import ColumnSummary
from daskml_cocoa.data.convert import columns_of, is_frame
from daskml_cocoa.data.schema import Schema

_BYTES_PER_LEVEL = 100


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


def summarise(schema: Schema, text: frozenset[int], band: list[Data]) -> TableSummary:
    """The summary of side-by-side chunks, leaving out the columns of free text."""
    if not band[0].shape[0]:
        return TableSummary(0, [ColumnSummary()] * schema.n_features)
    arrays = columns_of(band)
    checks.check_columns(band[0] if is_frame(band[0]) else None, len(arrays), schema)
    found = [
        ColumnSummary() if index in text else ColumnSummary.of(array)
        for index, array in enumerate(arrays)
    ]
    return TableSummary(band[0].shape[0], found)


def merge(*parts: TableSummary) -> TableSummary:
    by_column = zip(*(part.columns for part in parts), strict=True)
    return TableSummary(sum(p.n_rows for p in parts), list(map(ColumnSummary.merge, by_column)))


def split_levels(n_buckets: int, summary: TableSummary) -> list[TableSummary]:
    """Copies of a summary among which its levels are dealt."""
    dealt = [column.split_counts(n_buckets) for column in summary.columns]
    return [summary.with_counts(counts) for counts in zip(*dealt, strict=True)]


def join_levels(*buckets: TableSummary) -> TableSummary:
    """The inverse of `split_levels`."""
    return buckets[0].with_counts([column.counts for column in merge(*buckets).columns])
