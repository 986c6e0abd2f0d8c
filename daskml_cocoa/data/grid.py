"""Any input as a grid of chunks, and how to cut that grid into blocks."""

import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.runtime.blocks import Cut, Piece
from daskml_cocoa.runtime.cluster.session import Session

from .convert import unmask
from .lazy import shuffles
from .lazy.predictions import plain

BLOCK_BYTES = 32 << 20
_MERGE_BELOW = 1 / 16  # of the largest block size


def evaluate(session: Session, inputs: Sequence[Data]) -> list[Array]:
    """Each input's chunks, as a 2-D object array of futures or values.

    All inputs are computed in one unoptimised graph. Optimising would fuse the tasks that they
    share into each of them, and so run those tasks once an input. It warns if shuffles may have
    left the inputs' rows in different orders.
    """
    grids, graphs, shuffled = [], [], []
    lazy: list[tuple[Any, Any]] = []
    for data in map(plain, inputs):
        if dask.is_dask_collection(data):
            delayed = shuffles.unoptimised(data)  # a list, or an array of them
            grid = np.fromiter(getattr(delayed, "flat", delayed), object).reshape(len(delayed), -1)
            graphs.append(grid[0, 0].dask)
            shuffled.append(shuffles.outputs(graphs[-1]))
            lazy += [(grid, index) for index in np.ndindex(grid.shape)]
        else:
            grid = np.empty((1, 1), object)
            grid[0, 0] = data
            shuffled.append({})
        grids.append(grid)
    if lazy:
        keys = [grid[index].key for grid, index in lazy]
        chunks = _evaluate_in_step(session, HighLevelGraph.merge(*graphs), keys, shuffled)
        for (grid, index), chunk in zip(lazy, chunks, strict=True):
            grid[index] = chunk
    return grids


def collect(*inputs: Data) -> list[Data]:
    """The inputs in this process, with their rows paired as by `evaluate`. None stays None."""
    if not any(dask.is_dask_collection(data) for data in inputs):
        return list(inputs)
    with Session(limit_blas=False) as session:
        grids = iter(evaluate(session, [data for data in inputs if data is not None]))
        values = []
        for data in inputs:
            if data is None or not dask.is_dask_collection(data):
                values.append(None if data is None else next(grids)[0, 0])
                continue
            bands = [
                [np.asarray(unmask(chunk)) for chunk in session.fetch(list(band))]
                for band in next(grids)
            ]
            filled = [band for band in bands if len(band[0])] or bands  # empty ones guess a type
            values.append(np.concatenate([np.hstack(band) for band in filled]))
        return values


def _evaluate_in_step(
    session: Session, graph: HighLevelGraph, keys: list[Any], shuffled: list[dict[str, list[Any]]]
) -> list[Any]:
    """Compute `keys`, and warn unless the shuffles of each input put its rows in one order.

    Arrays made from one frame each have a copy of its shuffles. The copies keep the order in which
    rows arrive, so they agree if they cut the rows into the same partitions. Sizes show that.
    """
    if not any(shuffled):
        return session.evaluate(graph, keys)
    graph = shuffles.repeatable(graph)
    if all(each.keys() == shuffled[0].keys() for each in shuffled):
        return session.evaluate(graph, keys)
    name = f"count-rows-{uuid.uuid4().hex}"
    parts = list({key for each in shuffled for keys in each.values() for key in keys})
    counts = {(name, i): Task((name, i), _height, TaskRef(key)) for i, key in enumerate(parts)}
    layers, needs = {**graph.layers, name: counts}, {**graph.dependencies, name: set(graph.layers)}
    results = session.evaluate(HighLevelGraph(layers, needs), [*keys, *counts])
    size = dict(zip(parts, session.fetch(results[len(keys) :]), strict=True))
    cuts = [{tuple(size[key] for key in keys) for keys in each.values()} for each in shuffled]
    if any(cut != cuts[0] for cut in cuts):
        warnings.warn(
            "The rows of X may be paired with the wrong rows of y or of the weights, because they "
            f"do not come from the same shuffle. {shuffles.REMEDY}, or give them all as lazy "
            "columns of df, and not as arrays.",
            stacklevel=2,
        )
    return results[: len(keys)]


def _height(chunk: Any) -> tuple[int, ...]:
    return tuple(getattr(chunk, "shape", ())[:1])


@dataclass(frozen=True)
class Grid:
    """Chunks whose sizes are known."""

    chunks: Array
    heights: list[int]
    widths: list[int]
    nbytes: Array  # of each chunk, once converted

    @classmethod
    def measure(cls, chunks: Array, described: Sequence[Any]) -> "Grid":
        """From a description of each chunk, row by row."""
        shapes = np.reshape([(*chunk.shape, 1)[:2] for chunk in described], (*chunks.shape, 2))
        heights, widths = shapes[:, 0, 0], shapes[shapes[:, 0, 0].argmax(), :, 1]
        filled = shapes[heights > 0]
        if (shapes[..., 0] != heights[:, None]).any() or (filled[..., 1] != widths).any():
            raise ValueError("The input's chunks differ in width or height, and form no matrix.")
        nbytes = np.reshape([chunk.nbytes for chunk in described], chunks.shape)
        return cls(chunks, heights.tolist(), widths.tolist(), nbytes)

    def pieces(self, rows: range | None = None, columns: range | None = None) -> list[list[Piece]]:
        """What covers these rows and columns, as bands from top to bottom."""
        return [
            [
                Piece(self.chunks[i, j], Cut(rows_of, columns_of), int(self.nbytes[i, j] * a * b))
                for j, columns_of, b in _overlaps(self.widths, columns)
            ]
            for i, rows_of, a in _overlaps(self.heights, rows)
        ]

    def spans(self, axis: int, n_blocks: int | None, block_bytes: int) -> list[range]:
        """Where blocks begin and end. This depends on sizes alone, never on the workers."""
        lengths = self.widths if axis else self.heights
        sizes = self.nbytes.sum(axis=1 - axis)
        bands = [(n, int(size)) for n, size in zip(lengths, sizes, strict=True) if n]
        if n_blocks is None:
            lengths = _resize(bands, block_bytes)
        elif n_blocks == len(bands):
            lengths = [length for length, _ in bands]  # the chunks as they are: nothing is copied
        elif n_blocks <= sum(lengths):
            lengths = _divide(sum(lengths), n_blocks)
        else:
            raise ValueError(
                f"n_blocks={n_blocks} is more than the {sum(lengths)} "
                f"{'features' if axis else 'rows'} there are to divide. Use fewer blocks."
            )
        return [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def _overlaps(
    lengths: list[int], wanted: range | None
) -> list[tuple[int, tuple[int, int] | None, float]]:
    """For each chunk that `wanted` meets: its index, the part (None for all), and that share."""
    found = []
    for index, (first, end) in enumerate(pairwise(accumulate(lengths, initial=0))):
        start = first if wanted is None else max(first, wanted.start)
        stop = end if wanted is None else min(end, wanted.stop)
        if start < stop:
            part = None if (start, stop) == (first, end) else (start - first, stop - first)
            found.append((index, part, (stop - start) / (end - first)))
    return found


def _resize(bands: list[tuple[int, int]], block_bytes: int) -> list[int]:
    """Merge tiny bands, and halve huge ones, so that they divide evenly among workers."""
    merged: list[tuple[int, int]] = []
    for length, size in bands:
        if merged and max(merged[-1][1], size) < block_bytes * _MERGE_BELOW:
            merged[-1] = (merged[-1][0] + length, merged[-1][1] + size)
        else:
            merged.append((length, size))
    lengths = []
    for length, size in merged:
        parts = 1
        while size > parts * block_bytes and 2 * parts <= length:
            parts *= 2
        lengths += _divide(length, parts)
    return lengths


def _divide(length: int, parts: int) -> list[int]:
    return [length * (part + 1) // parts - length * part // parts for part in range(parts)]
