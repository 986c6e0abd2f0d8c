"""Building an adjacency matrix from a list of edges."""

import numbers
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from daskml_cocoa._typing import Array, Data, Matrix, Shaped
from daskml_cocoa.data.lazy.column import check_array_backend
from daskml_cocoa.data.lazy.pairing import side_by_side

from .adjacency import MAX_VERTICES
from .repeats import SummedRepeats

_MAX_ROW_BLOCKS = 64  # splitting the edges takes one task for each partition and row block

_NAMES = ("source", "target", "weight")

EdgeList = tuple[Array, Array, Array]


def from_edges(
    source: Data,
    target: Data,
    weight: Data | None = None,
    n_vertices: int | None = None,
    duplicates: Literal["sum", "min"] | None = None,
) -> Data:
    """Build the adjacency matrix of a directed graph, with `A[source, target] = weight`.

    Parameters
    ----------
    source, target : array-like, dask array or dask Series of int
        The two ends of each edge. Vertices are numbered from 0.
    weight : array-like, dask array or dask Series, optional
        One for every edge by default. An edge of weight 0 is still an edge.
    n_vertices : int, optional
        By default, one more than the highest vertex named.
    duplicates : {"sum", "min"}, optional
        What repeated edges weigh together: "sum" suits `pagerank`, and "min" `shortest_paths`.
        By default they are summed, and `shortest_paths` then refuses the matrix if there were any.

    Returns
    -------
    scipy.sparse.csr_array or dask array
        For Dask input, a lazy array of CSR row blocks, one for each partition of the edges up
        to 64. The edges are read once here to check them, and never come to the client.

    Examples
    --------
    >>> from daskml_cocoa import graph
    >>> graph.from_edges([0, 0, 1], [1, 1, 2], [2.0, 3.0, 1.0], duplicates="min").toarray()
    array([[0., 2., 0.],
           [0., 0., 1.],
           [0., 0., 0.]])
    """
    if duplicates not in ("sum", "min", None):
        raise ValueError(f'duplicates must be "sum" or "min", not {duplicates!r}.')
    columns = [source, target] if weight is None else [source, target, weight]
    if not any(map(dask.is_dask_collection, columns)):
        n = _count_vertices([_highest_vertex(columns)], n_vertices)
        return _assemble([_as_edges(columns)], 0, n, n, duplicates)

    check_array_backend()
    parts = _aligned(columns)
    findings = dask.compute(*map(dask.delayed(_highest_vertex), parts))
    n = _count_vertices(findings, n_vertices)
    n_blocks = min(len(parts), n, _MAX_ROW_BLOCKS)
    bounds = [n * block // n_blocks for block in range(n_blocks + 1)]
    split = [dask.delayed(_split_by_source, nout=n_blocks)(part, bounds) for part in parts]
    meta = sp.csr_array((0, 0))
    blocks = [
        dask.delayed(_assemble)(list(pieces), first, last, n, duplicates)
        for (first, last), *pieces in zip(pairwise(bounds), *split, strict=True)
    ]
    heights = np.diff(bounds).tolist()
    return da.concatenate(
        [da.from_delayed(b, (h, n), meta=meta) for b, h in zip(blocks, heights, strict=True)]
    )


def _aligned(columns: list[Shaped]) -> list[list[Delayed]]:
    """Cut the columns at the same places, into parts of one delayed value per column."""
    if any(dask.is_dask_collection(column) and column.ndim != 1 for column in columns):
        raise ValueError("source, target and weight must each have one dimension.")
    columns = [each if hasattr(each, "ndim") else np.asarray(each) for each in columns]
    return side_by_side(_NAMES[: len(columns)], columns, _check_lengths)


def _check_lengths(lengths: Sequence[int]) -> None:
    if len(set(lengths)) > 1:
        raise ValueError(
            f"source, target and weight must be equally long, but have {list(lengths)} entries. "
            "Give one of each per edge, and take dask Series from the same DataFrame."
        )


def _as_edges(columns: Sequence[Data]) -> EdgeList:
    source, target, *weight = (np.asarray(column) for column in columns)
    weights = weight[0].astype(np.float64, copy=False) if weight else np.ones(len(source))
    return source.astype(np.int32, copy=False), target.astype(np.int32, copy=False), weights


def _highest_vertex(columns: Sequence[Data]) -> int | ValueError:
    """Return the highest vertex in some edges, or their fault, for the client to raise."""
    try:
        arrays = [np.asarray(column) for column in columns]
        if any(array.ndim != 1 for array in arrays):
            raise ValueError("source, target and weight must each have one dimension.")
        _check_lengths([len(array) for array in arrays])
        if len(arrays[0]) == 0:
            return -1
        for name, values in zip(_NAMES, arrays, strict=False):
            _check_column(name, values)
    except ValueError as fault:
        return fault
    return int(max(arrays[0].max(), arrays[1].max()))


def _check_column(name: str, values: Array) -> None:
    advice = "" if name == "weight" else " Number the vertices from 0, as pandas.factorize does."
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers and no gaps, but is {values.dtype}.{advice}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity. Fix or drop those edges.")
    if name != "weight" and (values.min() < 0 or (values.dtype.kind == "f" and (values % 1).any())):
        raise ValueError(f"{name} holds a negative or fractional vertex.{advice}")


def _count_vertices(findings: Sequence[int | ValueError], given: int | None) -> int:
    highest = -1
    for finding in findings:
        if isinstance(finding, ValueError):
            raise finding
        highest = max(highest, finding)
    if given is not None and not (isinstance(given, numbers.Integral) and given > highest):
        raise ValueError(
            f"n_vertices must be an integer above the highest vertex, {highest}, not {given!r}."
        )
    n = highest + 1 if given is None else int(given)
    if n == 0:
        raise ValueError("There are no edges and no vertices. Give n_vertices for an empty graph.")
    if n > MAX_VERTICES:
        raise ValueError(
            f"A graph may have {MAX_VERTICES:,} vertices at most, not {n:,}. Number the vertices "
            "from 0 without gaps, as pandas.factorize does."
        )
    return n


def _split_by_source(columns: Sequence[Data], bounds: Sequence[int]) -> list[EdgeList]:
    """Split edges by the row block of their source."""
    source, target, weight = _as_edges(columns)
    block = np.searchsorted(bounds[1:], source, side="right").astype(np.uint8)
    ends = np.cumsum(np.bincount(block, minlength=len(bounds) - 1))
    picks = np.split(np.argsort(block, kind="stable"), ends[:-1])
    return [(source[pick], target[pick], weight[pick]) for pick in picks]


def _assemble(
    pieces: Sequence[EdgeList], first: int, last: int, n: int, duplicates: str | None
) -> Matrix:
    source, target, weight = map(np.concatenate, zip(*pieces, strict=True))
    source -= first
    if duplicates == "min" and len(source):
        pair = source.astype(np.int64) * n + target
        order = np.argsort(pair)
        starts = np.flatnonzero(np.diff(pair[order], prepend=-1))
        weight = np.minimum.reduceat(weight[order], starts)
        source, target = source[order[starts]], target[order[starts]]
    matrix = sp.csr_array((weight, (source, target)), shape=(last - first, n))
    return SummedRepeats(matrix) if duplicates is None and matrix.nnz < len(source) else matrix
