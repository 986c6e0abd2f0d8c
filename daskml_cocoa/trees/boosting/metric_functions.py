"""A user's function `(y_true, y_pred)` as a metric, which needs all the validation rows at once."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.metrics.metric import Metric, Scored, weighted_mean
from daskml_cocoa.metrics.queries import query_starts, query_sums
from daskml_cocoa.trees.losses import CustomObjective, Objective

Function = Callable[..., float]
Judge = Callable[[Function, Array, Array, Array], float]  # given y, predictions and weights
Block = tuple[Array, Array, Array]  # y, predictions and weights

_NEARLY = 1e-6  # how far a perfect prediction is moved, so that no logarithm meets a zero


def function_metric(
    function: Function, loss: Objective, classifies: bool, judge: Judge | None = None
) -> Metric:
    """`judge` applies the function to rows, by default to all of them at once."""
    judge = judge or _on_all_rows
    name = getattr(function, "__name__", type(function).__name__)
    # A regressor's own objective may predict on any scale, such as that of log y.
    on_own_scale = isinstance(loss, CustomObjective) and not classifies
    examples = _rearranged if on_own_scale else partial(_perfect_and_poor, loss, classifies)
    return Metric(
        name,
        partial(_keep_rows, classifies and _wants_labels(function)),
        partial(_finish, partial(judge, function)),
        maximise=partial(_rewards_good_predictions, name, partial(judge, function), examples),
        gathers_rows=True,
        weighs_classes=_takes_weights(function),
    )


def query_function_metric(function: Function, loss: Objective) -> Metric:
    """As in XGBoost, the mean over queries of `function(y_true, y_score)`, on the client."""
    return function_metric(function, loss, classifies=False, judge=_on_each_query)


def _wants_labels(function: Function) -> bool:
    """scikit-learn's metrics of labels are known by its conventions for names."""
    inner = function.func if isinstance(function, partial) else function
    ours = getattr(inner, "__module__", None) == "sklearn.metrics._classification"
    return ours and list(inspect.signature(inner).parameters)[1] in ("y_pred", "y2")


def _keep_rows(labels: bool, rows: Scored) -> list[Block]:
    """A list of one block, because adding lists joins them in the blocks' order."""
    single = len(rows.margin) == 1
    if labels and rows.y.ndim == 2:
        prediction = (rows.margin.T > 0).astype(int)
    elif labels:
        prediction = (rows.margin[0] > 0).astype(int) if single else rows.margin.argmax(axis=0)
    else:  # a copy, because it may be the margin itself, which the next round changes
        prediction = np.array(rows.prediction[0] if single else rows.prediction.T)
    return [(rows.y, prediction, rows.weight)]


def _finish(judge: Callable[..., float], blocks: list[Block]) -> float:
    y, prediction, weight = map(np.concatenate, zip(*blocks, strict=True))
    return judge(y, prediction, weight) if weight.any() else np.nan


def _on_all_rows(function: Function, y: Array, prediction: Array, weight: Array) -> float:
    if (weight == 1).all():
        return float(function(y, prediction))
    if _takes_weights(function):
        return float(function(y, prediction, sample_weight=weight))
    if np.ptp(weight[weight > 0]):
        raise ValueError(
            "The validation rows have sample weights, but the function in eval_metric has no "
            "sample_weight parameter. Give it that parameter, or validate on an eval_set "
            "without weights."
        )
    return float(function(y[weight > 0], prediction[weight > 0]))


def _on_each_query(function: Function, y: Array, score: Array, weight: Array) -> float:
    starts = query_starts(y)
    spans = map(slice, starts[:-1], starts[1:])
    found = [function(y[own, 0], score[own]) if len(y[own]) > 1 else 1.0 for own in spans]
    return weighted_mean(query_sums(np.array(found, float), starts, weight))


def _takes_weights(function: Function) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a compiled function need not have a signature
        return False
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)


def _rewards_good_predictions(
    name: str,
    judge: Callable[..., float],
    examples: Callable[[Array, Array], list[Array]],
    blocks: list[Block],
) -> bool:
    """Compare a good prediction with the first poor one that the function tells apart from it."""
    y, prediction, weight = map(np.concatenate, zip(*blocks, strict=True))

    def value(example: Array) -> float:
        with warnings.catch_warnings(action="ignore"):  # a correlation with a constant warns
            try:
                return judge(y, example, weight)
            except (ValueError, ArithmeticError):
                return math.nan

    values = map(value, examples(y, prediction))
    good = next(values)
    for poor in values:
        if not (math.isnan(good - poor) or math.isclose(good, poor)):
            return good > poor
    raise ValueError(
        f"Cannot stop early: eval_metric {name} does not tell good predictions from poor ones on "
        "the validation rows, so its direction is unknown. Set maximize=True or maximize=False."
    )


def _perfect_and_poor(
    loss: Objective, classifies: bool, y: Array, prediction: Array
) -> list[Array]:
    """A perfect prediction in the form of this one, then two constants, and then its reverse."""
    truth = y[:, 0] if loss.by_queries else y
    if truth.ndim < prediction.ndim:  # a column for each class, or for each quantile
        truth = truth[:, None] == np.arange(loss.n_outputs) if classifies else truth[:, None]
    truth = np.broadcast_to(truth, prediction.shape).astype(prediction.dtype)
    if truth.dtype.kind == "f":
        truth += _NEARLY * (truth.mean(axis=0) - truth)
    order = truth.reshape(len(y), -1)[:, 0].argsort()
    constants = [truth[np.full(len(y), row)] for row in order[[0, -1]]]
    return [truth, *constants, truth[order[::-1][order.argsort()]]]


def _rearranged(y: Array, prediction: Array) -> list[Array]:
    """The model's own predictions in the order of y, and in the opposite order."""
    ranks = y.argsort(axis=0).argsort(axis=0).reshape(prediction.shape)
    rising = np.sort(prediction, axis=0)
    return [np.take_along_axis(each, ranks, axis=0) for each in (rising, rising[::-1])]
