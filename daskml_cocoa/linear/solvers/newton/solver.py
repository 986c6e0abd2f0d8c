"""Newton's method on narrow data: a pass for the Hessian, and often another for the step's length.

Gradients are always exact. Hessians may be inexact (from a sample of rows, in float32, or without
the blocks that couple many classes), and get more exact whenever a step shows the need. A loss with
a kink is smoothed, and less so each time that the steps have caught up with the smoothing.
"""

from collections.abc import Iterator

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Best, Round
from daskml_cocoa.linear.numerics.hessians import (
    blocks_for_products,
    product_type,
    products_bytes,
    too_wide,
)
from daskml_cocoa.linear.numerics.line_search import Search, penalty_slopes, step_lengths
from daskml_cocoa.linear.numerics.smoothing import Smoothing
from daskml_cocoa.linear.partition.rows import CentredProblem, DualCorrection, Means, centre
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Run, Shape, Solver, Units
from daskml_cocoa.runtime import Blocks, Footprint, Shard, ShardCalls, record

from . import row_space
from .direction import directions
from .hessian import HessianAccuracy
from .terms import (
    NewtonTerms,
    Point,
    newton_dual_loss,
    newton_slopes,
    newton_terms,
    start_multipliers,
)
from .tuning import FINAL_SEARCH, SEARCH, SMOOTH_SEARCH, STEEP_SEARCH, TUNING

_ROUNDING = 1e-15  # a smaller gain, relative to the objective, is none


@record
class NewtonState:
    coef: Array
    means: Means | None
    row_space: bool  # whether those two are in the coordinates of the rows' span
    sample_size: float  # rows, for the Hessians
    smoothing: Smoothing | None
    best: Best  # a step on the smoothed loss can raise the true one
    memory: list[Array]  # the last steps' coefficients and gradients, for L-BFGS
    damping: Array  # the curvature given to rows that have none, as a share of the others'
    idle: int = 0  # steps in a row that gained nothing
    gain: float = 0.0  # of the last step
    brisk: bool = False  # whether the steps are small, about whole, and shrinking fast
    unchecked: bool = False  # whether the last step was taken whole, without a search
    wary: bool = False  # whether such a step has ever raised the objective

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        coef = CentredProblem.of(run.problem, self.means).uncentred(self.best.model)
        return shards.peek(row_space.to_features, coef)[0] if self.row_space else coef

    def duals(self, shard: Shard, problem: Problem) -> Array:
        """Of a block's rows, where the next step starts."""
        at = Point(
            CentredProblem.of(problem, self.means), self.coef, self.smoothing, self.row_space
        )
        return at.loss(shard).duals(at.centred.margins(at.block(shard), at.coef))


class Newton(Solver[NewtonState]):
    """A handful of steps, whatever the scale of the features.

    With `row_space`, it works in the span of the rows, on one block.
    """

    name = "newton"

    def __init__(self, row_space: bool = False) -> None:
        self.row_space = row_space

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if self.row_space and (obstacle := row_space.obstacle(problem, shape)):
            return obstacle
        if not problem.loss.smooth and not problem.has_gap:
            return "it needs a smooth loss or a penalty"
        return too_wide(self._seen(shape).n_features + 1, problem.n_outputs)

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        if self.row_space:
            return data.row_blocks(1)
        return blocks_for_products(data, data.n_features, problem.n_outputs)

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        margins, model, block = Units.of(problem, shape, blocks)
        side, count = self._seen(shape).n_features + 1, problem.n_outputs
        if joint := _is_joint(problem, side * count):
            side, count = side * count, 1
        triangles = 4.0 * count * side**2
        first = _first_sample_size(problem, self._seen(shape)) / shape.n_rows
        kept = first < (TUNING.sparse_reuse if shape.sparse else 1)
        lines = (
            4 + (kept and not joint) + (not problem.loss.smooth)
        )  # targets, margins, duals and their change
        return Footprint(
            spread=lines * margins + kept * len(blocks) * triangles,
            per_thread=products_bytes(side, blocks) + triangles + 5 * block,
            leader=2 * triangles + 8 * model + self.row_space * 3 * 8 * shape.nnz,
            term=triangles,
            remedy='solver="quasi_newton", which needs less',
        )

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> NewtonState:
        problem, means, smoothing = run.problem, centre(run, shards, coef), None
        if self.row_space:
            ((coef, means),) = shards.peek(row_space.to_row_space, coef, means)
        if not problem.loss.smooth:
            smoothing = Smoothing.start(run, *shards.map_reduce(start_multipliers, problem))
        sample_size = _first_sample_size(problem, self._seen(run.shape))
        damping = np.zeros(len(problem.total(coef[:, 0])))
        return NewtonState(coef, means, self.row_space, sample_size, smoothing, Best(), [], damping)

    def iterate(self, run: Run, shards: ShardCalls, state: NewtonState) -> Iterator[Round]:
        problem, shape = run.problem, self._seen(run.shape)
        centred = CentredProblem.of(problem, state.means)
        while state.idle < TUNING.most_idle:
            # g = Σ cost · dual · x, which is minus the loss's gradient, and H = Σ cost · ℓ″ · x xᵀ
            coef, accuracy = state.coef, _accuracy(problem, shape, state)
            at = Point(centred, coef, state.smoothing, state.row_space)
            terms = shards.map_reduce(newton_terms, at, accuracy, state.damping)
            state.smoothing = state.smoothing.sharpened() if state.smoothing else None

            # Both bounds are those of the point that the step leaves, whose duals the blocks have.
            primal = terms.loss + problem.penalty_value(coef[:, problem.penalised])
            improved = state.best.update(primal, coef)
            if state.unchecked and not improved.all():
                state.coef, state.wary = state.best.model, True
                state.unchecked = state.brisk = False
                continue
            correction = DualCorrection.of(problem, state.means, terms.correlations)
            at = at._replace(smoothing=state.smoothing)
            gap = _expected_gap(run, at, terms, correction)
            if (gap <= run.tol * primal).all() and not run.keep_duals:  # no step may be needed
                found = run.certify(state.best.primal, _bound(shards, at, correction))
                if found.converged:
                    yield found

            # d minimises  -g·d + d·H·d / 2 + penalty(w + d)
            inexact = accuracy.reuse or (problem.loss.coupled and not accuracy.joint)
            memory = state.memory if inexact else None
            direction = directions(problem, coef, terms.correlations, terms.hessians, memory)

            # w += t · d, where the objective's slope along d is zero
            hopeless = not problem.kinked and (gap > 2 * primal).all()  # the bound is below zero
            wanted, gain = None if hopeless else correction, _promise(at, terms, direction)
            state.unchecked = _needs_no_search(problem, state, primal, gain)
            if state.unchecked:
                lengths, dual = np.ones(len(gain)), _bound(shards, at, wanted)
            else:
                search = _search_for(problem, state)
                lengths, gain, dual = _search(shards, at, direction, search, wanted)
            state.coef = coef + lengths[:, None] * direction
            _adapt(run, state, primal, gain, lengths, terms.kink_gap)
            yield run.certify(state.best.primal, dual, gain)

    def _seen(self, shape: Shape) -> Shape:
        return row_space.reduced_shape(shape) if self.row_space else shape


def _first_sample_size(problem: Problem, shape: Shape) -> float:
    p, per_row = shape.n_features, 1 + shape.nnz / shape.n_rows
    products = min(p**2, TUNING.sparse_product * per_row**2)
    size = TUNING.sample_products / products
    if problem.has_gap and problem.loss.smooth and not (problem.kinked or shape.sparse):
        copies = problem.n_outputs if _is_joint(problem, problem.n_outputs * (p + 1)) else 1
        affordable = TUNING.products_per_row * shape.n_rows / (copies * products)
        size = min(size, max(affordable, TUNING.ample_rows))
    return max(size, float(TUNING.rows_per_feature * p))


def _is_joint(problem: Problem, unknowns: int) -> bool:
    return problem.loss.coupled and unknowns <= TUNING.most_coupled


def _accuracy(problem: Problem, shape: Shape, state: NewtonState) -> HessianAccuracy:
    share = state.sample_size / shape.n_rows
    reuse = share < (TUNING.sparse_reuse if shape.sparse and not state.smoothing else 1)
    joint = _is_joint(problem, state.coef.size)
    renew = not (reuse and state.brisk) or problem.kinked  # which has no memory to correct it
    return HessianAccuracy(share, product_type(shape, share), reuse, joint, renew)


def _expected_gap(run: Run, at: Point, terms: NewtonTerms, correction: DualCorrection) -> Array:
    """About each objective's gap, from the gradient alone. Infinite if that cannot tell."""
    problem, part = run.problem, run.problem.penalised
    if not problem.has_gap or len(problem.unpenalised):
        return np.full(len(terms.loss), np.inf)
    coef, conjugate = at.coef[:, part], correction.feasibility.conjugate
    slack = problem.total(conjugate - np.vecdot(coef, terms.correlations[:, part]))
    return terms.kink_gap + problem.penalty_value(coef) + slack


def _bound(shards: ShardCalls, at: Point, correction: DualCorrection | None) -> Array:
    if correction is None:
        return np.zeros(1)
    dual_loss = shards.map_reduce(newton_dual_loss, at, correction)
    return at.centred.problem.dual_objective(dual_loss, correction.feasibility)


def _promise(at: Point, terms: NewtonTerms, direction: Array) -> Array:
    """What a whole step gains for each objective, if that is quadratic."""
    problem, part = at.centred.problem, at.centred.problem.penalised
    slopes = [g.slope(coef) for g, coef in zip(problem.penalties, at.coef[:, part], strict=True)]
    fall = np.vecdot(terms.correlations, direction) - np.vecdot(slopes, direction[:, part])
    return 0.5 * problem.total(fall)


def _needs_no_search(problem: Problem, state: NewtonState, primal: Array, gain: Array) -> bool:
    """Once the gains shrink fast, a step is about whole, and a search would only cost a pass."""
    safe = problem.has_gap and np.isfinite(problem.loss.smoothness) and not problem.kinked
    return bool(safe and not state.wary and (gain >= 0).all() and _small(state, primal, gain))


def _small(state: NewtonState, primal: Array, gain: Array) -> bool:
    """Beside both the objective and the last step's gain."""
    return bool(gain.sum() < min(TUNING.far * primal.sum(), TUNING.brisk * state.gain))


def _search_for(problem: Problem, state: NewtonState) -> Search:
    if not problem.loss.smooth:
        return SEARCH
    if np.isinf(problem.loss.smoothness):
        return STEEP_SEARCH
    return FINAL_SEARCH if state.brisk else SMOOTH_SEARCH


def _search(
    shards: ShardCalls,
    at: Point,
    direction: Array,
    search: Search,
    correction: DualCorrection | None,
) -> tuple[Array, Array, Array]:
    """For each objective: the step's length, about what it gains, and the bound before it."""
    problem, part = at.centred.problem, at.centred.problem.penalised

    def probe(trials: Array, correction: DualCorrection | None) -> tuple[Array, Array | None]:
        slopes, dual_loss = shards.map_reduce(newton_slopes, at, direction, trials, correction)
        by_output = np.broadcast_to(trials, (len(trials), problem.n_outputs)).T
        each = map(
            penalty_slopes, problem.penalties, at.coef[:, part], direction[:, part], by_output
        )
        return slopes + problem.total(np.transpose(list(each))), dual_loss

    # Past a whole step, a coefficient that it sets to zero would change sign.
    most = 1.0 if problem.kinked else max(search.opening[-1], SMOOTH_SEARCH.opening[-1])
    opening = [0.0, *(length for length in search.opening if length <= most)]
    n_objectives = len(problem.total(direction[:, 0]))
    slopes, dual_loss = probe(np.outer(opening, np.ones(n_objectives)), correction)
    dual = np.zeros(n_objectives)
    if correction and dual_loss is not None:
        dual = problem.dual_objective(dual_loss, correction.feasibility)
    lengths = step_lengths(lambda each: probe(each, None)[0], slopes[0], slopes[1:], most, search)
    return lengths, np.maximum(-0.5 * slopes[0], 0), dual


def _adapt(
    run: Run, state: NewtonState, primal: Array, gain: Array, lengths: Array, kink_gap: Array
) -> None:
    """Make the Hessians more exact, and the smoothing less, as far as a step shows the need."""
    if gain.sum() > TUNING.far * primal.sum():
        state.memory.clear()
    moving = gain > _ROUNDING * primal
    if smoothing := state.smoothing:
        smoothing.decide(_caught_up(gain, lengths, kink_gap), kink_gap, primal, run.tol)
        moving |= smoothing.advance
    elif (moving & (lengths < TUNING.short_step)).any():
        state.sample_size *= 2
    state.idle = 0 if moving.any() else state.idle + 1
    if state.idle:
        state.sample_size *= 4
    small = _small(state, primal, gain)
    whole = moving.any() and (lengths >= TUNING.short_step)[moving].all()
    state.gain, state.brisk = float(gain.sum()), bool(small and whole and not smoothing)
    if run.problem.kinked:
        state.damping = _damping(state.damping, lengths)


def _caught_up(gain: Array, lengths: Array, kink_gap: Array) -> Array:
    """Whether more of the gap is due to the smoothing than to the steps still to come.

    After a step that was cut to under a half, the rows at the kink are not yet the right ones, and
    its gain understates what is left. It then counts only if it is negligible.
    """
    return gain <= np.where(lengths > 0.5, 0.5, 1e-3) * kink_gap


def _damping(damping: Array, lengths: Array) -> Array:
    """With no L2 term to hold it, a step runs into rows that its Hessian knew nothing of."""
    tiny, ample = TUNING.damped_steps
    begun, factor = damping > 0, TUNING.damping_factor
    raised = np.where(begun, np.minimum(damping * factor, 1), TUNING.first_damping)
    lowered = np.maximum(damping / factor, TUNING.least_damping) * begun
    return np.select(
        [(lengths > 0) & (lengths < tiny), lengths > ample], [raised, lowered], damping
    )
