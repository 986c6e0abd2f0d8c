"""From one chunk, as users keep it, to numbers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from daskml_cocoa._pandas import column_arrays
from daskml_cocoa._typing import Array, Frame, Matrix, Shaped

from .columns.read import Column, read_numbers
from .schema import Schema

if TYPE_CHECKING:
    import pandas as pd

_TILE_ROWS = 4096  # which stay in the cache while they turn from columns into rows


def _is_na(value: object) -> bool:
    """Whether this is pandas.NA, known by name because pandas is optional."""
    return type(value).__name__ == "NAType"


def is_missing(value: object) -> bool:
    return value is None or value is np.ma.masked or _is_na(value) or bool(value != value)


def is_frame(data: object) -> TypeGuard[Frame]:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def is_plain(table: "pd.DataFrame") -> bool:
    """Whether all of a table's columns are NumPy numbers."""
    return all(map(_is_plain, set(table.dtypes)))


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _omits_zeros(dtype: Any) -> bool:
    fill = getattr(dtype, "fill_value", None)
    return not is_missing(fill) and fill == 0 and _is_plain(dtype.subtype)


def unmask(chunk: Shaped) -> Shaped:
    """A masked array with NaN for its masked values. Any other chunk as it is."""
    if not isinstance(chunk, np.ma.MaskedArray):
        return chunk
    if not np.ma.is_masked(chunk):
        return chunk.data
    dtype = np.result_type(chunk.dtype, np.float16) if _is_plain(chunk.dtype) else object
    return np.ma.filled(chunk.astype(dtype), np.nan)


def unwrap(chunk: Shaped) -> Shaped:
    """SciPy's form of a pydata/sparse array or a pandas sparse table. Any other chunk unmasked."""
    if hasattr(chunk, "to_scipy_sparse"):
        return sp.csr_array(chunk.to_scipy_sparse())
    return _sparse_table(chunk) if is_frame(chunk) and _is_sparse_table(chunk) else unmask(chunk)


def _is_sparse_table(table: "pd.DataFrame") -> bool:
    """Whether at least half of the columns are sparse, and the rest plain numbers."""
    others = {dtype for dtype in set(table.dtypes) if not _is_plain(dtype)}
    if not others or not all(map(_omits_zeros, others)):
        return False
    return 2 * sum(map(_is_plain, table.dtypes)) <= table.shape[1]


def _sparse_table(table: "pd.DataFrame") -> Matrix:
    """pandas' own `to_coo` takes neither dense columns nor booleans beside numbers."""
    rows, values = [], []
    for _, column in table.items():
        if _is_plain(column.dtype):
            rows.append(np.flatnonzero(column.to_numpy()))
            values.append(column.to_numpy()[rows[-1]])
        else:
            rows.append(column.array.sp_index.indices)
            values.append(column.array.sp_values)
    data = np.concatenate(values, dtype=float_type(part.dtype for part in values))
    starts = np.cumsum([0, *map(len, rows)])
    return sp.csc_array((data, np.concatenate(rows), starts), table.shape).tocsr()


def columns_of(band: list[Shaped]) -> list[Column]:
    """The columns of side-by-side chunks."""
    if is_frame(band[0]):
        return column_arrays(band[0])
    if any(hasattr(chunk, "nnz") for chunk in band):
        raise TypeError(
            "X is a sparse matrix, which standardising would make dense. Give it to the model as "
            "it is, or give TableEncoder a DataFrame."
        )
    return [column for chunk in band for column in np.asarray(unmask(chunk)).T]


def float_type(dtypes: Iterable[object]) -> np.dtype[np.floating]:
    """float32 if that holds all these types exactly, and otherwise float64."""
    narrow = all(isinstance(d, np.dtype) and np.can_cast(d, np.float32) for d in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)


def to_matrix(chunk: Any, dtype: DTypeLike, schema: Schema | None = None, first: int = 0) -> Matrix:
    """Numbers of this type, with NaN if missing.

    A table's columns are read as the `schema` reads its own, from number `first` on.
    """
    numeric = not schema or schema.is_numeric
    chunk = unwrap(chunk) if numeric or not is_frame(chunk) else chunk
    if not is_frame(chunk) and np.iscomplexobj(chunk):
        raise ValueError("Complex data not supported")
    if sp.issparse(chunk):
        return chunk.astype(dtype, copy=False)
    if not hasattr(chunk, "iloc"):
        if chunk.dtype.kind == "O":  # as `df.values` is for nullable columns
            chunk = np.where(np.array(np.frompyfunc(_is_na, 1, 1)(chunk), bool), np.nan, chunk)
        return np.asarray(chunk, dtype)
    if not is_frame(chunk):
        return chunk.to_numpy(dtype, na_value=np.nan)
    if numeric and is_plain(chunk):
        return chunk.to_numpy(dtype)
    return read_table(chunk, schema, first, dtype)


def read_table(
    table: Frame, schema: Schema | None, first: int = 0, dtype: DTypeLike | None = None
) -> Array:
    """A table, column by column. With no `dtype`, it is float32 if that is exact."""
    columns = [
        schema.read(at, column) if schema else read_numbers(column, str(at))
        for at, column in enumerate(column_arrays(table), first)
    ]
    matrix = np.empty(table.shape, dtype or float_type(column.dtype for column in columns))
    for start in range(0, len(matrix), _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        matrix[rows] = np.array([column[rows] for column in columns], matrix.dtype).T
    return matrix


def factorize(labels: Any) -> tuple[Array, Array]:
    """Each row's position among the distinct labels, and those. A missing one's is -1."""
    if hasattr(labels, "iloc") and labels.ndim == 1:
        codes, seen = labels.factorize()
        return codes, np.asarray(seen)
    labels = np.asarray(unmask(labels)).ravel()
    if labels.dtype.kind not in "OT":
        seen, codes = np.unique(labels, return_inverse=True)
        return np.where(np.isnat(labels), -1, codes) if labels.dtype.kind in "mM" else codes, seen
    # Hashing is far quicker than sorting Python objects, and takes mixed types.
    places: dict[object, int] = {}
    codes = np.array([places.setdefault(label, len(places)) for label in labels], np.intp)
    seen = np.fromiter(places, object)
    missing = np.array([is_missing(label) for label in seen], bool)
    return np.where(missing[codes], -1, codes), seen


def read_only(matrix: Matrix) -> Matrix:
    """A read-only view: the user's data stays safe, and kernels compile for one kind of array.

    A chunk that has crossed the network is seldom aligned. x86-64 and ARM64 read it as it is, and
    aligning it would copy all of X in every fit.
    """
    if not sp.issparse(matrix):
        view = matrix.view()
        view.flags.writeable = False
        return view
    if matrix.nnz > np.iinfo(np.int32).max:
        raise ValueError("A block may hold 2**31 - 1 stored entries at most. Use more blocks.")
    indices = (
        read_only(np.require(a, np.int32, ["C", "A"])) for a in (matrix.indices, matrix.indptr)
    )
    result = type(matrix)(matrix.shape, dtype=matrix.dtype)
    result.data = read_only(np.require(matrix.data, None, ["C", "A"]))
    result.indices, result.indptr = indices
    result.has_canonical_format = True
    return result
