"""Data in the few forms that kernels read, and how chunks are joined into them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix, Shaped
from daskml_cocoa.runtime.blocks import Block

from . import checks
from .columns.read import numpy_type
from .convert import factorize, float_type, is_frame, read_only, to_matrix
from .describe import FeatureSummary, describe_matrix, read_chunk
from .groups import group_hashes
from .schema import Schema

#: The further inputs that hold identifiers, which a float could not. Blocks hold groups as hashes.
QUERY_IDS, GROUPS = "qid", "groups"
#: What trees read in place of infinity. It is the same in both float types, and in XGBoost.
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class RowBlock(Block):
    """Some rows, with all their columns. Every array is read-only.

    `X` is C-ordered or canonical CSR with int32 indices, and is float32 or float64.
    """

    y: Array | None  # int32 positions in `Dataset.classes`, or float64 with one or two axes
    weight: Array | None  # float64
    start: int  # the first row's number
    extra: Mapping[str, Array] = field(default_factory=dict)  # as `Dataset` describes it


@dataclass(frozen=True)
class ColumnBlock(Block):
    """Some columns, with all their rows: dense in the layout they came in, or canonical CSC."""

    start: int  # the first column's number
    targets: tuple[Array, Array | None] | None = None  # all of y and the weights, in block 0
    extra: Mapping[str, Array] = field(default_factory=dict)  # of all the rows, in block 0


def _join(bands: Sequence[Sequence[Matrix]], sparse_format: str | None) -> Matrix:
    """One matrix from a grid of them, without a copy if there is one and it needs no repair."""
    single = bands[0][0] if len(bands) == len(bands[0]) == 1 else None
    if sparse_format is None:
        return np.block([list(band) for band in bands]) if single is None else single
    array = sp.csr_array if sparse_format == "csr" else sp.csc_array
    if single is None:
        # Bands are stacked in their own format first, which is a plain concatenation.
        bands = [[p if sp.issparse(p) else sp.csr_array(p) for p in band] for band in bands]
        rows = [sp.hstack(band) if len(band) > 1 else band[0] for band in bands]
        single = sp.vstack(rows) if len(rows) > 1 else rows[0]
    matrix = array(single)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


@dataclass(frozen=True)
class BlockFormat:
    """How all the blocks of one dataset are stored."""

    dtype: np.dtype[np.floating]
    sparse: bool
    schema: Schema
    infinite: bool  # whether X may hold infinity
    classes: Array | None = None
    flat_target: bool = True
    extra_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, chunks: Sequence[FeatureSummary], schema: Schema) -> "BlockFormat":
        """The format of X alone."""
        infinite = any(chunk.infinity_in is not None for chunk in chunks)
        dtype = float_type(chunk.dtype for chunk in chunks)
        return cls(dtype, any(chunk.sparse for chunk in chunks), schema, infinite)

    def rows(self, bands: list[list[Shaped]]) -> Matrix:
        X = self.matrix(bands, "csr")
        return read_only(X if self.sparse else np.ascontiguousarray(X))

    def matrix(
        self, bands: list[list[Shaped]], sparse_format: str, first_column: int = 0
    ) -> Matrix:
        bands = [[self._convert(chunk, first_column) for chunk in band] for band in bands]
        matrix = _join(bands, sparse_format if self.sparse else None)
        return _bounded(matrix, self.schema.missing) if self.infinite else matrix

    def _convert(self, chunk: Shaped, first_column: int) -> Matrix:
        matrix = to_matrix(chunk, self.dtype, self.schema, first_column)
        if sp.issparse(matrix):  # as some columns of a dense table may be
            return matrix if self.sparse else matrix.toarray()
        return _without_half_markers(matrix, chunk, self.schema, first_column)

    def target(self, bands: list[list[Shaped]]) -> Array | None:
        if not bands or self.classes is None:
            return _numbers(bands, self.flat_target)
        factors = (factorize(chunk) for (chunk,) in bands)
        parts = [np.searchsorted(self.classes, seen)[codes] for codes, seen in factors]
        return read_only(np.concatenate(parts, dtype=np.int32))

    def extra(self, grids: list[list[list[Shaped]]]) -> dict[str, Any]:
        readers = {QUERY_IDS: _identifiers, GROUPS: _hashes}
        return {
            name: readers[name](bands) if name in readers else _numbers(bands, not shape)
            for (name, shape), bands in zip(self.extra_shapes.items(), grids, strict=True)
            if bands
        }


def read_rows(band: list[Shaped], schema: Schema, raw: bool) -> Matrix:
    """Side-by-side chunks, checked and converted as the blocks of training were."""
    offsets = np.cumsum([0] + [chunk.shape[1] for chunk in band]).tolist()
    checks.check_columns(band[0], offsets.pop(), schema)
    if is_frame(table := band[0]):  # which is read only once, as parsing may be dear
        band = [_without_half_markers(read_chunk(table, schema), table, schema, 0)]
    described = [describe_matrix(read_chunk(chunk, schema)) for chunk in band]
    checks.check_features(list(zip(offsets, described, strict=True)), schema, raw)
    return BlockFormat.of(described, schema).rows([band])


def _without_half_markers(matrix: Matrix, chunk: Shaped, schema: Schema, first: int) -> Matrix:
    """float16 holds -999.9 as -1000, which once widened looks like any other number."""
    if schema.missing is None or sp.issparse(matrix):
        return matrix
    dtypes = chunk.dtypes if is_frame(chunk) else [chunk.dtype]
    half = [
        dtype == np.float16 and at not in schema.categories
        for at, dtype in enumerate(map(numpy_type, dtypes), first)
    ]
    if not any(half):
        return matrix
    with np.errstate(over="ignore"):
        return np.where(half & (matrix == np.float16(schema.missing)), np.nan, matrix)


def _bounded(matrix: Matrix, missing: float | None) -> Matrix:
    """With the largest numbers in place of infinities, unless those mean missing."""
    if sp.issparse(matrix):
        matrix = matrix.copy()
        matrix.data = _bounded(matrix.data, missing)
        return matrix
    above, below = (np.nan if missing == end * np.inf else end * _LARGEST for end in (1, -1))
    return np.nan_to_num(matrix, nan=np.nan, posinf=above, neginf=below)


def _identifiers(bands: list[list[Shaped]]) -> Array:
    factors = (factorize(chunk) for (chunk,) in bands)
    return read_only(np.concatenate([seen[codes] for codes, seen in factors]))


def _hashes(bands: list[list[Shaped]]) -> Array:
    return read_only(np.concatenate([group_hashes(chunk) for (chunk,) in bands]))


def _numbers(bands: list[list[Shaped]], flat: bool = True) -> Array | None:
    if not bands:
        return None
    parts = [[to_matrix(c, np.float64).reshape(len(c), -1) for c in band] for band in bands]
    values = np.require(_join(parts, None), None, ["C", "A"])
    return read_only(values[:, 0] if flat else values)


def _regroup(values: list[Shaped], shapes: Sequence[Sequence[int]]) -> list[list[list[Shaped]]]:
    """Undo the flattening of several grids, given the length of each band of each."""
    stream = iter(values)
    return [[list(islice(stream, length)) for length in grid] for grid in shapes]


def build_rows(
    form: BlockFormat, shapes: Sequence[Sequence[int]], start: int, values: list[Shaped]
) -> RowBlock:
    features, target, weight, *extra = _regroup(values, shapes)
    X = form.rows(features) if features else None
    weights = _numbers(weight)
    further = {
        name: values if name == QUERY_IDS else _finite_offsets(name, values, weights)
        for name, values in form.extra(extra).items()
    }
    return RowBlock(X, form.target(target), weights, start, further)


def _finite_offsets(name: str, offsets: Array, weights: Array | None) -> Array:
    """-inf is the logarithm of no exposure. Such a row must not count, so any number will do."""
    unexposed = np.isneginf(offsets)
    if not unexposed.any():
        return offsets
    if weights is None or weights[np.nonzero(unexposed)[0]].any():
        raise ValueError(
            f"Input {name} contains infinity in rows that count. -inf means no exposure at all: "
            "give those rows a sample_weight of 0, or drop them."
        )
    return read_only(np.where(unexposed, 0.0, offsets))


def build_columns(
    form: BlockFormat, shapes: Sequence[Sequence[int]], start: int, values: list[Shaped]
) -> ColumnBlock:
    (features,) = _regroup(values, shapes)
    return ColumnBlock(read_only(form.matrix(features, "csc", start)), start)


def build_with_targets(
    columns: Callable[..., ColumnBlock],
    rows: Callable[..., RowBlock],
    split: int,
    values: list[Shaped],
) -> ColumnBlock:
    targets = rows(values[split:])
    assert targets.y is not None
    return replace(
        columns(values[:split]), targets=(targets.y, targets.weight), extra=targets.extra
    )
