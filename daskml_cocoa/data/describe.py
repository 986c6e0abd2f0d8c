"""What one look at each chunk tells. Faults are reported, and raised later on the client."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._pandas import column_arrays
from daskml_cocoa._typing import Array, Frame, Matrix, Shaped

from .columns.levels import exact_array
from .columns.read import Empty, Numbers, read
from .columns.summary import ColumnSummary
from .convert import (
    factorize,
    float_type,
    is_frame,
    is_plain,
    read_only,
    read_table,
    to_matrix,
    unwrap,
)
from .schema import Schema

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class FeatureSummary:
    shape: tuple[int, int]
    stored: int
    dtype: np.dtype[np.floating]
    sparse: bool = False
    nan_in: int | None = None  # the first such column
    infinity_in: int | None = None
    unreadable: dict[int, str] = field(default_factory=dict)  # an array's columns and their types
    columns: tuple[object, ...] | None = None  # a table's labels
    numeric: frozenset[int] = frozenset()  # a table's columns of numbers, unless all are missing
    single: frozenset[int] = frozenset()  # those among them that are float32 or narrower
    summaries: dict[int, ColumnSummary] = field(default_factory=dict)  # of its other columns
    refusal: str | None = None  # why a table cannot be read

    @property
    def nbytes(self) -> int:
        return self.stored * (self.dtype.itemsize + 4 * self.sparse)


@dataclass(frozen=True)
class ValueSummary:
    """A chunk of targets or of weights."""

    shape: tuple[int, ...]
    fault: str | None = None
    fault_column: int = 0
    labels: Array | None = None
    counts: Array | None = None
    lowest: float = np.inf
    highest: float = -np.inf

    @property
    def nbytes(self) -> int:
        return 8 * math.prod(self.shape)


def describe_features(chunk: Shaped, like: Schema | None = None) -> FeatureSummary:
    """A chunk of X as the schema `like` reads it, or with what is needed to learn a schema."""
    try:
        if like is None and is_frame(chunk):
            found = _describe_table(chunk)
        else:
            found = describe_matrix(read_chunk(chunk, like))
    except ValueError as refusal:
        size = math.prod(chunk.shape)
        found = FeatureSummary(chunk.shape, size, float_type([]), refusal=str(refusal))
    return replace(found, columns=tuple(chunk.columns)) if is_frame(chunk) else found


def read_chunk(chunk: Shaped, schema: Schema | None) -> Matrix:
    """A table as the schema reads it, in its narrowest exact type. Any other chunk unwrapped."""
    if not is_frame(chunk):
        return unwrap(chunk)
    if schema is None or schema.is_numeric:
        if is_plain(chunk):
            return chunk.to_numpy(float_type(set(chunk.dtypes)))
        if sp.issparse(matrix := unwrap(chunk)):
            return matrix
    if schema and chunk.shape[1] != schema.n_features:
        raise ValueError(f"X has {chunk.shape[1]} features, but fit had {schema.n_features}.")
    return read_table(chunk, schema)


def describe_matrix(chunk: Shaped) -> FeatureSummary:
    if not sp.issparse(chunk):
        chunk = np.asarray(chunk)
    stored = chunk.nnz if sp.issparse(chunk) else chunk.size
    try:
        values = chunk if chunk.dtype.kind in "biuf" else to_matrix(chunk, np.float64)
    except (TypeError, ValueError):
        return FeatureSummary(
            chunk.shape, stored, float_type([]), unreadable=_first_unreadable(chunk)
        )
    nan_in, infinity_in = _non_finite_columns(values)
    dtype = float_type([values.dtype])
    return FeatureSummary(chunk.shape, stored, dtype, sp.issparse(chunk), nan_in, infinity_in)


def _first_unreadable(matrix: Array) -> dict[int, str]:
    for column in range(matrix.shape[1] if matrix.dtype.kind in "OSUT" else 0):
        try:
            to_matrix(matrix[:, column], np.float64)
        except ValueError:
            return {column: "text"}
        except TypeError:
            return {column: "object"}
    return {0: str(matrix.dtype)}


def _single(dtypes: Iterable[tuple[int, np.dtype[np.generic]]]) -> frozenset[int]:
    return frozenset(at for at, dtype in dtypes if dtype.kind == "f" and dtype.itemsize < 8)


def _describe_table(table: Frame) -> FeatureSummary:
    if is_plain(table):  # one look at all the columns, as there may be thousands
        found = describe_matrix(values := read_chunk(table, None))
        filled = np.ones(table.shape[1]) if found.nan_in is None else ~np.isnan(values).all(axis=0)
        numeric = frozenset(np.flatnonzero(filled).tolist())
        return replace(found, numeric=numeric, single=_single(enumerate(table.dtypes)))
    if sp.issparse(matrix := unwrap(table)):
        return replace(describe_matrix(matrix), numeric=frozenset(range(table.shape[1])))
    dtypes, summaries, nans, infinities = {}, {}, [], []
    for at, column in enumerate(map(read, column_arrays(table))):
        if isinstance(column, Empty):
            nans.append(at)
        elif isinstance(column, Numbers):
            dtypes[at] = column.values.dtype
            nans += [at] * bool(np.isnan(column.values).any())
            infinities += [at] * bool(np.isinf(column.values).any())
        else:
            summary = summaries[at] = ColumnSummary.of_values(column).abridged()
            nans += [at] * (summary.moments.weight < len(table) and not summary.infinite)
            infinities += [at] * summary.infinite
    return FeatureSummary(
        table.shape,
        table.size,
        float_type(dtypes.values()),
        nan_in=min(nans, default=None),
        infinity_in=min(infinities, default=None),
        numeric=frozenset(dtypes),
        single=_single(dtypes.items()),
        summaries=summaries,
    )


def _non_finite_columns(matrix: Matrix) -> tuple[int | None, int | None]:
    """The first column with NaN, and the first with infinity."""
    if matrix.dtype.kind != "f":
        return None, None
    if sp.issparse(matrix) and matrix.format not in ("csr", "csc"):
        matrix = matrix.tocoo()
    values = matrix.data if sp.issparse(matrix) else matrix
    streamable = values.flags.forc and values.dtype in (np.float32, np.float64)
    with np.errstate(all="ignore"):  # a finite sum clears every entry at once
        if np.isfinite(_sum(read_only(values.ravel("K"))) if streamable else values.sum()):
            return None, None

    def first(found: Array) -> int | None:
        columns = matrix.tocoo().col[found] if sp.issparse(matrix) else found.nonzero()[1]
        return int(columns.min()) if len(columns) else None

    return first(np.isnan(values)), first(np.isinf(values))


@kernel(fastmath=REORDER)
def _sum(values: Array) -> float:
    """At the speed of memory, which NumPy is far from when an array is unaligned."""
    total = values.dtype.type(0)
    for i in range(len(values)):
        total += values[i]
    return total


def describe_numbers(chunk: Shaped) -> ValueSummary:
    """Describe real-valued targets, or weights."""
    if sp.issparse(chunk):
        return ValueSummary(chunk.shape, "sparse")
    try:
        values = np.asarray(to_matrix(chunk, np.float64))
    except (TypeError, ValueError):
        return ValueSummary(chunk.shape, "values that are not numbers")
    if not values.size:
        return ValueSummary(values.shape)
    lowest, highest = float(values.min()), float(values.max())
    if np.isfinite([lowest, highest]).all():
        return ValueSummary(values.shape, lowest=lowest, highest=highest)
    nan_in, infinity_in = _non_finite_columns(values.reshape(len(values), -1))
    if nan_in is not None:
        return ValueSummary(values.shape, "NaN", nan_in)
    return ValueSummary(values.shape, "infinity", infinity_in or 0)


def describe_identifiers(chunk: Shaped) -> ValueSummary:
    """The `labels` and `counts` are those of each run of equal values."""
    if sp.issparse(chunk):
        return ValueSummary(chunk.shape, "sparse")
    codes, ids = factorize(chunk)
    if (codes < 0).any():
        return ValueSummary(chunk.shape, "NaN")
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return ValueSummary(
        chunk.shape, labels=ids[codes[starts]], counts=np.diff(starts, append=len(codes))
    )


def describe_groups(chunk: Shaped) -> ValueSummary:
    """The `labels` are one identifier, which shows whether they are text."""
    found = describe_identifiers(chunk)
    return (
        found
        if found.labels is None
        else replace(found, labels=found.labels[:1].copy(), counts=None)
    )


def describe_labels(chunk: Shaped) -> ValueSummary:
    if sp.issparse(chunk):
        return ValueSummary(chunk.shape, "sparse")
    codes, labels = factorize(chunk)
    if (codes < 0).any():
        return ValueSummary(chunk.shape, "NaN")
    if labels.dtype.kind == "O" and len(labels):
        if len({isinstance(label, str) for label in labels}) > 1:
            return ValueSummary(chunk.shape, "a mix of strings and numbers")
        if not isinstance(labels[0], str):
            labels = exact_array(labels.tolist())
    if labels.dtype.kind in "fc":
        if fault := describe_numbers(labels).fault:
            return ValueSummary(chunk.shape, fault)
        if (labels != np.round(labels)).any():
            return ValueSummary(chunk.shape, "continuous")
    if len(labels) > MAX_CLASSES:
        return ValueSummary(chunk.shape, f"more than {MAX_CLASSES:,} classes")
    return ValueSummary(chunk.shape, labels=labels, counts=np.bincount(codes))
