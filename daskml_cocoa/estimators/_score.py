"""Accuracy and R², reduced on the workers."""

from collections.abc import Callable
from numbers import Number
from typing import NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score

from .._typing import Array, Data, Matrix
from ..runtime import Dataset, RowBlock, Shard, Shards


def accuracy(data: Dataset, predict: Callable[[Matrix], Array]) -> float:
    with Shards(data.row_blocks()) as shards:
        right, total = shards.map_reduce(_count_right, predict, data.classes)
    return float(right / total)


def accuracy_in_memory(predicted: Array, y: Data, weight: Data) -> float:
    if predicted.dtype == object and not isinstance(predicted[0], str | Number):
        # scikit-learn takes no other objects as labels, such as the intervals of `pd.cut`.
        predicted, y = predicted.astype(str), np.asarray(y).astype(str)
    return float(accuracy_score(y, predicted, sample_weight=weight))


def r2(data: Dataset, predict: Callable[[Matrix], Array]) -> float:
    with Shards(data.row_blocks()) as shards:
        sums = shards.map_reduce(_sum_squares, predict, combine=_Squares.merge)
    # As in scikit-learn, a constant target scores 1 if it is matched exactly, and otherwise 0.
    unexplained = np.divide(sums.error, sums.spread, out=np.sign(sums.error), where=sums.spread > 0)
    return float(np.mean(1 - unexplained))


class _Squares(NamedTuple):
    weight: float
    mean: Array
    spread: Array  # about the mean, so that a target far from zero loses no digits
    error: Array

    def merge(self, other: "_Squares") -> "_Squares":
        weight = self.weight + other.weight
        share, step = other.weight / (weight or 1), other.mean - self.mean
        spread = self.spread + other.spread + self.weight * share * step**2
        return _Squares(weight, self.mean + share * step, spread, self.error + other.error)


def _weights(block: RowBlock) -> Array:
    return np.ones(block.X.shape[0]) if block.weight is None else block.weight


def _count_right(shard: Shard, predict: Callable[[Matrix], Array], classes: Array) -> Array:
    weight = _weights(shard.block)
    return np.array([weight @ (predict(shard.block.X) == classes[shard.block.y]), weight.sum()])


def _sum_squares(shard: Shard, predict: Callable[[Matrix], Array]) -> _Squares:
    weight = _weights(shard.block)
    y, predicted = (a.reshape(len(weight), -1) for a in (shard.block.y, predict(shard.block.X)))
    if y.shape != predicted.shape:
        raise ValueError(f"y has {y.shape[1]} targets, but the model has {predicted.shape[1]}.")
    mean = weight @ y / (weight.sum() or 1)
    return _Squares(weight.sum(), mean, weight @ (y - mean) ** 2, weight @ (y - predicted) ** 2)
