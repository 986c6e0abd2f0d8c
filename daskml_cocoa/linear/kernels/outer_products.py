"""Σ weight · x xᵀ over a block's rows: the work of the Gram and Newton solvers."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array, Matrix

from .lines import Lines, Sparse, entry, extent, position, rows_of, shift_for, writable

# BLAS is so much faster for each product that it wins on a dense copy, down to this density.
_BLAS_DENSITY = 0.2
_BUFFER_ROWS = 1024


def outer_products(
    matrix: Matrix, shift: Array | None, extra: Array, scales: Array, dtype: DTypeLike
) -> Array:
    """ZᵀZ, where row i of Z is `scales[:, i] ⊗ [matrix[i] - shift, extra[:, i]]`.

    Rows whose scales are zero cost nothing. Products are taken in `dtype`, a few rows at a time,
    and summed in float64.
    """
    used = np.flatnonzero(scales.any(axis=0))
    if sp.issparse(matrix) and matrix.nnz < _BLAS_DENSITY * np.prod(matrix.shape, dtype=float):
        return _sparse_products(rows_of(matrix), shift, extra, scales, used)
    rows = rows_of(matrix)
    width = len(scales) * (rows.length + len(extra))
    buffer = np.empty((min(max(_BUFFER_ROWS, 2 * width), len(used)), width), dtype)
    total = np.zeros((width, width))
    shift, extra, scales = shift_for(rows, shift), writable(extra), writable(scales)
    for first in range(0, len(used), max(len(buffer), 1)):
        batch = used[first : first + len(buffer)]
        z = buffer[: len(batch)]
        if isinstance(rows, Sparse):
            z[:] = 0
        _fill(rows, shift, extra, scales, batch, z)
        product = z.T @ z  # NumPy sees that this is symmetric, and does half the work
        if len(batch) == len(used):
            return product
        total += product
    return total


def _sparse_products(
    rows: Lines, shift: Array | None, extra: Array, scales: Array, used: Array
) -> Array:
    width = len(scales) * (rows.length + len(extra))
    half = np.zeros((width, width))
    _add_pairs(rows, shift_for(rows, shift), writable(extra), writable(scales), used, half)
    whole = half + half.T
    np.fill_diagonal(whole, np.diagonal(half))
    return whole


@kernel(fastmath=REORDER)
def _add_pairs(
    rows: Lines, shift: Array | None, extra: Array, scales: Array, used: Array, half: Array
) -> None:
    """Add the product of each pair of a row's stored entries, on one side of the diagonal."""
    width = rows.length + len(extra)
    columns, values = np.empty(len(half), np.uint32), np.empty(len(half))
    for i in used:
        start, stop = extent(rows, i)
        count = 0
        for copy in range(len(scales)):
            scale = scales[copy, i]
            for k in range(start, stop):
                j = position(rows, k, start)
                columns[count], values[count] = copy * width + j, scale * entry(rows, k, j, shift)
                count += 1
            for column in range(len(extra)):
                columns[count] = copy * width + rows.length + column
                values[count] = scale * extra[column, i]
                count += 1
        for a in range(count):
            line, value = half[columns[a]], values[a]
            for b in range(np.uint32(a), np.uint32(count)):
                line[columns[b]] += value * values[b]


@kernel(fastmath=REORDER)
def _fill(
    rows: Lines, shift: Array | None, extra: Array, scales: Array, batch: Array, z: Array
) -> None:
    width = rows.length + len(extra)
    for place, i in enumerate(batch):
        start, stop = extent(rows, i)
        for copy in range(len(scales)):
            scale, out = scales[copy, i], z[place, copy * width : (copy + 1) * width]
            for k in range(start, stop):
                j = position(rows, k, start)
                out[j] = scale * entry(rows, k, j, shift)
            for column in range(len(extra)):
                out[rows.length + column] = scale * extra[column, i]
