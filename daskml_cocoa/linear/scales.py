"""Standard deviations of columns, which put a model's coefficients on one scale."""

import math

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data.moments import WeightedMoments
from daskml_cocoa.runtime import Leader, Shard

from .kernels.lines import combine, dot_squares, rows_of, shift_for, sum_squares, writable
from .partition.columns import targets_of
from .trainer import Trainer

# Dense data is sampled, as a fit may itself be one pass: so many rows, fewer if they would hold
# more than so many entries, and never less than this share.
_FEWEST_ROWS, _ROWS, _ENTRIES, _LEAST_SHARE = 128, 4096, 2**19, 1 / 64


def standard_deviations(trainer: Trainer, columns: Array) -> Array:
    """Of the columns with these sorted indices, under the sample weights."""
    if not len(columns):
        return np.empty(0)
    rows = np.clip(_ENTRIES // len(columns), _FEWEST_ROWS, _ROWS)
    share = max(rows / trainer.shape.n_rows, _LEAST_SHARE)
    return trainer.shards.lead(column_deviations, columns, share, peek=True)


def column_deviations(leader: Leader, columns: Array, share: float) -> Array:
    if targets := targets_of(leader):
        return np.hstack(leader.peek(_block_deviations, columns, share, targets[1]))
    return leader.map_reduce(
        _row_moments, columns, share, combine=WeightedMoments.merge
    ).deviations()


def _row_moments(shard: Shard, columns: Array, share: float) -> WeightedMoments:
    return _moments(shard, columns, share, shard.block.weight)


def _block_deviations(shard: Shard, columns: Array, share: float, weight: Array | None) -> Array:
    own = columns - shard.block.start
    own = own[(own >= 0) & (own < shard.block.X.shape[1])]
    return _moments(shard, own, share, weight).deviations() if len(own) else np.empty(0)


def _moments(shard: Shard, columns: Array, share: float, weight: Array | None) -> WeightedMoments:
    X = shard.block.X
    total = float(X.shape[0] if weight is None else weight.sum())
    if not total:
        return WeightedMoments(0.0, np.zeros(len(columns)), np.zeros(len(columns)))
    if sp.issparse(X):
        weight = np.ones(X.shape[0]) if weight is None else writable(weight)
        sums, squares = _sparse_sums(X, columns, weight)
        return WeightedMoments(total, sums / total, np.maximum(squares - sums**2 / total, 0))
    # Drawn at random, since a stride could keep step with the hours or months of sorted rows.
    rng, size = np.random.default_rng(shard.index), math.ceil(share * len(X))
    if weight is None:
        rows = np.sort(rng.choice(len(X), min(size, len(X)), replace=False))
        weight = np.ones(len(rows))
    else:
        counted = np.flatnonzero(weight)
        rows = np.sort(rng.choice(counted, min(size, len(counted)), replace=False))
        weight = weight[rows]
    sample, weight = X[np.ix_(rows, columns)].astype(float, copy=False), weight / weight.sum()
    mean = weight @ sample
    sample -= mean
    return WeightedMoments(total, mean, total * (weight @ np.square(sample, out=sample)))


def _sparse_sums(X: Matrix, columns: Array, weight: Array) -> tuple[Array, Array]:
    """The weighted sums of those columns, and of their squares."""
    if X.format == "csr":
        rows = rows_of(X)
        squares = sum_squares(rows, shift_for(rows, None), weight)
        return combine(X, weight[None])[0, columns], squares[columns]
    X = X if len(columns) == X.shape[1] else X[:, columns]
    lines = rows_of(X.T)
    return combine(X, weight[None])[0], dot_squares(lines, shift_for(lines, None), weight)
