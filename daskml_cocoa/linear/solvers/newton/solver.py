"""Newton's method on narrow data: a round for the Hessian, and another for the step's length.

Gradients are always exact. Hessians may be inexact (from a sample of rows, in float32, or without
the blocks that couple many classes), and get more exact whenever a step shows the need.

A loss with a kink is smoothed by the augmented Lagrangian method: each row's dual is one
`dual_step` from a multiplier, and the multipliers move up, with less smoothing, once Newton's
method has caught up with them.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Best, Round
from daskml_cocoa.linear.partition.rows import CentredProblem, DualCorrection, Means, centre
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Run, Shape, Solver
from daskml_cocoa.linear.solvers.gram import blocks_for_products, product_type, too_wide
from daskml_cocoa.runtime import Blocks, ShardCalls, record

from .hessian import HessianAccuracy, couples_outputs, directions
from .line_search import line_search
from .terms import SHARPEN, Smoothing, newton_slopes, newton_terms, start_multipliers

_TINY, _AMPLE = 0.1, 0.3  # step lengths
_FIRST_DAMPING, _LEAST_DAMPING, _DAMPING_FACTOR = 1e-4, 1e-12, 3.0
_FAR = 0.01  # of the objective, gained in one step
_SAMPLE_PRODUCTS = 1e10  # a Hessian of this many costs about as much as a round's other work
# What a product of a sparse row's entries counts for. It takes as long as about 80 dense ones,
# and the other work that it is weighed against is several times less.
_SPARSE_PRODUCT = 400
_SPARSE_REUSE = 16  # sparse rows are cheap to read, so a Hessian this much smaller still counts


@record
class NewtonState:
    coef: Array
    means: Means | None
    sample_size: float  # rows, for the Hessians
    smoothing: Smoothing | None
    best: Best  # a step on the smoothed loss can raise the true one
    memory: list[Array]  # the last steps' coefficients and gradients, for L-BFGS
    damping: Array  # the curvature given to rows that have none, as a share of the others'
    idle: int = 0  # steps in a row that gained nothing

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return CentredProblem.of(run.problem, self.means).uncentred(self.best.model)


class Newton(Solver):
    """A handful of steps, whatever the scale of the features."""

    name = "newton"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not problem.loss.smooth and not problem.has_gap:
            return "it needs a smooth loss or a penalty"
        return too_wide(shape.n_features + 1, problem.n_outputs)

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return blocks_for_products(data)

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> NewtonState:
        problem, p = run.problem, run.shape.n_features
        means, smoothing = centre(run, shards, coef), None
        if not problem.loss.smooth:
            loss, cost = shards.map_reduce(start_multipliers, CentredProblem.of(problem, means))
            smoothing = Smoothing.start(run, loss, cost)
        products = min(p**2, _SPARSE_PRODUCT * (1 + run.shape.nnz / run.shape.n_rows) ** 2)
        sample_size = max(_SAMPLE_PRODUCTS / products, 16.0 * p)
        damping = np.zeros(len(problem.total(coef[:, 0])))
        return NewtonState(coef, means, sample_size, smoothing, Best(), [], damping)

    def iterate(self, run: Run, shards: ShardCalls, state: NewtonState) -> Iterator[Round]:
        while state.idle < 4:
            yield _step(run, shards, state)


def _step(run: Run, shards: ShardCalls, state: NewtonState) -> Round:
    problem, coef, smoothing = run.problem, state.coef, state.smoothing
    centred, share = CentredProblem.of(problem, state.means), state.sample_size / run.shape.n_rows
    reuse = share < (_SPARSE_REUSE if run.shape.sparse and not smoothing else 1)
    accuracy = HessianAccuracy(share, product_type(run.shape) if share < 4 else np.float64, reuse)
    if smoothing:
        smoothing.stiffness = smoothing.stiffness / np.where(smoothing.advance, SHARPEN, 1)

    terms = shards.map_reduce(newton_terms, centred, coef, smoothing, accuracy, state.damping)
    inexact = reuse or (problem.loss.coupled and not couples_outputs(problem, coef))
    memory = state.memory if inexact else None
    direction = directions(problem, coef, terms.correlations, terms.hessians, memory)
    correction = DualCorrection.of(problem, state.means, terms.correlations)
    slopes = partial(
        shards.map_reduce, newton_slopes, centred, coef, direction, smoothing, correction
    )
    lengths, gain, dual_loss = line_search(problem, coef, direction, slopes)
    state.coef = coef + lengths[:, None] * direction

    primal = terms.loss + problem.penalty_value(coef[:, problem.penalised])
    _adapt(state, primal, gain, lengths, terms.kink_gap, run.tol)
    if problem.kinked:
        state.damping = _damping(state.damping, lengths)
    state.best.update(primal, coef)
    dual = problem.dual_objective(dual_loss, correction.feasibility)
    return run.certify(state.best.primal, dual, float(gain.sum()))


def _damping(damping: Array, lengths: Array) -> Array:
    """With no L2 term to hold it, a step runs into rows that its Hessian knew nothing of."""
    raised = np.clip(damping * _DAMPING_FACTOR, _FIRST_DAMPING, 1)
    lowered = damping / _DAMPING_FACTOR * (damping > _LEAST_DAMPING)
    return np.select(
        [(lengths > 0) & (lengths < _TINY), lengths > _AMPLE], [raised, lowered], damping
    )


def _adapt(
    state: NewtonState, primal: Array, gain: Array, lengths: Array, kink_gap: Array, tol: float
) -> None:
    """Make the Hessians more exact, and the smoothing less, as far as a step shows the need."""
    if gain.sum() > _FAR * primal.sum():
        state.memory.clear()  # curvature that was seen this far off would mislead
    moving = gain > 1e-15 * primal
    if smoothing := state.smoothing:
        # After a step that was cut short, the rows at the kink are not yet the right ones.
        caught_up = (gain <= 0.5 * kink_gap) & ((lengths > 0.5) | (gain <= 1e-3 * kink_gap))
        smoothing.advance = caught_up & smoothing.could_advance(kink_gap, primal, tol)
        moving |= smoothing.advance
    elif (moving & (lengths < 0.6)).any():
        state.sample_size *= 2
    state.idle = 0 if moving.any() else state.idle + 1
    if state.idle:
        state.sample_size *= 4
