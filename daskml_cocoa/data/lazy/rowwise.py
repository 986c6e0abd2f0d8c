"""Prediction: a function of rows, applied lazily to Dask input and at once to any other."""

import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from operator import call
from typing import Any, Protocol

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import List, Task, TaskRef

from daskml_cocoa._typing import Array, Data, Matrix
from daskml_cocoa.data import checks
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.blocks import BlockFormat
from daskml_cocoa.data.convert import float_type, is_frame
from daskml_cocoa.data.describe import describe_features
from daskml_cocoa.data.schema import Schema
from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.blocks import Cut

from .offsets import Offset, OffsetFormat, width_of
from .pairing import as_last_columns, chunked_like
from .predictions import Predictions, plain, predictions

_ROWS_PER_THREAD = 1 << 15


class BandFunction(Protocol):
    """A function of side-by-side chunks, with a row of its result for each of their rows."""

    def __call__(self, band: list[Any]) -> Matrix: ...

    def empty_result(self) -> Matrix:
        """No rows of the result, which shows its type and trailing shape."""


@dataclass(frozen=True)
class _RowFunction:
    function: Callable[..., Array]
    schema: Schema
    raw: bool

    def __call__(self, band: list[Any], *more: Array) -> Array:
        """Check and convert side-by-side chunks, as training did, and apply the function."""
        if not band[0].shape[0]:
            return self.empty_result()
        described = [describe_features(chunk) for chunk in band]
        offsets = np.cumsum([0] + [chunk.shape[1] for chunk in band]).tolist()
        checks.check_columns(band[0], offsets.pop(), self.schema)
        placed = list(zip(offsets, described, strict=True))
        checks.check_features(placed, self.schema, self.raw, learning=False)
        dtype = float_type(chunk.dtype for chunk in described)
        sparse = any(chunk.sparse for chunk in described)
        form = BlockFormat(dtype, sparse, self.schema.categories, self.schema.missing)
        with serial_blas():
            return self.function(form.rows([band]), *more)

    def empty_result(self, *more: Array) -> Array:
        row = np.zeros((1, self.schema.n_features))
        row.flags.writeable = False
        return self.function(row, *more)[:0]


@dataclass(frozen=True)
class _WithOffset:
    """The offset is a band's last chunk or, if `appended`, its one table's last columns."""

    on_rows: _RowFunction
    form: OffsetFormat
    appended: bool = False
    transform: Callable[[list[Any]], Matrix] | None = None  # of that table's other columns

    def __call__(self, band: list[Any]) -> Array:
        if not (n_rows := band[0].shape[0]):
            return self.empty_result()
        if self.appended:
            band = [band[0].iloc[:, : -self.form.width], band[0].iloc[:, -self.form.width :]]
            if self.transform:
                band[0] = self.transform(band[:1])
        return self.on_rows(band[:-1], self.form.read(band[-1], n_rows))

    def empty_result(self) -> Array:
        return self.on_rows.empty_result(np.zeros((1, self.form.width)))


def map_rows(
    function: Callable[..., Array],
    X: Data,
    schema: Schema,
    *,
    raw: bool = False,
    threads: int | None = None,
    offset: Offset | None = None,
) -> Any:
    """`function` of X's rows, which it gets as a `RowBlock` holds them, in the order given.

    With an `offset`, it also gets those rows' values, of shape (n_rows, offset.width).
    """
    on_rows, X = _RowFunction(function, schema, raw), checks.as_features(X)
    if offset is None:
        return map_bands(on_rows, X, schema, threads)
    checks.check_columns(X, width_of(X), schema)
    form = OffsetFormat(offset.name, offset.width)
    values, on_both = form.checked(offset.values), _WithOffset(on_rows, form)
    if not dask.is_dask_collection(X):
        return _at_once(on_both, [X, offset.in_memory(X.shape[0])], threads)
    if (both := as_last_columns(X, values)) is not None:
        return _lazily(replace(on_both, appended=True), both, prune=True)
    source = X.source if isinstance(X, Predictions) else None  # as behind a TableEncoder
    if source and (both := as_last_columns(source.frame, values)) is not None:
        return _lazily(replace(on_both, appended=True), both, True, transform=source.function())
    return _lazily(on_both, X, False, offset._replace(values=values))


def map_bands(
    on_rows: BandFunction, X: Data, schema: Schema, threads: int | None = None, prune: bool = True
) -> Any:
    """`on_rows` of each band of X's rows. Not to `prune` is for a result that may go into a fit."""
    checks.check_columns(X, width_of(X), schema)
    if dask.is_dask_collection(X):
        return _lazily(on_rows, X, prune)
    return _at_once(on_rows, [X], threads)


def _at_once(on_rows: BandFunction, band: list[Any], threads: int | None) -> Matrix:
    n_rows = band[0].shape[0]
    if n_rows <= _ROWS_PER_THREAD:
        return on_rows(band)
    band = [chunk.tocsr() if sp.issparse(chunk) else chunk for chunk in band]
    cuts = [Cut((start, start + _ROWS_PER_THREAD)) for start in range(0, n_rows, _ROWS_PER_THREAD)]
    with ThreadPoolExecutor(threads or CPU_COUNT) as pool:
        parts = list(pool.map(lambda cut: on_rows(list(map(cut, band))), cuts))
    return sp.vstack(parts) if sp.issparse(parts[0]) else np.concatenate(parts)


def bands_of(X: Data, prune: bool) -> list[list[Any]]:
    """The chunks of a lazy X as Delayed values, row by row.

    Unless pruned, the graph is as `fit` runs it, and shares its tasks with that of a lazy y.
    """
    if not isinstance(X, da.Array):
        return [[part] for part in shuffles.unoptimised(_pruned(X) if prune else X)]
    return plain(X).to_delayed(optimize_graph=prune).reshape(X.numblocks[0], -1).tolist()


def map_rows_later(function: Any, X: Data, schema: Schema, array: da.Array) -> Predictions:
    """Predictions from `array`, which holds what the Delayed `function` gives for X's rows."""
    model = dask.delayed(_RowFunction)(function, schema, False)
    return predictions(array, X, model, shuffles.pending(X))


def _lazily(
    on_rows: BandFunction, X: Data, prune: bool, offset: Offset | None = None, transform: Any = None
) -> Predictions:
    """`transform` is the Delayed value of the field of that name in a `_WithOffset`."""
    meta = on_rows.empty_result()
    token = uuid.uuid4().hex
    name = f"{'predict' if prune else 'transform'}-{token}"
    model = dask.delayed(on_rows, name=f"model-{token}", traverse=False)  # one copy for all chunks
    if transform is not None:
        model = dask.delayed(replace)(model, transform=transform)
    shuffled = shuffles.pending(X)
    # After a shuffle the graph stays as `fit` runs it, so that the rows come in the same order.
    bands = bands_of(X, prune and not shuffled)
    unknown = (np.nan,) * len(bands)  # a frame knows them only if it came from `indexable`
    heights = vars(X).get("partition_lengths", unknown) if is_frame(X) else X.chunks[0]
    if offset:
        chunks = chunked_like(bands, heights, X, offset)
        bands = [[*band, chunk] for band, chunk in zip(bands, chunks, strict=True)]
    tasks = {}
    for index, band in enumerate(bands):
        key = (name, index, *(0,) * (meta.ndim - 1))
        # Bare keys would not do: Dask takes those of persisted chunks for plain tuples.
        tasks[key] = Task(key, call, TaskRef(model.key), List(*(TaskRef(c.key) for c in band)))
    graph = HighLevelGraph.from_collections(name, tasks, [model, bands[0][0], bands[0][-1]])
    shape = (heights, *((size,) for size in meta.shape[1:]))
    array = da.Array(shuffles.repeatable(graph) if shuffled else graph, name, shape, meta=meta)
    # With chunks of an offset beside it, X alone does not determine the predictions.
    return predictions(array, None if offset else X, model, shuffled)


def _pruned(frame: Data) -> Data:
    """The frame, reading only what it needs. A full optimisation would also fuse partitions."""
    pruned = frame.simplify()
    return pruned if pruned.npartitions == frame.npartitions else frame
