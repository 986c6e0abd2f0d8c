"""The elastic net, which with one term zero is the lasso or ridge penalty."""

import math
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._typing import Array

from .penalty import Penalty


@dataclass(frozen=True)
class ElasticNetPenalty(Penalty):
    """l1 · |w| + l2 / 2 · w², with w ≥ 0 if `positive`."""

    l1: float = 0.0
    l2: float = 0.0
    positive: bool = False

    @property
    def parameters(self) -> tuple[float, float, float]:
        return float(self.l1), float(self.l2), self.bounds[0]

    @property
    def kinked(self) -> bool:
        return self.l1 > 0 or self.positive

    @property
    def bounding(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0 if self.positive else -np.inf, np.inf

    def value(self, coef: Array) -> float:
        lasso = self.l1 * np.abs(coef).sum() if self.l1 else 0.0
        return float(lasso + 0.5 * self.l2 * (coef @ coef))

    def slope(self, coef: Array) -> Array:
        return self.l1 * np.sign(coef) + self.l2 * coef

    def excess(self, correlation: Array) -> Array:
        return (correlation if self.positive else np.abs(correlation)) - self.l1

    def conjugate(self, correlation: Array) -> float:
        past = np.maximum(self.excess(correlation), 0) if self.kinked else correlation
        squares = float(past @ past)
        return 0.0 if not squares else 0.5 * squares / self.l2 if self.l2 else np.inf

    def shrinkage(self, correlation: Array) -> float:
        largest = correlation.max(initial=0)
        if not self.positive:
            largest = max(largest, -correlation.min(initial=0))
        return 1.0 if largest <= self.l1 else float(self.l1 / largest)

    @staticmethod
    def prox_step(x: float, step: float, l1: float, l2: float, lowest: float) -> float:
        shrunk = math.copysign(max(abs(x) - step * l1, 0.0), x)
        return max(shrunk / (1.0 + step * l2), lowest) + 0.0  # + 0.0 turns -0.0 into 0.0


def elastic_net(alpha: float, l1_ratio: float, positive: bool) -> ElasticNetPenalty:
    return ElasticNetPenalty(alpha * l1_ratio, alpha * (1 - l1_ratio), bool(positive))
