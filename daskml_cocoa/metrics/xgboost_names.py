"""The metrics of boosted trees, by XGBoost's names and definitions."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from daskml_cocoa._typing import Array

from . import losses, ranks
from .distribution import COARSE
from .explained import d2_of_mean, d2_of_quantile
from .losses import Loss, Setting
from .metric import Metric, weighted_mean

_TINY = 1e-16  # XGBoost's floor under whatever it takes the logarithm of

TWO_CLASSES = ["logloss", "error", "error@<threshold>", "auc", "aucpr", "rmse", "mae"]
MORE_CLASSES = ["mlogloss", "merror", "auc", "aucpr"]
REAL = ["rmse", "rmsle", "mae", "mape", "mphe", "quantile", "poisson-nloglik", "logloss"]
REAL += ["gamma-deviance", "gamma-nloglik", "tweedie-nloglik", "tweedie-nloglik@<power>"]
CLASSES = list(dict.fromkeys(TWO_CLASSES + MORE_CLASSES))
PROPORTIONS = list(dict.fromkeys(REAL + TWO_CLASSES))


def parse_metric(given: str, known: Sequence[str]) -> tuple[str, float | None]:
    """The name of a metric among those `known`, and the number after its "@", if any."""
    name, at, number = given.partition("@")
    forms = {each.partition("<")[0] for each in known}
    if name + at not in forms or (at and not number.replace(".", "", 1).isdecimal()):
        raise ValueError(f"eval_metric={given!r} is unknown for this model. Use one of {known}.")
    return name, float(number) if at else None


class Shape(NamedTuple):
    """The model's parameters for the metrics that have one: one value, or one for each output."""

    slope: Setting = 1.0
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
        area = ranks.area_under_roc if name == "auc" else ranks.area_under_precision
        rankings = ranks.Rankings("prediction" if "mlogloss" in known else "margin", COARSE)
        return Metric(name, rankings, partial(ranks.one_against_rest, area, True), maximise=True)
    loss = _loss(name, shape, 0.5 if number is None else number)
    return Metric(given, loss, _pooled_root if name in ("rmse", "rmsle") else weighted_mean)


def explained(name: str, shape: Shape) -> Metric:
    """The D² of the objective whose own metric this is."""
    if name in ("mae", "mphe", "quantile"):
        alphas = shape.alphas if name == "quantile" else (0.5,)
        return d2_of_quantile("D²", _loss(name, shape), alphas)
    if name == "logloss":
        return d2_of_mean("D²", Loss(losses.binomial_deviance))
    power = {"poisson-nloglik": 1, "gamma-deviance": 2, "tweedie-nloglik": shape.power}[name]
    return d2_of_mean("D²", Loss(losses.tweedie_deviance, (power,)))


def _loss(name: str, shape: Shape, threshold: float = 0.5) -> Loss:
    return {
        "rmse": Loss(losses.squared_error),
        "rmsle": Loss(losses.squared_log_error),
        "mae": Loss(losses.absolute_error),
        "mape": Loss(losses.relative_error),
        "mphe": Loss(losses.pseudo_huber, (shape.slope,)),
        "quantile": Loss(losses.pinball, (shape.alphas,)),
        "poisson-nloglik": Loss(lambda y, p: p - y * np.log(_floor(p)) + special.gammaln(y + 1)),
        "gamma-deviance": Loss(lambda y, p: losses.tweedie_deviance(_floor(y), _floor(p), 2)),
        "gamma-nloglik": Loss(lambda y, p: y / _floor(p) + np.log(_floor(p))),
        "tweedie-nloglik": Loss(_tweedie_loss, (shape.power,)),
        "logloss": Loss(losses.log_loss, (_TINY,)),
        "error": Loss(lambda y, p: (p > threshold) != y),
        "mlogloss": Loss(losses.class_log_loss, (_TINY,)),
        "merror": Loss(lambda y, p: p.argmax(axis=0, keepdims=True) != y),
    }[name]


def _tweedie_loss(y: Array, p: Array, power: float) -> Array:
    return p ** (2 - power) / (2 - power) - y * _floor(p) ** (1 - power) / (1 - power)


def _floor(values: Array) -> Array:
    return np.maximum(values, _TINY)


def _pooled_root(sums: Array) -> float:
    return weighted_mean(sums) ** 0.5
