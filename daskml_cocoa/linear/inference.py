"""The covariance of a fitted model's coefficients, from one pass over blocks of rows."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Leader, Shard

from .kernels.lines import combine
from .partition.rows import CentredProblem
from .problem import Problem
from .solvers.gram import Moments

_SINGULAR = 1e-12  # the share of a column's variance that the others leave unexplained


class Estimates(NamedTuple):
    """Arrays have the intercept last. With `collinear` columns, nothing else is known."""

    collinear: Array
    variances: Array = np.empty(0)  # at a dispersion of 1, unless they are robust
    step: Array = np.empty(0)  # from the coefficients to the optimum, by Newton's method
    pearson: float = np.nan  # the sum of squared residuals, each over its variance
    parameters: float = np.nan  # their effective number, which a penalty lowers


class _Sums(NamedTuple):
    information: Moments
    scores: Moments | None  # of the rows, weighted by their squared residuals
    gradient: Array
    pearson: float

    def merge(self, other: "_Sums") -> "_Sums":
        scores = self.scores and other.scores and self.scores.merge(other.scores)
        totals = self.gradient + other.gradient, self.pearson + other.pearson
        return _Sums(self.information.merge(other.information), scores, *totals)


def estimate(leader: Leader, problem: Problem, coef: Array, robust: bool) -> Estimates:
    """For a problem with one output and a quadratic penalty. Weights count as repeated rows."""
    sums = leader.map_reduce(information_sums, problem, coef, robust, combine=_Sums.merge)
    # Features are measured from their means, which saves the digits of those far from zero.
    origin = sums.information.mean * bool(problem.bias)
    to_given = np.eye(len(coef))
    to_given[-1, :-1] = -origin / (problem.bias or 1)
    ridge = np.zeros(len(coef))
    ridge[problem.penalised] = problem.penalties[0].l2 / problem.scale
    information = _about(sums.information, origin, problem.bias)
    hessian = information + (to_given.T * ridge) @ to_given
    hessian[-1, -1] += not problem.bias  # an intercept that is absent has no part in anything

    inverse, collinear = _invert(hessian)
    if len(collinear):
        return Estimates(collinear[collinear < len(coef) - 1])
    half = to_given @ inverse
    other = half @ _about(sums.scores, origin, problem.bias) if sums.scores else to_given
    step = half @ (to_given.T @ (sums.gradient - ridge * coef))
    variances = np.vecdot(half, other)
    parameters = float(np.sum(inverse * information))
    return Estimates(collinear, variances, step, sums.pearson, parameters)


def information_sums(shard: Shard, problem: Problem, coef: Array, robust: bool) -> _Sums:
    block, loss, centred = shard.block, problem.loss, CentredProblem(problem)
    rows, margins = centred.rows(block), centred.margins(block, coef[None])
    cost, none = rows.cost[0] / problem.scale, np.empty((0, margins.shape[1]))
    scores, expected = cost * loss.dual(rows.y, margins)[0], loss.information(rows.y, margins)[0]
    pearson = float(_ratio(scores**2, cost * expected).sum())
    gradient = np.append(combine(block.X, scores[None])[0], problem.bias * scores.sum())
    if not robust:
        return _Sums(
            Moments.of(block.X, none, cost * expected, np.float64), None, gradient, pearson
        )
    squares = scores**2 if block.weight is None else _ratio(scores**2, block.weight)
    observed = cost * loss.curvature(rows.y, margins)[0]
    bread, meat = (Moments.of(block.X, none, each, np.float64) for each in (observed, squares))
    return _Sums(bread, meat, gradient, pearson)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


def _about(moments: Moments, origin: Array, bias: float) -> Array:
    """Σ weight · z zᵀ, for z = (x - origin, bias)."""
    mean = np.append(moments.mean - origin, bias)
    return np.pad(moments.scatter, (0, 1)) + moments.weight * np.outer(mean, mean)


def _invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse, or else the columns that depend on one another."""
    scale = np.sqrt(np.diagonal(matrix))
    if not scale.all():
        return matrix, np.flatnonzero(scale == 0)
    values, vectors = linalg.eigh(matrix / scale / scale[:, None])
    if (null := values < _SINGULAR * max(values[-1], 1)).any():
        return matrix, np.flatnonzero(np.linalg.norm(vectors[:, null], axis=1) > 1e-5)
    vectors /= scale[:, None]
    return (vectors / values) @ vectors.T, np.empty(0, int)
