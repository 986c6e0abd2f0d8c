"""A true bound for a problem with unpenalised columns, from any solver's coefficients.

Only duals that are orthogonal to those columns Z, the intercept's among them, give a bound, and
shrinking cannot make them so. Here the loss's slopes are projected, with its curvatures H:

    duals ← duals - H Z (Zᵀ H Z)⁻¹ Zᵀ duals

That is how a Newton step on Z's coefficients would change them, so near the optimum they stay
within their bounds.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.runtime import Shard, ShardCalls, record

from .kernels.lines import combine, multiply, stored_counts
from .kernels.outer_products import outer_products
from .kernels.quadratic import inverse_of
from .partition.columns import Columns, stack, whole_margins
from .partition.rows import CentredProblem, centre
from .problem import Feasibility, Problem, Rows
from .solver import Run, SolverState

#: Unpenalised coefficients whose Hessian is one matrix: for softmax, those of all the classes.
MOST_UNPENALISED = 2000
# A bound costs three passes, so after the first rounds only some have one.
_FIRST_ROUNDS, _EVERY = 12, 4
_NEGLIGIBLE = 1e-9  # a cosine between the duals and a column, which only rounding leaves


@record
class Projection:
    rounds: int = 0
    origin: Array | None = None  # of the features, for blocks of rows

    def bound(self, run: Run, shards: ShardCalls, state: SolverState) -> Array:
        """A lower bound on each objective. Call it once in every round."""
        self.rounds += 1
        if self.rounds > _FIRST_ROUNDS and self.rounds % _EVERY:
            return np.zeros(1)
        coef = state.coefficients(run, shards)
        if run.targets is not None:
            return _by_columns(run, shards, coef)
        if self.rounds == 1:
            self.origin = CentredProblem.of(run.problem, centre(run, shards, coef.copy())).origin
        return _by_rows(CentredProblem(run.problem, self.origin), shards, coef)


class _Terms(NamedTuple):
    """Sums over rows, with a line for each output, or one for all if they are coupled."""

    gradient: Array
    hessian: Array
    loss: Array


class _Unpenalised(NamedTuple):
    """Some rows of Z, which is `columns - origin` with the intercept's column last."""

    problem: Problem
    rows: Rows
    margins: Array
    columns: Matrix
    origin: Array | None

    def correlations(self, duals: Array) -> Array:
        weights = self.rows.cost * duals
        last = self._bias * weights.sum(axis=1, keepdims=True)
        return np.hstack([combine(self.columns, weights, self.origin), last])

    def terms(self) -> _Terms:
        problem, (y, cost), margins = self.problem, self.rows, self.margins
        duals, constant = problem.loss.dual(y, margins), np.full((1, y.shape[1]), self._bias)
        products = partial(outer_products, self.columns, self.origin, constant, dtype=np.float64)
        curvature = problem.loss.curvature(y, margins)
        hessian = np.array([products(np.sqrt(weight)[None]) for weight in cost * curvature])
        if problem.loss.coupled:
            whole, size = -products(np.sqrt(cost) * (y - duals)), hessian.shape[1]
            for first, own in zip(range(0, len(whole), size), hessian, strict=True):
                whole[first : first + size, first : first + size] = own
            hessian = whole[None]
        gradient = self.correlations(duals).reshape(len(hessian), -1)
        return _Terms(gradient, hessian, problem.loss_value(self.rows, margins))

    def projected(self, step: Array) -> Array:
        loss, y = self.problem.loss, self.rows.y
        change = multiply(self.columns, step[:, :-1], self.origin) + self._bias * step[:, -1:]
        duals = loss.dual(y, self.margins) - loss.hessian_times(y, self.margins, change)
        return duals if loss.coupled else np.clip(duals, *loss.dual_bounds(y))

    def dual_loss(self, step: Array, feasibility: Feasibility) -> Array:
        duals = self.projected(step)
        parts = self.problem.dual_loss(self.rows, duals, feasibility)
        # Softmax's duals cannot be clipped one by one, so its probabilities are checked.
        outside = self.problem.loss.coupled and (self.rows.cost * (duals - self.rows.y) > 0).any()
        return parts - np.inf if outside else parts

    @property
    def _bias(self) -> float:
        return float(self.problem.bias * self.problem.free_intercept)


def _newton_step(problem: Problem, coef: Array, terms: _Terms) -> Array:
    """On Z's coefficients, but for those that a bound holds at zero."""
    held = (_at_bound(problem, coef).reshape(terms.gradient.shape)) & (terms.gradient < 0)
    step = np.zeros_like(terms.gradient)
    for own, gradient, hessian, free in zip(step, *terms[:2], ~held, strict=True):
        own[free] = inverse_of(hessian[np.ix_(free, free)])(gradient[free])
    return step.reshape(len(coef), -1)


def _at_bound(problem: Problem, coef: Array) -> Array:
    lowest = np.array([[penalty.bounds[0]] for penalty in problem.penalties])
    return np.column_stack([coef[:, problem.unpenalised] == lowest, np.zeros(len(coef), bool)])


def _if_orthogonal(
    problem: Problem, coef: Array, terms: _Terms, left: Array, bound: Array
) -> Array:
    """The bound, if `left`, the projected duals' correlations with Z, is as good as zero."""
    left = np.where(_at_bound(problem, coef), left, np.abs(left)).reshape(terms.gradient.shape)
    sizes = np.sqrt(np.abs(np.diagonal(terms.hessian, axis1=1, axis2=2) * terms.loss[:, None]))
    return np.where((left <= _NEGLIGIBLE * sizes).all(axis=1), bound, 0.0)


def _by_rows(centred: CentredProblem, shards: ShardCalls, coef: Array) -> Array:
    problem, coef = centred.problem, centred.centred(coef)
    terms = shards.map_reduce(unpenalised_terms, centred, coef)
    step = _newton_step(problem, coef, terms)
    correlations = shards.map_reduce(projected_correlations, centred, coef, step)
    feasibility = problem.feasibility(correlations[:, problem.penalised])
    dual_loss = shards.map_reduce(projected_dual_loss, centred, coef, step, feasibility)
    left = correlations[:, np.append(problem.unpenalised, -1)]
    left[:, -1] *= problem.free_intercept
    bound = problem.dual_objective(dual_loss, feasibility)
    return _if_orthogonal(problem, coef, terms, left, bound)


def _of_block(shard: Shard, centred: CentredProblem, coef: Array) -> _Unpenalised:
    block, chosen = shard.block, centred.problem.unpenalised
    columns = block.X[:, chosen] if sp.issparse(block.X) else block.X.take(chosen, axis=1)
    origin = None if centred.origin is None else centred.origin[chosen]
    rows, margins = centred.rows(block), centred.margins(block, coef)
    return _Unpenalised(centred.problem, rows, margins, columns, origin)


def unpenalised_terms(shard: Shard, centred: CentredProblem, coef: Array) -> _Terms:
    return _of_block(shard, centred, coef).terms()


def projected_correlations(
    shard: Shard, centred: CentredProblem, coef: Array, step: Array
) -> Array:
    own = _of_block(shard, centred, coef)
    return centred.correlations(shard.block, own.rows.cost * own.projected(step))


def projected_dual_loss(
    shard: Shard, centred: CentredProblem, coef: Array, step: Array, feasibility: Feasibility
) -> Array:
    return _of_block(shard, centred, coef).dual_loss(step, feasibility)


def _by_columns(run: Run, shards: ShardCalls, coef: Array) -> Array:
    problem, rows = run.problem, run.rows()
    margins = whole_margins(shards, problem, sp.csc_array(coef))
    columns = stack(shards.peek(unpenalised_columns, problem, run.shape.n_features)).T
    columns = columns.tocsr() if sp.issparse(columns) else np.ascontiguousarray(columns)
    origin = None
    if problem.free_intercept:
        means = combine(columns, rows.cost[:1])[0] / rows.cost[0].sum()
        origin = means * (stored_counts(columns) == run.shape.n_rows)
    whole = _Unpenalised(problem, rows, margins, columns, origin)
    terms = whole.terms()
    step = _newton_step(problem, coef, terms)
    duals = whole.projected(step)
    feasibility = shards.map_reduce(
        column_feasibility, problem, run.shape.n_features, rows.cost * duals,
        combine=Feasibility.merge,
    )  # fmt: skip
    bound = problem.dual_objective(whole.dual_loss(step, feasibility), feasibility)
    return _if_orthogonal(problem, coef, terms, whole.correlations(duals), bound)


def unpenalised_columns(shard: Shard, problem: Problem, n_features: int) -> Matrix:
    columns = Columns(shard.block, problem, n_features)
    return columns.take(columns.problem.unpenalised)


def column_feasibility(
    shard: Shard, problem: Problem, n_features: int, weights: Array
) -> Feasibility:
    columns = Columns(shard.block, problem, n_features)
    return columns.problem.feasibility(columns.correlations(weights))
