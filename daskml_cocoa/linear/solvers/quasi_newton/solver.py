"""L-BFGS with a preconditioner. A step is one pass over X each way, however many blocks there are.

The blocks keep their rows' margins, and each keeps a slice of the model with its history. The
leader sees only dot products. A loss with a kink is smoothed as in Newton's method.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.numerics.line_search import Search, step_lengths
from daskml_cocoa.linear.numerics.smoothing import Smoothing
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Run, Shape, Solver, many_row_blocks
from daskml_cocoa.runtime import Blocks, ShardCalls, TeamCalls, record

from . import local
from .exchange import add_present
from .layout import VectorLayout, survey
from .memory import Memory
from .products import Design

_SLOTS, _FEWEST_SLOTS = 10, 4  # of the history
_HISTORY_ENTRIES = 1 << 24  # past which it has fewer
_MOST_IDLE = 4
_SEARCH = Search(near=0.4, most_probes=40, flat=0.05)
_CERTIFY_EVERY = 8  # rounds, while the gap is far from small enough
_MOVED = 3e-3  # of the objective: a smaller fall leaves the curvature as it was
_QUICK = 6  # rounds: if the multipliers can move again so soon, the smoothing is lessened


@record
class QuasiNewtonState:
    layout: VectorLayout
    memory: Memory
    smoothing: Smoothing | None
    share: float  # of the rows, for the preconditioner
    # At the present point, for each objective:
    primal: Any = np.inf
    kink_gap: Any = 0.0
    gaps: Any = None
    steps_with_descent: Any = None
    intercept_correlation: Any = None
    best: Any = np.inf
    improved: Any = None  # a column: whether the present point is the best
    rounds: int = 0
    idle: int = 0  # steps in a row that gained nothing
    refreshed_round: int = -1
    refreshed_objective: float = np.inf
    advanced_round: int = 0
    head_steps: int = 0  # in a row

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        parts = shards.peek(local.best_slice, self.improved)[: len(self.layout.slices)]
        coef = self.layout.expanded(np.hstack(parts))
        return CentredProblem(run.problem, self.layout.origin).uncentred(coef)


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

    def start(self, run: Run, shards: TeamCalls, coef: Array) -> QuasiNewtonState:
        problem, sums = run.problem, shards.map_reduce(survey, run.problem)
        layout = VectorLayout.of(problem, run.shape, sums, len(shards))
        _attach(run, shards, layout)
        mean_y = sums.y / np.maximum(sums.cost, 1e-300)
        first = _first_point(problem, layout, coef, sums.x / sums.cost.mean(), mean_y)
        size = problem.n_outputs * len(layout.columns)
        slots = int(np.clip(_HISTORY_ENTRIES // size, _FEWEST_SLOTS, _SLOTS))
        shards.together(local.begin, first, slots, sums.cost, mean_y)
        smoothing = None
        if not problem.loss.smooth:
            smoothing = Smoothing.start(run, shards.map_reduce(local.null_loss), sums.cost)
        memory = Memory.empty(len(problem.total(mean_y)), slots)
        state = QuasiNewtonState(layout, memory, smoothing, layout.share)
        _arrive(run, shards, state, None)
        return state

    def iterate(self, run: Run, shards: TeamCalls, state: QuasiNewtonState) -> Iterator[Round]:
        if state.rounds:
            _attach(run, shards, state.layout)
        while state.idle < _MOST_IDLE:
            if state.smoothing and state.smoothing.advance.any():
                _sharpen(run, shards, state, state.smoothing)
            if _stale(run, state):
                shards.together(local.refresh, run.shape, state.smoothing, state.share)
                state.refreshed_round, state.refreshed_objective = state.rounds, state.primal.sum()
            gain = _step(run, shards, state)
            _adapt(run, state, gain)
            found = run.certify(state.best, _bound(run, shards, state), float(gain.sum()))
            if found.converged:  # make room for the whole model, which comes next
                shards.map(local.keep_only_best, state.improved)
            yield found


def _attach(run: Run, shards: TeamCalls, layout: VectorLayout) -> None:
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


def _stale(run: Run, state: QuasiNewtonState) -> bool:
    """The preconditioner is made in rounds 0, 2, 6, 14 and so on, while the curvature moves."""
    if state.refreshed_round < 0:
        return True
    moved = state.refreshed_objective > (1 + _MOVED) * state.primal.sum()
    return bool(
        moved and state.rounds >= 2 * state.refreshed_round + 2 and not run.problem.loss.quadratic
    )


def _step(run: Run, shards: TeamCalls, state: QuasiNewtonState) -> Array:
    """Returns about what it gains."""
    problem, smoothing = run.problem, state.smoothing
    state.head_steps = state.head_steps + 1 if _head_holds_up_gap(run, state) else 0
    while True:
        mix = None if state.head_steps else _recall(problem, shards, state)
        at_one, slopes = shards.together(local.aim, mix, smoothing)
        first, l2_slope, l2_curvature = problem.total(slopes)
        if (first <= 1e-15 * state.primal).all() or not (mix and state.memory.count):
            break
        state.memory.count = 0  # it has misled, as it can while signs change

    def slopes_at(trials: Array) -> Array:
        (lengths,) = trials
        return shards.map_reduce(local.slope, lengths, smoothing) + l2_slope + trials * l2_curvature

    most = 1.0 if problem.kinked else np.inf  # a longer step would undo the zeros
    at_one = at_one + l2_slope + l2_curvature
    lengths = step_lengths(slopes_at, first, at_one[None], most, _SEARCH)
    _arrive(run, shards, state, local.Move(lengths, state.improved, mix is not None))
    return np.where(lengths > 0, -0.5 * first * lengths, 0)


def _recall(problem: Problem, shards: TeamCalls, state: QuasiNewtonState) -> tuple[Array, Array]:
    """Have the slices find the rest r. Returns its scale γ, and the weights of the past steps."""
    memory, scale = state.memory, np.ones((1, 1))
    if memory.count:
        norm = shards.map_reduce(local.fall_norm, memory.newest, combine=add_present)
        scale = memory.scale(problem.total(norm))
    weights = memory.fall_weights(state.steps_with_descent[:, : memory.filled])
    with_falls = shards.map_reduce(local.precondition, weights, scale, combine=add_present)
    return scale, memory.step_weights(weights, problem.total(with_falls.T).T)


def _arrive(run: Run, shards: TeamCalls, state: QuasiNewtonState, move: local.Move | None) -> None:
    problem, memory, remembered = run.problem, state.memory, bool(move and move.remembered)
    filled = min(memory.count + remembered, memory.size)
    rows, model = shards.together(local.arrive, move, state.smoothing, memory.next_slot, filled)
    if remembered:
        memory.add(problem.total(model.steps_with_fall.T).T)
    state.steps_with_descent = problem.total(model.steps_with_descent.T).T
    state.primal, state.kink_gap = rows.loss + model.penalty, rows.kink_gap
    state.intercept_correlation = model.intercept_correlation
    # With an L1 penalty alone, the duals must shrink by this share.
    shrink = (
        model.violations.max(axis=1, keepdims=True) if problem.loss.coupled else model.violations
    )
    shrink = shrink / (1 + shrink)
    state.gaps = problem.total(model.squares) + shrink * model.penalty + shrink**2 * rows.loss
    state.improved = (state.primal <= state.best * (1 + 1e-13))[:, None]
    state.best = np.where(state.primal > state.best * (1 + 1e-13), state.best, state.primal)


def _head_holds_up_gap(run: Run, state: QuasiNewtonState) -> bool:
    """The gap grows with the gradient, which heavy columns keep large long after the model is good.

    Newton steps on the head alone remove their part.
    """
    head, rest = state.gaps.sum(axis=1)
    room = run.tol * state.primal.sum() - state.kink_gap.sum()
    exact = not run.problem.loss.coupled
    return bool(exact and 0 < rest < 0.7 * room < head + rest and state.head_steps < 4)


def _adapt(run: Run, state: QuasiNewtonState, gain: Array) -> None:
    state.rounds += 1
    moving = gain > 1e-17 * state.primal
    if smoothing := state.smoothing:
        (head, rest), kink = state.gaps, state.kink_gap
        # Heavy columns overstate the head's part, so it need not be as small as the rest.
        caught_up = (rest <= 0.5 * kink) & ((head <= 10 * kink) | (gain <= 1e-6 * kink))
        smoothing.decide(caught_up, kink, state.primal, run.tol)
        moving |= smoothing.advance
    state.idle = 0 if moving.any() else state.idle + 1
    if state.idle:
        state.memory.count, state.refreshed_round, state.share = 0, -1, 4 * state.share


def _sharpen(run: Run, shards: TeamCalls, state: QuasiNewtonState, smoothing: Smoothing) -> None:
    shards.map(local.advance_multipliers, smoothing)
    if state.rounds - state.advanced_round <= _QUICK:
        state.smoothing = smoothing.sharpened()
        state.memory.count = 0
    state.advanced_round, state.refreshed_round = state.rounds, -1
    _arrive(run, shards, state, None)


def _bound(run: Run, shards: TeamCalls, state: QuasiNewtonState) -> Array:
    """A lower bound on each optimum. It costs half a step, so far from the end it is mostly 0."""
    problem = run.problem
    guess = (state.gaps.sum(axis=1).max() + state.kink_gap.sum()) / 2
    cheap = run.shape.nnz * problem.n_outputs < SIZES.cheap // 64
    due = cheap or state.idle or state.rounds % _CERTIFY_EVERY == 1
    if not problem.has_gap or not (due or guess <= run.tol * state.primal.sum()):
        return np.zeros_like(state.primal)
    correction = shards.map_reduce(
        local.correction, state.intercept_correlation, combine=local.merge_corrections
    )
    return problem.dual_objective(
        shards.map_reduce(local.dual_loss, correction), correction.feasibility
    )
