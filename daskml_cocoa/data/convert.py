"""From chunks as users keep them to the few layouts that kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix

from .blocks import ColumnBlock, RowBlock
from .levels import BOOLEANS, positions


def _is_na(value: Any) -> bool:
    """Whether this is pandas.NA, known by name because pandas is optional."""
    return type(value).__name__ == "NAType"


def is_gap(value: Any) -> bool:
    return value is None or value is np.ma.masked or _is_na(value) or bool(value != value)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def is_plain(table: Any) -> bool:
    """Whether all of a table's columns are NumPy numbers."""
    return all(map(_is_plain, set(table.dtypes)))


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _omits_zeros(dtype: Any) -> bool:
    fill = getattr(dtype, "fill_value", None)
    return not is_gap(fill) and fill == 0 and _is_plain(dtype.subtype)


def unwrap(chunk: Any) -> Any:
    return unwrap_sparse(unmask(chunk))


def unmask(chunk: Any) -> Any:
    """A masked array with NaN for its gaps. Any other chunk as it is."""
    if not isinstance(chunk, np.ma.MaskedArray):
        return chunk
    if not np.ma.is_masked(chunk):
        return chunk.data
    dtype = np.result_type(chunk.dtype, np.float16) if _is_plain(chunk.dtype) else object
    return np.ma.filled(chunk.astype(dtype), np.nan)


def unwrap_sparse(chunk: Any) -> Any:
    """SciPy's form of a pydata/sparse array or a pandas sparse table. Any other chunk as it is."""
    if hasattr(chunk, "to_scipy_sparse"):
        return sp.csr_array(chunk.to_scipy_sparse())
    return _sparse_table(chunk) if is_frame(chunk) and _is_sparse_table(chunk) else chunk


def _is_sparse_table(table: Any) -> bool:
    """Whether at least half of the columns are sparse, and the rest plain numbers."""
    others = {dtype for dtype in set(table.dtypes) if not _is_plain(dtype)}
    if not others or not all(map(_omits_zeros, others)):
        return False
    return 2 * sum(map(_is_plain, table.dtypes)) <= table.shape[1]


def _sparse_table(table: Any) -> Matrix:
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


def numpy_type(dtype: Any) -> Any:
    """The NumPy type behind a nullable, Arrow or sparse one. Any other type as it is."""
    return dtype.subtype if hasattr(dtype, "fill_value") else getattr(dtype, "numpy_dtype", dtype)


def float_type(dtypes: Iterable[Any]) -> np.dtype[Any]:
    """float32 if that holds all these types exactly, and otherwise float64."""
    narrow = all(isinstance(d, np.dtype) and np.can_cast(d, np.float32) for d in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)


def to_matrix(chunk: Any, dtype: Any, categories: Mapping[int, Array]) -> Matrix:
    """Numbers of this type, with each category as its level's position, and gaps as NaN."""
    chunk = chunk if categories else unwrap(chunk)
    if not is_frame(chunk) and np.iscomplexobj(chunk):
        raise ValueError("Complex data not supported")
    if sp.issparse(chunk):
        return chunk.astype(dtype, copy=False)
    if not hasattr(chunk, "iloc"):
        if chunk.dtype.kind == "O":  # as `df.values` is for nullable columns
            chunk = np.where(np.frompyfunc(_is_na, 1, 1)(chunk).astype(bool), np.nan, chunk)
        return np.asarray(chunk, dtype)
    if not is_frame(chunk):
        return chunk.to_numpy(dtype, na_value=np.nan)
    if not categories and is_plain(chunk):
        return chunk.to_numpy(dtype)
    matrix = np.empty(chunk.shape, dtype, order="F")
    for index, (_, column) in enumerate(chunk.items()):
        if index in categories:
            matrix[:, index] = _encode(column, categories[index])
        else:
            matrix[:, index] = _numbers_in(column, dtype)
    return matrix


def _numbers_in(column: Any, dtype: Any) -> Array:
    from pandas.api.types import infer_dtype

    if column.dtype.kind in "OU" and infer_dtype(column) in ("string", "categorical"):
        codes, seen = column.factorize()
        return np.array([*(BOOLEANS.get(text, text) for text in seen), np.nan], dtype)[codes]
    if hasattr(column.dtype, "fill_value"):  # a sparse column of integers has no room for NaN
        column = column.sparse.to_dense()
    return column.to_numpy(dtype, na_value=np.nan)


def factorize(labels: Any) -> tuple[Array, Array]:
    """Each row's position among the distinct labels, and those. A gap's position is -1."""
    if hasattr(labels, "iloc") and labels.ndim == 1:
        codes, seen = labels.factorize()
        return codes, np.asarray(seen)
    labels = np.asarray(unmask(labels)).ravel()
    if labels.dtype.kind not in "OT":
        seen, codes = np.unique(labels, return_inverse=True)
        return np.where(np.isnat(labels), -1, codes) if labels.dtype.kind in "mM" else codes, seen
    # Hashing is far quicker than sorting Python objects, and takes mixed types.
    places: dict[Any, int] = {}
    codes = np.array([places.setdefault(label, len(places)) for label in labels], np.intp)
    seen = np.fromiter(places, object)
    gaps = np.array([is_gap(label) for label in seen], bool)
    return np.where(gaps[codes], -1, codes), seen


def _encode(column: Any, levels: Array) -> Array:
    codes, seen = column.factorize()  # a gap's code is -1, which picks the NaN appended below
    if column.dtype == np.float16:  # which pandas widens to hash it
        seen = np.asarray(seen, np.float16)
    found = positions(seen, levels)
    return np.append(np.where(found < 0, np.nan, found), np.nan)[codes]


def frozen(matrix: Matrix) -> Matrix:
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
    indices = (frozen(np.require(a, np.int32, ["C", "A"])) for a in (matrix.indices, matrix.indptr))
    result = type(matrix)(matrix.shape, dtype=matrix.dtype)
    result.data = frozen(np.require(matrix.data, None, ["C", "A"]))
    result.indices, result.indptr = indices
    result.has_canonical_format = True
    return result


def join(bands: Sequence[Sequence[Matrix]], sparse_format: str | None) -> Matrix:
    """One matrix from a grid of them, without a copy if there is one and it needs no repair."""
    single = bands[0][0] if len(bands) == len(bands[0]) == 1 else None
    if sparse_format is None:
        return np.block([list(band) for band in bands]) if single is None else single
    array = sp.csr_array if sparse_format == "csr" else sp.csc_array
    if single is None:
        # Bands are stacked in their own format first, which is a plain concatenation.
        rows = [sp.hstack(band) if len(band) > 1 else band[0] for band in _sparse(bands)]
        single = sp.vstack(rows) if len(rows) > 1 else rows[0]
    matrix = array(single)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _sparse(bands: Sequence[Sequence[Matrix]]) -> list[list[Matrix]]:
    return [[part if sp.issparse(part) else sp.csr_array(part) for part in band] for band in bands]


@dataclass(frozen=True)
class Layout:
    """How all the blocks of one dataset are stored."""

    dtype: np.dtype[Any]
    sparse: bool
    categories: Mapping[int, Array]
    classes: Array | None
    flat_target: bool
    missing: float | None = None

    def matrix(self, bands: list[list[Any]], sparse_format: str, first_column: int = 0) -> Matrix:
        width = sum(chunk.shape[1] for chunk in bands[0])
        categories = {
            column - first_column: levels
            for column, levels in self.categories.items()
            if 0 <= column - first_column < width
        }
        bands = [[self._convert(chunk, categories) for chunk in band] for band in bands]
        return join(bands, sparse_format if self.sparse else None)

    def _convert(self, chunk: Any, categories: Mapping[int, Array]) -> Matrix:
        matrix = to_matrix(chunk, self.dtype, categories)
        if sp.issparse(matrix):  # as some columns of a dense table may be
            return matrix if self.sparse else matrix.toarray()
        if self.missing is None:
            return matrix
        # float16 holds -999.9 as -1000, which once widened looks like any other number.
        dtypes = chunk.dtypes if is_frame(chunk) else [chunk.dtype]
        half = np.array([d.kind == "f" and d.itemsize == 2 for d in map(numpy_type, dtypes)])
        if not half.any():
            return matrix
        half[list(categories)] = False
        with np.errstate(over="ignore"):
            return np.where(half & (matrix == np.float16(self.missing)), np.nan, matrix)

    def target(self, bands: list[list[Any]]) -> Array | None:
        if not bands or self.classes is None:
            return numbers(bands, self.flat_target)
        factors = (factorize(chunk) for (chunk,) in bands)
        parts = [np.searchsorted(self.classes, seen)[codes] for codes, seen in factors]
        return frozen(np.concatenate(parts, dtype=np.int32))


def numbers(bands: list[list[Any]], flat: bool = True) -> Array | None:
    if not bands:
        return None
    parts = [[to_matrix(c, np.float64, {}).reshape(len(c), -1) for c in band] for band in bands]
    values = np.require(join(parts, None), None, ["C", "A"])
    return frozen(values[:, 0] if flat else values)


def _regroup(values: list[Any], shapes: Sequence[Sequence[int]]) -> list[list[list[Any]]]:
    """Undo the flattening of several grids, given the length of each band of each."""
    stream = iter(values)
    return [[list(islice(stream, length)) for length in grid] for grid in shapes]


def build_rows(
    layout: Layout, shapes: Sequence[Sequence[int]], start: int, values: list[Any]
) -> RowBlock:
    features, target, weight = _regroup(values, shapes)
    X = None
    if features:
        X = layout.matrix(features, "csr")
        X = frozen(X if layout.sparse else np.ascontiguousarray(X))
    return RowBlock(X, layout.target(target), numbers(weight), start)


def build_columns(
    layout: Layout, shapes: Sequence[Sequence[int]], start: int, values: list[Any]
) -> ColumnBlock:
    (features,) = _regroup(values, shapes)
    return ColumnBlock(frozen(layout.matrix(features, "csc", start)), start)
