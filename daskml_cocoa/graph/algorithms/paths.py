"""Shortest paths from one vertex."""

from collections.abc import Mapping
from typing import Unpack

import numpy as np

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.graph.adjacency import check_vertex, opened
from daskml_cocoa.graph.engine import Options, run
from daskml_cocoa.graph.program import VertexProgram, Vertices


class ShortestPaths(VertexProgram):
    """Bellman and Ford's algorithm: a vertex sends when it learns of a shorter path."""

    gather, combine = np.add, np.minimum
    negative_weights = False

    def __init__(self, source: int) -> None:
        self.source = source

    def initial(self, v: Vertices) -> Mapping[str, Array]:
        return {"distance": np.full(len(v), np.inf)}

    def apply(self, v: Vertices, inbox: Array) -> Array:
        inbox[v.id == self.source] = 0
        shorter = inbox < v["distance"]
        v["distance"] = np.minimum(v["distance"], inbox)
        v.vote_to_halt()
        return shorter

    def scatter(self, v: Vertices, change: Array) -> Array:
        return v["distance"]

    def wakes(self, v: Vertices, inbox: Array) -> Array:
        return inbox < v["distance"]


def shortest_paths(A: Data, source: int, **options: Unpack[Options]) -> Array:
    """The length of the shortest directed path from `source` to each vertex.

    It takes one superstep for each edge of the shortest path that has the most.

    Parameters
    ----------
    A : sparse matrix or dask array of shape (n_vertices, n_vertices)
        `A[i, j]` is the length of the edge from i to j. None may be negative, and a stored zero
        is an edge. If edges repeat, build it with `from_edges(..., duplicates="min")`.
    source : int
    **options
        `consistency`, `n_partitions`, `external_memory`, `checkpoint_dir` and `verbose`, as in
        `run`.

    Returns
    -------
    ndarray of shape (n_vertices,)
        Infinity where there is no path.

    Examples
    --------
    >>> from daskml_cocoa import graph
    >>> A = graph.from_edges([0, 0, 1], [1, 2, 2], [1.0, 5.0, 2.0], n_vertices=4)
    >>> graph.shortest_paths(A, source=0)
    array([ 0.,  1.,  3., inf])
    """
    with opened(A, additive=False) as graph:
        program = ShortestPaths(check_vertex("source", source, graph.n_rows))
        return run(program, graph, max_supersteps=None, **options).data["distance"]
