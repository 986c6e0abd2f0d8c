"""Losses of single rows, and their weighted means.

A loss takes y and predictions, both with a row for each output, and returns that shape.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import special

from daskml_cocoa._typing import Array

from .metric import Scored, weighted_sums

RowLoss: TypeAlias = Callable[..., Array]
#: One value for all the outputs, or one for each.
Setting: TypeAlias = float | tuple[float, ...]

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Loss:
    """A loss with its settings. Called on rows, it gives what `weighted_mean` reads."""

    function: RowLoss
    settings: tuple[Setting, ...] = ()

    def of(self, y: Array, p: Array) -> Array:
        settings = (np.c_[list(each)] if type(each) is tuple else each for each in self.settings)
        return self.function(y, p, *settings)

    def __call__(self, rows: Scored) -> Array:
        return weighted_sums(self.of(rows.targets, rows.prediction), rows.weight)


def root_mean(sums: Array) -> float:
    """The mean over outputs of each one's root."""
    return float(np.sqrt(sums[:-1] / sums[-1]).mean())


def squared_error(y: Array, p: Array) -> Array:
    return (p - y) ** 2


def squared_log_error(y: Array, p: Array) -> Array:
    return (np.log1p(p) - np.log1p(y)) ** 2


def absolute_error(y: Array, p: Array) -> Array:
    return abs(p - y)


def relative_error(y: Array, p: Array) -> Array:
    return abs(p - y) / np.maximum(abs(y), EPSILON)


def pseudo_huber(y: Array, p: Array, slope: Array) -> Array:
    return slope**2 * (np.hypot(1, (p - y) / slope) - 1)


def pinball(y: Array, p: Array, alpha: Array) -> Array:
    return (y - p) * (alpha - (y < p))


def tweedie_deviance(y: Array, p: Array, power: float) -> Array:
    """A row without exposure has y = p = 0, and no deviance."""
    if power == 0:
        return squared_error(y, p)
    if power == 1:
        return 2 * special.kl_div(y, p)
    if power == 2:
        return 2 * (np.log(p / y) + y / p - 1)
    own = np.maximum(y, 0) ** (2 - power) / ((1 - power) * (2 - power))
    shared = y * np.where(y == 0, 1, p) ** (1 - power) / (1 - power)
    return 2 * (own - shared + p ** (2 - power) / (2 - power))


def log_loss(y: Array, p: Array, floor: float) -> Array:
    """Of outputs that each have a target from 0 to 1. No probability counts as below `floor`."""
    if y.dtype.kind in "biu":
        return -np.log(np.maximum(np.where(y, p, 1 - p), floor))
    return -y * np.log(np.maximum(p, floor)) - (1 - y) * np.log(np.maximum(1 - p, floor))


def class_log_loss(y: Array, p: Array, floor: float) -> Array:
    """Of outputs that are rival classes."""
    return -np.log(np.maximum(np.take_along_axis(p, y, axis=0), floor))


def class_squared_error(y: Array, p: Array) -> Array:
    """Brier's score of rival classes."""
    return squared_error(y == np.arange(len(p))[:, None], p).sum(axis=0, keepdims=True)


def binomial_deviance(y: Array, p: Array) -> Array:
    return 2 * (log_loss(y, p, EPSILON) - log_loss(y, y, EPSILON))
