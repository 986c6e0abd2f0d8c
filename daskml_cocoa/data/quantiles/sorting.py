"""A block's values sorted within each feature: what sketches and exact splits are made from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._typing import Array, Matrix, Sparse

STRIP_ENTRIES = 1 << 20
_TILE = 2048


class SortedColumns(NamedTuple):
    """A strip of adjacent features, each in ascending order with its NaNs last.

    Feature `first + j` has the entries `starts[j]:starts[j + 1]`. In a sparse matrix, rows that
    have no entry hold the value `absent`.
    """

    first: int
    starts: Array
    values: Array
    rows: Array
    absent: float
    longest: int


def absent_value(missing: float) -> float:
    """What an entry that a sparse matrix does not store stands for."""
    return np.nan if missing == 0 else 0.0


def sort_columns(X: Matrix, missing: float, *, rows: bool = True) -> Iterator[SortedColumns]:
    """Sort a strip at a time. Leaving out the `rows` makes it several times faster if dense."""
    if sparse.issparse(X):
        X = X.tocsc()
        before = X.indptr
    else:
        before = np.arange(X.shape[1] + 1) * X.shape[0]
    first = 0
    while first < X.shape[1]:
        fitting = np.searchsorted(before, int(before[first]) + STRIP_ENTRIES, "right") - 1
        stop = max(int(fitting), first + 1)
        strip = X[:, first:stop]
        values, order = _sort_sparse(strip) if sparse.issparse(X) else _sort_dense(strip, rows)
        yield SortedColumns(
            first,
            readonly(before[first : stop + 1] - before[first], np.int64),
            readonly(values, np.float64),
            readonly(order, np.uint32),
            absent_value(missing),
            int(np.diff(before[first : stop + 1]).max()),
        )
        first = stop


def _sort_dense(strip: Array, rows: bool) -> tuple[Array, Array]:
    columns = np.empty(strip.shape[::-1], strip.dtype)
    for first in range(0, len(strip), _TILE):  # so that a row is read from memory only once
        columns[:, first : first + _TILE] = strip[first : first + _TILE].T
    if not rows:
        columns.sort()
        return columns.ravel(), np.empty(0)
    order = columns.argsort()
    return np.take_along_axis(columns, order, axis=1).ravel(), order.ravel()


def _sort_sparse(strip: Sparse) -> tuple[Array, Array]:
    # One sort of everything and a pass to regroup beat a sort for each of many short columns.
    column = np.repeat(np.arange(strip.shape[1]), np.diff(strip.indptr))
    order = _regroup(strip.data.argsort(), column, strip.indptr.astype(np.int64))
    return strip.data[order], strip.indices[order]


@kernel
def _regroup(entries: Array, column: Array, cursor: Array) -> Array:
    grouped = np.empty_like(entries)
    for entry in entries:
        grouped[cursor[column[entry]]] = entry
        cursor[column[entry]] += 1
    return grouped
