"""Fitting a path of problems on some of the rows, each point starting from the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.certificate import Certificate
from daskml_cocoa.linear.kernels.lines import combine
from daskml_cocoa.linear.objectives import PenaltyFactors, Squared
from daskml_cocoa.linear.partition.columns import UsedColumns, targets_of, whole_margins
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.partition.sums import sum_over_rows
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.linear.solvers.working_set.path import certified_points
from daskml_cocoa.linear.trainer import Trainer
from daskml_cocoa.runtime import Leader, Shard

from .folds import ALL, Folds, Side, Stacked

_MOST_OUTPUTS = 16  # at once, since each has several vectors as long as y


class Fit(NamedTuple):
    """Of one point on some sets of rows."""

    coefs: Array  # by set, output and column, with the intercept last
    gap: float
    rounds: int


def folds_at_once(problem: Problem, n_folds: int) -> int:
    """Folds share passes as outputs of one problem. Softmax, whose outputs are coupled, cannot."""
    most = 1 if problem.loss.coupled else max(_MOST_OUTPUTS // problem.n_outputs, 1)
    return min(most, n_folds)


class PathFitter:
    """By any solver. `path_fitter` chooses a subclass where the solver allows a quicker way.

    Parameters
    ----------
    problem : Problem
        With the loss, outputs and intercept that all the points have.
    factors : PenaltyFactors or None
        They multiply every point's penalty.
    averaged : bool
        Whether the objective has the mean loss, so that each set's costs are scaled to sum to 1.
    together : bool
        Whether the trainer has room for several folds in each pass.
    """

    whole_paths = False  # whether a path is best traced in one go, rather than a point at a time

    def __init__(
        self,
        trainer: Trainer,
        problem: Problem,
        factors: PenaltyFactors | None,
        folds: Folds,
        averaged: bool,
        together: bool,
    ) -> None:
        self.trainer, self.problem, self.factors = trainer, problem, factors
        self.splits, self._partition, self._averaged = folds.splits, folds.partition, averaged
        self.at_once = folds_at_once(problem, len(self.splits)) if together else 1
        self._costs: dict[Side, float] = {}
        trainer.shards.send_once(*folds.masks())

    def trace(
        self, path: Sequence[Problem], sides: Sequence[Side], start: Array | None = None
    ) -> Iterator[Fit]:
        """Each point's fit on each of these sets of rows. `start` is shaped like a `Fit`'s."""
        coefs = self._zeros(sides) if start is None else start
        for problem in path:
            found = self.trainer.solve(self._training(problem, sides), np.concatenate(coefs))
            coefs = found.coef.reshape(coefs.shape)
            yield Fit(coefs, found.gap, len(found.history["primal"]))

    def losses(self, sides: Sequence[Side], coefs: Array) -> Array:
        """The mean loss of each set's coefficients on its own rows, by set and output."""
        problem, coef = _stacked(self.problem, sides), np.concatenate(coefs)
        sums = sum_over_rows(self.trainer.shards, Problem.loss_value, problem, coef)
        return sums.reshape(len(sides), -1) / [[self._cost(side)] for side in sides]

    def targets(self, side: Side) -> tuple[Array, Array]:
        """For squared loss: the mean and the variance of each target."""
        problem, coef = replace(self.problem, fold=side, bias=1.0), self._zeros([side])[0]
        shards, cost = self.trainer.shards, self._cost(side)
        coef[:, -1] = sum_over_rows(shards, _sum_residuals, problem, coef) / cost
        return coef[:, -1], 2 * sum_over_rows(shards, Problem.loss_value, problem, coef) / cost

    def check_events(self) -> None:
        """A positive mean for targets that are all 0 would need an infinite intercept."""
        sides = [fold.train for fold in self.splits]
        for first in range(0, len(sides) * bool(self.problem.bias), self.at_once):
            some = sides[first : first + self.at_once]
            problem, zeros = _stacked(self.problem, some), np.concatenate(self._zeros(some))
            totals, costs = sum_over_rows(self.trainer.shards, _sum_targets, problem, zeros)
            if len(empty := np.flatnonzero((totals == 0) & (costs > 0))):
                raise ValueError(
                    f"Fold {first + empty[0] + 1} has no training rows with y above 0. Use other "
                    "folds, such as cv=KFold(5, shuffle=True)."
                )

    def best_constant(self) -> Array:
        """The coefficients of a regression on no features."""
        problem, coef = self.problem, self._zeros([ALL])[0]
        if problem.bias and not problem.loss.quadratic:  # for which `correlations` centres
            totals, costs = sum_over_rows(self.trainer.shards, _sum_targets, problem, coef)
            coef[:, -1] = problem.loss.best_constant(totals / costs)
        return coef

    def expansion(self, coef: Array) -> tuple[float, float, float]:
        """The mean deviance and curvature of one output, and how many rows they stand for."""
        shards, cost = self.trainer.shards, self._cost(ALL)
        loss, curvature = sum_over_rows(shards, _sum_expansion, self.problem, self._centred(coef))
        return 2 * loss[0] / cost, curvature[0] / cost, max(cost, self.trainer.shape.n_rows)

    def correlations(self, coef: Array) -> Array:
        """Each feature's mean product with the duals, which for squared loss are the residuals."""
        model = UsedColumns.of(self._centred(coef))
        return self.trainer.shards.lead(dual_correlations, self.problem, model) / self._cost(ALL)

    def _centred(self, coef: Array) -> Array:
        problem, shards, cost = self.problem, self.trainer.shards, self._cost(ALL)
        if problem.bias and problem.loss.quadratic:
            coef = coef.copy()
            coef[:, -1] += sum_over_rows(shards, _sum_residuals, problem, coef) / cost
        return coef

    def _cost(self, side: Side) -> float:
        if side not in self._costs:
            plain = replace(self.problem, loss=Squared(), fold=side)  # no offset changes its costs
            cost = sum_over_rows(self.trainer.shards, _sum_costs, plain, self._zeros([side])[0])
            self._costs[side] = nonzero_weight(float(cost[0]))
        return self._costs[side]

    def _zeros(self, sides: Sequence[Side]) -> Array:
        return np.zeros((len(sides), self.problem.n_outputs, self.trainer.shape.n_features + 1))

    def _training(self, problem: Problem, sides: Sequence[Side]) -> Problem:
        problem = problem.times(self.factors)
        if not self._averaged:
            return _stacked(problem, sides)
        weights = np.array([self._cost(side) for side in sides]) / self.problem.scale
        return _stacked(replace(problem, scale=1 / weights[0]), sides, weights[0] / weights)


class InBatches(PathFitter):
    """One pass checks several points of a working set, for as long as that works."""

    whole_paths = True

    def trace(
        self, path: Sequence[Problem], sides: Sequence[Side], start: Array | None = None
    ) -> Iterator[Fit]:
        trainer, done = self.trainer, 0
        coefs = self._zeros(sides) if start is None else start
        trainer.audit.scales.of(np.arange(trainer.shape.n_features))  # in one go for all points
        for coef, primal, gap, passes in certified_points(
            trainer.shards,
            self._training(self.problem, sides),
            trainer.shape,
            (problem.penalties[0].times(self.factors) for problem in path),
            coefs[0],
            trainer.tol,
            trainer.max_iter,
        ):
            found = Certificate(0.0, np.array([primal]), np.array([primal - gap]))
            run = Run(self._training(path[done], sides), trainer.shape, trainer.tol, None, found)
            if not trainer.audit.passes(run, coef):
                break
            coefs, done = coef[None], done + 1
            yield Fit(coefs, primal - found.bound(), passes)
        yield from super().trace(path[done:], sides, coefs)


def _stacked(problem: Problem, sides: Sequence[Side], factors: Array | None = None) -> Problem:
    """With its outputs repeated for each set of rows, whose costs `factors` multiply."""
    fold = sides[0] if len(sides) == 1 else Stacked(tuple(sides), factors)
    return replace(problem, penalties=problem.penalties * len(sides), fold=fold)


def nonzero_weight(weight: float) -> float:
    if not weight:
        raise ValueError("A fold has no rows with weight above zero. Use other folds.")
    return weight


def _sum_costs(problem: Problem, rows: Rows, margins: Array) -> Array:
    return rows.cost.sum(axis=1)


def _sum_residuals(problem: Problem, rows: Rows, margins: Array) -> Array:
    return problem.weigh(rows, rows.y - margins)


def _sum_targets(problem: Problem, rows: Rows, margins: Array) -> Array:
    return np.array([problem.weigh(rows, rows.y), rows.cost.sum(axis=1)])


def _sum_expansion(problem: Problem, rows: Rows, margins: Array) -> Array:
    values, _, curvature = problem.loss.expansion(rows.y, margins)
    return np.array([problem.weigh(rows, values), problem.weigh(rows, curvature)])


def dual_correlations(leader: Leader, problem: Problem, model: UsedColumns) -> Array:
    if (targets := targets_of(leader)) is None:
        return leader.map_reduce(correlate_rows, problem, model.dense())
    rows, margins = problem.rows(*targets), whole_margins(leader, problem, model)
    return np.hstack(leader.map(correlate_columns, rows.cost * problem.loss.dual(rows.y, margins)))


def correlate_rows(shard: Shard, problem: Problem, coef: Array) -> Array:
    centred = CentredProblem(problem)
    rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef)
    return combine(shard.block.X, rows.cost * problem.loss.dual(rows.y, margins))[0]


def correlate_columns(shard: Shard, weights: Array) -> Array:
    return combine(shard.block.X, weights)[0]
