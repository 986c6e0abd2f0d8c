"""The elastic net, which with one term zero is the lasso or ridge penalty."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskml_cocoa._typing import Array

from .penalty import Penalty, PenaltyFactors


@dataclass(frozen=True, eq=False)
class ElasticNetPenalty(Penalty):
    """l1 · |w| + l2 / 2 · w², with w ≥ 0 if `positive`.

    `l1` and `l2` are each a number, or an array with an entry for every coefficient.
    """

    l1: Array | float = 0.0
    l2: Array | float = 0.0
    positive: bool = False

    @property
    def uniform(self) -> bool:
        return not (isinstance(self.l1, np.ndarray) or isinstance(self.l2, np.ndarray))

    @property
    def parameters(self) -> Array:
        if self.uniform:
            return np.array([[self.l1, self.l2, self.bounds[0]]], np.float64)
        columns = np.broadcast_arrays(self.l1, self.l2, self.bounds[0])
        return np.column_stack(columns).astype(np.float64)

    @property
    def kinks(self) -> Array | bool:
        return self.positive or self.l1 > 0

    @property
    def growing(self) -> Array | bool:
        return (self.l1 > 0) | (self.l2 > 0)

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0 if self.positive else -np.inf, np.inf

    def times(self, factors: PenaltyFactors | None) -> Self:
        if factors is None:
            return self
        l1, l2 = (self.l1 and self.l1 * factors.l1), (self.l2 and self.l2 * factors.l2)
        return replace(self, l1=l1, l2=l2)

    def take(self, indices: Array | slice) -> Self:
        if self.uniform:
            return self
        l1, l2 = (
            term[indices] if isinstance(term, np.ndarray) else term for term in (self.l1, self.l2)
        )
        return replace(self, l1=l1, l2=l2)

    def value(self, coef: Array) -> float:
        if not self.uniform:
            return float(np.sum(self.l1 * np.abs(coef)) + 0.5 * (self.l2 * coef) @ coef)
        lasso = self.l1 * np.abs(coef).sum() if self.l1 else 0.0
        return float(lasso + 0.5 * self.l2 * (coef @ coef))

    def slope(self, coef: Array) -> Array:
        return self.l1 * np.sign(coef) + self.l2 * coef

    def excess(self, correlation: Array) -> Array:
        return (correlation if self.positive else np.abs(correlation)) - self.l1

    def conjugate(self, correlation: Array) -> float:
        past = np.maximum(self.excess(correlation), 0) if self.kinked else correlation
        if isinstance(self.l2, np.ndarray):
            return 0.5 * float(past @ _ratio(past, self.l2))
        past = past if self.uniform else past[self.growing]
        squares = float(past @ past)
        return 0.0 if not squares else 0.5 * squares / self.l2 if self.l2 else np.inf

    def shrinkage(self, correlation: Array) -> float:
        l1 = self.l1
        if isinstance(l1, np.ndarray):
            correlation, l1 = _ratio(correlation, l1), 1.0
        largest = correlation.max(initial=0)
        if not self.positive:
            largest = max(largest, -correlation.min(initial=0))
        return 1.0 if largest <= l1 else float(l1 / largest)

    @staticmethod
    def prox_step(x: float, step: float, l1: float, l2: float, lowest: float) -> float:
        shrunk = math.copysign(max(abs(x) - step * l1, 0.0), x)
        return max(shrunk / (1.0 + step * l2), lowest) + 0.0  # + 0.0 turns -0.0 into 0.0


def _ratio(values: Array, strengths: Array) -> Array:
    """Zero for the unpenalised coefficients."""
    return np.divide(values, strengths, out=np.zeros(len(values)), where=strengths > 0)


def elastic_net(alpha: float, l1_ratio: float, positive: bool) -> ElasticNetPenalty:
    return ElasticNetPenalty(alpha * l1_ratio, alpha * (1 - l1_ratio), bool(positive))
