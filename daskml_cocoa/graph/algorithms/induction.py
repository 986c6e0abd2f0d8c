"""Classes of new rows, from the label distributions of the training rows near them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from daskml_cocoa._typing import Array, Data, Matrix, Shaped
from daskml_cocoa.data import Dataset, Schema, map_rows
from daskml_cocoa.data.blocks import read_rows
from daskml_cocoa.data.lazy.column import plain
from daskml_cocoa.data.lazy.plan import plan
from daskml_cocoa.data.lazy.rowwise import map_rows_later
from daskml_cocoa.runtime.recovery.digest import digest

from .neighbours import Neighbours, merge, nearest, stack

_QUERIES_PER_CALL = 1024  # bounds the size of a dense kernel's matrix


@dataclass(frozen=True)
class Vote:
    """Adds up training rows' distributions, by `kernel` or else over the k nearest.

    It returns class probabilities, or with `classes` what `likeliest` makes of them.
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
            return likeliest(scores, self.classes)
        scores[~scores.any(axis=1)] = 1  # no label reaches these, so no class is favoured
        return scores / scores.sum(axis=1, keepdims=True)


def likeliest(scores: Array, classes: Array) -> Array:
    """Each row's class. One more entry in `classes` is for the rows that no label reaches."""
    best = scores.argmax(axis=1)
    if len(classes) > scores.shape[1]:
        best[~scores.any(axis=1)] = -1
    return classes[best]


def digests(data: Dataset) -> list[bytes]:
    """What identifies the rows of a lazy X, in their order."""
    return [each for each in data.map_chunks(_digest) if each]


def vote_on_workers(
    vote: Vote, rows: Data, expected: list[bytes] | None, n_blocks: int, X: Data, schema: Schema
) -> Data:
    """Vote on X when the training rows are a Dask collection, read in `n_blocks` blocks."""
    chunks, checked = _training_chunks(rows, expected, schema)
    groups = np.array_split(np.arange(len(chunks)), min(n_blocks, len(chunks)))
    blocks = [dask.delayed(stack)([chunks[i] for i in group]) for group in groups]
    heights = dask.delayed(list)([block.shape[0] for block in blocks])
    model = dask.delayed(_after)(checked, dask.delayed(vote, traverse=False))

    def decide(queries: Delayed) -> Delayed:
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


def in_memory(X: Data, schema: Schema, expected: list[bytes] | None = None) -> Matrix:
    """Return all of X as one checked matrix in this process."""
    if dask.is_dask_collection(X):
        return stack(dask.compute(*_training_chunks(X, expected, schema))[0])
    with Dataset(X, like=schema) as data:
        return data.row_blocks(1).recipes[0].build_here().X


def _training_chunks(
    X: Data, expected: list[bytes] | None, schema: Schema
) -> tuple[list[Delayed], Delayed | None]:
    """X's converted row chunks, and a task that fails unless they are those that `fit` read."""
    (planned,), columns = plan(["X"], [X]), dask.delayed(schema, traverse=False)
    chunks = [dask.delayed(_converted)(band, columns) for band in planned.delayed]
    found = [dask.delayed(_digest)(chunk) for band in planned.delayed for chunk in band]
    return chunks, dask.delayed(_compare)(found, expected) if expected else None


def _converted(band: list[Shaped], schema: Schema) -> Matrix:
    return read_rows(band, schema, False) if band[0].shape[0] else np.empty((0, schema.n_features))


def _digest(chunk: Shaped) -> bytes | None:
    """None for an empty chunk, which Dask may leave out."""
    return digest(chunk) if all(chunk.shape) else None


def _compare(found: list[bytes | None], expected: list[bytes]) -> None:
    if [each for each in found if each] != expected:
        raise ValueError(
            "The lazy X that this LabelSpreading was fitted on now gives other rows, or another "
            "order, so its labels no longer belong to them. Fit again. To be independent of the "
            "files, persist X before the fit, or call save_model after it."
        )


def _after(_checked: None, vote: Vote) -> Vote:
    return vote


def _lazy_blocks(X: Data, schema: Schema) -> tuple[list[Delayed], tuple[float, ...]]:
    """Return X's row chunks, checked and converted as in training, and their heights."""
    converted = plain(map_rows(_unchanged, X, schema))
    return list(converted.to_delayed(optimize_graph=False).flat), converted.chunks[0]


def _unchanged(block: Matrix) -> Matrix:
    return block
