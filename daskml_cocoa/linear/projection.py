"""A true bound for a problem with unpenalised columns, from any solver's coefficients.

Only duals that are orthogonal to those columns Z, the intercept's among them, give a bound, and
shrinking cannot make them so. Here the loss's slopes are projected, with its curvatures H:

    duals ← duals - H Z (Zᵀ H Z)⁻¹ Zᵀ duals

That is how a Newton step on Z's coefficients would change them, so near the optimum they stay
within their bounds. If Z is nearly collinear, duals can look orthogonal to each column and be far
from orthogonal to their differences. So Z includes the relations of its `Basis`.
"""

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.runtime import Shard, ShardCalls, record

from .certificate import Round
from .conditioning.basis import Basis, RowColumns, basis_of
from .conditioning.expansion import Expansion, Terms
from .kernels.quadratic import inverse_of
from .numerics.origin import origin_of
from .partition.columns import Columns, UsedColumns, feasibility_of, stack, whole_margins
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
    basis: Basis | None = None  # of Z

    def certify(self, run: Run, shards: ShardCalls, state: SolverState) -> Round:
        """The solver's last round, with a true bound. Call it once in every round."""
        self.rounds, bound, certificate = self.rounds + 1, np.zeros(1), run.certificate
        if self.rounds <= _FIRST_ROUNDS or not self.rounds % _EVERY:
            by_layout = self._by_rows if run.targets is None else self._by_columns
            bound = by_layout(run, shards, state.coefficients(run, shards))
        return certificate.update(certificate.primal, bound, np.inf, run.tol, run.shape.n_rows)

    def _by_rows(self, run: Run, shards: ShardCalls, coef: Array) -> Array:
        problem = run.problem
        if self.basis is None:
            self.origin = CentredProblem.of(problem, centre(run, shards, coef.copy())).origin
            columns = RowColumns(problem, problem.unpenalised)
            self.basis = columns.basis(shards, run.shape, problem.free_intercept)
        centred = CentredProblem(problem, self.origin)
        coef = centred.centred(coef)
        at = centred, self.basis, coef
        terms = shards.map_reduce(unpenalised_terms, *at)
        step = _newton_step(problem, coef, terms)
        correlations, left = shards.map_reduce(projected_correlations, *at, step)
        feasibility = problem.feasibility(correlations[:, problem.penalised])
        dual_loss = shards.map_reduce(projected_dual_loss, *at, step, feasibility)
        bound = problem.dual_objective(dual_loss, feasibility)
        return _if_orthogonal(problem, coef, terms, left, bound)

    def _by_columns(self, run: Run, shards: ShardCalls, coef: Array) -> Array:
        problem, rows = run.problem, run.rows()
        margins = whole_margins(shards, problem, UsedColumns.of(coef))
        columns = stack(shards.peek(unpenalised_columns, problem, run.shape.n_features)).T
        columns = columns.tocsr() if sp.issparse(columns) else np.ascontiguousarray(columns)
        origin = origin_of(columns, rows.cost[0]) if problem.free_intercept else None
        self.basis = self.basis or basis_of(columns, rows.cost.mean(axis=0), problem.free_intercept)
        whole = _expansion(problem, rows, margins, columns, origin, self.basis)
        terms = whole.terms()
        step = _newton_step(problem, coef, terms)
        duals = _projected(whole, step)
        feasibility = feasibility_of(run, shards, rows.cost * duals)
        bound = problem.dual_objective(_dual_loss(whole, step, feasibility), feasibility)
        if origin is not None:
            coef[:, -1] += coef[:, problem.unpenalised] @ origin / problem.bias
        return _if_orthogonal(problem, coef, terms, whole.correlations(duals), bound)


def _expansion(
    problem: Problem,
    rows: Rows,
    margins: Array,
    columns: Matrix,
    origin: Array | None,
    basis: Basis,
) -> Expansion:
    """In Z's coefficients: the features', the intercept's, and those of the basis's relations."""
    constant = np.full(columns.shape[0], float(problem.bias * problem.free_intercept))
    extra = np.vstack([constant, basis.values(columns)])
    return Expansion(problem, rows, margins, columns, origin, extra)


def _projected(at: Expansion, step: Array) -> Array:
    loss, duals = at.problem.loss, at.duals_after(step)
    return duals if loss.coupled else np.clip(duals, *loss.dual_bounds(at.rows.y))


def _dual_loss(at: Expansion, step: Array, feasibility: Feasibility) -> Array:
    duals = _projected(at, step)
    parts = at.problem.dual_loss(at.rows, duals, feasibility)
    # Softmax's duals cannot be clipped one by one, so its probabilities are checked.
    outside = at.problem.loss.coupled and (at.rows.cost * (duals - at.rows.y) > 0).any()
    return parts - np.inf if outside else parts


def _newton_step(problem: Problem, coef: Array, terms: Terms) -> Array:
    """On Z's coefficients, but for those that a bound holds at zero."""
    held = _at_bound(problem, coef, terms).reshape(terms.gradient.shape) & (terms.gradient < 0)
    step = np.zeros_like(terms.gradient)
    for own, gradient, hessian, free in zip(step, *terms[:2], ~held, strict=True):
        own[free] = inverse_of(hessian[np.ix_(free, free)])(gradient[free])
    return step.reshape(len(coef), -1)


def _at_bound(problem: Problem, coef: Array, terms: Terms) -> Array:
    lowest = np.array([[penalty.bounds[0]] for penalty in problem.penalties])
    at_bound = np.zeros(terms.gradient.size, bool).reshape(len(coef), -1)
    at_bound[:, : len(problem.unpenalised)] = coef[:, problem.unpenalised] == lowest
    return at_bound


def _if_orthogonal(problem: Problem, coef: Array, terms: Terms, left: Array, bound: Array) -> Array:
    """The bound, if `left`, the projected duals' correlations with Z, is as good as zero.

    Even so it counts, times coefficients that may be large.
    """
    left = np.where(_at_bound(problem, coef, terms), left, np.abs(left))
    own = np.abs(coef[:, np.append(problem.unpenalised, -1)])
    bound = bound - problem.total(np.vecdot(left[:, : own.shape[1]], own))
    sizes = np.sqrt(np.abs(np.diagonal(terms.hessian, axis1=1, axis2=2) * terms.loss[:, None]))
    return np.where((left.reshape(sizes.shape) <= _NEGLIGIBLE * sizes).all(axis=1), bound, 0.0)


def _of_block(shard: Shard, centred: CentredProblem, basis: Basis, coef: Array) -> Expansion:
    problem, chosen = centred.problem, centred.problem.unpenalised
    origin = None if centred.origin is None else centred.origin[chosen]
    rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef)
    return _expansion(problem, rows, margins, RowColumns(problem, chosen).of(shard), origin, basis)


def unpenalised_terms(shard: Shard, centred: CentredProblem, basis: Basis, coef: Array) -> Terms:
    return _of_block(shard, centred, basis, coef).terms()


def projected_correlations(
    shard: Shard, centred: CentredProblem, basis: Basis, coef: Array, step: Array
) -> tuple[Array, Array]:
    """With all the columns, and with Z."""
    own = _of_block(shard, centred, basis, coef)
    duals = _projected(own, step)
    return centred.correlations(shard.block, own.rows.cost * duals), own.correlations(duals)


def projected_dual_loss(
    shard: Shard,
    centred: CentredProblem,
    basis: Basis,
    coef: Array,
    step: Array,
    feasibility: Feasibility,
) -> Array:
    return _dual_loss(_of_block(shard, centred, basis, coef), step, feasibility)


def unpenalised_columns(shard: Shard, problem: Problem, n_features: int) -> Matrix:
    columns = Columns(shard.block, problem, n_features)
    return columns.take(columns.problem.unpenalised)
