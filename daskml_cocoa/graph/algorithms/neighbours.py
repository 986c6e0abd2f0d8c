"""Exact nearest neighbours, one pair of blocks at a time."""

from collections.abc import Iterator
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


def nearest(queries: Matrix, rows: Matrix, k: int, start: int = 0) -> Neighbours:
    """Find each query's k nearest among `rows`, which are numbered from `start`."""
    k = min(k, rows.shape[0])
    if not (k and queries.shape[0]):
        return Neighbours(np.empty((queries.shape[0], k)), np.empty((queries.shape[0], k), int))
    if rows.shape[1] <= _TREE_COLUMNS:  # a tree is far faster, and breaks ties as for dense rows
        queries, rows = (X.toarray() if sp.issparse(X) else X for X in (queries, rows))
    sparse = sp.issparse(queries) or sp.issparse(rows)
    if not sparse:
        # Distances come from dot products, which cancel badly far from the origin.
        origin = np.where(np.abs(rows[0]) > _FAR_FROM_ZERO * np.ptp(rows, axis=0), rows[0], 0)
        if origin.any():
            queries, rows = queries - origin, rows - origin
    # With more threads, ties would be broken by their number.
    with _controller().limit(limits=1, user_api="openmp"):
        index = NearestNeighbors(n_neighbors=k, algorithm="brute" if sparse else "auto").fit(rows)
        distance, row = index.kneighbors(queries)
    return Neighbours(distance.astype(np.float64, copy=False), row + start)


def merge(parts: list[Neighbours], k: int) -> Neighbours:
    """Keep the k nearest of several searches, and of equals the first row."""
    distance, row = np.hstack([p.distance for p in parts]), np.hstack([p.row for p in parts])
    order = np.lexsort((row, distance))[:, :k]
    return Neighbours(np.take_along_axis(distance, order, 1), np.take_along_axis(row, order, 1))


def knn_graph(data: Dataset, k: int, threads: int | None, checkpoint: Checkpoint | None) -> Matrix:
    """Return the graph with an edge from each row to its k nearest, itself among them.

    Blocks pass between the workers in turn, and only the neighbours' numbers reach the client.
    """
    n = data.n_rows
    n_blocks = max(1, min(n // _MIN_ROWS, _BLOCKS_TO_SHARE), -(-data.nbytes // BLOCK_BYTES))
    with Shards(data.row_blocks(min(n_blocks, n)), threads=threads) as shards:
        shards.prepare(_keep_rows)
        targets = drive(_Search(shards, k), checkpoint=checkpoint, keep_checkpoint=True)
    return sp.csr_array((np.ones(n * k, np.float32), targets, np.arange(0, n * k + 1, k)), (n, n))


class _Search(Algorithm[Array]):
    shards: Shards
    state: int = 0  # how far the blocks have been shifted

    def __init__(self, shards: Shards, k: int) -> None:
        self.shards, self._k = shards, k

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        while self.state < len(self.shards):
            self.shards.together(_search, self.state, self._k)
            self.state += 1
            yield []

    def result(self) -> Array:
        return np.concatenate(self.shards.map(_found)).ravel()


def _keep_rows(shard: Shard) -> None:
    shard.cache["rows"] = shard.block.X, shard.block.start


def _search(team: Team, shift: int, k: int) -> None:
    """Compare every block with the one `shift` places before it."""
    n_blocks = len(team.owners)
    received = team.post([{(s.index + shift) % n_blocks: s.cache["rows"]} for s in team.shards])

    def compare(shard: Shard) -> None:
        ((_, (rows, start)),) = received[shard.index]
        parts = [nearest(shard.cache["rows"][0], rows, k, start)]
        shard.state = merge([*parts, shard.state] if shard.state else parts, k)

    team.map(compare)


def _found(shard: Shard) -> Array:
    return np.sort(shard.state.row.astype(np.int32))
