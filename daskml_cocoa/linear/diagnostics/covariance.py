"""The covariance of a fitted model's coefficients, for one output and a quadratic penalty.

Vectors and matrices have the intercept last, and losses are in units of the rows' weights.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import linalg

from daskml_cocoa._typing import Array, Sparse
from daskml_cocoa.linear.kernels.lines import combine
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Leader, Shard

_SINGULAR = 1e-12  # the share of a column's variance that the others leave unexplained
_EXACT = 1e-6  # a squared residual, over the mean one, that is zero but for the solver's error
_SLAB_ROWS = 1024


class Curvature(NamedTuple):
    """Of the objective at some coefficients. With `singular` columns, there is no `inverse`.

    Features are measured from `origin`, their means, which saves the digits of those far from zero.
    """

    origin: Array
    to_given: Array  # turns coefficients about `origin` into those of the features as given
    inverse: Array  # of the expected information, with the penalty's added
    singular: Array
    gradient: Array  # of minus the loss, by the coefficients as given
    pearson: float  # the sum of squared residuals, each over its variance
    parameters: float  # their effective number, which a penalty lowers

    def step(self, gradient: Array) -> Array:
        """By Newton's method."""
        return self.to_given @ (self.inverse @ (self.to_given.T @ gradient))

    def variances(self, covariance: Array, contrasts: Sparse | None = None) -> Array:
        """Of the coefficients as given, or of these sums of them, from those about `origin`."""
        weights = self.to_given if contrasts is None else contrasts @ self.to_given
        return np.maximum(np.vecdot(weights @ covariance, weights), 0)


class RowTerms(NamedTuple):
    """For each row of a block, times its weight."""

    score: Array
    information: Array
    excess: Array  # of the observed curvature over the expected one

    @classmethod
    def of(cls, shard: Shard, problem: Problem, coef: Array) -> "RowTerms":
        loss, centred = problem.loss, CentredProblem(problem)
        rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef[None])
        expected = loss.information(rows.y, margins)
        excess = loss.observed_curvature(rows.y, margins) - expected
        terms = np.vstack([loss.dual(rows.y, margins), expected, excess])
        return cls(*(rows.cost / problem.scale * terms))


def ridge_of(problem: Problem, n_features: int) -> Array:
    """The penalty's curvature for each coefficient."""
    ridge = np.zeros(n_features + 1)
    ridge[problem.penalised] = problem.penalties[0].l2 / problem.scale
    return ridge


def curvature_at(leader: Leader, problem: Problem, coef: Array) -> Curvature:
    moments, sums = leader.map_reduce(information_sums, problem, coef, combine=_merge)
    origin = moments.mean * bool(problem.bias)
    to_given = np.eye(len(coef))
    to_given[-1, :-1] = -origin / (problem.bias or 1)
    information = _about(moments, origin, problem.bias)
    hessian = information + (to_given.T * ridge_of(problem, len(origin))) @ to_given
    hessian[-1, -1] += not problem.bias  # an intercept that is absent has no part in anything
    inverse, singular = _invert(hessian)
    parameters = float(np.sum(inverse * information))
    return Curvature(origin, to_given, inverse, singular, sums[:-1], sums[-1], parameters)


def bread_at(leader: Leader, problem: Problem, coef: Array, at: Curvature) -> Array:
    """The inverse of the observed Hessian, which under a canonical link is the expected one."""
    moments = leader.map_reduce(excess_sums, problem, coef, combine=_merge_each)
    more, less = (_about(each, at.origin, problem.bias) for each in moments)
    if not (excess := more - less).any():
        return at.inverse
    units = np.sqrt(np.diagonal(at.inverse))  # of the coefficients, which may differ vastly
    scaled = at.inverse / units[:, None]
    return units[:, None] * np.linalg.solve(np.eye(len(coef)) + scaled @ (excess * units), scaled)


def meat_of_rows(
    leader: Leader, problem: Problem, coef: Array, at: Curvature, dispersion: float, repeats: bool
) -> Array:
    """Σ s sᵀ over the rows' scores. With `repeats`, a weight is a number of independent rows."""
    arguments = problem, coef, at.origin, at.inverse, dispersion, repeats
    moments = leader.map_reduce(meat_sums, *arguments, combine=Moments.merge)
    return _about(moments, at.origin, problem.bias)


def information_sums(shard: Shard, problem: Problem, coef: Array) -> tuple[Moments, Array]:
    score, information, _ = RowTerms.of(shard, problem, coef)
    last = problem.bias * score.sum(), _ratio(score**2, information).sum()
    return _moments(shard, information), np.append(combine(shard.block.X, score[None])[0], last)


def excess_sums(shard: Shard, problem: Problem, coef: Array) -> list[Moments]:
    excess = RowTerms.of(shard, problem, coef).excess
    return [_moments(shard, np.maximum(each, 0)) for each in (excess, -excess)]


def meat_sums(
    shard: Shard,
    problem: Problem,
    coef: Array,
    origin: Array,
    inverse: Array,
    dispersion: float,
    repeats: bool,
) -> Moments:
    score, information, _ = RowTerms.of(shard, problem, coef)
    squares, X = score**2, shard.block.X
    if repeats and shard.block.weight is not None:
        squares = _ratio(squares, shard.block.weight)
    # A row that has a coefficient to itself, as the only one of its level does, is fitted exactly
    # whatever its variance. Its residual would claim that there is none, so the model's stands in.
    exact = np.flatnonzero(squares < _EXACT * dispersion * information)
    for first in range(0, len(exact), _SLAB_ROWS):
        rows = exact[first : first + _SLAB_ROWS]
        z = (X[rows].toarray() if sp.issparse(X) else X[rows]) - origin
        z = np.column_stack([z, np.full(len(rows), problem.bias)])
        alone = rows[information[rows] * np.vecdot(z @ inverse, z) > 1 - _EXACT]
        squares[alone] = dispersion * information[alone]
    return _moments(shard, squares)


def _moments(shard: Shard, weights: Array) -> Moments:
    return Moments.of(shard.block.X, np.empty((0, len(weights))), weights, np.float64)


def _merge_each(a: list[Moments], b: list[Moments]) -> list[Moments]:
    return list(map(Moments.merge, a, b))


def _merge(a: tuple[Moments, Array], b: tuple[Moments, Array]) -> tuple[Moments, Array]:
    return a[0].merge(b[0]), a[1] + b[1]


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
