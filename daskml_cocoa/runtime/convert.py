"""From chunks as users keep them to the few layouts that kernels read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Matrix
from .blocks import ColumnBlock, RowBlock

# pandas.NA, known by name because pandas is optional.
_is_na = np.frompyfunc(lambda value: type(value).__name__ == "NAType", 1, 1)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def is_plain(table: Any) -> bool:
    """Whether all of a table's columns are NumPy numbers."""
    return all(isinstance(d, np.dtype) and d.kind in "biuf" for d in set(table.dtypes))


def unwrap_sparse(chunk: Any) -> Any:
    """SciPy's form of a pydata/sparse array or a pandas sparse table. Any other chunk as it is."""
    if hasattr(chunk, "to_scipy_sparse"):
        return sp.csr_array(chunk.to_scipy_sparse())
    kinds = set(chunk.dtypes) if is_frame(chunk) else set()
    if kinds and all(getattr(kind, "fill_value", None) == 0 for kind in kinds):
        return sp.csr_array(chunk.sparse.to_coo())
    return chunk


def float_type(dtypes: Iterable[Any]) -> np.dtype[Any]:
    """float32 if that holds all these types exactly, and otherwise float64."""
    narrow = all(isinstance(d, np.dtype) and np.can_cast(d, np.float32) for d in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)


def to_matrix(chunk: Any, dtype: Any, categories: Mapping[int, Array]) -> Matrix:
    """Numbers of this type, with each category as its level's position, and gaps as NaN."""
    chunk = unwrap_sparse(chunk)
    if not is_frame(chunk) and np.iscomplexobj(chunk):
        raise ValueError("Complex data not supported")
    if sp.issparse(chunk):
        return chunk.astype(dtype, copy=False)
    if not hasattr(chunk, "iloc"):
        if chunk.dtype.kind == "O":  # as `df.values` is for nullable columns
            chunk = np.where(_is_na(chunk).astype(bool), np.nan, chunk)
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
            matrix[:, index] = column.to_numpy(dtype, na_value=np.nan)
    return matrix


def as_levels(values: list[Any]) -> Array:
    """Categories as numbers if all are, and otherwise as text, which sorts and saves."""
    numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in values)
    return np.array(values) if numeric else np.array([str(value) for value in values], object)


def factorize(labels: Any) -> tuple[Array, Array]:
    """Each row's position among the distinct labels, and those. A gap's position is -1."""
    if hasattr(labels, "iloc") and labels.ndim == 1:
        codes, seen = labels.factorize()
        return codes, np.asarray(seen)
    labels = np.asarray(labels).ravel()
    if labels.dtype.kind != "O":
        seen, codes = np.unique(labels, return_inverse=True)
        return codes, seen
    # Hashing is far quicker than sorting Python objects, and takes mixed types.
    positions: dict[Any, int] = {}
    codes = np.array([positions.setdefault(label, len(positions)) for label in labels], np.intp)
    seen = np.fromiter(positions, object)
    gaps = np.array([s is None or _is_na(s) or s != s for s in seen], bool)
    return np.where(gaps[codes], -1, codes), seen


def _encode(column: Any, levels: Array) -> Array:
    import pandas as pd

    codes, seen = column.factorize()  # a gap's code is -1, which picks the NaN appended below
    keys = [str(level) for level in seen] if levels.dtype.kind in "OU" else seen.tolist()
    positions = pd.Index(levels).get_indexer(pd.Index(keys))
    return np.append(np.where(positions < 0, np.nan, positions), np.nan)[codes]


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

    def matrix(self, bands: list[list[Any]], sparse_format: str, first_column: int = 0) -> Matrix:
        width = sum(chunk.shape[1] for chunk in bands[0])
        categories = {
            column - first_column: levels
            for column, levels in self.categories.items()
            if 0 <= column - first_column < width
        }
        bands = [[to_matrix(chunk, self.dtype, categories) for chunk in band] for band in bands]
        return join(bands, sparse_format if self.sparse else None)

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
