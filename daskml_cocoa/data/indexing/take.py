"""The tasks that pick rows out of chunks of known lengths, in the order asked for."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import numpy as np
import scipy.sparse as sp
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskml_cocoa._typing import Array, Shaped

_DIRECT = 16  # the most chunks to which one sends rows; fewer would move each row more often


class Chunks(NamedTuple):
    """A collection as a graph, its chunks' keys row by row, and the length of each such band."""

    graph: dict[Key, object]
    bands: list[list[Key]]
    lengths: tuple[int, ...]


def positions(key: object, n_rows: int) -> Array:
    """The rows that a slice, a mask or some integers pick."""
    if isinstance(key, slice):
        return np.arange(*key.indices(n_rows))
    rows = np.asarray(key)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
        raise IndexError(
            f"Pick rows by a slice, a list of integers, or a mask of {n_rows} booleans."
        )
    if len(outside := rows[(rows < -n_rows) | (rows >= n_rows)]):
        raise IndexError(f"Row {outside[0]} is out of bounds for {n_rows} rows.")
    rows = rows.astype(np.int64, copy=False)
    return np.where(rows < 0, rows + n_rows, rows)


def in_order(rows: Array) -> bool:
    return bool((rows[1:] >= rows[:-1]).all())


def take(chunks: Chunks, rows: Array) -> Chunks:
    """Rows in rising order stay in their chunks. Any others are dealt into as many new chunks."""
    if not len(rows):
        return _move(chunks, [rows])
    ends, n_chunks = np.cumsum(chunks.lengths), len(chunks.lengths)
    if in_order(rows):
        return _move(
            chunks, [part for part in np.split(rows, rows.searchsorted(ends)) if len(part)]
        )
    bounds = np.cumsum([len(part) for part in np.array_split(rows, min(n_chunks, len(rows)))])
    # All to all would take n² tasks, and a butterfly takes n log n: each stage sets one more digit
    # of a row's chunk number to that of its destination.
    n_stages = max(1, math.ceil(math.log(n_chunks, _DIRECT)))
    base = math.ceil(n_chunks ** (1 / n_stages))
    source = ends.searchsorted(rows, "right")
    target = np.repeat(np.arange(len(bounds)), np.diff(bounds, prepend=0))
    for unit in (base**digits for digits in range(n_stages - 1, 0, -1)):
        halt = target - target % unit + source % unit
        order = np.lexsort((rows, halt))
        chunks = _move(chunks, np.split(rows[order], np.flatnonzero(np.diff(halt[order])) + 1))
        rows = np.empty_like(rows)
        rows[order] = np.arange(len(rows))
    return _move(chunks, np.split(rows, bounds[:-1]))


def _move(chunks: Chunks, wanted: Sequence[Array]) -> Chunks:
    """A band for each array of rows."""
    name, graph = f"take-rows-{uuid.uuid4().hex}", dict(chunks.graph)
    starts = np.cumsum([0, *chunks.lengths])

    def add(function: Callable[..., Shaped], rows: Array, keys: list[Key]) -> Key:
        key = (name, len(graph))
        graph[key] = Task(key, function, DataNode(None, _compact(rows)), *map(TaskRef, keys))
        return key

    bands = []
    for rows in wanted:
        rank = np.argsort(rows, kind="stable")
        rising = rows[rank]
        owners = starts[1:-1].searchsorted(rising, "right")
        firsts = np.flatnonzero(np.diff(owners)) + 1
        parts = np.split(rising - starts[owners], firsts)
        used = [chunks.bands[i] for i in (owners[[0, *firsts]] if len(rows) else [0])]
        band = []
        for column in zip(*used, strict=True):
            pieces = [add(_pick, part, [key]) for part, key in zip(parts, column, strict=True)]
            whole = len(pieces) == 1 and in_order(rows)
            band.append(pieces[0] if whole else add(_join, np.argsort(rank), pieces))
        bands.append(band)
    return Chunks(graph, bands, tuple(map(len, wanted)))


@dataclass(frozen=True)
class _Mask:
    bits: Array


def _compact(rows: Array) -> slice | _Mask | Array:
    """The rows in few bytes, because they travel in the graph."""
    if not len(rows):
        return slice(0)
    if (rows[1:] > rows[:-1]).all():
        if rows[-1] - rows[0] < len(rows):
            return slice(int(rows[0]), int(rows[-1]) + 1)
        if rows[-1] < 16 * len(rows):
            return _Mask(np.packbits(np.bincount(rows)))
    return rows.astype(np.min_scalar_type(rows.max()))


def _pick(rows: slice | _Mask | Array, chunk: Shaped) -> Shaped:
    if isinstance(rows, _Mask):
        rows = np.flatnonzero(np.unpackbits(rows.bits))
    elif not isinstance(rows, slice):
        rows = rows.astype(np.intp)
    if sp.issparse(chunk):
        chunk = chunk.tocsr()
    return chunk.iloc[rows] if hasattr(chunk, "iloc") else chunk[rows]


def _join(rows: slice | _Mask | Array, *pieces: Shaped) -> Shaped:
    if hasattr(pieces[0], "iloc"):
        from dask.dataframe.dispatch import concat  # which joins categories that differ

        return _pick(rows, concat(list(pieces)))
    if any(map(sp.issparse, pieces)):
        return _pick(rows, sp.vstack([sp.csr_array(piece) for piece in pieces]))
    masked = any(map(np.ma.isMaskedArray, pieces))
    return _pick(rows, (np.ma if masked else np).concatenate(pieces))
