"""A round of STRADS or Shotgun: many steps, among the workers, with no word to the scheduler.

In a step every block draws a batch of its columns, works out their moves from the same margins,
and shares the sum. The leader alone decides which moves to take, since workers that round
differently could disagree, and their coefficients would then no longer give the margins.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix, Sparse
from daskml_cocoa.linear.kernels.descent import Centring, measure
from daskml_cocoa.linear.kernels.interference import TOLERATED, add_moves, correlate
from daskml_cocoa.linear.kernels.lines import has_contiguous_rows, multiply, rows_of
from daskml_cocoa.linear.partition.columns import (
    Columns,
    best_intercepts,
    duals_at,
    with_intercepts,
)
from daskml_cocoa.linear.problem import Feasibility, Problem, Rows, Targets
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Shard, ShardCalls, Team, add, record

from .tuning import TUNING

# Gains below this share of the loss are lost in its rounding, and are read off the model instead.
_MEASURABLE = 1e-10


class Schedule(NamedTuple):
    priority: bool
    control: bool
    largest_share: float  # of the columns, in a batch
    least_share: float
    n_steps: int


@record
class StradsState:
    """What every worker holds a copy of."""

    margins: Array  # the intercept's offsets included
    offsets: Array
    share: float  # of the columns, in a batch
    damping: float = 1.0  # a factor on the curvature
    updates: int = 0
    back_offs: int = 0

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return with_intercepts(run.problem, shards.peek(send_coefficients), self.offsets)


@record
class StradsBlockState:
    coef: Array
    last_change: Array


class _Quadratic(NamedTuple):
    """The loss as a quadratic around the margins, once the intercept has taken its own step."""

    residual: Array
    curvature: Array
    intercept_step: Array
    intercept_gain: float


class _BlockMove(NamedTuple):
    """The sum of a block's moves."""

    margins: Array
    offsets: Array
    predicted: float  # what they gain at least, if they do not interfere
    gain: float  # and with their interference
    penalty: float  # its rise
    updates: int


def load_columns(shard: Shard, problem: Problem, n_features: int) -> None:
    if "columns" not in shard.cache:
        columns = Columns(shard.block, problem, n_features)
        matrix: Matrix = columns.take(np.arange(columns.size))
        shard.keep("columns", matrix if has_contiguous_rows(matrix) else matrix.copy("C"))
        shard.cache["span"] = columns.span


def receive_start(shard: Shard, problem: Problem, coef: Sparse) -> None:
    own = coef[:, Columns(shard.block, problem, coef.shape[1] - 1).span].toarray(order="C")
    shard.state = StradsBlockState(own, np.abs(own).max(axis=0, initial=0))


def send_coefficients(shard: Shard) -> Matrix:
    return sp.csr_array(shard.state.coef)


def take_steps(
    team: Team, problem: Problem, targets: Targets, schedule: Schedule, start: StradsState
) -> tuple[StradsState, Array, Feasibility]:
    """Returns the point reached, its penalty, and the feasibility of its duals."""
    rows, now = problem.rows(*targets), replace(start)
    samplers = {shard.index: _Sampler(shard, schedule.priority) for shard in team.shards}
    loss = problem.loss_value(rows, now.margins).sum()
    for _ in range(schedule.n_steps):
        # Each feature of the batch moves as if alone: w_j ← prox(w_j + x_j·r / h_j, 1 / h_j),
        # for the rows' residuals r and h_j = Σ curvature · x_j²
        model = _model(problem, rows, now)
        batches = {index: sampler.draw(now.share) for index, sampler in samplers.items()}
        proposals = team.map(_propose, problem, model, batches, schedule.control)
        moves = team.by_block([move for move, _ in proposals])
        now.updates += sum(move.updates for move in moves)

        # Together they gain less, by Σ δ_j δ_k · x_j·curvature·x_k over the pairs
        kept: list[int] = []
        if team.rank == 0:
            kept, loss = _decide(problem, rows, now.margins, loss, model, moves, schedule.control)
        if not (kept := team.broadcast(kept)):
            _back_off(now, schedule)
            continue

        # margins += X δ, over the blocks whose moves were kept
        for shard, (_, writes) in zip(team.shards, proposals, strict=True):
            for output, indices, values in writes if shard.index in kept else ():
                shard.state.coef[output, indices] = values
        step = reduce(add, (moves[index] for index in kept))
        now.margins = now.margins + step.margins + model.intercept_step
        now.offsets = now.offsets + step.offsets + model.intercept_step
        now.damping = max(now.damping / TUNING.recovery, 1.0)
        now.share = min(now.share * TUNING.recovery, schedule.largest_share)

    settled = best_intercepts(problem, rows, now.margins, np.zeros_like(now.offsets))
    now.margins, now.offsets = now.margins + settled, now.offsets + settled
    weights = rows.cost * duals_at(problem, rows, now.margins)
    penalties, checks = zip(*team.by_block(team.map(_check, problem, weights)), strict=True)
    return now, np.sum(penalties, axis=0), reduce(Feasibility.merge, checks)


class _Sampler:
    """Draws batches from one block's columns.

    The floor under the priorities is a sweep in random order, which unlike independent draws
    leaves no column waiting for long. Up to half of a batch goes by last change.
    """

    def __init__(self, shard: Shard, priority: bool) -> None:
        self._rng, self._priority = shard.rng(), priority
        self._last_change = shard.state.last_change
        self._queue = np.empty(0, np.int64)

    def draw(self, share: float) -> Array:
        n_columns = len(self._last_change)
        size = max(round(share * n_columns), 1)
        if size >= n_columns:
            return np.arange(n_columns)
        chosen = self._by_priority(size) if self._priority else self._queue[:0]
        if len(self._queue) < size:
            self._queue = np.concatenate([self._queue, self._rng.permutation(n_columns)])
        swept, self._queue = np.split(self._queue, [size - len(chosen)])
        batch = np.sort(np.concatenate([chosen, swept]))
        return batch[np.diff(batch, prepend=-1) != 0]

    def _by_priority(self, batch_size: int) -> Array:
        size = self._rng.binomial(batch_size, 0.5)
        moving = np.flatnonzero(self._last_change > 0)
        if len(moving) <= size:
            return moving
        # The least of exponential variates are a weighted draw without replacement.
        variates = self._rng.exponential(size=len(moving)) / self._last_change[moving]
        return moving[np.argpartition(variates, size)[:size]]


def _model(problem: Problem, rows: Rows, now: StradsState) -> _Quadratic:
    residual = rows.cost * problem.loss.dual(rows.y, now.margins)
    curvature = problem.step_curvature(rows, now.margins) * now.damping
    if problem.loss.coupled:
        curvature *= 2  # all the classes move at once
    if not problem.free_intercept:
        return _Quadratic(residual, curvature, np.zeros_like(now.offsets), 0.0)
    residual_sum = residual.sum(axis=1, keepdims=True)
    step = residual_sum / curvature.sum(axis=1, keepdims=True)
    return _Quadratic(
        residual - curvature * step, curvature, step, 0.5 * float(np.vdot(residual_sum, step))
    )


def _propose(
    shard: Shard, problem: Problem, model: _Quadratic, batches: dict[int, Array], control: bool
) -> tuple[_BlockMove, list[tuple[int, Array, Array]]]:
    """The block's move, and the (output, indices, values) to write if it is taken."""
    batch, last_change = batches[shard.index], shard.state.last_change
    last_change[batch] = 0
    margins, offsets = np.zeros(model.residual.shape), np.zeros((problem.n_outputs, 1))
    predicted = rise = 0.0
    columns, writes = shard.kept("columns"), []
    for output, penalty in enumerate(problem.take(shard.cache["span"]).penalties):
        coef, curvature = shard.state.coef[output], model.curvature[output]
        correlations = correlate(rows_of(columns), batch, model.residual[output])
        movable = (coef[batch] != 0) | (penalty.take(batch).excess(correlations) > 0)
        indices, lines = batch[movable], rows_of(columns[batch[movable]])
        centring = Centring(*measure(lines, curvature, problem.free_intercept))

        old, flat, penalty = coef[indices], centring.norms == 0, penalty.take(indices)
        steps = 1 / np.where(flat, 1, centring.norms)
        new = np.where(flat, 0, penalty.prox(old + steps * correlations[movable], steps))
        changes = new - old
        last_change[indices] = np.maximum(last_change[indices], np.abs(changes))
        gains = 0.5 * centring.norms * changes**2
        order = np.argsort(-gains, kind="stable")
        order = order[changes[order] != 0]
        margins[output], kept = add_moves(lines, centring, curvature, order, changes, control)

        offsets[output] = -changes[kept] @ (centring.shifts + centring.means)[kept]
        predicted += gains[kept].sum()
        rise += penalty.take(kept).value(new[kept]) - penalty.take(kept).value(old[kept])
        writes.append((output, indices[kept], new[kept]))
    gain = 2 * predicted - 0.5 * np.vdot(margins, model.curvature * margins)
    return _BlockMove(margins, offsets, predicted, gain, rise, len(batch)), writes


def _decide(
    problem: Problem,
    rows: Rows,
    margins: Array,
    loss: float,
    model: _Quadratic,
    moves: list[_BlockMove],
    control: bool,
) -> tuple[list[int], float]:
    """The blocks whose moves to take, or none if the step fails, and the loss after that."""
    kept, step = _combine(moves, model.curvature, control)
    new_loss = problem.loss_value(rows, margins + step.margins + model.intercept_step).sum()
    predicted = step.predicted + model.intercept_gain
    gain = loss - new_loss - step.penalty
    if predicted < _MEASURABLE * loss:
        gain = step.gain + model.intercept_gain
    if gain >= TUNING.sufficient_decrease * predicted or not predicted:
        return kept, new_loss
    return [], loss


def _combine(
    moves: list[_BlockMove], curvature: Array, control: bool
) -> tuple[list[int], _BlockMove]:
    """The blocks' moves, added up under the rule that `add_moves` applies within a block."""
    first, *ranked = sorted(range(len(moves)), key=lambda index: -moves[index].gain)
    kept, total = [first], moves[first]
    for index in ranked:
        move = moves[index]
        interference = np.vdot(move.margins, curvature * total.margins)
        if not control or interference <= TOLERATED * move.gain:
            kept.append(index)
            total = add(total, move)._replace(gain=total.gain + move.gain - interference)
    return kept, total


def _back_off(now: StradsState, schedule: Schedule) -> None:
    """After a step that failed: fewer moves if they may have interfered, or else shorter ones."""
    now.back_offs += 1
    if schedule.control or now.share <= schedule.least_share:
        now.damping *= 2
    else:
        now.share = max(now.share / 2, schedule.least_share)


def _check(shard: Shard, problem: Problem, weights: Array) -> tuple[Array, Feasibility]:
    correlations = multiply(shard.kept("columns"), weights)
    problem = problem.take(shard.cache["span"])
    return problem.penalty_value(shard.state.coef), problem.feasibility(correlations)
