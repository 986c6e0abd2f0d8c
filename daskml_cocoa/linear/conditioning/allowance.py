"""How much of a duality gap rounding may have hidden, as far as the penalty limits it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.compensated import EPS
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.partition.sums import sum_over_rows
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Shards

_NEGLIGIBLE = 0.01  # of `tol`
_SUMS = 1e-10  # of a gap: more than the sums of a model that is still far off can lose


def allowance(penalty: Penalty, coef: Array, errors: Array, primal: float, gap: float) -> float:
    """What to add to a gap that was computed from correlations with these `errors`.

    The bound is too high by at most errors · |w*|, at the optimum w*. An L2 term keeps w* near
    `coef`, and under an L1 term the duals can shrink until the errors fit in. Unpenalised columns
    have neither, so their errors must be zero, or the allowance is infinite.
    """
    l1, l2, gap, by_l1, by_l2 = penalty.l1, penalty.l2, max(gap, 0.0), math.inf, math.inf
    if isinstance(l1, np.ndarray) or isinstance(l2, np.ndarray):
        some = errors > 0
        with np.errstate(divide="ignore", invalid="ignore"):
            share = (errors / l1).max(where=some, initial=0)
            squares = (errors**2 / l2).sum(where=some)
    else:
        share = errors.max(initial=0) / l1 if l1 else math.inf
        squares = errors @ errors / l2 if l2 else math.inf
    if squares < math.inf:
        by_l2 = errors @ np.abs(coef) + math.sqrt(2 * gap * squares) + 2 * squares
    if share < math.inf:
        share = min(share, 1.0)
        by_l1 = share * (penalty.value(coef) + 2 * math.sqrt(gap * primal) + share * primal)
    return float(min(by_l1, by_l2))


def allowances(
    problem: Problem, coef: Array, errors: Iterable[Array], primal: Array, gap: Array
) -> Array:
    """For each objective, from each output's errors."""
    part, each = problem.penalised, np.ones(len(coef))
    owns = zip(problem.penalties, coef, errors, primal * each, gap * each, strict=True)
    found = [allowance(g, w[part], own[part], *figures) for g, w, own, *figures in owns]
    return problem.total(np.array(found))


class Errors(NamedTuple):
    """A sum Σ cost · dual · x is off by about the float's precision times Σ cost · |dual| · |x|."""

    mass: Array  # Σ cost · |dual|, for each output
    sizes: Array  # each column's root mean square, with the intercept's last
    spreads: Array  # the same, about the origin that solvers measure it from

    def drift(self, problem: Problem, coef: Array) -> Array:
        """How far the margins' errors may move each objective."""
        return problem.total(EPS * self.mass * [np.abs(own) @ self.sizes for own in coef])

    def heavy(self, run: Run) -> Array:
        """The features whose errors are not negligible beside their penalty, the worst first."""
        problem, shares = run.problem, np.zeros(len(self.spreads))
        part, primal = problem.penalised, run.certificate.sizes() * np.ones(len(self.mass))
        for penalty, mass, objective in zip(problem.penalties, self.mass, primal, strict=True):
            strength = penalty.l1 + np.sqrt(penalty.l2 * objective)
            own = EPS * mass * self.spreads[part] / np.where(strength > 0, strength, np.inf)
            shares[part] = np.maximum(shares[part], own)
        found = np.flatnonzero(shares[:-1] > _NEGLIGIBLE * run.tol)
        return found[np.argsort(-shares[found], kind="stable")]

    def hidden(self, run: Run, coef: Array, clear: Array | None = None) -> Array:
        """How much of each objective's gap rounding may have hidden.

        The loss keeps the optimum near `coef` in the `clear` columns, so they need no penalty to.
        """
        problem, primal, spreads = run.problem, run.certificate.primal, self.spreads.copy()
        spreads[problem.unpenalised] = 0  # `Projection` has seen to their correlations
        if clear is not None:
            spreads[clear] = 0
        errors = (EPS * mass * spreads for mass in self.mass)
        gap = np.maximum(primal - run.certificate.dual, 0)
        of_sums = self.drift(problem, coef) + 4 * EPS * primal + _SUMS * gap
        return allowances(problem, coef, errors, primal, gap) + of_sums


def dual_mass(run: Run, shards: Shards, total_weight: float) -> Array:
    """About Σ cost · |dual| for each output, or more."""
    problem = run.problem
    if np.isinf(problem.loss.smoothness):
        zeros = np.zeros((problem.n_outputs, run.shape.n_features + 1))
        return sum_over_rows(shards, _null_mass, problem, zeros)
    cost = problem.scale * total_weight
    cost *= 1 if problem.class_weight is None else problem.class_weight.max()
    # A smooth loss that is never negative is at least its slope squared over twice that bound.
    squares = 2 * problem.loss.smoothness * run.certificate.primal * np.ones(problem.n_outputs)
    return np.sqrt(cost * squares)


def _null_mass(problem: Problem, rows: Rows, zeros: Array) -> Array:
    y, cost = rows
    mean = np.vecdot(cost, y) / np.maximum(cost.sum(axis=1), 1e-300)
    margins = zeros + problem.loss.best_constant(mean)[:, None]
    return np.vecdot(cost, np.abs(problem.loss.dual(y, margins)))
