"""From the rows of a table to their features, by an `Encoding`."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix, Shaped, Sparse
from daskml_cocoa.data import checks
from daskml_cocoa.data.columns.read import Column
from daskml_cocoa.data.convert import columns_of
from daskml_cocoa.data.schema import Schema

from .encoding import Encoding, Entry


@dataclass(frozen=True)
class EncodeRows:
    """The function from side-by-side chunks to their features."""

    encoding: Encoding
    schema: Schema

    def empty_result(self) -> Matrix:
        shape, dtype = (0, self.encoding.starts[-1]), self.encoding.dtype
        return np.empty(shape, dtype) if self.encoding.dense else sp.csr_array(shape, dtype=dtype)

    def __call__(self, band: list[Shaped]) -> Matrix:
        if not band[0].shape[0]:
            return self.empty_result()
        arrays = columns_of(band)
        checks.check_columns(band[0], len(arrays), self.schema)
        return self.of_columns(arrays)

    def of_columns(self, arrays: list[Column]) -> Matrix:
        encoding, n_rows = self.encoding, len(arrays[0])
        entries: list[Entry] = []
        blocks: list[tuple[Array | int, Sparse]] = []
        for index, (column, array) in enumerate(zip(encoding.columns, arrays, strict=True)):
            start = encoding.starts[index]
            for feature, values in column.entries(array, self.schema.label(index)):
                (entries if values.ndim == 1 else blocks).append((start + feature, values))
        shape = n_rows, encoding.starts[-1]
        matrix = (_dense if encoding.dense else _sparse)(entries, shape, encoding.dtype)
        for first, block in blocks:
            placed = (block.data, block.indices + first, block.indptr)
            matrix = matrix + sp.csr_array(placed, shape, encoding.dtype)
        return matrix


def _dense(entries: list[Entry], shape: tuple[int, int], dtype: str) -> Matrix:
    matrix = np.zeros(shape, dtype)
    for feature, values in entries:
        if isinstance(feature, int):
            matrix[:, feature] = values
        else:
            (rows,) = values.nonzero()
            matrix[rows, feature[rows]] = 1
    return matrix


def _sparse(entries: list[Entry], shape: tuple[int, int], dtype: str) -> Matrix:
    features = np.empty((len(entries), shape[0]), np.int32)
    values = np.empty(features.shape, dtype)
    for slot, entry in enumerate(entries):
        features[slot], values[slot] = entry
    stored = (values != 0).T
    starts = np.zeros(shape[0] + 1, sp.get_index_dtype(maxval=values.size))
    np.cumsum(stored.sum(axis=1), out=starts[1:])
    matrix = sp.csr_array((values.T[stored], features.T[stored], starts), shape)
    matrix.has_canonical_format = True
    return matrix
