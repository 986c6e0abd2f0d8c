"""Regularisation paths for squared loss, and their errors on held-out folds."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import combine
from daskml_cocoa.linear.objectives import (
    ElasticNetPenalty,
    Penalty,
    PenaltyFactors,
    Squared,
    elastic_net,
)
from daskml_cocoa.linear.partition.columns import targets_of, whole_margins
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solvers import gram
from daskml_cocoa.linear.solvers.gram import Gram, Moments
from daskml_cocoa.linear.solvers.working_set.path import certified_points
from daskml_cocoa.linear.solvers.working_set.solver import WorkingSet
from daskml_cocoa.linear.trainer import Trainer
from daskml_cocoa.runtime import Leader, Shard, Shards

from .folds import Folds

_OVERWHELMING = 1e100


class PathPoint(NamedTuple):
    coef: Array  # with the intercept last
    error: float  # the mean squared error on the fold's test rows
    gap: float
    rounds: int
    short: bool


class Paths:
    """Paths by any solver, each point starting from the one before.

    `problem` has one target, and costs that are the rows' weights. Each fold scales them to sum
    to one. With no folds, paths are over all the rows. `factors` multiply every penalty.
    """

    def __init__(
        self,
        trainer: Trainer,
        problem: Problem,
        factors: PenaltyFactors | None,
        folds: Folds | None,
    ) -> None:
        self.trainer, self._problem, self.factors, self._folds = trainer, problem, factors, folds
        trainer.shards.send_once(*folds.masks() if folds else ())

    @staticmethod
    def of(
        trainer: Trainer,
        problem: Problem,
        factors: PenaltyFactors | None,
        folds: Folds | None = None,
    ) -> "Paths":
        kind = _GramPaths if isinstance(trainer.solver, Gram) else Paths
        return kind(trainer, problem, factors, folds)

    def correlations(self, coef: Array) -> Array:
        """Of each feature with the residual of these coefficients, at their best intercept."""
        total, residual, _ = self._sums(self._problem, coef[None])
        coef = np.append(coef[:-1], coef[-1] + residual / total if self._problem.bias else 0.0)
        sparse = sp.csr_array(coef[None])
        return self.trainer.shards.lead(residual_correlations, self._problem, sparse) / total

    def trace(
        self, penalties: Sequence[Penalty], fold: int | None = None, start: Array | None = None
    ) -> Iterator[PathPoint]:
        train = test = self._problem
        if self._folds and fold is not None:
            train, test = (replace(train, fold=side) for side in self._folds.splits[fold])
        train = replace(train, scale=1 / _nonzero(self._sums(train)[0]))
        first = np.zeros((1, self.trainer.shape.n_features + 1)) if start is None else start[None]
        for coef, gap, rounds, short in self._solutions(train, penalties, first):
            error = np.nan
            if fold is not None:
                total, _, squares = self._sums(test, coef)
                error = squares / _nonzero(total)
            yield PathPoint(coef[0], error, gap, rounds, short)

    def _solutions(
        self, problem: Problem, penalties: Sequence[Penalty], coef: Array
    ) -> Iterator[tuple[Array, float, int, bool]]:
        """In batches for as long as that works, and then one by one."""
        trainer, done = self.trainer, 0
        by_working_set = isinstance(trainer.solver.running(None), WorkingSet)
        if by_working_set and not len(problem.times(self.factors).unpenalised):
            weighted = (penalty.times(self.factors) for penalty in penalties)
            for found, gap, passes in certified_points(
                trainer.shards,
                problem,
                trainer.shape,
                weighted,
                coef,
                trainer.tol,
                trainer.max_iter,
            ):
                coef, done = found, done + 1
                yield coef, gap, passes, False
        for penalty in penalties[done:]:
            coef, history, gap, short, _ = trainer.solve(
                replace(problem, penalties=(penalty.times(self.factors),)), coef
            )
            yield coef, gap, len(history["primal"]), short

    def _sums(self, problem: Problem, coef: Array | None = None) -> Array:
        """Of the weights, the residuals and their squares."""
        shape = 1, self.trainer.shape.n_features + 1
        sparse = sp.csr_array(shape if coef is None else coef)
        return self.trainer.shards.lead(residual_sums, problem, sparse)


class _GramPaths(Paths):
    """One pass gives the moments of every fold, and those give every point and every error."""

    def __init__(
        self,
        trainer: Trainer,
        problem: Problem,
        factors: PenaltyFactors | None,
        folds: Folds | None,
    ) -> None:
        super().__init__(trainer, problem, factors, folds)
        # A fold's error has no gap to show what rounding has cost it.
        self._measure(np.float64 if folds else gram.first_type(problem, trainer.shape, trainer.tol))

    def _measure(self, dtype: Any) -> None:
        moments = fold_moments(self.trainer.shards, self._problem, self._folds, dtype)
        self._dtype, (self._all, self._trains, self._tests) = dtype, moments

    def correlations(self, coef: Array) -> Array:
        return np.append(-coef[:-1], 1) @ self._scaled(self._all).scatter[:, :-1]

    def trace(
        self, penalties: Sequence[Penalty], fold: int | None = None, start: Array | None = None
    ) -> Iterator[PathPoint]:
        train = self._scaled(self._all if fold is None else self._trains[fold])
        coef = np.zeros(len(train.mean)) if start is None else start
        for penalty in (each.times(self.factors) for each in penalties):
            coef, primal, gap = gram.solve(train, -1, penalty, coef[:-1], self._dtype)
            if self._dtype != np.float64 and gap > self.trainer.tol * primal:
                self._measure(np.float64)
                train = self._scaled(self._all)
                coef, _, gap = gram.solve(train, -1, penalty, coef[:-1])
            error = np.nan
            if fold is not None:
                test, residual = self._tests[fold], np.append(-coef[:-1], 1)
                error = residual @ test.scatter @ residual / test.weight
                error += (test.mean @ residual - coef[-1]) ** 2
            yield PathPoint(coef, error, gap if penalty.bounding else np.nan, 1, False)

    def _scaled(self, moments: Moments) -> Moments:
        moments = moments if self._problem.bias else moments.about_origin()
        return Moments(1.0, moments.mean, moments.scatter / moments.weight)


def fold_moments(
    shards: Shards, problem: Problem, folds: Folds | None, dtype: Any = np.float64
) -> tuple[Moments, list[Moments], list[Moments]]:
    """Of all the rows, of each fold's training rows, and of its test rows."""

    def moments(sides: list[Any]) -> list[Moments]:
        problems = [replace(problem, fold=side) for side in sides]
        found = shards.lead(gram.moments_of, problems, dtype) if sides else []
        for each in found:
            _nonzero(each.weight)
        return found

    splits = folds.splits if folds else []
    tests = moments([fold.test for fold in splits])
    if folds and folds.partition:
        others = (tests[:k] + tests[k + 1 :] for k in range(len(splits)))
        return reduce(Moments.merge, tests), [reduce(Moments.merge, rest) for rest in others], tests
    whole, *trains = moments([None, *(fold.train for fold in splits)])
    return whole, trains, tests


def path_problem(
    alphas: Any, l1_ratios: Sequence[float], positive: bool, intercept: bool
) -> Problem:
    """A problem with only the terms that every point has, so that its solver can take them all."""
    penalised = isinstance(alphas, Integral) or bool(np.all(alphas))
    l1, l2 = (float(penalised and share > 0) for share in (min(l1_ratios), 1 - max(l1_ratios)))
    penalty = ElasticNetPenalty(l1, l2, bool(positive))
    return Problem(Squared(), (penalty,), 1.0, float(intercept))


def alpha_grids(
    paths: Paths, alphas: Any, eps: float, l1_ratios: Sequence[float], positive: bool
) -> Array:
    """Falling alphas for each ratio: those given, or so many from where all coefficients are 0."""
    if not isinstance(alphas, Integral):
        given = np.sort(np.ravel(alphas).astype(float))[::-1]
        if not len(given) or not np.isfinite(given).all() or given[-1] < 0:
            raise ValueError(f"alphas must be finite numbers, zero or above. Got {alphas!r}.")
        return np.tile(given, (len(l1_ratios), 1))
    if not all(l1_ratios):
        raise ValueError(
            "A grid of alphas cannot be derived for l1_ratio=0. Give `alphas` yourself."
        )
    coef, factors = np.zeros(paths.trainer.shape.n_features + 1), np.ones(1)
    if paths.factors is not None:
        factors = np.where(paths.factors.l1 > 0, paths.factors.l1, np.inf)
        if not paths.factors.l1.all():  # the path begins with the unpenalised columns fitted
            coef = next(paths.trace([elastic_net(_OVERWHELMING, max(l1_ratios), positive)])).coef
    correlations = paths.correlations(coef) / factors
    largest = (correlations if positive else np.abs(correlations)).max()
    resolution = np.finfo(float).resolution
    if largest <= resolution:
        return np.full((len(l1_ratios), int(alphas)), resolution)
    return np.array([np.geomspace(largest / r, eps * largest / r, int(alphas)) for r in l1_ratios])


def warn_if_short(points: Sequence[PathPoint]) -> None:
    if gaps := [point.gap for point in points if point.short]:
        warnings.warn(
            f"{len(gaps)} of a path's {len(points)} points stopped short of tol, at duality gaps "
            f"up to {max(gaps):.3g}. Raise max_iter, tol or eps, or scale the features.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _nonzero(weight: float) -> float:
    if not weight:
        raise ValueError("A fold has no rows with weight above zero. Use other folds.")
    return weight


def residual_correlations(leader: Leader, problem: Problem, sparse: Matrix) -> Array:
    if (targets := targets_of(leader)) is None:
        return leader.map_reduce(correlate_rows, problem, sparse.toarray())
    rows, margins = problem.rows(*targets), whole_margins(leader, problem, sparse)
    return np.hstack(leader.map(correlate_columns, rows.cost * (rows.y - margins)))


def residual_sums(leader: Leader, problem: Problem, sparse: Matrix) -> Array:
    if (targets := targets_of(leader)) is None:
        return leader.map_reduce(sum_residuals, problem, sparse.toarray())
    return _residual_sums(problem.rows(*targets), whole_margins(leader, problem, sparse))


def _residual_sums(rows: Rows, margins: Array) -> Array:
    (cost,), (residual,) = rows.cost, rows.y - margins
    return np.array([cost.sum(), cost @ residual, cost @ residual**2])


def sum_residuals(shard: Shard, problem: Problem, coef: Array) -> Array:
    centred = CentredProblem(problem)
    return _residual_sums(centred.rows(shard.block), centred.margins(shard.block, coef))


def correlate_rows(shard: Shard, problem: Problem, coef: Array) -> Array:
    centred = CentredProblem(problem)
    rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef)
    return combine(shard.block.X, rows.cost * (rows.y - margins))[0]


def correlate_columns(shard: Shard, weights: Array) -> Array:
    return combine(shard.block.X, weights)[0]
