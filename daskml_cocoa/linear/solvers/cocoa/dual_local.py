"""What a block of samples does in a round of CoCoA's dual form."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array
from daskml_cocoa.data import RowBlock
from daskml_cocoa.linear.kernels.ascent import ascend, ascend_coupled
from daskml_cocoa.linear.kernels.lines import dot_squares, rows_of, shift_for, sum_squares, widened
from daskml_cocoa.linear.objectives.pointer import address
from daskml_cocoa.linear.partition.rows import CentredProblem, DualCorrection
from daskml_cocoa.linear.problem import Rows
from daskml_cocoa.runtime import Shard, record

from .own_columns import OwnColumns, Scattered
from .passes import make_passes, most_steps, shuffled
from .rounding import Message, Mode
from .settings import CoCoASettings
from .subproblem import DualLoss, Subproblem, solved_by


@record
class DualBlockState:
    duals: Array  # the paper's α, over the rows' costs
    norms: Array  # of the block's features
    curvature: Array  # of the subproblem in each feature: the paper's σ′ / τ


class ColumnSizes(NamedTuple):
    """Sums over the blocks."""

    columns: Array | Scattered  # a row of their norms, and one of their squares
    cost: float
    target: float  # Σ cost · y
    n_rows: int  # with a cost above zero
    steps: int  # the most that a round takes


class DualTask(NamedTuple):
    centred: CentredProblem
    settings: CoCoASettings
    mode: Mode
    round: int


class DualUpdate(NamedTuple):
    shared: Message  # the change in v, or in a recount, v itself
    loss: Array  # at the model that was sent
    dual_loss: Array  # of the duals before this round's steps


def cocoa_dual(
    shard: Shard, task: DualTask, model: Message, correction: DualCorrection
) -> DualUpdate:
    """The local solve, and on the way, this block's part of the gap."""
    own = _own(shard, task.settings)
    centred, settings, mode = own.restricted(task.centred), task.settings, task.mode
    problem, block, duals = centred.problem, own.block, shard.state.duals
    coef = model.taken(own).unpacked()
    rows, margins = centred.rows(block), centred.margins(block, coef)
    loss, dual_loss = problem.loss_value(rows, margins), correction.dual_loss(problem, rows, duals)
    before = duals.copy() if settings.gamma < 1 else duals
    if settings.local_solver:
        change = _solve_by_user(shard, task, rows, coef)
    elif problem.loss.coupled:
        change = _solve_coupled(shard, block, centred, settings, rows, margins)
    else:
        change = _solve_apart(shard, block, centred, settings, rows, margins)
    if settings.gamma < 1:
        duals += (1 - settings.gamma) * (before - duals)
        change *= settings.gamma
    sent = centred.correlations(block, rows.cost * duals) if mode == "recount" else change
    return DualUpdate(Message.of(sent, mode == "rounded").spread(own), loss, dual_loss)


def start_duals(
    shard: Shard, centred: CentredProblem, settings: CoCoASettings, warm: Array | None
) -> tuple[Array | Scattered | None, ColumnSizes]:
    own = _own(shard, settings)
    block, rows, centred = own.block, centred.rows(own.block), own.restricted(centred)
    duals, shared = np.zeros(rows.y.shape), None
    if warm is not None:
        duals = centred.problem.loss.dual(rows.y, centred.margins(block, own.take(warm)))
        shared = own.spread(centred.correlations(block, rows.cost * duals))
    lines, cost = rows_of(block.X), rows.cost.mean(axis=0)
    squares = sum_squares(lines, shift_for(lines, centred.origin), cost)
    squares = np.append(squares, centred.problem.bias**2 * cost.sum())
    shard.state = DualBlockState(duals, np.sqrt(squares), np.empty(0))
    totals = (
        cost.sum(),
        cost @ rows.y[0],
        int(np.count_nonzero(cost)),
        most_steps(block.X, settings),
    )
    return shared, ColumnSizes(own.spread(np.array([shard.state.norms, squares])), *totals)


def set_curvature(
    shard: Shard, settings: CoCoASettings, scale: Array, l2: Array, damped: bool
) -> float:
    """Damped, blocks divide each feature's `scale` by their norms: a rare one needs little.

    Returns the σ′ that this amounts to, for the average feature that the block has.
    """
    own, norms = _own(shard, settings), shard.state.norms
    curvature = scale = own.take(scale)
    l2 = l2 if l2.shape[1] == 1 else own.take(l2)
    if damped:
        curvature = np.divide(scale, norms, out=np.ones_like(scale), where=norms > 0)
    shard.state.curvature = curvature.copy()
    shard.cache.pop("stiffness", None)
    return float((curvature * l2)[:, norms > 0].mean()) if norms.any() else 1.0


def _own(shard: Shard, settings: CoCoASettings) -> OwnColumns:
    """A user's local solver sees the columns as they were given."""
    return OwnColumns.of(shard, renumber=settings.local_solver is None)


def _stiffnesses(shard: Shard, block: RowBlock, centred: CentredProblem) -> Array:
    """For each row, the curvature that a step on its dual meets. Snapshots do without it."""
    if "stiffness" not in shard.cache:
        lines, bias = rows_of(block.X), centred.problem.bias
        shift = shift_for(lines, centred.origin)
        shard.cache["stiffness"] = np.array(
            [dot_squares(lines, shift, c) + bias**2 * c[-1] for c in shard.state.curvature]
        )
    return shard.cache["stiffness"]


def _side_by_side(block: RowBlock, curvature: Array) -> tuple[Array, Array]:
    """The curvature, and zeros. A sparse entry then finds both in one trip to memory."""
    table = np.zeros((2, len(curvature)), order="F" if sp.issparse(block.X) else "C")
    table[0] = curvature
    return table[0], table[1]


def _solve_apart(
    shard: Shard,
    block: RowBlock,
    centred: CentredProblem,
    settings: CoCoASettings,
    rows: Rows,
    margins: Array,
) -> Array:
    loss, lines, rng = centred.problem.loss, rows_of(block.X), shard.rng()
    shift, step = shift_for(lines, centred.origin), address(type(loss).dual_step)
    duals, curvatures = shard.state.duals, shard.state.curvature
    stiffnesses = _stiffnesses(shard, block, centred)
    change = np.zeros((len(duals), lines.length + 1))
    for output, (y, margin, dual) in enumerate(zip(rows.y, margins, duals, strict=True)):
        cost, own = rows.cost[output].copy(), output % len(curvatures)
        # A row whose dual already suits its margin is at a bound, and can sit the round out.
        active = np.flatnonzero((loss.dual(y, margin) != dual) & (cost > 0))
        if len(active):
            curvature, moved = _side_by_side(block, curvatures[own])
            ascend_on = partial(
                ascend, lines, shift, float(centred.problem.bias), step, loss.parameter, y, cost,
                margin, curvature, stiffnesses[own], dual, moved,
            )  # fmt: skip
            make_passes(ascend_on, block.X, active, settings, rng)
            np.divide(moved, curvature, out=change[output])
    return change


def _solve_coupled(
    shard: Shard,
    block: RowBlock,
    centred: CentredProblem,
    settings: CoCoASettings,
    rows: Rows,
    margins: Array,
) -> Array:
    lines, duals, cost = rows_of(block.X), shard.state.duals, rows.cost[0].copy()
    (curvature,), (stiffness,) = shard.state.curvature, _stiffnesses(shard, block, centred)
    moved, by_row = np.zeros((lines.length + 1, len(duals))), duals.T.copy()
    ascend_coupled(
        lines, shift_for(lines, centred.origin), float(centred.problem.bias),
        shuffled(block.X, np.flatnonzero(cost), most_steps(block.X, settings), shard.rng()),
        address(type(centred.problem.loss).dual_step),
        rows.y.T.copy(), cost, margins.T.copy(), curvature, stiffness, by_row, moved,
    )  # fmt: skip
    duals[:] = by_row.T
    return np.divide(moved.T, curvature, order="C")


def _solve_by_user(shard: Shard, task: DualTask, rows: Rows, coef: Array) -> Array:
    centred, settings = task.centred, task.settings
    assert settings.local_solver is not None
    X, curvatures, rng = shard.block.X, shard.state.curvature, shard.rng()
    X = widened(X, centred.origin, np.full((1, X.shape[0]), float(centred.problem.bias)))
    change, steps = np.zeros(coef.shape), most_steps(shard.block.X, settings)
    for output, dual in enumerate(shard.state.duals):
        used = np.flatnonzero(rows.cost[output])
        if len(used):
            cost, block = rows.cost[output, used], X[used]
            separable = DualLoss(centred.problem.loss, rows.y[output, used], cost)
            curvature = curvatures[output % len(curvatures)]
            subproblem = Subproblem(
                block, cost * dual[used], coef[output].copy(), curvature.copy(), separable, steps,
                shard.index, task.round,
            )  # fmt: skip
            new = solved_by(settings.local_solver, subproblem, rng)
            change[output] = (new - cost * dual[used]) @ block
            dual[used] = new / cost
    return change
