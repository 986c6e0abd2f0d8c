"""From the summaries of a table's partitions to the `Schema` by which a model reads it."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Protocol, TypeVar

from daskml_cocoa._pandas import column_arrays
from daskml_cocoa._typing import Data, Frame

from .checks import refuse_unencoded
from .columns.levels import NUMBERS
from .columns.spelling import FLAGS, LEVELS, PROSE
from .columns.summary import ColumnSummary
from .columns.times import DURATIONS, INSTANTS, LOCAL_DATES
from .columns.vocabulary import Vocabulary, count_levels, most_frequent
from .convert import is_frame
from .describe import FeatureSummary
from .schema import Schema

#: A bin's number has 16 bits, and one bin is for missing values.
MAX_LEVELS = (1 << 16) - 1
#: The rows whose levels the client holds at one time, which is about 1 GB if all are distinct.
_COUNTED_AT_ONCE = 5_000_000

_T = TypeVar("_T")
Summaries = Mapping[int, ColumnSummary]


class MapChunks(Protocol):
    def __call__(self, function: Callable[[Data], _T], /) -> Sequence[_T]: ...


def merge_columns(chunks: Sequence[FeatureSummary]) -> dict[int, ColumnSummary]:
    """The whole of each column that is not numbers throughout."""
    numeric = frozenset().union(*(chunk.numeric for chunk in chunks))
    parts: dict[int, list[ColumnSummary]] = {}
    for chunk in chunks:
        for at, summary in chunk.summaries.items():
            parts.setdefault(at, []).append(summary)
    for at in numeric & parts.keys():
        parts[at].append(ColumnSummary(frozenset({NUMBERS})))
    blank = set(range(len(chunks[0].columns or ()))) - numeric - parts.keys()
    merged = {at: ColumnSummary.merge(own) for at, own in parts.items()}
    return dict(sorted((merged | dict.fromkeys(blank, ColumnSummary())).items()))


def check_numeric(schema: Schema, columns: Summaries) -> None:
    """Refuse the columns that a model of numbers cannot read."""
    for at, column in columns.items():
        meaning = column.meaning(schema.label(at))
        if meaning not in (None, NUMBERS, FLAGS):
            _refuse(schema.label(at), meaning, column)


def with_columns(schema: Schema, columns: Summaries, map_chunks: MapChunks) -> Schema:
    """The schema, reading these columns as trees should. It had no rule for them, or as blank."""
    meanings = {at: _meaning(column, schema.label(at)) for at, column in columns.items()}

    def holding(*wanted: str | None) -> list[int]:
        return [at for at, meaning in meanings.items() if meaning in wanted]

    found = {
        at: _vocabulary(_counted(at, columns[at], map_chunks), schema.label(at))
        for at in holding(LEVELS)
    }
    times = {at: str(meanings[at]) for at in holding(LOCAL_DATES, INSTANTS, DURATIONS)}
    for at in holding(PROSE):
        warnings.warn(
            f"Column {schema.label(at)} of X holds free text, which trees cannot read, so it is "
            "left out. To use its words, put TableEncoder before the model.",
            stacklevel=2,
        )
    return replace(
        schema,
        categories=schema.categories | {at: each.levels for at, each in found.items()},
        kinds=(schema.kinds or {}) | {at: str(each.kind) for at, each in found.items()},
        times=(schema.times or {}) | times or None,
        loose=(*schema.loose, *(at for at, each in found.items() if each.loose)),
        blank=(*(at for at in schema.blank if at not in columns), *holding(None)),
        unread=(*schema.unread, *holding(PROSE)),
    )


def summarise(columns: Sequence[int], map_chunks: MapChunks) -> dict[int, ColumnSummary]:
    """Full summaries of some columns, from another look at every partition."""
    parts = map_chunks(partial(_summarise, columns)) if columns else []
    return {at: ColumnSummary.merge([part[at] for part in parts]) for at in columns}


def _summarise(columns: Sequence[int], table: Frame) -> Summaries:
    arrays = column_arrays(table) if is_frame(table) and len(table) else []
    return {at: ColumnSummary.of(arrays[at]) if arrays else ColumnSummary() for at in columns}


def _counted(at: int, column: ColumnSummary, map_chunks: MapChunks) -> ColumnSummary:
    """An abridged summary with the counts of its most frequent levels, found a share at a time."""
    if column.is_counted:
        return column
    n_buckets, counts = math.ceil(column.n_labelled / _COUNTED_AT_ONCE), Counter[Any]()
    for bucket in range(n_buckets):
        for part in map_chunks(partial(_count, at, bucket, n_buckets)):
            counts.update(part)
        counts = most_frequent(counts, MAX_LEVELS)
    return replace(column, counts=counts)


def _count(at: int, bucket: int, n_buckets: int, table: Frame) -> Counter[Any]:
    return _summarise([at], table)[at].split_counts(n_buckets)[bucket]


def _meaning(column: ColumnSummary, label: str) -> str | None:
    meaning = column.meaning(label)
    # As levels, a few dates lose nothing to a tree, and can be exported.
    few = column.is_text and column.spelling.is_few(column.n_labelled)
    return LEVELS if few and meaning != FLAGS else meaning


def _vocabulary(column: ColumnSummary, label: str) -> Vocabulary:
    """The rarest levels are left out if need be, and so are read as missing."""
    counts, kind = count_levels(column, label)
    kept = counts if len(counts) <= MAX_LEVELS else most_frequent(counts, MAX_LEVELS)
    return Vocabulary.learn(kept, kind, min(column.float_sizes, default=8))


def _refuse(label: str, meaning: str | None, column: ColumnSummary) -> NoReturn:
    if meaning in (LOCAL_DATES, INSTANTS, DURATIONS):
        refuse_unencoded(label, "timedelta values" if meaning == DURATIONS else "datetime values")
    amounts = column.is_text and column.spelling.readable_as == NUMBERS
    refuse_unencoded(label, LEVELS, " If they are amounts, use astype(float)." if amounts else "")
