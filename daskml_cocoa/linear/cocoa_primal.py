"""CoCoA's primal form: blocks of features, which share the margins.

As published, blocks see the loss's gradient at the present margins. Damped, they see it at a
running average that looks one update ahead, and can take steps K times as bold.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Matrix
from ..runtime import Shard, Shards
from .by_columns import (
    Columns,
    best_intercepts,
    choose,
    collect_coefficients,
    duals_at,
    excesses,
    start_margins,
)
from .cocoa_settings import Settings, stalled
from .local.descent import descend
from .local.lines import combine, multiply
from .problem import Feasibility, Problem
from .solver import SMALL_ENTRIES, Round, Run, Shape
from .subproblem import Subproblem, solved_by

_PASSES = 10
_MOST_ROUNDS_A_SCAN = 5


class _Update(NamedTuple):
    margins: Array  # the change in them
    penalty: Array
    gain: float
    feasibility: Feasibility | None

    def merge(self, other: "_Update") -> "_Update":
        both = self.feasibility and other.feasibility and self.feasibility.merge(other.feasibility)
        sums = (self.margins + other.margins, self.penalty + other.penalty, self.gain + other.gain)
        return _Update(*sums, both)


def iterate(run: Run, shards: Shards, settings: Settings) -> Iterator[Round]:
    problem, state, rows = run.problem, run.state, run.rows()
    if "seen" not in state:
        _start(run, shards, settings)
    # Where a block is large, it looks at all its columns only every few rounds.
    scan_every = min(1 + run.shape.nnz // (4 * SMALL_ENTRIES * len(shards)), _MOST_ROUNDS_A_SCAN)
    if not problem.kinked or settings.local_solver:
        scan_every = 1
    while True:
        tau = float(state["tau"])
        duals = duals_at(problem, rows, state["seen"] + state["seen_offsets"])
        update = shards.map_reduce(
            cocoa_primal,
            _Task(problem, run.shape, settings, tau * settings.safety(len(shards))),
            rows.cost * duals,
            bool(state["rounds"] % scan_every == 0),
            combine=_Update.merge,
        )
        margins = state["margins"] = state["margins"] + update.margins
        ahead = margins + update.margins
        seen = margins if tau == 1 else (state["seen"] + tau * ahead) / (1 + tau)
        state["seen"], state["rounds"] = seen, state["rounds"] + 1
        state["seen_offsets"] = best_intercepts(problem, rows, seen, state["seen_offsets"])
        state["offsets"] = best_intercepts(problem, rows, margins, state["offsets"])

        primal = problem.loss_value(rows, margins + state["offsets"]) + update.penalty
        dual = np.zeros_like(primal)
        if feasibility := update.feasibility:
            dual = problem.bound(rows, duals, feasibility)
        gap = (primal - np.fmax(dual, state.get("best_dual", 0))).sum()
        if tau < 1 and stalled(state, gap if problem.has_gap else update.gain):
            state.update(tau=1.0, seen=margins, seen_offsets=state["offsets"])
        gain = update.gain if update.feasibility else np.inf
        yield Round(primal, dual, partial(collect_coefficients, run, shards), gain)


def _start(run: Run, shards: Shards, settings: Settings) -> None:
    state, problem = run.state, run.problem
    start_margins(run, shards)
    curvature = problem.loss.smoothness * run.rows().cost
    shards.map(receive_start, problem, sp.csc_array(state.pop("coef")), curvature)
    tau = 1 / len(shards) if settings.damped else 1.0
    state.update(seen=state["margins"], seen_offsets=state["offsets"], tau=tau, rounds=0)


class _Task(NamedTuple):
    problem: Problem
    shape: Shape
    settings: Settings
    sigma: float


def receive_start(shard: Shard, problem: Problem, coef: Matrix, curvature: Array) -> None:
    span = Columns(shard.block, problem, coef.shape[1] - 1).span
    shard.state = {"coef": coef[:, span].toarray(order="C"), "curvature": curvature}


def cocoa_primal(shard: Shard, task: _Task, residuals: Array, scan: bool) -> _Update:
    """The local solve. `residuals` is minus the loss's gradient in the margins."""
    problem, settings, coef = task.problem, task.settings, shard.state["coef"]
    columns = Columns(shard.block, problem, task.shape.n_features)
    feasibility = None
    if scan:
        correlations = columns.correlations(residuals)
        feasibility = problem.feasibility(correlations)
        _shortlist(shard, task, columns, correlations)
    listed = shard.state["shortlist"]
    if len(listed) == columns.size:
        matrix = columns.take(listed)
    elif (matrix := shard.cache.get("shortlist")) is None:
        matrix = shard.cache["shortlist"] = columns.take(listed)
    correlations = correlations[:, listed] if scan else multiply(matrix, residuals)

    rng, change, gain = shard.rng(), np.zeros(residuals.shape), 0.0
    for output, penalty in enumerate(problem.penalties):
        active, block = listed, matrix
        if penalty.kinked and not settings.local_solver:
            used = coef[output, listed] != 0
            within = choose(penalty.excess(correlations[output]), used, max(used.sum() // 2, 100))
            active, block = listed[within], matrix[within]
        old, curvature = coef[output, active], task.sigma * shard.state["curvature"][output]
        new = _solve(task, output, block, old, residuals[output], curvature, rng)
        new = new if settings.gamma == 1 else old + settings.gamma * (new - old)
        coef[output, active] = new
        (change[output],) = combine(block, (new - old)[None])
        gain += abs(residuals[output] @ change[output])
    return _Update(change, problem.penalty_value(coef[:, listed]), gain, feasibility)


def _shortlist(shard: Shard, task: _Task, columns: Columns, correlations: Array) -> None:
    """Choose the columns to work on until the next scan."""
    used, extra = np.count_nonzero(shard.state["coef"], axis=0) > 0, columns.size
    if task.problem.kinked and not task.settings.local_solver:
        wanted = max(columns.size // 100, 500)
        extra = max(columns.new_ones_allowed(wanted, SMALL_ENTRIES), int(used.sum()))
    shard.state["shortlist"] = choose(excesses(task.problem.penalties, correlations), used, extra)
    shard.cache.pop("shortlist", None)


def _solve(
    task: _Task,
    output: int,
    block: Matrix,
    coef: Array,
    residual: Array,
    curvature: Array,
    rng: np.random.Generator,
) -> Array:
    penalty, settings, centre = (
        task.problem.penalties[output],
        task.settings,
        task.problem.free_intercept,
    )
    passes = (
        _PASSES if penalty.kinked else min(max(SMALL_ENTRIES // max(block.size, 1), 1), _PASSES)
    )
    steps = settings.local_steps or passes * len(coef)
    if settings.local_solver is None:
        return descend(
            block, coef, residual, curvature, penalty,
            centre=centre, steps=steps, decrease=0.0 if settings.local_steps else 1e-3, rng=rng,
        )  # fmt: skip
    block = block.astype(np.float64)
    if centre and not sp.issparse(block):
        block -= np.average(block, axis=1, weights=curvature)[:, None]
    subproblem = Subproblem(block, coef.copy(), -residual, curvature, penalty, steps)
    return solved_by(settings.local_solver, subproblem, rng)
