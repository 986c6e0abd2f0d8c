"""CoCoA's dual form: blocks of samples, which share v = Σ cost · dual · x.

As published, blocks see the model that v implies. Damped, the model z only moves towards it, by a
primal-dual step τ of each feature's own:

    z ← prox(z + τ · (2 v′ - v), τ)

A frequent feature gets a small τ, so blocks need not fear one another's changes to it. So
does a large one, which makes τ a preconditioner too.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._typing import Array
from ..objectives.pointer import address
from ..runtime import RowBlock, Shard, Shards
from . import rounding
from .by_rows import Frame, Repair, enter_frame, repair
from .certify import keep_best
from .cocoa_settings import Settings, stalled
from .local.ascent import ascend, ascend_coupled
from .local.lines import dot_squares, rows_of, shift_for, sum_squares, widened
from .problem import Problem, Rows
from .rounding import Message
from .solver import Round, Run
from .subproblem import DualLoss, Subproblem, solved_by

_ENTRIES_A_ROUND = 1 << 20  # work that takes about as long as a round's messages
_MOST_PASSES = 10
# Undamped, the passes needed grow with the rows' mean stiffness, which one raw column can take into
# the millions. Past this, damping pays with one block too, and there is nothing to fall back on.
_STIFF = 20
_COLUMN_STIFFNESS = 0.1


class _Update(NamedTuple):
    shared: Message  # the change in v, or in a recount, v itself
    loss: Array  # at the model that was sent
    dual_loss: Array  # of the duals before this round's steps


def iterate(run: Run, shards: Shards, settings: Settings) -> Iterator[Round]:
    problem, state = run.problem, run.state
    frame = enter_frame(run, shards)
    if "shared" not in state:
        _start(run, shards, frame, settings)
    while True:
        shared, drift, rounded = state["shared"], state["drift"], bool(state["rounded"])
        model, found = Message.of(state["coef"], rounded), repair(run, frame, shared)
        fix = found._replace(feasibility=rounding.allowing_for(drift, problem, found.feasibility))
        recount = not rounded and bool(drift.any())
        update = shards.map_reduce(cocoa_dual, frame, settings, model, fix, rounded, recount)
        change = update.shared.unpacked() - shared if recount else update.shared.unpacked()
        state["shared"] = shared + change
        state["coef"] = _next_model(problem, state, change)

        coef = model.unpacked()
        primal = update.loss + problem.penalty_value(coef[:, problem.penalised])
        dual = problem.dual_objective(update.dual_loss, fix.feasibility)
        keep_best(state, primal, coef)
        gap = (state["best_primal"] - np.fmax(dual, state.get("best_dual", 0))).sum()
        fresh = update.shared.drift(len(shards))
        state["drift"] = drift + fresh if rounded else np.zeros_like(drift)
        state["rounded"] = _worth_rounding(shared, shards) and rounding.affordable(
            state["drift"] + fresh, problem, found.feasibility, gap, state["best_primal"].sum()
        )
        if state["damped"] and not state["stiff"] and stalled(state, gap):
            _set_steps(run, shards, settings, damped=False)
            state["coef"] = _next_model(problem, state, np.zeros_like(shared))
        yield Round(state["best_primal"], dual, partial(frame.moved, state["best"], -1))


def _worth_rounding(shared: Array, shards: Shards) -> bool:
    return shared.size >= rounding.LONG and len(shards) > 1


def _next_model(problem: Problem, state: dict[str, Array], change: Array) -> Array:
    shared, tau, part = state["shared"], state["tau"], problem.penalised
    coef = state["coef"] + tau * (shared + change)
    for output, penalty in enumerate(problem.penalties):
        if state["damped"]:
            coef[output, part] = penalty.prox(coef[output, part], tau[output, part])
        else:  # the gradient of the penalty's conjugate, as the limit of an endless step
            coef[output, part] = penalty.prox(1e30 * shared[output, part], 1e30)
    return coef


def _start(run: Run, shards: Shards, frame: Frame, settings: Settings) -> None:
    state = run.state
    warm = state["coef"] if state["coef"][:, :-1].any() else None
    state["shared"], state["norms"], state["squares"], cost, count = shards.map_reduce(
        start_duals, frame, warm
    )
    state["mean_cost"] = cost / count
    if warm is None:
        state["shared"] = np.zeros_like(state["coef"])
    state["drift"] = np.zeros(run.problem.n_outputs)
    state["rounded"] = warm is None and _worth_rounding(state["shared"], shards)
    weakest = min(penalty.l2 for penalty in run.problem.penalties)
    stiffness = run.problem.loss.typical_curvature * state["squares"][run.problem.penalised].sum()
    state["stiff"] = stiffness / weakest > _STIFF * count
    damped = settings.damped and (len(shards) > 1 or bool(state["stiff"]))
    _set_steps(run, shards, settings, damped)
    if not damped:
        state["coef"] = _next_model(run.problem, state, np.zeros_like(state["coef"]))


def _set_steps(run: Run, shards: Shards, settings: Settings, damped: bool) -> None:
    problem, state = run.problem, run.state
    l2 = np.array([[penalty.l2] for penalty in problem.penalties])
    # The best τ shrinks as a feature's curvature grows, and more slowly once C is above 1.
    weight = problem.loss.typical_curvature / l2 / np.sqrt(np.maximum(state["mean_cost"] / l2, 1))
    curvature = 1 + weight * state["squares"]
    # A column adds τ · curvature / rows to a row's stiffness, which a huge one must not dominate.
    most = _COLUMN_STIFFNESS * max(run.shape.n_rows, 300)
    tau = np.minimum(curvature**-0.75, most / curvature) / l2
    if not damped:
        tau[:, problem.penalised] = 1 / l2  # a free intercept has no other way to move
    state["tau"], state["damped"] = tau, damped
    alike = (l2 == l2[0]).all()
    scale = tau * (state["norms"] if damped else settings.safety(len(shards)))
    shards.map(set_curvature, scale[:1] if alike else scale, damped)


def start_duals(
    shard: Shard, frame: Frame, warm: Array | None
) -> tuple[Array | None, Array, Array, float, int]:
    block, rows = shard.block, frame.rows(shard.block)
    duals, shared = np.zeros(rows.y.shape), None
    if warm is not None:
        duals = frame.problem.loss.dual(rows.y, frame.margins(block, warm))
        shared = frame.correlations(block, rows.cost * duals)
    lines, cost = rows_of(block.X), rows.cost.mean(axis=0)
    squares = sum_squares(lines, shift_for(lines, frame.origin), cost)
    squares = np.append(squares, frame.problem.bias**2 * cost.sum())
    shard.state = {"duals": duals, "norms": np.sqrt(squares)}
    return shared, shard.state["norms"], squares, cost.sum(), int(np.count_nonzero(cost))


def set_curvature(shard: Shard, scale: Array, damped: bool) -> None:
    """Damped, blocks divide each feature's caution by their norms: a rare one needs little."""
    curvature, norms = scale, shard.state["norms"]
    if damped:
        curvature = np.divide(scale, norms, out=np.ones_like(scale), where=norms > 0)
    shard.state["curvature"] = curvature.copy()
    shard.cache.pop("stiffness", None)


def _stiffnesses(shard: Shard, frame: Frame) -> Array:
    """For each row, the curvature that a step on its dual meets. Snapshots do without it."""
    if "stiffness" not in shard.cache:
        lines, bias = rows_of(shard.block.X), frame.problem.bias
        shift = shift_for(lines, frame.origin)
        shard.cache["stiffness"] = np.array(
            [dot_squares(lines, shift, c) + bias**2 * c[-1] for c in shard.state["curvature"]]
        )
    return shard.cache["stiffness"]


def cocoa_dual(
    shard: Shard,
    frame: Frame,
    settings: Settings,
    model: Message,
    fix: Repair,
    rounded: bool,
    recount: bool,
) -> _Update:
    """The local solve, and on the way, this block's part of the gap."""
    problem, block, duals, coef = frame.problem, shard.block, shard.state["duals"], model.unpacked()
    rows, margins = frame.rows(block), frame.margins(block, coef)
    loss, dual_loss = problem.loss_value(rows, margins), fix.dual_loss(problem, rows, duals)
    before = duals.copy() if settings.gamma < 1 else duals
    if settings.local_solver:
        change = _solve_by_user(shard, frame, settings, rows, coef)
    elif problem.loss.coupled:
        change = _solve_coupled(shard, frame, settings, rows, margins)
    else:
        change = _solve_apart(shard, frame, settings, rows, margins)
    if settings.gamma < 1:
        duals += (1 - settings.gamma) * (before - duals)
        change *= settings.gamma
    sent = frame.correlations(block, rows.cost * duals) if recount else change
    return _Update(Message.of(sent, rounded), loss, dual_loss)


def _steps(block: RowBlock, settings: Settings) -> int:
    passes = min(max(_ENTRIES_A_ROUND // max(block.X.size, 1), 1), _MOST_PASSES)
    return int(settings.local_steps or passes * block.X.shape[0])


def _order(active: Array, steps: int, rng: np.random.Generator) -> Array:
    """Shuffled passes over the active rows."""
    passes = min(-(-steps // max(len(active), 1)), 10_000)
    return np.concatenate([rng.permutation(active) for _ in range(passes)])[:steps]


def _solve_apart(
    shard: Shard, frame: Frame, settings: Settings, rows: Rows, margins: Array
) -> Array:
    loss, lines, rng = frame.problem.loss, rows_of(shard.block.X), shard.rng()
    shift, step = shift_for(lines, frame.origin), address(type(loss).dual_step)
    duals, curvatures = shard.state["duals"], shard.state["curvature"]
    stiffnesses = _stiffnesses(shard, frame)
    change = np.zeros((len(duals), lines.length + 1))
    for output, (y, margin, dual) in enumerate(zip(rows.y, margins, duals, strict=True)):
        cost, own = rows.cost[output].copy(), output % len(curvatures)
        # A row whose dual already suits its margin is at a bound, and can sit the round out.
        active = np.flatnonzero((loss.dual(y, margin) != dual) & (cost > 0))
        steps = _steps(shard.block, settings)
        steps = steps if settings.local_steps else min(steps, _MOST_PASSES * len(active))
        if len(active):
            ascend(
                lines, shift, float(frame.problem.bias), _order(active, steps, rng), step,
                loss.parameter, y, cost, margin, curvatures[own], stiffnesses[own], dual,
                change[output],
            )  # fmt: skip
            np.divide(change[output], curvatures[own], out=change[output])
    return change


def _solve_coupled(
    shard: Shard, frame: Frame, settings: Settings, rows: Rows, margins: Array
) -> Array:
    lines, duals, cost = rows_of(shard.block.X), shard.state["duals"], rows.cost[0].copy()
    (curvature,), (stiffness,) = shard.state["curvature"], _stiffnesses(shard, frame)
    moved, by_row = np.zeros((lines.length + 1, len(duals))), duals.T.copy()
    ascend_coupled(
        lines, shift_for(lines, frame.origin), float(frame.problem.bias),
        _order(np.flatnonzero(cost), _steps(shard.block, settings), shard.rng()),
        address(type(frame.problem.loss).dual_step),
        rows.y.T.copy(), cost, margins.T.copy(), curvature, stiffness, by_row, moved,
    )  # fmt: skip
    duals[:] = by_row.T
    return np.divide(moved.T, curvature, order="C")


def _solve_by_user(
    shard: Shard, frame: Frame, settings: Settings, rows: Rows, coef: Array
) -> Array:
    assert settings.local_solver is not None
    X, curvatures, rng = shard.block.X, shard.state["curvature"], shard.rng()
    X = widened(X, frame.origin, np.full((1, X.shape[0]), float(frame.problem.bias)))
    change, steps = np.zeros(coef.shape), _steps(shard.block, settings)
    for output, dual in enumerate(shard.state["duals"]):
        used = np.flatnonzero(rows.cost[output])
        if len(used):
            cost, block = rows.cost[output, used], X[used]
            separable = DualLoss(frame.problem.loss, rows.y[output, used], cost)
            curvature = curvatures[output % len(curvatures)]
            subproblem = Subproblem(
                block, cost * dual[used], coef[output].copy(), curvature.copy(), separable, steps
            )
            new = solved_by(settings.local_solver, subproblem, rng)
            change[output] = (new - cost * dual[used]) @ block
            dual[used] = new / cost
    return change
