"""Standard deviations of columns, which put a model's coefficients on one scale."""

import math

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data.moments import WeightedMoments
from daskml_cocoa.runtime import Leader, Shard, Shards

from .kernels.descent import measure
from .kernels.lines import (
    column_moments,
    has_contiguous_rows,
    rows_of,
    shift_for,
    sum_squares,
    writable,
)
from .partition.columns import targets_of
from .solver import Shape

# Dense data is sampled, as a fit may itself be one pass: so many rows, fewer if they would hold
# more than so many entries, and never less than this share.
_FEWEST_ROWS, _ROWS, _ENTRIES, _LEAST_SHARE = 128, 4096, 2**19, 1 / 64
_ROUNDING = 1e-13  # of its mean: a float64 column that varies by no more is constant


class ColumnScales:
    """Means and standard deviations, each measured once."""

    def __init__(self, shards: Shards, shape: Shape) -> None:
        self._shards, self._shape = shards, shape
        self._found = np.zeros((2, shape.n_features))
        self._level = np.zeros(shape.n_features, np.int8)  # unknown, from a sample, or exact

    def of(self, columns: Array, exact: bool = False) -> Array:
        """A line of each, under the sample weights, for the columns with these sorted indices."""
        if len(new := columns[self._level[columns] <= exact]):
            self._found[:, new], self._level[new] = self._measure(new, exact), 1 + exact
        return self._found[:, columns]

    def _measure(self, columns: Array, exact: bool) -> tuple[Array, Array]:
        rows = min(max(_ENTRIES // len(columns), _FEWEST_ROWS), _ROWS)
        share = 1.0 if exact else max(rows / self._shape.n_rows, _LEAST_SHARE)
        moments = self._shards.lead(column_deviations, columns, share, peek=True)
        rounding = np.maximum(_ROUNDING, 2 * self._shape.precisions(columns))
        mean, deviations = moments.mean, moments.deviations()
        return mean, np.where(deviations > rounding * np.abs(mean), deviations, 0.0)


def column_deviations(leader: Leader, columns: Array, share: float) -> WeightedMoments:
    if not (targets := targets_of(leader)):
        return leader.map_reduce(_row_moments, columns, share, combine=WeightedMoments.merge)
    parts = leader.peek(_block_moments, columns, share, targets.weight)
    weights, means, squares = zip(*filter(None, parts), strict=True)
    return WeightedMoments(weights[0], np.hstack(means), np.hstack(squares))


def _row_moments(shard: Shard, columns: Array, share: float) -> WeightedMoments:
    return _moments(shard, columns, share, shard.block.weight)


def _block_moments(
    shard: Shard, columns: Array, share: float, weight: Array | None
) -> WeightedMoments | None:
    own = columns - shard.block.start
    own = own[(own >= 0) & (own < shard.block.X.shape[1])]
    return _moments(shard, own, share, weight) if len(own) else None


def _moments(shard: Shard, columns: Array, share: float, weight: Array | None) -> WeightedMoments:
    X = shard.block.X
    total = float(X.shape[0] if weight is None else weight.sum())
    if not total:
        return WeightedMoments(0.0, np.zeros(len(columns)), np.zeros(len(columns)))
    if sp.issparse(X) or (share >= 1 and 2 * len(columns) > X.shape[1]):
        weight = np.ones(X.shape[0]) if weight is None else writable(weight)
        return WeightedMoments(total, *_of_all_rows(X, columns, weight))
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


def _of_all_rows(X: Matrix, columns: Array, weight: Array) -> tuple[Array, Array]:
    """The weighted means of those columns, and their squares about them, with no copy of X."""
    if not has_contiguous_rows(X):
        X = X if len(columns) == X.shape[1] or not sp.issparse(X) else X[:, columns]
        shifts, means, squares, _ = measure(rows_of(X.T), weight, True)
        chosen = slice(None) if len(columns) == X.shape[1] else columns
        return (shifts + means)[chosen], squares[chosen]
    rows, total = rows_of(X), weight.sum()
    stored, sums, squares = column_moments(rows, weight).T
    means, shift = sums / total, np.zeros(len(sums))
    squares = squares - sums * means
    if not (squares >= 1e-4 * sums * means).all():  # digits were lost
        shift = means * (stored == X.shape[0])
        squares = sum_squares(rows, shift_for(rows, shift), weight) - total * (means - shift) ** 2
    # A column that is constant where rows have weight may still lack entries where they have none.
    squares[squares <= 1e-13 * total * (means - shift) ** 2] = 0
    return means[columns], squares[columns]
