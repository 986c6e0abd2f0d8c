"""Logistic loss, for y of 0 or 1. A row's dual is y minus its predicted probability."""

import math

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

from .loss import Loss

_TINY = 1e-300
_MOST_OFFSET = 700.0  # whose exponential is still a float


def p_log_p(p: Array) -> Array:
    return p * np.log(np.maximum(p, _TINY))


class Logistic(Loss):
    """log(1 + exp(margin)) - y · margin."""

    smoothness = 0.25
    typical_curvature = 0.1
    explicit_dual = True
    negative = 0.0

    def value(self, y: Array, margin: Array) -> Array:
        return np.log1p(np.exp(-np.abs(margin))) + np.maximum((1 - 2 * y) * margin, 0)

    def dual(self, y: Array, margin: Array) -> Array:
        sign = 2 * y - 1
        return sign / (1 + np.exp(np.minimum(sign * margin, 700)))

    def curvature(self, y: Array, margin: Array) -> Array:
        odds = np.exp(-np.abs(margin))
        return odds / (1 + odds) ** 2

    def expansion(self, y: Array, margin: Array) -> tuple[Array, Array, Array]:
        sign, odds = 2 * y - 1, np.exp(-np.abs(margin))
        right, likelier = sign * margin, 1 / (1 + odds)
        wrong = np.maximum(odds, right < 0) * likelier
        return np.log1p(odds) - np.minimum(right, 0), sign * wrong, odds * likelier**2

    def dual_value(self, y: Array, dual: Array) -> Array:
        wrong = np.minimum(np.abs(dual), 1)
        return -p_log_p(wrong) - p_log_p(1 - wrong)

    def dual_bounds(self, y: Array) -> tuple[Array, Array]:
        return y - 1, y

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, Array]:
        p, q = np.maximum(y - dual, _TINY), np.maximum(1 - y + dual, _TINY)
        return np.log(p / q), 1 / (p * q)

    def best_constant(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, _TINY) / np.maximum(1 - mean, _TINY))

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, _: float) -> float:
        return _dual_step(dual, y, margin, stiffness)


class OffsetLogistic(Loss):
    """`Logistic`, with an offset added to each margin.

    No target of 0 or 1 can absorb that. Here a row's y is exp(offset), negated for the class 0.
    """

    smoothness, typical_curvature = Logistic.smoothness, Logistic.typical_curvature
    explicit_dual = True
    negative = 0.0

    def absorb(self, y: Array, cost: Array, offset: Array) -> tuple[Array, Array]:
        if (largest := np.abs(offset).max(initial=0)) > _MOST_OFFSET:
            raise ValueError(
                f"offset reaches ±{largest:g}, and the limit is ±{_MOST_OFFSET:g}. In logistic "
                "regression it is in log-odds."
            )
        return (2 * y - 1) * np.exp(offset), cost

    def response(self, y: Array) -> Array:
        return (y > 0).astype(float)

    def value(self, y: Array, margin: Array) -> Array:
        return Logistic().value(self.response(y), margin + _offset(y))

    def dual(self, y: Array, margin: Array) -> Array:
        return Logistic().dual(self.response(y), margin + _offset(y))

    def curvature(self, y: Array, margin: Array) -> Array:
        return Logistic().curvature(self.response(y), margin + _offset(y))

    def dual_value(self, y: Array, dual: Array) -> Array:
        return Logistic().dual_value(self.response(y), dual) - dual * _offset(y)

    def dual_bounds(self, y: Array) -> tuple[Array, Array]:
        return Logistic().dual_bounds(self.response(y))

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, Array]:
        slope, curvature = Logistic().dual_derivatives(self.response(y), dual)
        return slope - _offset(y), curvature

    def best_constant(self, mean: Array) -> Array:
        return Logistic().best_constant(mean)

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, _: float) -> float:
        return _dual_step(dual, 1.0 if y > 0 else 0.0, margin + math.log(abs(y)), stiffness)


def _offset(y: Array) -> Array:
    return np.log(np.abs(y))


@kernel(inline="always")
def _dual_step(dual: float, y: float, margin: float, stiffness: float) -> float:
    # The new logit t solves t + stiffness · sigmoid(t) = target. Mirrored so that t < 0, the
    # left side is convex, and Newton's method cannot overshoot more than once.
    target = margin + stiffness * (y - dual)
    mirrored = target > 0.5 * stiffness
    if mirrored:
        target, margin = stiffness - target, -margin
    highest = min(target, 0.0)
    t, p = min(margin, highest), 0.0
    for _iteration in range(100):
        odds = math.exp(t)
        p = odds / (1.0 + odds)
        change = (target - t - stiffness * p) / (1.0 + stiffness * p * (1.0 - p))
        if abs(change) < 1e-3:
            p += change * p * (1.0 - p)
            break
        t = min(t + change, highest)
    return y - 1.0 + p if mirrored else y - p
