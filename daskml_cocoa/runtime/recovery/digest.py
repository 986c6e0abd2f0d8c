"""Digests of input chunks, which show whether Dask computed a lost chunk as it was before.

A digest depends on the values and their positions alone. Whatever a transfer, a spill or another
run may change (memory layout, a table's index, the order of categories) has no effect on it.
"""

import hashlib
import io
import pickle
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Shaped

if TYPE_CHECKING:
    import pandas as pd

_POSITION_STEP = 0x9E3779B97F4A7C15
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_HALF = np.uint64(32)
# A table of one type is read as a matrix once it has too many columns to visit one by one.
_WIDE_COLUMNS = 64

# By the id of each living chunk that this process has read. Dask's values never change in place.
_digests: dict[int, bytes] = {}


class InputChanged(RuntimeError):
    """A chunk was computed twice, with different results."""


@dataclass(frozen=True)
class Expected:
    """What a chunk held when the fit began."""

    name: str
    digest: bytes

    def compare(self, found: bytes) -> None:
        if found != self.digest:
            raise InputChanged(
                f"The input does not repeat: {self.name} changed when Dask computed it again, as "
                "it does after losing a worker. Make every step give the same rows in the same "
                "order (seed each random step, add ORDER BY to SQL), or write the data to files "
                "and fit on those. `persist` is not enough, as Dask recomputes that too."
            )


def digest(chunk: Shaped) -> bytes:
    """One pass over a chunk, and none for an object that was read before."""
    if known := _digests.get(id(chunk)):
        return known
    pickler = pickle.Pickler(summary := io.BytesIO(), protocol=5)
    pickler.fast = True  # no memo, which would record which equal objects are one object
    pickler.dump([(part.shape, _summarise(part)) for part in _arrays(chunk)])
    result = hashlib.sha256(summary.getbuffer()).digest()
    with suppress(TypeError):  # a list, say, has no weak references
        weakref.finalize(chunk, _digests.pop, id(chunk), None)
        _digests[id(chunk)] = result
    return result


def _arrays(chunk: Any) -> Iterator[Array]:
    """Arrays that together determine a chunk's values."""
    if sp.issparse(chunk):
        yield from _sparse_arrays(chunk)
    elif hasattr(chunk, "to_scipy_sparse"):
        yield from _sparse_arrays(chunk.to_scipy_sparse())
    elif np.ma.isMaskedArray(chunk):
        yield from (chunk.filled(), np.ma.getmaskarray(chunk))
    elif not hasattr(chunk, "iloc"):
        yield np.asarray(chunk)
    elif chunk.ndim == 1:
        yield from _column_arrays(chunk)
    else:
        yield np.array([str(label) for label in chunk.columns], object)
        kinds = list(set(chunk.dtypes)) if chunk.shape[1] > _WIDE_COLUMNS else []
        if len(kinds) == 1 and isinstance(kinds[0], np.dtype):
            yield chunk.to_numpy()
        else:
            for _, column in chunk.items():
                yield from _column_arrays(column)


def _sparse_arrays(matrix: sp.sparray) -> Iterator[Array]:
    if matrix.format not in ("csr", "csc", "coo"):
        matrix = matrix.tocsr()
    if not matrix.has_canonical_format:  # SciPy may put the chunk itself in this form at any time
        matrix = matrix.copy()
        matrix.sum_duplicates()
    yield np.array(matrix.shape)
    yield matrix.data[: matrix.nnz]
    if matrix.format == "coo":
        yield from matrix.coords
    else:
        yield from (matrix.indices[: matrix.nnz], matrix.indptr)


def _column_arrays(column: "pd.Series") -> Iterator[Array]:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        yield column.to_numpy()
    elif hasattr(dtype, "fill_value"):  # sparse
        yield from (column.array.sp_values, column.array.sp_index.indices, np.array(len(column)))
    elif dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # nullable or Arrow numbers
        yield column.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        yield np.asarray(column.isna())
    else:
        try:
            codes, levels = column.factorize()
        except (TypeError, NotImplementedError):  # nested values, which `Dataset` goes on to refuse
            codes, levels = np.asarray(column.isna()), []
        yield from (codes, np.asarray(levels))


def _summarise(array: Array) -> object:
    """Plain Python values that differ whenever arrays of one shape do."""
    if array.dtype.kind == "f" and array.itemsize > 8:  # whose padding is arbitrary
        array = array.astype(np.float64)
    if array.dtype.kind in "SU":
        array = np.ascontiguousarray(array).view(np.uint8)
    if array.dtype.kind not in "biufmM":
        return array.tolist()
    words = array.astype(array.dtype.newbyteorder("="), copy=False).view(f"u{array.itemsize}")
    if words.ndim == 2 and words.strides[0] < words.strides[1]:
        lines, steps = words.T, (_POSITION_STEP, _POSITION_STEP * words.shape[1] % 2**64)
    else:
        lines, steps = words.reshape(1, words.size), (0, _POSITION_STEP)
    lines = np.ascontiguousarray(lines).view()
    lines.flags.writeable = False  # one compiled version; `readonly` would copy to align
    return int(_sum_hashes(lines, *map(np.uint64, steps)))


@kernel
def _sum_hashes(lines: Array, line_step: np.uint64, word_step: np.uint64) -> np.uint64:
    """Hash each word with its position. A sum takes them in whatever order memory has them."""
    total = np.uint64(0)
    for i in range(lines.shape[0]):
        position = np.uint64(i) * line_step
        for j in range(lines.shape[1]):
            mixed = np.uint64(lines[i, j]) + position
            mixed = (mixed ^ (mixed >> _HALF)) * _MULTIPLIER
            total += mixed ^ (mixed >> _HALF)
            position += word_step
    return total
