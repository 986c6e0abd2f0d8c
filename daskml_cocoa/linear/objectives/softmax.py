"""Multinomial logistic loss, for one-hot y. A row's duals are y minus its probabilities."""

import math

import numpy as np

from daskml_cocoa._typing import Array

from .logistic import p_log_p
from .loss import Balance, Loss


def probabilities(margin: Array) -> Array:
    odds = margin - margin.max(axis=0)
    return np.divide(np.exp(odds, out=odds), odds.sum(axis=0), out=odds)


class Softmax(Loss):
    """log Σ exp(margin) - y · margin, counted at the row's own class."""

    smoothness = 0.5
    typical_curvature = 0.1
    coupled = True
    explicit_dual = True
    negative = 0.0

    def value(self, y: Array, margin: Array) -> Array:
        below = margin - margin.max(axis=0)
        return y * (np.log(np.exp(below).sum(axis=0)) - below)

    def dual(self, y: Array, margin: Array) -> Array:
        return y - probabilities(margin)

    def curvature(self, y: Array, margin: Array) -> Array:
        """The Hessian's diagonal. Off it, the Hessian is -p pᵀ, for p = y - dual."""
        p = probabilities(margin)
        return p * (1 - p)

    def expansion(self, y: Array, margin: Array) -> tuple[Array, Array, Array]:
        below = margin - margin.max(axis=0)
        p = np.exp(below)
        p /= (total := p.sum(axis=0))
        return y * (np.log(total) - below), y - p, p * (1 - p)

    def hessian_times(self, y: Array, margin: Array, change: Array) -> Array:
        p = probabilities(margin)
        return p * (change - (p * change).sum(axis=0))

    def dual_value(self, y: Array, dual: Array) -> Array:
        return -p_log_p(np.maximum(y - dual, 0))

    def dual_bounds(self, y: Array) -> tuple[Array, Array]:
        return y - 1, y

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array, Array]:
        p = np.maximum(y - dual, 1e-300)
        return np.log(p) + 1, 1 / p

    def best_constant(self, mean: Array) -> Array:
        return np.log(np.maximum(mean, 1e-300))

    def balance(self, mean_dual: Array, mean: Array) -> Balance:
        # Mix in the least share of some constant probabilities that evens out every class.
        # A class without weight has a probability near 1e-300, which counts as even.
        odds = max(float(np.max(-mean_dual / np.maximum(mean, 1e-100))), 0.0)
        share = odds / (1 + odds)
        return Balance(1 - share, share, (1 - share) * mean_dual + share * mean)

    @staticmethod
    def dual_step(dual: Array, y: Array, margin: Array, stiffness: float, classes: int) -> float:
        """A coupled step takes whole rows, and writes the change in the duals over `margin`.

        It moves the probabilities towards softmax(margin), as far as is sure to pay (Shalev-Shwartz
        and Zhang, 2013): the exact step would need a nested search.
        """
        highest, total, divergence, distance = -math.inf, 0.0, 0.0, 0.0
        for k in range(classes):
            highest = max(highest, margin[k])
        for k in range(classes):
            p = y[k] - dual[k]
            if p > 0.0:
                divergence += p * (math.log(p) - margin[k] + highest)
            margin[k] = math.exp(margin[k] - highest)
            total += margin[k]
        for k in range(classes):
            margin[k] = y[k] - dual[k] - margin[k] / total
            distance += margin[k] ** 2
        divergence = max(divergence + math.log(total), distance)  # Pinsker's bound, past rounding
        share = min((divergence + distance) / max((2.0 + stiffness) * distance, 1e-300), 1.0)
        for k in range(classes):
            margin[k] *= share
        return share
