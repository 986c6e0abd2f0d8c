"""Penalised least squares from XᵀX, with a gap that allows for the digits that it lacks."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.compensated import EPS
from daskml_cocoa.linear.kernels.quadratic import inverse_of, minimise
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import ShardCalls

from .allowance import allowance
from .basis import Basis, RowColumns, pivots

_CLEAR_IN_FLOAT32 = 1e-4  # as `basis.CLEAR`, for three digits
_SLIGHT = 0.01  # of `tol`: an allowance that is not worth a factorisation to reduce


class Solved(NamedTuple):
    coef: Array  # with the intercept last
    primal: float  # with a penalty, rounded up
    gap: float  # without one, zero if the solution can be trusted, and otherwise infinite


class NormalEquations:
    """`moments` are those of `problem`'s rows and costs, from products in `dtype`.

    The `shards` are read only if columns look collinear, to see whether they are so exactly.
    """

    def __init__(
        self,
        shards: ShardCalls,
        shape: Shape,
        problem: Problem,
        moments: Moments,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self._shards, self._shape, self._problem = shards, shape, problem
        self._moments = moments if problem.bias else moments.about_origin()
        self._eps, p = float(np.finfo(dtype).eps), shape.n_features
        self._gram = self._moments.scatter[:p, :p]
        weight, mean, scatter = self._moments
        # Of the features and the targets: their norms, and how far a rounded mean moves them.
        self._sizes = np.sqrt(np.abs([np.diagonal(scatter), EPS**2 * weight * mean**2]))
        self._spreads = self._sizes[0, :p]

    def null_objectives(self) -> Array:
        return np.diagonal(self._moments.scatter)[len(self._gram) :] / 2

    def solve(self, output: int, penalty: Penalty, start: Array, tol: float) -> Solved:
        gram, (_, mean, scatter), p = self._gram, self._moments, len(start)
        cross, squares = scatter[p + output, :p], scatter[p + output, p + output]
        coef = self._coefficients(cross, penalty, start)
        correlation = cross - gram @ coef
        loss, cost = max(0.5 * (squares - coef @ (cross + correlation)), 0.0), penalty.value(coef)
        model = np.append(coef, mean[p + output] - mean[:p] @ coef)
        if not penalty.bounding:
            return Solved(model, loss, 0.0 if self._has_digits else np.inf)
        shrinkage, pull = penalty.shrinkage(correlation), coef @ correlation
        by_shrinking = (1 - shrinkage) ** 2 * loss - shrinkage * pull
        gap = max(cost + min(penalty.conjugate(correlation) - pull, by_shrinking), 0.0)

        # The sums and the means were rounded, so the problem solved is only nearly the one given.
        size, drift = (self._sizes[:, :p] @ np.abs(coef) + self._sizes[:, p + output]).tolist()
        residual = math.sqrt(2 * loss)
        rounding = self._eps * size**2 / 2 + drift * (residual + drift * bool(loss or cost))
        errors = (self._eps * size, residual) @ self._sizes[:, :p]
        hidden = allowance(penalty, coef, errors, loss + cost, gap)
        if (gap > cost or hidden > _SLIGHT * tol * (loss + cost)) and self._has_digits:
            if gap + hidden > cost:  # under a tiny penalty, plain least squares is the better bound
                gap = min(gap, cost + 0.5 * abs(correlation @ self._inverse(correlation)))
            hidden = 0.0
        return Solved(model, loss + cost + rounding, gap + hidden + 2 * rounding)

    def _coefficients(self, cross: Array, penalty: Penalty, start: Array) -> Array:
        gram = self._gram
        if penalty.kinked:
            return minimise(gram, cross - gram @ start, start, penalty)
        held = penalty.bounding
        inverse = inverse_of(gram + penalty.l2 * np.eye(len(gram))) if held else self._inverse
        coef = inverse(cross)
        coef += inverse(cross - gram @ coef - penalty.l2 * coef)
        return coef if held else self._basis.shortest(np.append(coef, 0)[None])[0, :-1]

    @cached_property
    def _has_digits(self) -> bool:
        """Whether the products tell how the loss curves in every direction in which it does."""
        if self._eps == EPS:
            return not len(self._basis.remainders)
        clear, _ = pivots(self._gram, self._spreads, _CLEAR_IN_FLOAT32)
        return len(clear) == np.count_nonzero(self._spreads)

    @cached_property
    def _basis(self) -> Basis:
        weight, mean, _ = self._moments
        own = Moments(weight, mean[: len(self._gram)], self._gram)
        intercept = bool(self._problem.bias)
        return RowColumns(self._problem).basis(self._shards, self._shape, intercept, own)

    @cached_property
    def _inverse(self) -> Callable[[Array], Array]:
        """On the clear columns, with zeros for the others."""
        clear = self._basis.clear if self._eps == EPS else np.arange(len(self._gram))
        solve = inverse_of(self._gram[np.ix_(clear, clear)]) if len(clear) else np.copy

        def inverse(vector: Array) -> Array:
            solved = np.zeros(len(vector))
            solved[clear] = solve(vector[clear])
            return solved

        return inverse
