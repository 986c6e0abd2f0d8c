"""Products that stay accurate when their terms cancel (Ogita, Rump and Oishi, 2005).

Each product and sum is split into its rounded value and its error, which is exactly a float too.
The result is as good as if it had been computed with twice the digits, and then rounded.
"""

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Matrix

from .lines import Lines, extent, position, rows_of, writable

EPS = float(np.finfo(np.float64).eps)
_SPLITTER = 2.0**27 + 1  # cuts a float into halves whose products are exact (Dekker, 1971)


def multiply_exactly(matrix: Matrix, vectors: Array, constants: Array) -> Array:
    """`vectors @ matrix.T + constants[:, None]`, for a dense or CSR matrix."""
    vectors = writable(vectors.T)
    raised = _SPLITTER * vectors
    high = raised - (raised - vectors)
    out = np.empty((matrix.shape[0], len(constants)))
    _dot_exactly(rows_of(matrix), high, vectors - high, writable(constants), out)
    return np.ascontiguousarray(out.T)


@kernel
def _dot_exactly(rows: Lines, high: Array, low: Array, constants: Array, out: Array) -> None:
    errors = np.empty(len(constants))
    for i in range(rows.n_lines):
        totals = out[i]
        for m in range(len(constants)):
            totals[m], errors[m] = constants[m], 0.0
        start, stop = extent(rows, i)
        for k in range(start, stop):
            x, j = np.float64(rows.values[k]), position(rows, k, start)
            if x == 0.0:
                continue
            raised = _SPLITTER * x
            x_high = raised - (raised - x)
            x_low = x - x_high
            for m in range(len(constants)):
                v_high, v_low = high[j, m], low[j, m]
                product = x * (v_high + v_low)
                lost = x_high * v_high - product + x_high * v_low + x_low * v_high + x_low * v_low
                total = totals[m] + product
                added = total - totals[m]
                errors[m] += lost + ((totals[m] - (total - added)) + (product - added))
                totals[m] = total
        for m in range(len(constants)):
            totals[m] += errors[m]
