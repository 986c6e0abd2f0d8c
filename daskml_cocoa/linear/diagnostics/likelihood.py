"""A fitted model's deviance, that of the best constant, and its log-likelihood."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, log_wright_bessel, xlogy

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import OffsetLogistic, Squared
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Shard, ShardCalls

_FURTHEST = 750.0  # in log-odds, past any offset


class Statistics(NamedTuple):
    deviance: float
    null_deviance: float
    dispersion: float
    log_likelihood: float
    aic: float


def deviances(shards: ShardCalls, problem: Problem, coef: Array) -> tuple[float, float]:
    """The model's and an intercept's. Both add the data's offset."""
    own, cost, target = shards.map_reduce(deviance_sums, problem, coef)
    if isinstance(problem.loss, OffsetLogistic):  # for which there is no formula
        constant = brentq(
            lambda c: shards.map_reduce(null_sums, problem, c)[1], -_FURTHEST, _FURTHEST
        )
    else:
        constant = problem.loss.best_constant(np.array([target / cost]))[0]
    null = shards.map_reduce(null_sums, problem, constant)[0]
    return 2 * float(own) / problem.scale, 2 * float(null) / problem.scale


def statistics(
    shards: ShardCalls,
    problem: Problem,
    coef: Array,
    parameters: float,
    dispersion: float,
    repeats: bool,
) -> Statistics:
    """With `repeats`, a weight is a number of independent rows."""
    deviance, null = deviances(shards, problem, coef)
    likelihood = -deviance / 2
    if problem.classes is None:
        power, scale = getattr(problem.loss, "power", 0.0), dispersion
        if isinstance(problem.loss, Squared):  # as is usual, at the variance that maximises it
            scale = deviance / shards.map_reduce(count_rows, repeats)
        with np.errstate(divide="ignore", invalid="ignore"):  # as after a perfect fit
            likelihood = np.divide(likelihood, scale)
        likelihood += shards.map_reduce(saturated_likelihood, power, scale, repeats)
    aic = 2 * (parameters - likelihood)
    return Statistics(deviance, null, *map(float, (dispersion, likelihood, aic)))


def deviance_sums(shard: Shard, problem: Problem, coef: Array) -> Array:
    centred = CentredProblem(problem)
    rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef[None])
    (value,) = problem.loss_value(rows, margins)
    return np.array([value, rows.cost.sum(), np.vdot(rows.cost, rows.y)])


def null_sums(shard: Shard, problem: Problem, constant: float) -> Array:
    """The loss of a constant margin, and minus its slope."""
    rows = CentredProblem(problem).rows(shard.block)
    values, duals, _ = problem.loss.expansion(rows.y, np.full(rows.y.shape, constant))
    return np.append(problem.weigh(rows, values), problem.weigh(rows, duals))


def count_rows(shard: Shard, repeats: bool) -> float:
    return float(_rows(shard, repeats)[1].sum())


def saturated_likelihood(shard: Shard, power: float, dispersion: float, repeats: bool) -> float:
    """Of a model whose means are the targets. Each other's is less by deviance / 2φ."""
    y, counts, precisions = _rows(shard, repeats or power == 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(counts @ _log_density_at_mean(y, power, dispersion / precisions))


def _rows(shard: Shard, repeats: bool) -> tuple[Array, Array, Array]:
    """The targets that have weight, how many rows each stands for, and each one's precision."""
    y, weight = shard.block.y.ravel(), shard.block.weight
    if weight is not None:
        y, weight = y[weight > 0], weight[weight > 0]
    ones = np.ones(len(y))
    weight = ones if weight is None else weight
    return (y, weight, ones) if repeats else (y, ones, weight)


def _log_density_at_mean(y: Array, power: float, dispersion: Array) -> Array:
    """NaN for a power whose density has no closed form."""
    if power == 1:
        return xlogy(y, y) - y - gammaln(y + 1)
    if power == 2:
        shapes = 1 / dispersion
        return xlogy(shapes, shapes) - shapes - gammaln(shapes) - np.log(y)
    if power in (0, 3):
        return -np.log(2 * np.pi * dispersion * y**power) / 2
    if not 1 < power < 2:
        return np.full(len(y), np.nan)
    # A Poisson number of Gamma amounts of this shape (Dunn and Smyth, 2005). Zero is then certain.
    densities, some, shape = np.zeros(len(y)), y > 0, (2 - power) / (power - 1)
    count = y[some] ** (2 - power) / ((2 - power) * dispersion[some])
    series = log_wright_bessel(shape, 0, count * (shape * count) ** shape)
    densities[some] = series - (1 + shape) * count - np.log(y[some])
    return densities
