"""XGBoost's evaluation metrics, as summaries of a block that add up across blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from daskml_cocoa._typing import Array
from daskml_cocoa.trees.losses import LogisticObjective, Objective, SoftmaxObjective

# Scores that agree in sign, exponent and 12 further bits count as tied in a ranking.
_KEY_BITS = 21
_TINY = 1e-16

RowLoss = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Scored:
    """Rows with their margins and predictions, both of shape (n_outputs, n_rows)."""

    y: Array
    weight: Array
    margin: Array
    prediction: Array
    base: Array


@dataclass(frozen=True)
class Metric:
    """`finish` of the sum of the blocks' `summarise` is the metric of all their rows.

    If its direction is not known, `maximise` is a function that finds it from such a sum.
    """

    name: str
    summarise: Callable[[Scored], object]
    finish: Callable[..., float]
    maximise: bool | Callable[..., bool] = False
    gathers_rows: bool = False  # whether a summary is as large as its rows
    weighs_classes: bool = True  # whether held-out rows get the class weights of training


_TWO_CLASSES = ["logloss", "error", "error@<threshold>", "auc", "aucpr", "rmse", "mae"]
_MORE_CLASSES = ["mlogloss", "merror", "auc", "aucpr"]
_REAL = ["rmse", "rmsle", "mae", "mape", "mphe", "quantile", "poisson-nloglik", "logloss"]
_REAL += ["gamma-deviance", "gamma-nloglik", "tweedie-nloglik", "tweedie-nloglik@<power>"]
CLASS_METRICS = list(dict.fromkeys(_TWO_CLASSES + _MORE_CLASSES))


def metric_names(loss: Objective, classifies: bool) -> list[str]:
    if isinstance(loss, SoftmaxObjective):
        return _MORE_CLASSES
    if isinstance(loss, LogisticObjective) and not classifies:
        return list(dict.fromkeys(_REAL + _TWO_CLASSES))
    return _TWO_CLASSES if classifies else _REAL


def parse_metric(given: str, known: Sequence[str]) -> tuple[str, float | None]:
    """The name of a metric among those `known`, and the number after its "@", if any."""
    name, at, number = given.partition("@")
    forms = {each.partition("<")[0] for each in known}
    if name + at not in forms or (at and not number.replace(".", "", 1).isdecimal()):
        raise ValueError(f"eval_metric={given!r} is unknown for this model. Use one of {known}.")
    return name, float(number) if at else None


class Shape(NamedTuple):
    """The model's parameters for the metrics that have one: one value, or one for each output."""

    slope: float | tuple[float, ...] = 1.0
    alphas: tuple[float, ...] = (0.5,)
    power: float = 1.5


def make_metric(given: str, known: Sequence[str], shape: Shape | None = None) -> Metric:
    name, number = parse_metric(given, known)
    shape = shape or Shape()
    if name == "tweedie-nloglik":
        power = shape.power if number is None else number
        if not 1 < power < 2:
            raise ValueError(f"eval_metric={given!r} needs a power between 1 and 2, not {power}.")
        given, shape = f"{name}@{power:g}", shape._replace(power=power)
    if name in ("auc", "aucpr"):
        area = _area_under_roc if name == "auc" else _area_under_precision
        return Metric(name, _rank_table, partial(_one_against_rest, area), maximise=True)
    loss_of = row_loss(name, shape, 0.5 if number is None else number)
    root = name in ("rmse", "rmsle")
    return Metric(given, partial(_by_row, loss_of), _root_mean if root else weighted_mean)


def row_loss(name: str, shape: Shape, threshold: float = 0.5) -> RowLoss:
    """The metric's loss for each output and row, as a function of y and the predictions."""
    slope, alphas = np.reshape(shape.slope, (-1, 1)), np.reshape(shape.alphas, (-1, 1))
    losses: dict[str, RowLoss] = {
        "rmse": lambda y, p: (p - y) ** 2,
        "rmsle": lambda y, p: (np.log1p(p) - np.log1p(y)) ** 2,
        "mae": lambda y, p: abs(p - y),
        "mape": lambda y, p: abs(p - y) / np.maximum(abs(y), np.finfo(float).eps),
        "mphe": lambda y, p: slope**2 * (np.hypot(1, (p - y) / slope) - 1),
        "quantile": lambda y, p: (y - p) * (alphas - (y < p)),
        "poisson-nloglik": lambda y, p: p - y * _log(p) + special.gammaln(y + 1),
        "gamma-deviance": lambda y, p: 2 * (_log(p) - _log(y) + y / np.maximum(p, _TINY) - 1),
        "gamma-nloglik": lambda y, p: y / np.maximum(p, _TINY) + _log(p),
        "tweedie-nloglik": partial(_tweedie_loss, shape.power),
        "logloss": lambda y, p: -y * _log(p) - (1 - y) * _log(1 - p),
        "error": lambda y, p: (p > threshold) != y,
        "mlogloss": lambda y, p: -_log(np.take_along_axis(p, y[None], axis=0)),
        "merror": lambda y, p: p.argmax(axis=0, keepdims=True) != y,
    }
    return losses[name]


def _tweedie_loss(power: float, y: Array, p: Array) -> Array:
    return p ** (2 - power) / (2 - power) - y * np.maximum(p, _TINY) ** (1 - power) / (1 - power)


def _log(p: Array) -> Array:
    return np.log(np.maximum(p, _TINY))


def _by_row(loss_of: RowLoss, rows: Scored) -> Array:
    losses = loss_of(rows.y.T, rows.prediction).mean(axis=0)
    return np.array([(losses * rows.weight).sum(), rows.weight.sum()])


def weighted_mean(sums: Array) -> float:
    return float(sums[0] / sums[1]) if sums[1] else np.nan


def _root_mean(sums: Array) -> float:
    return weighted_mean(sums) ** 0.5


def _rank_table(rows: Scored) -> sparse.csr_array:
    """Rows 2k and 2k + 1: the weight at each rounded score of class k's negatives and positives."""
    exclusive = len(rows.margin) > 1 and rows.y.ndim == 1  # whether outputs are rival classes
    log_odds = _log_odds if exclusive else np.asarray
    # Measured from where it starts, a score keeps its detail when the first trees move it little.
    scores = (log_odds(rows.margin) - log_odds(rows.base[:, None])).astype(np.float32)
    bits = (scores + np.float32(0)).view(np.int32)
    keys = (np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) >> (32 - _KEY_BITS)) + (1 << _KEY_BITS - 1)
    labels = np.arange(len(scores))[:, None]
    positive = rows.y == labels if exclusive else np.atleast_2d(rows.y.T > 0.5)
    entries = np.tile(rows.weight, len(scores)), ((2 * labels + positive).ravel(), keys.ravel())
    return sparse.csr_array(entries, shape=(2 * len(scores), 1 << _KEY_BITS))


def _log_odds(margin: Array) -> Array:
    p = special.softmax(margin, axis=0)
    return np.log(np.maximum(p, 1e-300)) - _log(1 - p)


def _one_against_rest(area: Callable[[Array, Array], float], table: sparse.csr_array) -> float:
    """The classes' areas, weighted by their prevalence. NaN if the rows have only one class."""
    total = weight = 0.0
    for first in range(0, table.shape[0], 2):
        own = table[first : first + 2].tocoo()
        keys, places = np.unique(-own.col, return_inverse=True)
        weights = np.zeros((2, len(keys)))
        weights[own.row, places] = own.data
        negative, positive = weights
        if negative.any() and positive.any():
            total += area(negative, positive) * positive.sum()
            weight += positive.sum()
    return float(total / weight) if weight else np.nan


def _area_under_roc(negative: Array, positive: Array) -> float:
    """Weights are in descending order of score."""
    beaten_by = positive.cumsum() - positive / 2
    return (negative * beaten_by).sum() / (negative.sum() * positive.sum())


def _area_under_precision(negative: Array, positive: Array) -> float:
    """As in XGBoost, true and false positives grow in proportion within a tie."""
    hits, misses = positive.cumsum() - positive, negative.cumsum() - negative
    hits, misses, negative, positive = (a[positive > 0] for a in (hits, misses, negative, positive))
    before, step = hits + misses, positive + negative
    share = positive / step
    growth = np.log1p(step / np.where(before > 0, before, np.inf))
    return (share * (positive + (hits - share * before) * growth)).sum() / positive.sum()


def _count_matches(rows: Scored) -> Array:
    right = ((rows.margin > 0) == rows.y.T).all(axis=0)
    return np.array([(right * rows.weight).sum(), rows.weight.sum()])


#: The share of rows whose targets of 0 or 1 are all predicted right.
SUBSET_ACCURACY = Metric("accuracy", _count_matches, weighted_mean, maximise=True)
