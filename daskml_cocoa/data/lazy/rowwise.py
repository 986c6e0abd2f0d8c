"""Prediction: a function of rows, applied lazily to Dask input and at once to any other."""

import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import List, Task, TaskRef

from daskml_cocoa._typing import Array, Data, Frame, Lazy, Matrix, Predicted, Shaped
from daskml_cocoa.data import checks
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data._dask.persisted import holds_futures
from daskml_cocoa.data.blocks import read_rows
from daskml_cocoa.data.grid import BLOCK_BYTES
from daskml_cocoa.data.schema import Schema
from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.blocks import WHOLE, Cut

from .column import SHUFFLED, check_array_backend, plain, shared_sources, source_of
from .offsets import Offset, OffsetFormat, width_of
from .predictions import Predictions
from .source import Source

_ROWS_PER_THREAD = 1 << 15
# A lazy result has the chunks of X, unless it has several columns and would pass this in one.
_LARGEST_CHUNK = 2 * BLOCK_BYTES


class BandFunction(Protocol):
    """A function of side-by-side chunks, with a row of its result for each of their rows."""

    def __call__(self, band: list[Shaped]) -> Matrix: ...

    def empty_result(self) -> Matrix:
        """No rows of the result, which shows its type and trailing shape."""


@dataclass(frozen=True)
class _RowFunction:
    function: Callable[..., Array]
    schema: Schema
    raw: bool

    def __call__(self, band: list[Shaped], *more: Array) -> Array:
        """Check and convert side-by-side chunks, as training did, and apply the function."""
        if not band[0].shape[0]:
            return self.empty_result()
        rows = read_rows(band, self.schema, self.raw)
        with serial_blas():
            return self.function(rows, *more)

    def example(self, *more: Array) -> Array:
        row = np.zeros((1, self.schema.n_features))
        row.flags.writeable = False
        return self.function(row, *more)

    def empty_result(self) -> Array:
        return self.example()[:0]


@dataclass(frozen=True)
class _WithOffset:
    """The offset is a band's last chunk."""

    on_rows: _RowFunction
    form: OffsetFormat

    def __call__(self, band: list[Shaped]) -> Array:
        if not (n_rows := band[0].shape[0]):
            return self.empty_result()
        return self.on_rows(band[:-1], self.form.read(band[-1], n_rows))

    def example(self) -> Array:
        return self.on_rows.example(np.zeros((1, self.form.width)))

    def empty_result(self) -> Array:
        return self.example()[:0]


@dataclass(frozen=True)
class _Sized:
    """A lazy prediction's statement: each row of its result takes so many bytes."""

    on_rows: BandFunction
    row_bytes: int

    def __call__(self, band: list[Shaped]) -> Matrix:
        if (nbytes := self.row_bytes * band[0].shape[0]) > _LARGEST_CHUNK:
            from daskml_cocoa.runtime.cluster.account import check_result  # imports distributed

            check_result(nbytes, band[0].shape[0])
        return self.on_rows(band)

    def cuts(self, height: int) -> list[range]:
        """Of a chunk of X, into the rows of each of the result's chunks."""
        nbytes = self.row_bytes * height
        wide = self.row_bytes > 8 and nbytes > _LARGEST_CHUNK
        parts = min(-(-nbytes // BLOCK_BYTES), height) if wide else 1
        return [range(*ends) for ends in pairwise(height * k // parts for k in range(parts + 1))]


def _on_some_rows(on_rows: BandFunction, cut: Cut, band: list[Shaped]) -> Matrix:
    return on_rows(list(map(cut, band)))


def map_rows(
    function: Callable[..., Array],
    X: Data,
    schema: Schema,
    *,
    raw: bool = False,
    threads: int | None = None,
    offset: Offset | None = None,
) -> Predicted:
    """`function` of X's rows, which it gets as a `RowBlock` holds them, in the order given.

    With an `offset`, it also gets those rows' values, of shape (n_rows, offset.width).
    """
    on_rows, X = _RowFunction(function, schema, raw), checks.as_features(X)
    if offset is None:
        return map_bands(on_rows, X, schema, threads)
    checks.check_columns(X, width_of(X), schema)
    form = OffsetFormat(offset.name, offset.width)
    values, on_both = form.checked(offset.values), _WithOffset(on_rows, form)
    if dask.is_dask_collection(X):
        if not dask.is_dask_collection(values):
            form.read(values, len(values))
        return lazily(on_both, {"X": X, offset.name: values}, prune=True)
    if dask.is_dask_collection(values):
        from .evaluation import collect  # imports distributed

        _, values = collect(X, values, names=["X", offset.name])
    return _at_once(on_both, [X, form.read(values, X.shape[0])], threads)


def map_bands(
    on_rows: BandFunction, X: Shaped, schema: Schema, threads: int | None = None, prune: bool = True
) -> Predicted:
    """`on_rows` of each band of X's rows. Not to `prune` is for a result that may go into a fit."""
    checks.check_columns(X, width_of(X), schema)
    if dask.is_dask_collection(X):
        return lazily(on_rows, {"X": X}, prune)
    return _at_once(on_rows, [X], threads)


def _at_once(on_rows: BandFunction, band: list[Shaped], threads: int | None) -> Matrix:
    n_rows = band[0].shape[0]
    if n_rows <= _ROWS_PER_THREAD:
        return on_rows(band)
    band = [chunk.tocsr() if sp.issparse(chunk) else chunk for chunk in band]
    threads = threads or CPU_COUNT
    step = max(_ROWS_PER_THREAD, min(getattr(on_rows, "best_rows", 0), -(-n_rows // threads)))
    cuts = [Cut((start, start + step)) for start in range(0, n_rows, step)]
    with ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(lambda cut: on_rows(list(map(cut, band))), cuts))
    return sp.vstack(parts) if sp.issparse(parts[0]) else np.concatenate(parts)


def bands_of(X: Lazy, prune: bool) -> list[list[Delayed]]:
    """The chunks of a lazy X as Delayed values, row by row.

    Unless pruned, the graph is as `fit` runs it, and shares its tasks with that of a lazy y.
    """
    if not isinstance(X, da.Array):
        return [[part] for part in shuffles.unoptimised(_pruned([X])[0] if prune else X)]
    # Dask's optimiser leaves out a persisted array's futures, and they would then be released.
    prune = prune and not holds_futures(X.dask)
    return plain(X).to_delayed(optimize_graph=prune).reshape(X.numblocks[0], -1).tolist()


def map_rows_later(
    function: Delayed, X: Data, schema: Schema, array: da.Array, strings: bool
) -> Predictions:
    """Predictions from `array`, which holds what the Delayed `function` gives for X's rows."""
    model, rows = dask.delayed(_RowFunction)(function, schema, False), source_of(X)
    source = Source.predicted(model, rows) if rows else None
    return Predictions.of(array, source, _is_shuffled(X), strings)


def lazily(on_rows: BandFunction, inputs: dict[str, Data], prune: bool) -> Predictions:
    """The inputs are X, and any offset under its argument's name."""
    check_array_backend()
    example = getattr(on_rows, "example", on_rows.empty_result)()
    meta, token, X = example[:0], uuid.uuid4().hex, inputs["X"]
    strings = example.dtype == object and any(isinstance(each, str) for each in example.flat)
    if "distributed" in sys.modules:  # or else there is no client
        from daskml_cocoa.runtime.cluster.dispatcher import check_releases

        check_releases()
    sized = _Sized(on_rows, getattr(example, "nbytes", 0))
    # A frame knows its heights only if it came from `indexable`.
    known = X.chunks[0] if isinstance(X, da.Array) else vars(X).get("partition_lengths", ())
    model = dask.delayed(sized, name=f"model-{token}", traverse=False)  # one copy for all chunks
    shuffled, source = _is_shuffled(X), None
    name = f"{SHUFFLED if shuffled else 'predict' if prune else 'transform'}-{token}"
    # After a shuffle the graph stays as it is, so that all predictions share that one shuffle.
    prune &= not shuffled
    if rows := shared_sources(list(inputs.values())):
        source = Source.predicted(model, *rows)
    if source and (len(inputs) > 1 or not isinstance(X, da.Array)):
        frames = _pruned(list(source.frames.values())) if prune else source.frames.values()
        planned = source.with_frames(dict(zip(source.frames, frames, strict=True)))
        graph, keys, _ = planned.graph(name, meta.ndim)
    else:
        bands = bands_of(X, prune) if len(inputs) == 1 else _with_offset(inputs)
        cuts = [WHOLE] * len(bands)
        # Predictions that keep a link to a frame must keep its partitions too.
        if not source and len(known) == len(bands) and not np.isnan(known).any():
            bands, cuts, known = _cut_for(sized, bands, known)
        keys = [(name, index, *(0,) * (meta.ndim - 1)) for index in range(len(bands))]
        # Bare keys would not do: Dask takes those of persisted chunks for plain tuples.
        chunks = (List(*(TaskRef(chunk.key) for chunk in band)) for band in bands)
        tasks = {
            key: Task(key, _on_some_rows, TaskRef(model.key), cut, band)
            for key, cut, band in zip(keys, cuts, chunks, strict=True)
        }
        graph = HighLevelGraph.from_collections(name, tasks, [model, bands[0][0], bands[0][-1]])
    heights = known if len(known) == len(keys) else (np.nan,) * len(keys)
    shape = (heights, *((size,) for size in meta.shape[1:]))
    array = da.Array(shuffles.repeatable(graph) if shuffled else graph, name, shape, meta=meta)
    return Predictions.of(array, source, shuffled, strings)


def _cut_for(
    sized: _Sized, bands: list[list[Delayed]], heights: tuple[int, ...]
) -> tuple[list[list[Delayed]], list[Cut], tuple[int, ...]]:
    """For each of the result's chunks: its band, its rows in that, and how many they are."""
    found = [
        (band, WHOLE if len(rows) == height else Cut((rows.start, rows.stop)), len(rows))
        for band, height in zip(bands, heights, strict=True)
        for rows in sized.cuts(height)
    ]
    cut_bands, cuts, lengths = zip(*found, strict=True)
    return list(cut_bands), list(cuts), lengths


def _with_offset(inputs: dict[str, Data]) -> list[list[Delayed]]:
    from .pairing import side_by_side  # imports distributed

    _, name = inputs
    return side_by_side(
        list(inputs), list(inputs.values()), lambda n: checks.check_values([], name, *n)
    )


def _is_shuffled(X: Shaped) -> bool:
    return X.shuffled if isinstance(X, Predictions) else shuffles.pending(X)


def _pruned(frames: list[Frame]) -> list[Frame]:
    """The frames, reading only what they need, if that leaves their partitions as they are."""
    from daskml_cocoa.data._dask import lineage

    pruned = lineage.pruned(frames)
    return pruned if pruned[0].npartitions == frames[0].npartitions else frames
