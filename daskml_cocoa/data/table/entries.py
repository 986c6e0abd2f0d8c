"""The pieces that a table's columns contribute to its matrix, and how they are put together."""

from typing import Literal, overload

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix, Sparse

#: For each row, one feature and its value. A zero stores nothing, so its feature may be any number.
#: Or else the first of several features, and a sparse matrix of their values.
Entry = tuple[Array | int, Matrix]

_TILE_ROWS = 2048  # whose entries stay in the cache while one column after another is written


@overload
def assemble(
    entries: list[Entry], shape: tuple[int, int], dtype: str, dense: Literal[False]
) -> Sparse: ...
@overload
def assemble(entries: list[Entry], shape: tuple[int, int], dtype: str, dense: bool) -> Matrix: ...
def assemble(entries: list[Entry], shape: tuple[int, int], dtype: str, dense: bool) -> Matrix:
    """The matrix of these entries, which are in the order of their features."""
    single = [entry for entry in entries if entry[1].ndim == 1]
    matrix = (_dense if dense else _sparse)(single, shape, dtype)
    for first, block in entries:
        if sp.issparse(block):
            placed = (block.data, block.indices + first, block.indptr)
            matrix = matrix + sp.csr_array(placed, shape, dtype)
    return matrix


def shifted(entries: list[Entry], first: int) -> list[Entry]:
    return [(first + feature, values) for feature, values in entries]


def _dense(entries: list[Entry], shape: tuple[int, int], dtype: str) -> Array:
    matrix = np.zeros(shape, dtype)
    for feature, values in entries:
        if isinstance(feature, int):
            matrix[:, feature] = values
        else:
            (rows,) = values.nonzero()
            matrix[rows, feature[rows]] = values[rows]
    return matrix


def _sparse(entries: list[Entry], shape: tuple[int, int], dtype: str) -> Sparse:
    """Every row gets a slot for each entry, and SciPy then closes the gaps in place."""
    index_type = sp.get_index_dtype(maxval=shape[0] * len(entries))
    features = np.empty((shape[0], len(entries)), index_type)
    values = np.empty(features.shape, dtype)
    for start in range(0, shape[0], _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        for slot, (feature, value) in enumerate(entries):
            features[rows, slot] = feature if isinstance(feature, int) else feature[rows]
            values[rows, slot] = value[rows]
    starts = np.arange(shape[0] + 1, dtype=index_type) * len(entries)
    matrix = sp.csr_array((values.ravel(), features.ravel(), starts), shape)
    matrix.eliminate_zeros()
    matrix.has_canonical_format = True
    return matrix
