"""Regularisation paths for squared loss, and their errors on held-out folds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._typing import Array
from ..objectives import Penalty
from ..runtime import Shard
from . import gram
from .by_columns import margins_of
from .by_rows import Frame
from .driver import Driver
from .folds import Folds
from .gram import Gram, Moments
from .local.lines import combine
from .problem import Problem, Rows


class Step(NamedTuple):
    coef: Array  # with the intercept last
    error: float  # the mean squared error on the fold's test rows
    gap: float
    rounds: int
    short: bool


class Paths:
    """Paths by any solver, each point starting from the one before.

    `problem` has one target, and costs that are the rows' weights. Each fold scales them to sum
    to one. With no folds, paths are over all the rows.
    """

    def __init__(self, driver: Driver, problem: Problem, folds: Folds | None) -> None:
        self._driver, self._problem, self._folds = driver, problem, folds

    @staticmethod
    def of(driver: Driver, problem: Problem, folds: Folds | None = None) -> "Paths":
        kind = _GramPaths if isinstance(driver.solver, Gram) else Paths
        return kind(driver, problem, folds)

    def correlations(self) -> Array:
        """Of each feature with the target, as the first step from all zeros sees them."""
        problem, driver = self._problem, self._driver
        total, target, _ = self._sums(problem)
        mean = target / total if problem.bias else 0.0
        if driver.targets is None:
            return driver.shards.map_reduce(correlate_rows, problem, mean) / total
        rows = problem.rows(*driver.targets)
        return np.hstack(driver.shards.map(correlate_columns, rows.cost * (rows.y - mean))) / total

    def trace(
        self, penalties: Sequence[Penalty], fold: int | None = None, start: Array | None = None
    ) -> Iterator[Step]:
        train = test = self._problem
        if self._folds and fold is not None:
            train, test = (replace(train, fold=side) for side in self._folds.splits[fold])
        train = replace(train, scale=1 / _nonzero(self._sums(train)[0]))
        coef = None if start is None else start[None]
        for penalty in penalties:
            coef, history, gap, short = self._driver.solve(
                replace(train, penalties=(penalty,)), coef
            )
            error = np.nan
            if fold is not None:
                total, _, squares = self._sums(test, coef)
                error = squares / _nonzero(total)
            yield Step(coef[0], error, gap, len(history["primal"]), short)

    def _sums(self, problem: Problem, coef: Array | None = None) -> Array:
        """Of the weights, the residuals and their squares."""
        driver = self._driver
        coef = np.zeros((1, driver.shape.n_features + 1)) if coef is None else coef
        if driver.targets is None:
            return driver.shards.map_reduce(sum_residuals, problem, coef)
        margins = driver.shards.map_reduce(margins_of, problem, sp.csc_array(coef))
        return _residual_sums(problem.rows(*driver.targets), margins + problem.bias * coef[:, -1:])


class _GramPaths(Paths):
    """One pass gives the moments of every fold, and those give every point and every error."""

    def __init__(self, driver: Driver, problem: Problem, folds: Folds | None) -> None:
        super().__init__(driver, problem, folds)
        splits = folds.splits if folds else []
        self._tests = self._moments([fold.test for fold in splits])
        if folds and folds.partition:
            others = (self._tests[:k] + self._tests[k + 1 :] for k in range(len(splits)))
            self._trains = [reduce(Moments.merge, rest) for rest in others]
            self._all = reduce(Moments.merge, self._tests)
        else:
            self._all, *self._trains = self._moments([None, *(fold.train for fold in splits)])

    def _moments(self, sides: list[Any]) -> list[Moments]:
        problems = [replace(self._problem, fold=side) for side in sides]
        return (
            self._driver.shards.map_reduce(fold_moments, problems, combine=_merge_each)
            if sides
            else []
        )

    def correlations(self) -> Array:
        return self._scaled(self._all).scatter[-1, :-1]

    def trace(
        self, penalties: Sequence[Penalty], fold: int | None = None, start: Array | None = None
    ) -> Iterator[Step]:
        train = self._scaled(self._all if fold is None else self._trains[fold])
        coef = np.zeros(len(train.mean)) if start is None else start
        for penalty in penalties:
            coef, _, gap = gram.solve(train, -1, penalty, coef[:-1])
            error = np.nan
            if fold is not None:
                test, residual = self._tests[fold], np.append(-coef[:-1], 1)
                error = residual @ test.scatter @ residual / _nonzero(test.weight)
                error += (test.mean @ residual - coef[-1]) ** 2
            yield Step(coef, error, gap if penalty.bounding else np.nan, 1, False)

    def _scaled(self, moments: Moments) -> Moments:
        moments = moments if self._problem.bias else moments.about_origin()
        return Moments(1.0, moments.mean, moments.scatter / _nonzero(moments.weight))


def _nonzero(weight: float) -> float:
    if not weight:
        raise ValueError("A fold has no rows with weight above zero. Use other folds.")
    return weight


def _merge_each(left: list[Moments], right: list[Moments]) -> list[Moments]:
    return list(map(Moments.merge, left, right))


def fold_moments(shard: Shard, problems: list[Problem]) -> list[Moments]:
    return [gram.gram_matrix(shard, problem, np.float64) for problem in problems]


def _residual_sums(rows: Rows, margins: Array) -> Array:
    (cost,), (residual,) = rows.cost, rows.y - margins
    return np.array([cost.sum(), cost @ residual, cost @ residual**2])


def sum_residuals(shard: Shard, problem: Problem, coef: Array) -> Array:
    frame = Frame(problem, None)
    return _residual_sums(frame.rows(shard.block), frame.margins(shard.block, coef))


def correlate_rows(shard: Shard, problem: Problem, mean: float) -> Array:
    rows = Frame(problem, None).rows(shard.block)
    return combine(shard.block.X, rows.cost * (rows.y - mean))[0]


def correlate_columns(shard: Shard, weights: Array) -> Array:
    return combine(shard.block.X, weights)[0]
