"""The losses of a support vector classifier, for y of -1 or 1."""

import numpy as np

from daskml_cocoa._typing import Array

from .loss import Loss


class Hinge(Loss):
    """max(0, 1 - y · margin)."""

    smoothness = np.inf
    typical_curvature = 1.5
    explicit_dual = True
    negative = -1.0

    def value(self, y: Array, margin: Array) -> Array:
        return np.maximum(1 - y * margin, 0)

    def dual(self, y: Array, margin: Array) -> Array:
        return y * (y * margin < 1)

    def curvature(self, y: Array, margin: Array) -> Array:
        return np.zeros_like(margin)

    def dual_value(self, y: Array, dual: Array) -> Array:
        return y * dual

    def dual_bounds(self, y: Array) -> tuple[Array, Array]:
        return np.minimum(y, 0), np.maximum(y, 0)

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, float]:
        return y, 0.0

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, _: float) -> float:
        free = y * dual + (1.0 - y * margin) / max(stiffness, 1e-300)  # a row of zeros has none
        return y * min(max(free, 0.0), 1.0)


class SquaredHinge(Loss):
    """max(0, 1 - y · margin)²."""

    smoothness = 2.0
    explicit_dual = True
    negative = -1.0

    def value(self, y: Array, margin: Array) -> Array:
        return np.maximum(1 - y * margin, 0) ** 2

    def dual(self, y: Array, margin: Array) -> Array:
        return 2 * y * np.maximum(1 - y * margin, 0)

    def curvature(self, y: Array, margin: Array) -> Array:
        return 2.0 * (y * margin < 1)

    def dual_value(self, y: Array, dual: Array) -> Array:
        return dual * (y - 0.25 * dual)

    def dual_bounds(self, y: Array) -> tuple[Array, Array]:
        return np.where(y > 0, 0, -np.inf), np.where(y > 0, np.inf, 0)

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, float]:
        return y - 0.5 * dual, 0.5

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, _: float) -> float:
        return y * max((1.0 + y * (stiffness * dual - margin)) / (0.5 + stiffness), 0.0)
