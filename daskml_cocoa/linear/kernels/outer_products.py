"""Σ weight · x xᵀ over a block's rows: the work of the Gram and Newton solvers."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array, Matrix

from .lines import Lines, Sparse, entry, extent, position, rows_of, shift_for, widened, writable

# BLAS is so much faster for each product that it wins on a dense copy, down to this density.
_BLAS_DENSITY = 0.1
_BUFFER_ROWS = 1024


def outer_products(
    matrix: Matrix, shift: Array | None, extra: Array, scales: Array, dtype: Any
) -> Array:
    """ZᵀZ, where row i of Z is `scales[:, i] ⊗ [matrix[i] - shift, extra[:, i]]`.

    Rows whose scales are zero cost nothing. Products are taken in `dtype`, a few rows at a time,
    and summed in float64.
    """
    used = np.flatnonzero(scales.any(axis=0))
    if sp.issparse(matrix) and matrix.nnz < _BLAS_DENSITY * np.prod(matrix.shape, dtype=float):
        wide = widened(matrix[used], shift, extra[:, used])
        z = sp.hstack([sp.diags_array(scale[used]) @ wide for scale in scales], "csr")
        return (z.T @ z).toarray()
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


@kernel(fastmath=REORDER)
def _fill(rows: Lines, shift: Array, extra: Array, scales: Array, batch: Array, z: Array) -> None:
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
