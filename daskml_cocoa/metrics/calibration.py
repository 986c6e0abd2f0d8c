"""From a ranking's table to probabilities, and to the best threshold on them."""

from collections.abc import Callable

import numpy as np
from scipy import special

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array

from .labels import Tally
from .ranks import RankTable

optimize = deferred("scipy.optimize")

LEAST_PROBABILITY = np.finfo(float).eps  # as in scikit-learn, lest log-odds be infinite
_MOST_STEPS = 200  # Newton takes about 7, and one more for each factor of e in an outlier's pull
_CONVERGED = 1e-14  # the fall in the mean log-loss that a further step promises


def log_odds(p: Array) -> Array:
    """Of probabilities of shape (n_outputs, n_rows), where two classes have one output."""
    rest = 1 - p
    if len(p) > 1:  # the others' sum keeps the digits that a probability near 1 has lost
        rest = np.where(p > 0.5, np.where(p > 0.5, 0, p).sum(axis=0), rest)
    return np.log(np.maximum(p, LEAST_PROBABILITY) / np.maximum(rest, LEAST_PROBABILITY))


def fit_sigmoid(table: RankTable) -> tuple[float, float]:
    """The slope and intercept of Platt (1999), whose softened targets keep both finite."""
    scores, negative, positive = _finite(table)
    n_negative, n_positive = negative.sum(), positive.sum()
    weight = (negative + positive) / (n_negative + n_positive)
    target = positive * (n_positive + 1) / (n_positive + 2) + negative / (n_negative + 2)
    target /= n_negative + n_positive
    scale = abs(scores).max() or 1.0
    x = scores / scale

    def loss(line: Array) -> float:
        margin = line[0] * x + line[1]
        return (weight * np.logaddexp(0, margin) - target * margin).sum()

    line = np.array([0.0, special.logit(target.sum())])
    value = loss(line)
    for _ in range(_MOST_STEPS if len(x) > 1 else 0):
        p = special.expit(line[0] * x + line[1])
        slopes, curvature = weight * p - target, weight * p * (1 - p)
        centre = np.average(x, weights=curvature)  # about which the Hessian is diagonal
        gradient = np.array([(slopes * (x - centre)).sum(), slopes.sum()])
        step = gradient / [(curvature * (x - centre) ** 2).sum(), curvature.sum()]
        promised = gradient @ step
        step[1] -= centre * step[0]
        while promised > _CONVERGED and (tried := loss(line - step)) > value - promised / 4:
            step, promised = step / 2, promised / 2
        line = line - step
        if not promised > _CONVERGED:
            break
        value = tried
    return float(line[0] / scale), float(line[1])


def fit_isotonic(table: RankTable) -> tuple[Array, Array]:
    """The rising scores at which the fit bends, and its probability at each."""
    scores, negative, positive = (each[::-1] for each in _finite(table))
    weight = negative + positive
    found = optimize.isotonic_regression(positive / weight, weights=weight)
    ends = np.union1d(found.blocks[:-1], found.blocks[1:] - 1)
    return scores[ends], found.x[ends].clip(0, 1)


def _finite(table: RankTable) -> RankTable:
    """An infinite score, such as the logarithm of 0, gets the limit of the fitted curve."""
    if not (kept := np.isfinite(table.scores)).any():
        raise ValueError("Every score of the model is infinite, so none can be calibrated.")
    return RankTable(*(each[kept] for each in table))


def best_threshold(table: RankTable, probability: Array, metric: Callable[[Tally], Array]) -> float:
    """The highest of the best thresholds, given the probability of each of the table's scores.

    It lies midway between two probabilities, so that rounding puts no row on its other side.
    """
    # With 1 among the candidates, the second class may never be predicted.
    negated, places = np.unique(-np.append(probability, 1.0), return_inverse=True)
    weights = (np.bincount(places[:-1], each, len(negated)) for each in table[1:])
    best = metric(Tally.by_threshold(RankTable(-negated, *weights))).argmax()
    lowest_in, highest_out = np.append(-negated, 0.0)[best : best + 2]
    return float(max((lowest_in + highest_out) / 2, np.nextafter(highest_out, lowest_in)))
