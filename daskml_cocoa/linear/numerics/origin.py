"""The point that features are measured from, in a model with a free intercept.

Moving the origin changes nothing but that intercept. Measured from its mean, a feature is
orthogonal to the intercept's column, and keeps its digits even if it is far from zero.
"""

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import combine, stored_counts

# A mean this near to the first row's value, relative to it, differs only by the sum's rounding.
_ROUNDING = 1e-11


def origin_at(means: Array, first: Array, movable: Array) -> Array | None:
    """The means of the `movable` features and zero for the others, or None if all would be zero.

    Only a feature that every row stores can move, or a sparse matrix would fill in. A constant one
    must become exactly zero, or unpenalised steps would follow what rounding leaves of it, so it is
    measured from its value in the `first` row.
    """
    constant = np.abs(means - first) <= _ROUNDING * np.abs(first)
    origin = np.where(constant, first, means) * movable
    return origin if origin.any() else None


def origin_of(X: Matrix, cost: Array) -> Array | None:
    """`origin_at`, for one who has all the rows, dense or as CSR."""
    means = combine(X, cost[None])[0] / cost.sum()
    return origin_at(means, first_row(X), stored_counts(X) == X.shape[0])


def first_row(X: Matrix, block: int = 0) -> Array:
    """Zeros in any `block` but the first, so that the blocks' sum is the first row of all."""
    return np.zeros(X.shape[1]) if block else combine(X[:1], np.ones((1, 1)))[0]
