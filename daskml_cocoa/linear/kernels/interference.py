"""Kernels for updating many coordinates at once, all from the same residual."""

import numpy as np

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array

from .descent import Centring
from .lines import Lines, extent, position

#: A move is kept if those kept before it take away no more than this share of its gain.
TOLERATED = 0.5


@kernel(fastmath=REORDER)
def correlate(lines: Lines, listed: Array, residual: Array) -> Array:
    """`matrix[listed] @ residual`, without the copy."""
    out = np.empty(len(listed))
    for place, i in enumerate(listed):
        start, stop = extent(lines, i)
        total = 0.0
        for k in range(start, stop):
            total += lines.values[k] * residual[position(lines, k, start)]
        out[place] = total
    return out


@kernel(fastmath=REORDER)
def add_moves(
    lines: Lines, centring: Centring, curvature: Array, order: Array, changes: Array, control: bool
) -> tuple[Array, Array]:
    """Σ change · centred line, over the moves kept, and which those are.

    Alone, a move gains at least ½ · norm · change². Made together with others it gains less, by
    its product with their sum. That is all its pairwise correlations at the cost of one, and with
    `control` the moves for which it is too large are dropped.
    """
    total, kept = np.zeros(lines.length), np.zeros(len(changes), np.bool_)
    mean = 0.0  # of `total`, weighted by curvature
    for i in order:
        start, stop = extent(lines, i)
        change, shift = changes[i], centring.shifts[i]
        if control:
            product = -centring.means[i] * centring.total * mean
            for k in range(start, stop):
                j = position(lines, k, start)
                product += (lines.values[k] - shift) * curvature[j] * total[j]
            if change * product > TOLERATED * 0.5 * centring.norms[i] * change**2:
                continue
        kept[i] = True
        mean += change * centring.means[i]
        for k in range(start, stop):
            total[position(lines, k, start)] += change * (lines.values[k] - shift)
    for j in range(len(total)):
        total[j] -= mean
    return total, kept
