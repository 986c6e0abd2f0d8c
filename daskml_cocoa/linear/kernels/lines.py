"""A matrix as lines of stored entries, so that one kernel serves dense and sparse data.

A line is a row of a C-ordered or CSR matrix, or a column of an F-ordered or CSC one. A kernel
reads line i so, and sums in float64 whatever the entries' type::

    start, stop = extent(lines, i)
    for k in range(start, stop):
        x, j = lines.values[k], position(lines, k, start)
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.lib.stride_tricks import as_strided

from daskml_cocoa._jit import REORDER, kernel, readonly
from daskml_cocoa._typing import Array, Matrix

from .access import entry, extent, fetch_entries, fetch_place, fetch_start, position  # noqa: F401

#: Entries of sparse lines that take about as long as a trip to memory, for `fetch_place`.
AHEAD = np.uint64(96)
_TILE, _SPARSE_TILE = 32, 256  # lines that stay in cache while every output uses them
# From this many vectors, BLAS on float64 copies of a few dense columns is faster than a kernel.
_MANY_VECTORS, _TILE_ENTRIES = 4, 1 << 16


class Dense(NamedTuple):
    values: Array
    stride: int
    n_lines: int
    length: int


class Sparse(NamedTuple):
    values: Array
    indices: Array
    starts: Array
    n_lines: int
    length: int


Lines: TypeAlias = Dense | Sparse


def rows_of(matrix: Matrix) -> Lines:
    """A view of a CSR matrix, or of a dense one if each of its rows is contiguous."""
    if sp.issparse(matrix):
        matrix = matrix.tocsr()
        indices, starts = readonly(matrix.indices, np.int32), readonly(matrix.indptr, np.int32)
        return Sparse(readonly(matrix.data), indices, starts, *matrix.shape)
    if not has_contiguous_rows(matrix):
        matrix = np.ascontiguousarray(matrix)
    (n_lines, length), size = matrix.shape, matrix.itemsize
    stride = matrix.strides[0] // size if n_lines > 1 else length
    extent = (n_lines - 1) * stride + length if matrix.size else 0
    return Dense(as_strided(matrix, (extent,), (size,), writeable=False), stride, n_lines, length)


def has_contiguous_rows(matrix: Matrix) -> bool:
    if sp.issparse(matrix):
        return bool(matrix.format == "csr")
    down, across = matrix.strides
    return across == matrix.itemsize and down >= 0 and down % across == 0


def writable(array: Array) -> Array:
    """As kernels take their other arguments, so that they compile for one kind of array."""
    array = np.asarray(array, np.float64, "C")
    return array if array.flags.writeable else array.copy()


def multiply(matrix: Matrix, vectors: Array, shift: Array | None = None) -> Array:
    """`vectors @ (matrix - shift).T` in float64, without a copy of the matrix in either layout.

    `shift` has one number a column, and needs a matrix with contiguous rows.
    """
    if has_contiguous_rows(matrix) or shift is not None:
        return _apply(_dot_lines, rows_of(matrix), vectors, shift, matrix.shape[0])
    return _apply(_sum_lines, rows_of(matrix.T), vectors, None, matrix.shape[0])


def combine(matrix: Matrix, weights: Array, shift: Array | None = None) -> Array:
    """`weights @ (matrix - shift)`, likewise."""
    if has_contiguous_rows(matrix) or shift is not None:
        return _apply(_sum_lines, rows_of(matrix), weights, shift, matrix.shape[1])
    if len(weights) >= _MANY_VECTORS and not sp.issparse(matrix):
        width = max(_TILE_ENTRIES // max(len(matrix), 1), 1)
        out = np.empty((matrix.shape[1], len(weights)))
        for first in range(0, len(out), width):
            tile = slice(first, first + width)
            np.matmul(np.asarray(matrix.T[tile], np.float64), weights.T, out=out[tile])
        return np.ascontiguousarray(out.T)
    return _apply(_dot_lines, rows_of(matrix.T), weights, None, matrix.shape[1])


def shift_for(lines: Lines, shift: Array | None) -> Array | None:
    """For `entry`. Zeros save a compilation, but sparse lines would pay for looking them up."""
    if shift is None or not shift.any():
        return None if isinstance(lines, Sparse) else np.zeros(lines.length)
    return writable(shift)


def stored_counts(matrix: Matrix) -> Array:
    """How many entries each column of a dense or CSR matrix stores."""
    if sp.issparse(matrix):
        return np.bincount(matrix.indices, minlength=matrix.shape[1])
    return np.full(matrix.shape[1], matrix.shape[0])


def widened(matrix: Matrix, shift: Array | None, extra: Array) -> Matrix:
    """A float64 copy of a dense or CSR matrix, shifted, and with `extra`'s rows as more columns."""
    matrix = matrix.astype(np.float64)
    if not sp.issparse(matrix):
        return np.hstack([matrix if shift is None else matrix - shift, extra.T])
    if shift is not None:
        matrix.data -= shift[matrix.indices]
    return sp.hstack([matrix, sp.csr_array(extra.T)], "csr")


def _apply(
    run: Callable[..., None], lines: Lines, vectors: Array, shift: Array | None, size: int
) -> Array:
    out = np.zeros((len(vectors), size))
    tile = _TILE if isinstance(lines, Dense) else _SPARSE_TILE
    if isinstance(lines, Sparse) and len(vectors) * lines.length > _TILE_ENTRIES:
        tile = max(lines.n_lines, 1)  # the vectors would drive one another out of the cache
    run(lines, shift_for(lines, shift), writable(vectors), tile, out)
    return out


@kernel(fastmath=REORDER)
def _dot_lines(lines: Lines, shift: Array | None, vectors: Array, tile: int, out: Array) -> None:
    for first in range(0, lines.n_lines, tile):
        for output in range(len(vectors)):
            vector = vectors[output]
            for i in range(first, min(first + tile, lines.n_lines)):
                start, stop = extent(lines, i)
                total = 0.0
                for k in range(start, stop):
                    j = position(lines, k, start)
                    fetch_place(lines, k + AHEAD, vector)
                    total += entry(lines, k, j, shift) * vector[j]
                out[output, i] = total


@kernel(fastmath=REORDER)
def _sum_lines(lines: Lines, shift: Array | None, weights: Array, tile: int, out: Array) -> None:
    for first in range(0, lines.n_lines, tile):
        for output in range(len(weights)):
            total = out[output]
            for i in range(first, min(first + tile, lines.n_lines)):
                weight = weights[output, i]
                if weight != 0.0:
                    start, stop = extent(lines, i)
                    for k in range(start, stop):
                        j = position(lines, k, start)
                        fetch_place(lines, k + AHEAD, total)
                        total[j] += weight * entry(lines, k, j, shift)


@kernel(fastmath=REORDER)
def sum_squares(lines: Lines, shift: Array | None, weights: Array) -> Array:
    """`weights @ (matrix - shift) ** 2`."""
    total = np.zeros(lines.length)
    for i in range(lines.n_lines):
        start, stop = extent(lines, i)
        for k in range(start, stop):
            j = position(lines, k, start)
            fetch_place(lines, k + AHEAD, total)
            total[j] += weights[i] * entry(lines, k, j, shift) ** 2
    return total


@kernel(fastmath=REORDER)
def dot_squares(lines: Lines, shift: Array | None, weights: Array) -> Array:
    """`(matrix - shift) ** 2 @ weights`."""
    out = np.empty(lines.n_lines)
    for i in range(lines.n_lines):
        start, stop = extent(lines, i)
        total = 0.0
        for k in range(start, stop):
            j = position(lines, k, start)
            fetch_place(lines, k + AHEAD, weights)
            total += weights[j] * entry(lines, k, j, shift) ** 2
        out[i] = total
    return out


@kernel(fastmath=REORDER)
def column_moments(rows: Lines, weights: Array) -> Array:
    """For each column: its stored entries, Σ weight · x and Σ weight · x², in one pass."""
    sums = np.zeros((rows.length, 3))
    counts = sums[:, 0]
    for i in range(rows.n_lines):
        start, stop = extent(rows, i)
        for k in range(start, stop):
            j, weighted = position(rows, k, start), weights[i] * rows.values[k]
            fetch_place(rows, k + AHEAD, counts)
            sums[j, 0] += 1.0
            sums[j, 1] += weighted
            sums[j, 2] += weighted * rows.values[k]
    return sums
