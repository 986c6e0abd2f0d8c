"""The leader gathers the data, and takes every step by itself."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.certificate import Best, Round, StallDetector
from daskml_cocoa.linear.kernels.lines import widened
from daskml_cocoa.linear.numerics.origin import origin_of
from daskml_cocoa.linear.partition.columns import balanced, stack
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Run, Shape, Solver, Units
from daskml_cocoa.runtime import Blocks, Footprint, Shard, ShardCalls, record

from .elimination import dense_work, plan
from .step import Iterate, Whole, per_cost, step
from .tuning import TUNING

_ROUNDING = 1e-12  # the least complementarity to aim for, relative to the objective


@record
class InteriorPointState:
    best: Best  # at first the model that it was given: the one to beat, and not where steps start
    detector: StallDetector
    iterate: Iterate | None = None
    ended: bool = False

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return self.best.model.copy()

    def duals(self, shard: Shard, problem: Problem) -> Array:
        """Of a block's rows, after a step."""
        assert self.iterate is not None
        rows, start = CentredProblem(problem).rows(shard.block), shard.block.start
        return _duals(problem, rows, self.iterate.duals.values[..., start:][..., : rows.y.shape[1]])


class InteriorPoint(Solver[InteriorPointState]):
    """A few dozen costly steps, whatever the kinks, the scales and the strength of the penalty.

    It yields no round if it finds the steps too costly. It leaves the shards' state alone.
    """

    name = "interior_point"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not (problem.has_gap and problem.loss.explicit_dual):
            return "it needs a penalty, and a formula for the loss's dual"
        n, p, outputs = shape.n_rows, shape.n_features + 1, problem.n_outputs
        work = 0.0 if shape.sparse else dense_work(n, p)
        entries = shape.nnz
        if problem.loss.coupled:
            work, entries = 4 * dense_work(n, p) + n**3, n * (n + p)
        vectors = 4 * outputs * (n + p)  # each variable, its two multipliers, and its change
        # The short rows of a one-hot table are cheap to eliminate, however many there are.
        table = shape.sparse and n >= p and min(entries**2 / n, p**2) <= TUNING.most_pairs
        room = SIZES.working_set if table and not problem.loss.coupled else SIZES.gathered
        if max(entries, vectors) > room or outputs * work > TUNING.most_work:
            return "it needs data that one worker can hold and factorise"
        return None

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        """All the data meets on the leader, which factorises a matrix on its shorter side."""
        margins, model, _ = Units.of(problem, shape, blocks)
        side = shape.n_rows if problem.loss.coupled else min(shape.n_rows, shape.n_features)
        system = min(side**2, max(SIZES.gathered, 8 * shape.nnz * shape.sparse))
        return Footprint(
            leader=8 * (4 * shape.nnz + 3 * system) + 30 * (margins + model),
            remedy="a stronger penalty, or scaled features, so that no solver stalls",
        )

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> InteriorPointState:
        return InteriorPointState(Best(model=coef), StallDetector(TUNING.patience, 0.5))

    def iterate(self, run: Run, shards: ShardCalls, state: InteriorPointState) -> Iterator[Round]:
        if state.ended or not (whole := _gather(run, shards)):
            return
        # Nothing pulls the coefficient of an empty column to zero, and a barrier may push it away.
        best, empty = state.best, whole.rows.cost @ abs(whole.X) == 0
        centring = CentredProblem(whole.problem, whole.origin)
        if state.iterate is None:
            state.iterate = Iterate.start(whole)
            best.update(_objective(whole, centring.centred(best.model)), best.model)
        while not state.ended:
            objective = min(_objective(whole, state.iterate.coef).sum(), best.primal.sum())
            enough = max(TUNING.share_of_tol * run.tol, _ROUNDING) * objective
            with np.errstate(all="ignore"):  # the last steps may be lost to rounding
                at = step(whole, state.iterate, enough)
                left = at.complementarity()
            sound = np.isfinite(left) and np.isfinite(at.coef).all()
            state.iterate = at = at if sound else state.iterate
            spent = 0 < left < TUNING.spare * enough
            state.ended = not sound or state.detector.stalled(left) or spent
            # No iterate has a zero, so until the last one, only a model with its zeros counts.
            for zeros in (at.vanishing, False) if state.ended else (at.vanishing,):
                coef = _within_bounds(whole.problem, np.where(zeros | empty, 0.0, at.coef))
                best.update(_objective(whole, coef), centring.uncentred(coef))
            yield run.certify(best.primal, _bound(whole, at))


def _most_work(shape: Shape) -> float:
    return max(TUNING.most_work, TUNING.most_work_per_entry * shape.nnz)


def _gather(run: Run, shards: ShardCalls) -> Whole | None:
    problem = run.problem
    if run.targets is None:
        parts, rows = zip(*shards.peek(rows_and_targets, problem), strict=True)
        X, rows = stack(list(parts)), Rows(*map(np.hstack, zip(*rows, strict=True)))
    else:
        X, rows = stack(shards.peek(columns_as_rows)).T, run.rows()
    X, constant = (sp.csr_array(X) if sp.issparse(X) else X), np.full((1, X.shape[0]), problem.bias)
    origin = origin_of(X, rows.cost[0]) if problem.free_intercept else None
    X = widened(X, origin, constant)
    if not sp.issparse(X):
        return Whole(problem, X, rows, [], origin)
    most, dense = _most_work(run.shape) / problem.n_outputs, dense_work(*X.shape)
    can_be_dense = dense <= most and X.shape[0] * X.shape[1] <= 2 * SIZES.gathered
    if not problem.loss.coupled and (sets := plan(X, dense if can_be_dense else most)) is not None:
        return Whole(problem, X, rows, sets, origin)
    return Whole(problem, X.toarray(), rows, [], origin) if can_be_dense else None


def rows_and_targets(shard: Shard, problem: Problem) -> tuple[Matrix, Rows]:
    return shard.block.X, CentredProblem(problem).rows(shard.block)


def columns_as_rows(shard: Shard) -> Matrix:
    return shard.block.X.T


def _within_bounds(problem: Problem, coef: Array) -> Array:
    for own, penalty in zip(coef[:, problem.penalised], problem.penalties, strict=True):
        np.clip(own, *penalty.bounds, out=own)
    return coef


def _objective(whole: Whole, coef: Array) -> Array:
    loss = whole.problem.loss_value(whole.rows, coef @ whole.X.T)
    return loss + whole.problem.penalty_value(coef[:, whole.problem.penalised])


def _duals(problem: Problem, rows: Rows, pieces: Array) -> Array:
    duals = np.clip(per_cost(rows, pieces.sum(axis=0)), *problem.loss.dual_bounds(rows.y))
    if problem.loss.coupled:  # a row's probabilities must sum to 1, rounding errors and all
        duals /= np.maximum(-((1 - rows.y) * duals).sum(axis=0), 1)
        duals -= rows.y * duals.sum(axis=0)
    return duals


def _bound(whole: Whole, at: Iterate) -> Array:
    problem, rows = whole.problem, whole.rows
    duals = balanced(problem, rows, _duals(problem, rows, at.duals.values))
    correlations = (rows.cost * duals) @ whole.X
    # Under an L1 penalty, the rounding in a huge column's sum would shrink all the duals. The audit
    # allows for more than this much error in each.
    error = whole.rounding(rows.cost * duals)
    correlations -= np.clip(correlations, -error, error)
    return problem.bound(rows, duals, problem.feasibility(correlations[:, problem.penalised]))
