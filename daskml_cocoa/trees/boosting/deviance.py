"""D²: the share of a constant prediction's loss that a model saves."""

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shard, Shards
from daskml_cocoa.trees.losses import Objective, target_of
from daskml_cocoa.trees.model.forest import Forest

from .loading import margin_of_rows, row_blocks
from .metrics import RowLoss
from .quantiles import count_bytes, select


def explained(
    data: Dataset, forest: Forest, loss: Objective, loss_of: RowLoss, threads: int | None
) -> float:
    """The mean over outputs. As in scikit-learn, the constant is y's own mean or quantile."""
    with Shards(row_blocks(data), threads=threads) as shards:
        if alphas := loss.start_quantiles():
            constant = np.hstack([_quantile(shards, *each) for each in enumerate(alphas)])
        else:
            total, weight = shards.map_reduce(_sum_targets)
            constant = total / weight
        ours, baseline = shards.map_reduce(_sum_deviances, forest, loss, loss_of, constant)
    # As for R², a constant target scores 1 if it is matched exactly, and otherwise 0.
    return float(np.mean(1 - np.divide(ours, baseline, out=np.sign(ours), where=baseline > 0)))


def _quantile(shards: Shards, output: int, alpha: float) -> Array:
    def count(found: Array, shift: int) -> Array:
        return shards.map_reduce(_count_targets, output, found, shift)

    return select(count, 1, alpha, 8)


def _weights(shard: Shard) -> Array:
    return np.ones(len(shard.block.y)) if shard.block.weight is None else shard.block.weight


def _count_targets(shard: Shard, output: int, found: Array, shift: int) -> Array:
    y = target_of(shard.block.y, output)
    one_group = np.zeros(len(y), np.uint32), np.zeros(1, np.int64)
    return count_bytes(y, np.zeros(len(y)), _weights(shard), *one_group, found, shift)


def _sum_targets(shard: Shard) -> tuple[Array, float]:
    weight = _weights(shard)
    return np.atleast_1d(weight @ shard.block.y), weight.sum()


def _sum_deviances(
    shard: Shard, forest: Forest, loss: Objective, loss_of: RowLoss, constant: Array
) -> Array:
    """Each output's loss beyond that of y itself, for the forest and for the constant."""
    y = np.atleast_2d(shard.block.y.T)
    predictions = loss.predict(margin_of_rows(shard, forest)), constant[:, None]
    return np.array([(loss_of(y, p) - loss_of(y, y)) @ _weights(shard) for p in predictions])
