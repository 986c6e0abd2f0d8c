"""Paths of least squares from the moments of each fold, with no further pass over the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.certificate import Certificate
from daskml_cocoa.linear.conditioning.normal_equations import NormalEquations
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solvers import gram
from daskml_cocoa.linear.trainer import Trainer
from daskml_cocoa.runtime import Footprint

from .fitters import Fit, PathFitter, nonzero_weight
from .folds import ALL, Side

_PASS_BYTES = 32 << 20  # of the moments that are summed in one pass
# A loss from moments is a difference of larger terms. Up to this ratio it keeps six digits.
_MOST_CANCELLED = 1e10
_PERFECT = 1e-4  # of a target's variance: a smaller loss needs no more than its leading zeros


class _Measured(NamedTuple):
    dtype: DTypeLike  # of the products
    whole: Moments
    tests: dict[Side, Moments]
    equations: dict[Side, NormalEquations]


class ByMoments(PathFitter):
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
        shards, nbytes = self.trainer.shards, moments_bytes(self.trainer, self.problem)
        count, found = max(_PASS_BYTES // nbytes, 1), []
        held = min(count, len(sides)) * nbytes
        shards.require(Footprint(term=held, leader=2 * held))
        for first in range(0, len(sides), count):
            problems = [replace(self.problem, fold=side) for side in sides[first : first + count]]
            found += shards.lead(gram.moments_of, problems, dtype)
        for each in found:
            nonzero_weight(each.weight)
        return found

    def _equations(self, side: Side, moments: Moments, dtype: DTypeLike) -> NormalEquations:
        trainer, problem = self.trainer, replace(self.problem, fold=side)
        if self._averaged:
            problem = replace(problem, scale=problem.scale / moments.weight)
            moments = moments._replace(weight=1.0, scatter=moments.scatter / moments.weight)
        return NormalEquations(trainer.shards, trainer.shape, problem, moments, dtype)


class ByOwnMoments(ByMoments):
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


def moments_bytes(trainer: Trainer, problem: Problem) -> int:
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
