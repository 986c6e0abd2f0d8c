"""L-BFGS with a preconditioner. A step is one pass over X each way, however many blocks there are.

The blocks keep their rows' margins, and each keeps a slice of the model with its history. The
leader sees only dot products. A loss with a kink is smoothed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.numerics.line_search import step_lengths
from daskml_cocoa.linear.numerics.smoothing import Smoothing, SmoothLoss
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Run, Shape, Solver, Units, many_row_blocks
from daskml_cocoa.runtime import Blocks, Footprint, Shard, ShardCalls, TeamCalls, record

from . import local
from .exchange import add_present
from .layout import VectorLayout, hessian_shape, survey
from .memory import Memory
from .products import Design
from .tuning import SEARCH, TUNING

# Relative to the objective: what its sum over the rows may be off by, the same for a slope, and the
# least gain that counts. The gap needs steps that are too small to show in the objective.
_TIE, _FLAT, _NO_GAIN = 1e-13, 1e-15, 1e-17


@record
class Standing:
    """What the leader knows of the present point. Arrays have an entry for each objective."""

    primal: Array
    best: Array  # the least objective so far
    improved: Array  # a column: whether this point has it
    # Estimates of the gap's three parts: from smoothing, and from the gradient in and past the head
    kink_gap: Array
    head_gap: Array
    rest_gap: Array
    steps_with_descent: Array
    intercept_correlation: Array


@record
class QuasiNewtonState:
    layout: VectorLayout
    memory: Memory
    smoothing: Smoothing | None
    now: Standing
    share: float  # of the rows, for the preconditioner
    rounds: int = 0
    idle: int = 0  # steps in a row that gained nothing
    head_steps: int = 0  # in a row
    gain: float = np.inf  # of the last step
    brisk: bool = False  # whether that was a small share of the gain before
    refreshed_round: int | None = None  # of the preconditioner; None if it must be made anew
    refreshed_objective: float = np.inf
    advanced_round: int = 0  # of the multipliers

    @property
    def head_is_stuck(self) -> bool:
        return self.head_steps >= TUNING.head_steps and not self.brisk

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        parts = [
            part for part in shards.peek(local.best_slice, self.now.improved) if part is not None
        ]
        coef = self.layout.expanded(np.hstack(parts))
        return CentredProblem(run.problem, self.layout.origin).uncentred(coef)

    def duals(self, shard: Shard, problem: Problem) -> Array:
        """Of a block's rows, at the present point."""
        rows, own = CentredProblem(problem).rows(shard.block), shard.state
        return SmoothLoss(problem, rows, own.multipliers, self.smoothing).duals(own.margins)


class QuasiNewton(Solver[QuasiNewtonState]):
    """Tens of rounds on wide data, whatever its scales and however many blocks it has."""

    name = "quasi_newton"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not problem.loss.convex:
            return "it needs a convex loss"
        if not problem.loss.smooth and not problem.has_gap:
            return "it needs a smooth loss or a penalty"
        return None

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return many_row_blocks(problem, data)

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        margins, model, block = Units.of(problem, shape, blocks)
        used = min(shape.n_features, shape.nnz) + 1  # at most
        size = problem.n_outputs * used
        head, reach = hessian_shape(problem, shape, used)
        vector, products = 8.0 * size, 8.0 * problem.n_outputs * head * reach
        # The history, and the coefficients, their best, gradient, direction, scales and means.
        slices = (_slots(size) * (1 if size >= TUNING.single_precision else 2) + 7) * vector
        sliced = problem.n_outputs * (used - reach) >= TUNING.sliced
        # Targets, margins, duals and their change, and for a kink its multipliers.
        lines = 4 + (not problem.loss.smooth)
        return Footprint(
            spread=lines * margins + slices * sliced,
            per_worker=2 * vector + 24 * shape.n_features,
            per_thread=4 * block + vector + 32 * shape.n_features,
            leader=max(slices * (not sliced) + 4 * products, 4 * model - slices / len(blocks)),
            term=max(vector, products, 32 * shape.n_features),
        )

    def start(self, run: Run, shards: TeamCalls, coef: Array) -> QuasiNewtonState:
        problem, sums = run.problem, shards.map_reduce(survey, run.problem)
        layout = VectorLayout.of(problem, run.shape, sums, len(shards))
        _attach(run, shards, layout)
        mean_y = sums.y / np.maximum(sums.cost, 1e-300)
        first = _first_point(problem, layout, coef, sums.x / sums.cost.mean(), mean_y)
        slots = _slots(problem.n_outputs * len(layout.columns))
        shards.together(local.begin, first, slots, sums.cost, mean_y)
        smoothing = None
        if not problem.loss.smooth:
            smoothing = Smoothing.start(run, shards.map_reduce(local.null_loss), sums.cost)
        memory = Memory.empty(len(problem.total(mean_y)), slots)
        now = _arrive(problem, shards, memory, smoothing, None, np.inf)
        return QuasiNewtonState(layout, memory, smoothing, now, layout.share)

    def iterate(self, run: Run, shards: TeamCalls, state: QuasiNewtonState) -> Iterator[Round]:
        problem = run.problem
        if state.rounds and not all(shards.peek(local.is_attached)):  # they have been rebuilt
            _attach(run, shards, state.layout)
        while state.idle < TUNING.most_idle:
            if state.smoothing and state.smoothing.advance.any():
                _advance(problem, shards, state, state.smoothing)
            # P ≈ the Hessian, from a sample of rows
            if _stale(problem, state):
                shards.together(local.refresh, run.shape, state.smoothing, state.share)
                state.refreshed_round = state.rounds
                state.refreshed_objective = state.now.primal.sum()

            # d = P⁻¹ g, corrected by the history, and then X d: the first pass
            state.head_steps = state.head_steps + 1 if _head_holds_up_gap(run, state) else 0
            line = _aim(problem, shards, state)
            # t, where the objective's slope along d is zero, from the margins alone
            lengths = _search(problem, shards, state.smoothing, line)
            # w += t · d, and then g = Σ cost · dual · x - l2 · w: the second pass
            move = local.Move(lengths, state.now.improved, remembered=not state.head_steps)
            state.now = _arrive(
                problem, shards, state.memory, state.smoothing, move, state.now.best
            )

            gain = np.where(lengths > 0, -0.5 * line.first * lengths, 0)
            _adapt(run, state, gain)
            found = run.certify(state.now.best, _bound(run, shards, state), gain)
            if found.converged and not run.keep_duals:  # make room for the whole model
                shards.map(local.keep_only_best, state.now.improved)
            yield found


class _Line(NamedTuple):
    """The objectives' slopes along a direction."""

    first: Array
    at_one: Array  # at a whole step, without the L2 term, whose own is l2_slope + t · l2_curvature
    l2_slope: Array
    l2_curvature: Array


def _slots(model_size: int) -> int:
    return int(np.clip(TUNING.history_entries // model_size, *TUNING.slots))


def _attach(run: Run, shards: ShardCalls, layout: VectorLayout) -> None:
    design = Design(layout, run.problem.bias, run.problem.n_outputs, run.shape.sparse)
    shards.prepare(local.attach, run.problem, layout, design)


def _first_point(
    problem: Problem, layout: VectorLayout, coef: Array, mean_x: Array, mean_y: Array
) -> Array:
    """In the layout, or from a cold start the intercepts alone."""
    features = coef[:, layout.columns[1:]]
    features = features if features.any() else features[:, :0]
    used, intercept = layout.columns[1 : 1 + features.shape[1]], coef[:, -1].copy()
    if problem.free_intercept and not intercept.any():
        intercept = (problem.loss.best_constant(mean_y) - features @ mean_x[used]) / problem.bias
    if layout.origin is not None:
        intercept += features @ layout.origin[used] / problem.bias
    if problem.loss.coupled and not problem.kinked:  # as at the optimum, and after every step
        features = features - features.mean(axis=0)
    return np.column_stack([intercept, features])


def _stale(problem: Problem, state: QuasiNewtonState) -> bool:
    """The preconditioner is made in rounds 0, 2, 6, 14 and so on, while the curvature moves."""
    if state.refreshed_round is None or (state.head_is_stuck and not problem.loss.quadratic):
        return True
    moved = state.refreshed_objective > (1 + TUNING.moved) * state.now.primal.sum()
    due = state.rounds >= 2 * state.refreshed_round + 2
    return bool(moved and due and not problem.loss.quadratic)


def _head_holds_up_gap(run: Run, state: QuasiNewtonState) -> bool:
    """The gap grows with the gradient, which heavy columns keep large long after the model is good.

    Newton steps on the head alone remove their part. Coupled classes have no exact Hessian for it.
    """
    if run.problem.loss.coupled or state.head_is_stuck:
        return False
    now = state.now
    room = TUNING.rest_share * (run.tol * now.primal - now.kink_gap)
    held_up = now.head_gap + now.rest_gap > room
    return bool(held_up.any() and now.rest_gap.any() and (now.rest_gap < room).all())


def _aim(problem: Problem, shards: TeamCalls, state: QuasiNewtonState) -> _Line:
    """Have the blocks find a direction, without the history if that would lead uphill."""
    mix = None if state.head_steps else _recall(problem, shards, state)
    at_one, slopes = shards.together(local.aim, mix, state.smoothing)
    first, l2_slope, l2_curvature = problem.total(slopes)
    if mix and state.memory.count and not (first <= _FLAT * state.now.primal).all():
        state.memory.clear()  # it has misled, as it can while signs change
        return _aim(problem, shards, state)
    return _Line(first, at_one, l2_slope, l2_curvature)


def _recall(problem: Problem, shards: ShardCalls, state: QuasiNewtonState) -> tuple[Array, Array]:
    """Have the slices find the rest r. Returns its scale γ, and the weights of the past steps."""
    memory, scale = state.memory, np.ones((1, 1))
    if memory.count:
        norm = shards.map_reduce(local.fall_norm, memory.newest, combine=add_present)
        assert norm is not None  # block 0 has a slice
        scale = memory.scale(problem.total(norm))
    weights = memory.fall_weights(state.now.steps_with_descent[:, : memory.filled])
    with_falls = shards.map_reduce(local.precondition, weights, scale, combine=add_present)
    assert with_falls is not None
    return scale, memory.step_weights(weights, problem.total(with_falls.T).T)


def _search(
    problem: Problem, shards: ShardCalls, smoothing: Smoothing | None, line: _Line
) -> Array:
    def slopes_at(trials: Array) -> Array:
        without_l2 = shards.map_reduce(local.slope, trials[0], smoothing)
        return without_l2 + line.l2_slope + trials * line.l2_curvature

    most = 1.0 if problem.kinked else np.inf  # a longer step would undo the zeros
    at_one = line.at_one + line.l2_slope + line.l2_curvature
    return step_lengths(slopes_at, line.first, at_one[None], most, SEARCH)


def _arrive(
    problem: Problem,
    shards: TeamCalls,
    memory: Memory,
    smoothing: Smoothing | None,
    move: local.Move | None,
    best: Array | float,
) -> Standing:
    remembered = bool(move and move.remembered)
    filled = min(memory.count + remembered, memory.size)
    rows, model = shards.together(local.arrive, move, smoothing, memory.next_slot, filled)
    if remembered:
        memory.add(problem.total(model.steps_with_fall.T).T)
    # With an L1 penalty alone, the duals must shrink by a share s, which costs the bound about s
    # times the penalty and s² times the loss.
    excess = model.violations
    excess = excess.max(axis=1, keepdims=True) if problem.loss.coupled else excess
    shrink = excess / (1 + excess)
    head, rest = problem.total(model.squares) + shrink * model.penalty + shrink**2 * rows.loss
    primal = rows.loss + model.penalty
    worse = primal > best * (1 + _TIE)
    return Standing(
        primal, np.where(worse, best, primal), ~worse[:, None], rows.kink_gap, head, rest,
        problem.total(model.steps_with_descent.T).T, model.intercept_correlation,
    )  # fmt: skip


def _adapt(run: Run, state: QuasiNewtonState, gain: Array) -> None:
    """Decide which multipliers advance, and after a step that gained nothing, start afresh."""
    now, moving = state.now, gain > _NO_GAIN * state.now.primal
    if smoothing := state.smoothing:
        smoothing.decide(_caught_up(now, gain), now.kink_gap, now.primal, run.tol)
        moving |= smoothing.advance
    state.rounds += 1
    state.gain, state.brisk = float(gain.sum()), bool(gain.sum() < TUNING.brisk * state.gain)
    state.idle = 0 if moving.any() else state.idle + 1
    if state.idle:
        state.memory.clear()
        state.refreshed_round, state.share = None, 4 * state.share


def _caught_up(now: Standing, gain: Array) -> Array:
    """Whether more of the gap is due to the smoothing than to the steps still to come.

    Heavy columns overstate the head's part, so it may be larger, and any size once steps stall.
    """
    head_done = (now.head_gap <= 10 * now.kink_gap) | (gain <= 1e-6 * now.kink_gap)
    return head_done & (now.rest_gap <= 0.5 * now.kink_gap)


def _advance(
    problem: Problem, shards: TeamCalls, state: QuasiNewtonState, smoothing: Smoothing
) -> None:
    """Move the multipliers, which changes the smoothed loss and so its gradient here."""
    shards.map(local.advance_multipliers, smoothing)
    if state.rounds - state.advanced_round <= TUNING.quick:
        state.smoothing = smoothing.sharpened()
        state.memory.clear()
    state.advanced_round, state.refreshed_round = state.rounds, None
    state.now = _arrive(problem, shards, state.memory, state.smoothing, None, state.now.best)


def _bound(run: Run, shards: ShardCalls, state: QuasiNewtonState) -> Array:
    """A lower bound on each optimum. It costs half a step, so far from the end it is mostly 0."""
    problem, now = run.problem, state.now
    hopeful = (np.maximum(now.head_gap, now.rest_gap) + now.kink_gap) / 2 <= run.tol * now.primal
    cheap = run.shape.nnz * problem.n_outputs < SIZES.cheap // 64  # even in every round of many
    due = cheap or state.idle or state.rounds % TUNING.certify_every == 1
    if not problem.has_gap or not (due or hopeful.all()):
        return np.zeros_like(now.primal)
    correction = shards.map_reduce(
        local.correction, now.intercept_correlation, combine=local.merge_corrections
    )
    assert correction is not None
    return problem.dual_objective(
        shards.map_reduce(local.dual_loss, correction), correction.feasibility
    )
