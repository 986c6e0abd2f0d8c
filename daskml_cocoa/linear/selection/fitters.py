"""Fitting a path of problems on some of the rows, each point starting from the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.certificate import Certificate
from daskml_cocoa.linear.conditioning.normal_equations import NormalEquations
from daskml_cocoa.linear.kernels.lines import combine
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.objectives import PenaltyFactors, Squared
from daskml_cocoa.linear.partition.columns import UsedColumns, targets_of, whole_margins
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.partition.sums import sum_over_rows
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.linear.solvers import gram
from daskml_cocoa.linear.solvers.working_set.path import certified_points
from daskml_cocoa.linear.solvers.working_set.solver import WorkingSet
from daskml_cocoa.linear.trainer import Trainer
from daskml_cocoa.runtime import Footprint, Leader, Shard

from .folds import ALL, Folds, Side, Stacked

# The moments of all the folds, which the client keeps if it can, and those summed in one pass.
_KEPT_BYTES, _PASS_BYTES = 1 << 30, 32 << 20
_MOST_OUTPUTS = 16  # at once, since each has several vectors as long as y
# A loss from moments is a difference of larger terms. Up to this ratio it keeps six digits.
_MOST_CANCELLED = 1e10
_PERFECT = 1e-4  # of a target's variance: a smaller loss needs no more than its leading zeros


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
    """By any solver. `of` chooses a subclass where the solver allows a quicker way.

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

    @staticmethod
    def of(
        trainer: Trainer,
        problem: Problem,
        factors: PenaltyFactors | None,
        folds: Folds | None = None,
        *,
        averaged: bool,
        together: bool,
    ) -> "PathFitter":
        kind = PathFitter
        if isinstance(trainer.solver, gram.Gram):
            n_matrices = 2 * len(folds.splits) if folds else 0
            together = n_matrices * _moments_bytes(trainer, problem) <= _KEPT_BYTES
            kind = _ByMoments if together else _ByOwnMoments
        elif isinstance(trainer.solver, WorkingSet) and problem.loss.quadratic and not together:
            kind = PathFitter if len(problem.times(factors).unpenalised) else _InBatches
        return kind(trainer, problem, factors, folds or Folds([], False), averaged, together)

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
            self._costs[side] = _nonzero(float(cost[0]))
        return self._costs[side]

    def _zeros(self, sides: Sequence[Side]) -> Array:
        return np.zeros((len(sides), self.problem.n_outputs, self.trainer.shape.n_features + 1))

    def _training(self, problem: Problem, sides: Sequence[Side]) -> Problem:
        problem = problem.times(self.factors)
        if not self._averaged:
            return _stacked(problem, sides)
        weights = np.array([self._cost(side) for side in sides]) / self.problem.scale
        return _stacked(replace(problem, scale=1 / weights[0]), sides, weights[0] / weights)


class _InBatches(PathFitter):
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


class _Measured(NamedTuple):
    dtype: DTypeLike  # of the products
    whole: Moments
    tests: dict[Side, Moments]
    equations: dict[Side, NormalEquations]


class _ByMoments(PathFitter):
    """One pass gives the moments of every fold, and those give every point and every loss.

    All the points must have the scale of `problem`.
    """

    whole_paths = True

    @cached_property
    def _measured(self) -> _Measured:
        trainer = self.trainer
        # A fold's loss has no gap to show what rounding has cost it.
        rough = gram.first_type(self.problem, trainer.shape, trainer.tol)
        return self._measure(np.float64 if self.splits else rough)

    def trace(
        self, path: Sequence[Problem], sides: Sequence[Side], start: Array | None = None
    ) -> Iterator[Fit]:
        coefs = self._zeros(sides) if start is None else start
        for problem in path:
            fit = self._fit(problem.times(self.factors), sides, coefs)
            fit = fit or self._refit(problem, sides, coefs)
            coefs = fit.coefs
            yield fit

    def losses(self, sides: Sequence[Side], coefs: Array) -> Array:
        losses = []
        for side, coef in zip(sides, coefs, strict=True):
            test = self._measured.tests[side]
            residuals = np.hstack([-coef[:, :-1], np.eye(len(coef))])
            spread = np.vecdot(residuals @ test.scatter, residuals) / test.weight
            sizes = np.abs(residuals) @ np.sqrt(np.abs(np.diagonal(test.scatter)) / test.weight)
            if (
                sizes**2 > _MOST_CANCELLED * np.maximum(spread, _PERFECT * self.targets(side)[1])
            ).any():
                return super().losses(sides, coefs)
            losses.append((spread + (residuals @ test.mean - coef[:, -1]) ** 2) / 2)
        return np.array(losses)

    def targets(self, side: Side) -> tuple[Array, Array]:
        test, own = self._measured.tests[side], slice(-self.problem.n_outputs, None)
        return test.mean[own], np.diagonal(test.scatter)[own] / test.weight

    def correlations(self, coef: Array) -> Array:
        whole = self._measured.whole
        whole = whole if self.problem.bias else whole.about_origin()
        return np.append(-coef[0, :-1], 1) @ whole.scatter[:, :-1] / whole.weight

    def _fit(self, problem: Problem, sides: Sequence[Side], start: Array) -> Fit | None:
        """None if the moments lack the digits."""
        trainer, own = self.trainer, [self._measured.equations[side] for side in sides]
        solved = [
            equations.solve(output, penalty, coef[output, :-1], trainer.tol)
            for equations, coef in zip(own, start, strict=True)
            for output, penalty in enumerate(problem.penalties)
        ]
        found, primal, gap = map(np.array, zip(*solved, strict=True))
        coefs, met = found.reshape(start.shape), (gap <= trainer.tol * primal).all()
        if not met:  # unless the fit is perfect
            nulls = np.hstack([equations.null_objectives() for equations in own])
            met = Certificate(nulls, primal, primal - gap).relative_gap() <= trainer.tol
        if met:
            return Fit(coefs, gap.sum() if problem.has_gap else np.nan, 1)
        if self._measured.dtype == np.float64:
            return None
        self._measured = self._measure(np.float64)
        return self._fit(problem, sides, coefs)

    def _refit(self, problem: Problem, sides: Sequence[Side], start: Array) -> Fit:
        """From the rows, a set at a time, since all of Gram's outputs share one weighing."""
        fits: list[Fit] = []
        for side, coef in zip(sides, start, strict=True):
            fits += super().trace([problem], [side], coef[None])
        coefs, gaps, rounds = zip(*fits, strict=True)
        return Fit(np.concatenate(coefs), sum(gaps), max(rounds))

    def _measure(self, dtype: DTypeLike) -> _Measured:
        train_sides = [ALL, *(fold.train for fold in self.splits)]
        test_sides = [fold.test for fold in self.splits]
        tests = self._moments(test_sides, dtype)
        trains = list(_pooled(tests)) if self._partition else self._moments(train_sides, dtype)
        pairs = zip(train_sides, trains, strict=True)
        equations = {side: self._equations(side, train, dtype) for side, train in pairs}
        return _Measured(dtype, trains[0], dict(zip(test_sides, tests, strict=True)), equations)

    def _moments(self, sides: list[Side], dtype: DTypeLike) -> list[Moments]:
        """A pass skips the rows that a set lacks, so several cost little more than one."""
        shards, nbytes = self.trainer.shards, _moments_bytes(self.trainer, self.problem)
        count, found = max(_PASS_BYTES // nbytes, 1), []
        held = min(count, len(sides)) * nbytes
        shards.require(Footprint(term=held, leader=2 * held))
        for first in range(0, len(sides), count):
            problems = [replace(self.problem, fold=side) for side in sides[first : first + count]]
            found += shards.lead(gram.moments_of, problems, dtype)
        for each in found:
            _nonzero(each.weight)
        return found

    def _equations(self, side: Side, moments: Moments, dtype: DTypeLike) -> NormalEquations:
        trainer, problem = self.trainer, replace(self.problem, fold=side)
        if self._averaged:
            problem = replace(problem, scale=problem.scale / moments.weight)
            moments = moments._replace(weight=1.0, scatter=moments.scatter / moments.weight)
        return NormalEquations(trainer.shards, trainer.shape, problem, moments, dtype)


class _ByOwnMoments(_ByMoments):
    """For moments too large to keep: a pass for each fold's, and its losses from the rows."""

    _side: Side | None = None
    losses, targets, correlations = PathFitter.losses, PathFitter.targets, PathFitter.correlations

    def trace(
        self, path: Sequence[Problem], sides: Sequence[Side], start: Array | None = None
    ) -> Iterator[Fit]:
        if sides[0] is not self._side:
            (self._side,) = sides
            vars(self).pop("_measured", None)
        return super().trace(path, sides, start)

    def _measure(self, dtype: DTypeLike) -> _Measured:
        assert self._side is not None
        (own,) = self._moments([self._side], dtype)
        return _Measured(dtype, own, {}, {self._side: self._equations(self._side, own, dtype)})


def _moments_bytes(trainer: Trainer, problem: Problem) -> int:
    return 8 * (trainer.shape.n_features + problem.n_outputs) ** 2


def _pooled(parts: list[Moments]) -> Iterator[Moments]:
    """Of all the parts, and then of all but each one."""
    yield reduce(Moments.merge, parts)
    yield from _all_but_each(parts, [])


def _all_but_each(parts: list[Moments], others: list[Moments]) -> Iterator[Moments]:
    """By halves, so that each part is merged log(n) times, and not n."""
    if len(parts) == 1:
        yield from others
        return
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    yield from _all_but_each(left, [reduce(Moments.merge, others + right)])
    yield from _all_but_each(right, [reduce(Moments.merge, others + left)])


def _stacked(problem: Problem, sides: Sequence[Side], factors: Array | None = None) -> Problem:
    """With its outputs repeated for each set of rows, whose costs `factors` multiply."""
    fold = sides[0] if len(sides) == 1 else Stacked(tuple(sides), factors)
    return replace(problem, penalties=problem.penalties * len(sides), fold=fold)


def _nonzero(weight: float) -> float:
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
