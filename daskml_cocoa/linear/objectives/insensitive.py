"""The losses of support vector regression, which ignore errors up to ε."""

import math
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._typing import Array

from .loss import Loss


@dataclass(frozen=True)
class Insensitive(Loss):
    """max(0, |y - margin| - ε): at ε = 0, absolute deviation."""

    epsilon: float = 0.0

    smoothness = np.inf
    typical_curvature = 1.5
    explicit_dual = True

    @property
    def parameter(self) -> float:
        return float(self.epsilon)

    def value(self, y: Array, margin: Array) -> Array:
        return np.maximum(np.abs(y - margin) - self.epsilon, 0)

    def dual(self, y: Array, margin: Array) -> Array:
        return np.sign(y - margin) * (np.abs(y - margin) > self.epsilon)

    def curvature(self, y: Array, margin: Array) -> Array:
        return np.zeros_like(margin)

    def dual_value(self, y: Array, dual: Array) -> Array:
        return y * dual - self.epsilon * np.abs(dual)

    def dual_bounds(self, y: Array) -> tuple[float, float]:
        return -1.0, 1.0

    def dual_pieces(self, y: Array) -> list[tuple[float, float]]:
        lower, upper = self.dual_bounds(y)
        return [(lower, 0.0), (0.0, upper)] if self.epsilon else [(lower, upper)]

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, float]:
        return y - self.epsilon * np.sign(dual), 0.0

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, epsilon: float) -> float:
        pull = stiffness * dual + y - margin
        return math.copysign(min(max(abs(pull) - epsilon, 0.0) / max(stiffness, 1e-300), 1.0), pull)


class SquaredInsensitive(Insensitive):
    """max(0, |y - margin| - ε)²."""

    smoothness = 2.0
    typical_curvature = 2.0

    def value(self, y: Array, margin: Array) -> Array:
        return super().value(y, margin) ** 2

    def dual(self, y: Array, margin: Array) -> Array:
        return 2 * np.sign(y - margin) * super().value(y, margin)

    def curvature(self, y: Array, margin: Array) -> Array:
        return 2.0 * (np.abs(y - margin) >= self.epsilon)

    def dual_value(self, y: Array, dual: Array) -> Array:
        return super().dual_value(y, dual) - 0.25 * dual**2

    def dual_bounds(self, y: Array) -> tuple[float, float]:
        return -np.inf, np.inf

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, float]:
        return super().dual_derivatives(y, dual)[0] - 0.5 * dual, 0.5

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, epsilon: float) -> float:
        pull = stiffness * dual + y - margin
        return math.copysign(max(abs(pull) - epsilon, 0.0) / (0.5 + stiffness), pull)
