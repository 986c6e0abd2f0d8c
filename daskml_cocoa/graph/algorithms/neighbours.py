"""Exact nearest neighbours, among as many blocks at a time as a worker should hold."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import scipy.sparse as sp
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import ThreadpoolController

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Algorithm, Checkpoint, Report, Shard, Shards, Team, drive, record

BLOCK_BYTES = 32 << 20
# Smaller data is still cut into several blocks, because the search grows with the square of it.
_MIN_ROWS, _BLOCKS_TO_SHARE = 2048, 8
_TREE_COLUMNS = 15  # up to here scikit-learn searches dense rows with a k-d tree
_FAR_FROM_ZERO = 1000  # times a column's range

_controller = cache(ThreadpoolController)


@record
class Neighbours:
    """One row per query, nearest first."""

    distance: Array
    row: Array


def nearest(queries: Matrix, rows: Matrix, k: int) -> Neighbours:
    """Find each query's k nearest among `rows`."""
    k = min(k, rows.shape[0])
    if not (k and queries.shape[0]):
        return Neighbours(np.empty((queries.shape[0], k)), np.empty((queries.shape[0], k), int))
    return _index(rows, k, 0, sp.issparse(queries) or sp.issparse(rows))(queries)


def _index(rows: Matrix, k: int, start: int, sparse: bool) -> Callable[[Matrix], Neighbours]:
    """The search among `rows`, which are numbered from `start`. Threads may share it."""
    by_tree = rows.shape[1] <= _TREE_COLUMNS  # far faster, and it breaks ties as for dense rows
    sparse &= not by_tree
    origin = np.zeros(1)
    if not sparse:
        # Distances come from dot products, which cancel badly far from the origin.
        rows = rows.toarray() if sp.issparse(rows) else rows
        origin = np.where(np.abs(rows[0]) > _FAR_FROM_ZERO * np.ptp(rows, axis=0), rows[0], 0)

    def placed(X: Matrix) -> Matrix:
        X = X.toarray() if sp.issparse(X) and not sparse else X
        return X - origin if origin.any() else X

    index = NearestNeighbors(
        n_neighbors=min(k, rows.shape[0]), algorithm="brute" if sparse else "auto"
    ).fit(placed(rows))

    def search(queries: Matrix) -> Neighbours:
        # Queries that follow one another in a column find their part of a tree in the cache.
        queries = placed(queries)
        order = np.argsort(queries[:, 0]) if by_tree else slice(None)
        # With more threads, ties would be broken by their number.
        with _controller().limit(limits=1, user_api="openmp"):
            distance, row = index.kneighbors(queries[order])
        distance[order], row[order] = distance.copy(), row + start
        return Neighbours(distance.astype(np.float64, copy=False), row)

    return search


def stack(blocks: Sequence[Matrix]) -> Matrix:
    blocks = [block for block in blocks if block.shape[0]] or blocks[:1]
    return sp.vstack(blocks, "csr") if any(map(sp.issparse, blocks)) else np.concatenate(blocks)


def merge(parts: list[Neighbours], k: int) -> Neighbours:
    """Keep the k nearest of several searches, and of equals the first row."""
    distance, row = np.hstack([p.distance for p in parts]), np.hstack([p.row for p in parts])
    order = np.lexsort((row, distance))[:, :k]
    return Neighbours(np.take_along_axis(distance, order, 1), np.take_along_axis(row, order, 1))


def knn_graph(data: Dataset, k: int, threads: int | None, checkpoint: Checkpoint | None) -> Matrix:
    """Return the graph with an edge from each row to its k nearest, itself among them.

    Groups of blocks go to every worker in turn. Only the neighbours' numbers reach the client.
    """
    n = data.n_rows
    n_groups = min(max(1, -(-data.nbytes // BLOCK_BYTES)), n)
    n_blocks = max(min(n // _MIN_ROWS, _BLOCKS_TO_SHARE), n_groups)
    with Shards(data.row_blocks(n_blocks), threads=threads) as shards:
        shards.prepare(_keep_rows)
        search = _Search(shards, k, n_groups)
        targets = drive(search, checkpoint=checkpoint, keep_checkpoint=True)
    return sp.csr_array((np.ones(n * k, np.float32), targets, np.arange(0, n * k + 1, k)), (n, n))


class _Search(Algorithm[Array]):
    shards: Shards
    state: int = 0  # how many groups have been searched

    def __init__(self, shards: Shards, k: int, n_groups: int) -> None:
        self.shards, self._k, self._n_groups = shards, k, n_groups

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        while self.state < self._n_groups:
            self.shards.together(_search, self.state, self._n_groups, self._k)
            self.state += 1
            yield []

    def result(self) -> Array:
        return np.concatenate(self.shards.map(_found)).ravel()


def _keep_rows(shard: Shard) -> None:
    shard.cache["rows"] = shard.block.X, shard.block.start


def _search(team: Team, group: int, n_groups: int, k: int) -> None:
    """Compare every block with one group of them. One large tree is far quicker than several."""
    own = [
        shard.cache["rows"] if shard.index * n_groups // len(team.owners) == group else None
        for shard in team.shards
    ]
    blocks, starts = zip(*filter(None, team.by_block(own)), strict=True)
    search = _index(stack(blocks), k, starts[0], sp.issparse(blocks[0]))

    def compare(shard: Shard) -> None:
        parts = [search(shard.cache["rows"][0])]
        shard.state = merge([*parts, shard.state] if shard.state else parts, k)

    team.map(compare)


def _found(shard: Shard) -> Array:
    return np.sort(shard.state.row.astype(np.int32))
