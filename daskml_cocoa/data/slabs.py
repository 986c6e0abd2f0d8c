"""Predicting a few rows at a time, so that only the result is as long as a chunk."""

from collections.abc import Callable

import numpy as np

from daskml_cocoa._typing import Array, Matrix

#: Numbers for some rows and all of a model's outputs: 8 MB in each array that a call makes.
SLAB_MARGINS = 1 << 20


def in_slabs(function: Callable[..., Array], width: int, X: Matrix, *more: Array) -> Array:
    """`function(X, *more)`, which works with `width` numbers for each row."""
    n_rows, height = X.shape[0], max(SLAB_MARGINS // width, 1)
    if n_rows <= height:
        return function(X, *more)
    for first in range(0, n_rows, height):
        rows = slice(first, first + height)
        part = function(X[rows], *(each[rows] for each in more))
        if not first:
            whole = np.empty((n_rows, *part.shape[1:]), part.dtype)
        whole[rows] = part
    return whole
