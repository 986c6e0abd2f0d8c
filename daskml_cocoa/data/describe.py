"""What one look at each chunk tells. Faults are reported, and raised later on the client."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array

from .convert import (
    factorize,
    float_type,
    is_frame,
    is_plain,
    numpy_type,
    read_only,
    to_matrix,
    unwrap,
)
from .levels import DECIMALS, STRINGS, as_levels, exact_array, is_text, kind_of
from .table.times import kind_of_times

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class FeatureSummary:
    shape: tuple[int, int]
    stored: int
    dtype: np.dtype[Any]
    sparse: bool = False
    nan_in: int | None = None  # the first such column
    infinity_in: int | None = None
    levels: dict[int, Array] = field(default_factory=dict)  # of text and category columns
    numeric: frozenset[int] = frozenset()  # a table's other columns, unless all missing
    text: frozenset[int] = frozenset()  # those with levels that are not declared categories
    unreadable: dict[int, str] = field(default_factory=dict)  # columns and their types
    kinds: dict[int, str] = field(default_factory=dict)  # of levels, decimals and the unreadable
    columns: tuple[Any, ...] | None = None  # a table's labels
    times: dict[int, str] = field(default_factory=dict)  # the unreadable that trees can read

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


def describe_features(chunk: Any) -> FeatureSummary:
    values = unwrap(chunk)
    if not is_frame(chunk):
        return _describe_matrix(values)
    if sp.issparse(values):
        table = replace(_describe_matrix(values), numeric=frozenset(range(chunk.shape[1])))
    else:
        table = _describe_plain_table(chunk) if is_plain(chunk) else _describe_table(chunk)
    return replace(table, columns=tuple(chunk.columns))


def _describe_matrix(chunk: Any) -> FeatureSummary:
    if not sp.issparse(chunk):
        chunk = np.asarray(chunk)
    stored = chunk.nnz if sp.issparse(chunk) else chunk.size
    try:
        values = chunk if chunk.dtype.kind in "biuf" else to_matrix(chunk, np.float64, {})
    except (TypeError, ValueError):
        return FeatureSummary(
            chunk.shape, stored, float_type([]), unreadable=_first_unreadable(chunk)
        )
    nan_in, infinity_in = _non_finite_columns(values)
    dtype = float_type([values.dtype])
    return FeatureSummary(chunk.shape, stored, dtype, sp.issparse(chunk), nan_in, infinity_in)


def _first_unreadable(matrix: Any) -> dict[int, str]:
    for column in range(matrix.shape[1] if matrix.dtype.kind in "OSUT" else 0):
        try:
            to_matrix(matrix[:, column], np.float64, {})
        except ValueError:
            return {column: "text"}
        except TypeError:
            return {column: "object"}
    return {0: str(matrix.dtype)}


def _describe_plain_table(table: Any) -> FeatureSummary:
    """One look at all the columns, as there may be thousands."""
    values = table.to_numpy(float_type(set(table.dtypes)))
    matrix = _describe_matrix(values)
    filled = np.ones(table.shape[1]) if matrix.nan_in is None else ~np.isnan(values).all(axis=0)
    return replace(matrix, numeric=frozenset(np.flatnonzero(filled).tolist()))


def _describe_table(table: Any) -> FeatureSummary:
    from pandas.api.types import infer_dtype

    levels, numeric, dtypes, nans, infinities = {}, set(), [], [], []
    text, unreadable, kinds, times = set(), {}, {}, {}
    for index, (_, column) in enumerate(table.items()):
        missing = np.asarray(column.isna())
        present = column[~missing] if missing.any() else column
        kind = infer_dtype(present)
        declared = kind == "categorical" or str(column.dtype).startswith("dictionary")
        if declared or kind in ("string", "bytes"):
            distinct = present.unique()
            levels[index] = as_levels(distinct)
            if len(distinct):
                kinds[index] = _kind_of_levels(distinct, levels[index])
            if not declared:
                text.add(index)
        elif kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal"):
            dtypes.append(numpy_type(column.dtype))
            values = present.to_numpy(np.float64)
            if len(values):
                numeric.add(index)
                if kind == "decimal":
                    kinds[index] = DECIMALS
            if np.isinf(values).any():
                infinities.append(index)
            if np.isnan(values).any():  # which Arrow and nullable columns tell from missing values
                nans.append(index)
        elif len(present):
            unreadable[index], kinds[index] = kind, kind_of(present.iloc[0])
            if kind_of_column := kind_of_times(present):
                times[index] = kind_of_column
        if missing.any():
            nans.append(index)
    return FeatureSummary(
        table.shape,
        table.size,
        np.dtype(np.float64) if times else float_type(dtypes),
        nan_in=min(nans, default=None),
        infinity_in=min(infinities, default=None),
        levels=levels,
        numeric=frozenset(numeric),
        text=frozenset(text),
        unreadable=unreadable,
        kinds=kinds,
        times=times,
    )


def _kind_of_levels(distinct: Any, levels: Array) -> str:
    """Levels of mixed types are known by their text."""
    kind = kind_of(distinct[0])
    mixed = kind != STRINGS and is_text(levels) and any(kind_of(v) != kind for v in distinct)
    return STRINGS if mixed else kind


def _non_finite_columns(matrix: Any) -> tuple[int | None, int | None]:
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


def describe_numbers(chunk: Any) -> ValueSummary:
    """Describe real-valued targets, or weights."""
    if sp.issparse(chunk):
        return ValueSummary(chunk.shape, "sparse")
    try:
        values = np.asarray(to_matrix(chunk, np.float64, {}))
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


def describe_identifiers(chunk: Any) -> ValueSummary:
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


def describe_labels(chunk: Any) -> ValueSummary:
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
