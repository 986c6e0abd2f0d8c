"""Least squares."""

import numpy as np

from daskml_cocoa._typing import Array

from .loss import Loss


class Squared(Loss):
    """½ (y - margin)²."""

    smoothness = 1.0
    quadratic = True
    explicit_dual = True

    def value(self, y: Array, margin: Array) -> Array:
        return 0.5 * (y - margin) ** 2

    def dual(self, y: Array, margin: Array) -> Array:
        return y - margin

    def curvature(self, y: Array, margin: Array) -> Array:
        return np.ones_like(margin)

    def dual_value(self, y: Array, dual: Array) -> Array:
        return dual * (y - 0.5 * dual)

    def dual_bounds(self, y: Array) -> tuple[float, float]:
        return -np.inf, np.inf

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, float]:
        return y - dual, 1.0

    def best_shift(self, y: Array, cost: Array, margin: Array) -> Array:
        residuals, total = y - margin, cost.sum(axis=1)
        rough = (np.vecdot(cost, residuals) / total)[:, None]
        residuals -= rough  # a second pass fits a constant target to the last bit
        return rough + (np.vecdot(cost, residuals) / total)[:, None]

    def absorb(self, y: Array, cost: Array, offset: Array) -> tuple[Array, Array]:
        return y - offset, cost

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, _: float) -> float:
        return dual + (y - margin - dual) / (1.0 + stiffness)
