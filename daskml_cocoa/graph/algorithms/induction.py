"""Classes of new rows, from the label distributions of the training rows near them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Data, Matrix
from daskml_cocoa.data import Dataset, Schema, map_rows
from daskml_cocoa.data.lazy.predictions import plain
from daskml_cocoa.data.lazy.rowwise import map_rows_later

from .neighbours import Neighbours, merge, nearest

_QUERIES_PER_CALL = 1024  # bounds the size of a dense kernel's matrix


@dataclass(frozen=True)
class Vote:
    """Adds up training rows' distributions, by `kernel` or else over the k nearest.

    It returns class probabilities, or with `classes` the likeliest class.
    """

    distributions: Array
    k: int
    kernel: Callable[[Matrix, Matrix], Matrix] | None
    classes: Array | None

    def among(self, rows: Matrix, queries: Matrix) -> Array:
        """Vote, given all the training rows."""
        if self.kernel is None:
            return self.of_nearest([nearest(queries, rows, self.k)], [rows.shape[0]])
        scores = np.empty((queries.shape[0], self.distributions.shape[1]))
        for first in range(0, len(scores), _QUERIES_PER_CALL):
            batch = slice(first, first + _QUERIES_PER_CALL)
            scores[batch] = self.kernel(rows, queries[batch]).T @ self.distributions
        return self._decide(scores)

    def among_blocks(self, blocks: Sequence[Matrix], queries: Matrix) -> Array:
        """Vote, given all the training rows in blocks."""
        if len(blocks) == 1:
            return self.among(blocks[0], queries)
        parts = [nearest(queries, block, self.k) for block in blocks]
        return self.of_nearest(parts, [block.shape[0] for block in blocks])

    def of_nearest(self, parts: Sequence[Neighbours], heights: Sequence[int]) -> Array:
        """Vote, given the nearest in each block of training rows, and those blocks' heights."""
        starts = accumulate(heights, initial=0)
        placed = [Neighbours(p.distance, p.row + at) for p, at in zip(parts, starts, strict=False)]
        return self._decide(self.distributions[merge(placed, self.k).row].sum(axis=1))

    def by_affinity(self, affinity: Matrix) -> Array:
        """Vote, given each query's affinity to each training row."""
        return self._decide(affinity @ self.distributions)

    def _decide(self, scores: Array) -> Array:
        if self.classes is not None:
            return self.classes[scores.argmax(axis=1)]
        scores[~scores.any(axis=1)] = 1  # no label reaches these, so no class is favoured
        return scores / scores.sum(axis=1, keepdims=True)


def vote_on_workers(vote: Vote, rows: Data, n_blocks: int, X: Data, schema: Schema) -> Any:
    """Vote on X when the training rows are a Dask collection, read in `n_blocks` blocks."""
    chunks, _ = _lazy_blocks(rows, schema)
    groups = np.array_split(np.arange(len(chunks)), min(n_blocks, len(chunks)))
    blocks = [dask.delayed(_stack)([chunks[i] for i in group]) for group in groups]
    heights = dask.delayed(list)([block.shape[0] for block in blocks])
    model = dask.delayed(vote, traverse=False)

    def decide(queries: Any) -> Any:
        if len(blocks) == 1:
            return model.among(blocks[0], queries)
        parts = [dask.delayed(nearest)(queries, block, vote.k) for block in blocks]
        return model.of_nearest(parts, heights)

    if not dask.is_dask_collection(X):
        return decide(dask.delayed(in_memory(X, schema), traverse=False)).compute()
    meta = vote.by_affinity(np.empty((0, len(vote.distributions))))
    array = da.concatenate(
        [
            da.from_delayed(decide(queries), (height, *meta.shape[1:]), meta=meta)
            for queries, height in zip(*_lazy_blocks(X, schema), strict=True)
        ]
    )
    function = dask.delayed(partial)(model.among_blocks, blocks)
    strings = vote.classes is not None and isinstance(vote.classes[0], str)
    return map_rows_later(function, X, schema, array, strings)


def in_memory(X: Data, schema: Schema) -> Matrix:
    """Return all of X as one checked matrix in this process."""
    if dask.is_dask_collection(X):
        return _stack(dask.compute(*_lazy_blocks(X, schema)[0]))
    with Dataset(X, like=schema) as data:
        return data.row_blocks(1).recipes[0].build_here().X


def _lazy_blocks(X: Data, schema: Schema) -> tuple[list[Any], tuple[float, ...]]:
    """Return X's row chunks, checked and converted as in training, and their heights."""
    converted = plain(map_rows(_unchanged, X, schema))
    return list(converted.to_delayed(optimize_graph=False).flat), converted.chunks[0]


def _unchanged(block: Matrix) -> Matrix:
    return block


def _stack(blocks: Sequence[Matrix]) -> Matrix:
    blocks = [block for block in blocks if block.shape[0]] or blocks[:1]
    return sp.vstack(blocks, "csr") if any(map(sp.issparse, blocks)) else np.concatenate(blocks)
