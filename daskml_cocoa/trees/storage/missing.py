"""The number that a user names as `missing`."""

import numpy as np
from scipy import sparse

from daskml_cocoa._typing import Array, Matrix


def blank_missing(X: Matrix, missing: float, categorical: Array) -> Matrix:
    """`X` with NaN in place of `missing`, which does not apply to the codes of categories."""
    if np.isnan(missing):
        return X
    if sparse.issparse(X):
        data = np.where(_is_missing(X.data, missing), np.nan, X.data)
        return type(X)((data, X.indices, X.indptr), shape=X.shape)
    return np.where(_is_missing(X, missing) & ~categorical, np.nan, X)


def as_float32(missing: float) -> float:
    """What `missing` has become in a float32 column, if a wider column has widened that too."""
    with np.errstate(over="ignore"):
        return float(np.float32(missing))


def _is_missing(values: Array, missing: float) -> Array:
    return (values == missing) | (values == as_float32(missing))
