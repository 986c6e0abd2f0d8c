"""A user's function `(y_true, y_pred)` as a metric, which needs all the validation rows at once."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array

from .metrics import Metric, Scored

Function = Callable[..., float]
Block = tuple[Array, Array, Array]  # y, predictions and weights


def function_metric(function: Function, classifies: bool) -> Metric:
    """scikit-learn's own functions are known by its conventions for names."""
    inner = function.func if isinstance(function, partial) else function
    module = getattr(inner, "__module__", None) or ""
    is_score = wants_labels = False
    if module.startswith("sklearn.metrics.") and inspect.isfunction(inner):
        is_score = inner.__name__.endswith(("_score", "_corrcoef"))
        second = list(inspect.signature(inner).parameters)[1]
        wants_labels = module.endswith("_classification") and second in ("y_pred", "y2")
    return Metric(
        getattr(function, "__name__", type(function).__name__),
        partial(_keep_rows, classifies and wants_labels),
        partial(_on_all_rows, function),
        maximise=is_score,
        gathers_rows=True,
    )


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


def _on_all_rows(function: Function, blocks: list[Block]) -> float:
    y, prediction, weight = map(np.concatenate, zip(*blocks, strict=True))
    if not weight.any():
        return np.nan
    if (weight == 1).all():
        return float(function(y, prediction))
    if _takes_weights(function):
        return float(function(y, prediction, sample_weight=weight))
    warnings.warn(
        "The validation rows are weighted, but the function in eval_metric has no sample_weight "
        "parameter, so it counts them all alike. Give it that parameter.",
        stacklevel=2,
    )
    return float(function(y[weight > 0], prediction[weight > 0]))


def _takes_weights(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)
