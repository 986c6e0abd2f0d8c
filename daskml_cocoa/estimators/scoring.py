"""Accuracy and R², reduced on the workers or worked out in memory."""

from collections.abc import Callable

import numpy as np

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.data import Dataset, RowBlock, checks
from daskml_cocoa.data.convert import factorize
from daskml_cocoa.data.describe import ValueSummary, describe_labels, describe_numbers
from daskml_cocoa.data.moments import WeightedMoments
from daskml_cocoa.runtime import Shard, Shards

metrics = deferred("sklearn.metrics")

#: Of a block's X and then its offset, if the data has one, of shape (n_rows, n_outputs).
Predictor = Callable[..., Array]


def accuracy(data: Dataset, predict: Predictor) -> float:
    assert data.classes is not None
    with Shards(data.row_blocks()) as shards:
        right, total = shards.map_reduce(_count_right, predict, data.classes)
    return float(right / total)


def r2(data: Dataset, predict: Predictor) -> float:
    with Shards(data.row_blocks()) as shards:
        y, error = shards.map_reduce(_sum_squares, predict, combine=_merge)
    # As in scikit-learn, a constant target scores 1 if it is matched exactly, and otherwise 0.
    unexplained = np.divide(error, y.squares, out=np.sign(error), where=y.squares > 0)
    return float(np.mean(1 - unexplained))


def accuracy_in_memory(predicted: Array, y: Data, weight: Data) -> float:
    """scikit-learn takes few types of label, so it is told only which rows are right."""
    y, described = _checked(y, "y", len(predicted), describe_labels)
    if y.ndim == 2 and y.shape[1] != 1:
        checks.check_one_target(y.shape)
    checks.check_label_type(described.labels, predicted)
    right = predicted == np.asarray(described.labels)[factorize(y)[0]]
    weight = _checked_weight(weight, len(predicted))
    return float(metrics.accuracy_score(np.ones_like(right), right, sample_weight=weight))


def r2_in_memory(predicted: Array, y: Data, weight: Data) -> float:
    y, _ = _checked(y, "y", len(predicted), describe_numbers)
    return float(
        metrics.r2_score(y, predicted, sample_weight=_checked_weight(weight, len(predicted)))
    )


def _checked(
    values: Data, name: str, n_rows: int, describe: Callable[[Data], ValueSummary]
) -> tuple[Shaped, ValueSummary]:
    values = checks.as_values(values, name)
    described = describe(values)
    checks.check_values([described], name, n_rows, len(values))
    return values, described


def _checked_weight(weight: Data, n_rows: int) -> Data:
    if weight is None or np.isscalar(weight):
        return weight
    return _checked(weight, "sample_weight", n_rows, describe_numbers)[0]


def _merge(
    a: tuple[WeightedMoments, Array], b: tuple[WeightedMoments, Array]
) -> tuple[WeightedMoments, Array]:
    return a[0].merge(b[0]), a[1] + b[1]


def _weights(block: RowBlock) -> Array:
    return np.ones(block.X.shape[0]) if block.weight is None else block.weight


def _predicted(block: RowBlock, predict: Predictor) -> Array:
    return predict(block.X, *(each.reshape(len(each), -1) for each in block.extra.values()))


def _count_right(shard: Shard, predict: Predictor, classes: Array) -> Array:
    weight = _weights(shard.block)
    return np.array(
        [weight @ (_predicted(shard.block, predict) == classes[shard.block.y]), weight.sum()]
    )


def _sum_squares(shard: Shard, predict: Predictor) -> tuple[WeightedMoments, Array]:
    """The moments of y, and the summed squares of its residuals."""
    weight = _weights(shard.block)
    y, predicted = (
        a.reshape(len(weight), -1) for a in (shard.block.y, _predicted(shard.block, predict))
    )
    if y.shape != predicted.shape:
        raise ValueError(f"y has {y.shape[1]} targets, but the model has {predicted.shape[1]}.")
    mean = weight @ y / (weight.sum() or 1)
    moments = WeightedMoments(weight.sum(), mean, weight @ (y - mean) ** 2)
    return moments, weight @ (y - predicted) ** 2
