"""Connected components, by merging the blocks' spanning forests.

As a vertex program this takes a superstep for each step of the graph's diameter. Forests take
one pass over the edges, whatever the graph.
"""

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.graph.adjacency import PARTITION_BYTES, opened
from daskml_cocoa.runtime import Shard, Shards


def connected_components(A: Data) -> Array:
    """Label the weakly connected components: those that edges join, whatever their direction.

    Parameters
    ----------
    A : sparse matrix or dask array of shape (n_vertices, n_vertices)
        Every stored entry is an edge, whatever its weight.

    Returns
    -------
    ndarray of shape (n_vertices,)
        Components are numbered from 0, in the order of their lowest vertices.

    Examples
    --------
    >>> from daskml_cocoa import graph
    >>> graph.connected_components(graph.from_edges([0, 3], [2, 2], n_vertices=5))
    array([0, 1, 0, 0, 2], dtype=int32)
    """
    with opened(A) as graph, Shards(graph.row_blocks(None, PARTITION_BYTES)) as shards:
        root = shards.map_reduce(_block_forest, combine=_merge_forests)
    return np.cumsum(root == np.arange(len(root)), dtype=np.int32)[root] - 1


def _block_forest(shard: Shard) -> Array:
    rows = sp.csr_array(shard.block.X)
    return _joined(np.arange(rows.shape[1]), shard.block.start, rows.indptr, rows.indices)


def _merge_forests(one: Array, other: Array) -> Array:
    return _joined(one, 0, np.arange(len(other) + 1), other)


def _joined(root: Array, start: int, indptr: Array, target: Array) -> Array:
    """Return the lowest vertex of each one's component, once these edges are added to a forest."""
    parent = root.astype(np.int32)
    _union(parent, start, readonly(indptr, np.int32), readonly(target, np.int32))
    return parent


@kernel
def _union(parent: Array, start: int, indptr: Array, target: Array) -> None:
    # Rem's algorithm: a parent is never above its child, and paths are spliced as they are climbed.
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            a, b = start + row, target[edge]
            while parent[a] != parent[b]:
                if parent[a] < parent[b]:
                    a, b = b, a
                above, parent[a] = parent[a], parent[b]
                a = above
    for vertex in range(len(parent)):
        parent[vertex] = parent[parent[vertex]]
