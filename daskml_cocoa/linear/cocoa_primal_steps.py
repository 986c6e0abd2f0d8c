"""What a block of features does in a round of CoCoA's primal form."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Matrix
from ..runtime import Shard
from .by_columns import Columns, choose, excesses
from .cocoa_settings import Settings
from .gram import Moments
from .local.descent import descend, measure
from .local.lines import combine, multiply, rows_of
from .local.quadratic import minimise
from .problem import Feasibility, Problem
from .solver import SMALL_ENTRIES, Shape
from .subproblem import Subproblem, solved_by

_PASSES = 10
_DECREASE = 1e-2  # of the first pass's gain. A finer local solve saves no rounds.
# A dense block this narrow solves its subproblem exactly, from its columns' products.
_NARROW, _ROWS_A_COLUMN = 512, 8


class Start(NamedTuple):
    coef: Matrix
    curvature: Array  # the loss's greatest, for each output and row; one column if all are alike


class Task(NamedTuple):
    problem: Problem
    shape: Shape
    settings: Settings
    sigma: Array  # for each output
    scan_every: int  # rounds. In between, a large block looks only at a shortlist of its columns.
    round: int
    start: Start | None  # in the first round


class Update(NamedTuple):
    margins: Array  # the change in them
    bend: Array  # Σ curvature · change², for each block's change by itself
    penalty: Array
    gain: float
    feasibility: Feasibility | None

    def merge(self, other: "Update") -> "Update":
        both = self.feasibility and other.feasibility and self.feasibility.merge(other.feasibility)
        return self._make([*map(add, self[:-1], other[:-1]), both])


def cocoa_primal(shard: Shard, task: Task, residuals: Array) -> Update:
    """The local solve. `residuals` is minus the loss's gradient in the margins."""
    problem, columns = task.problem, Columns(shard.block, task.problem, task.shape.n_features)
    if task.start:
        _begin(shard, task, task.start, columns)
    state, feasibility = shard.state, None
    selective = problem.kinked and not task.settings.local_solver and "products" not in state
    if scan := task.round % task.scan_every == 0 or not selective:
        correlations = columns.correlations(residuals)
        feasibility = problem.feasibility(correlations)
    if scan and selective and task.scan_every > 1:
        _shortlist(shard, problem, columns, correlations)
    coef, listed, matrix = (
        state["coef"],
        state.get("shortlist", slice(None)),
        _listed(shard, columns),
    )
    correlations = correlations[:, listed] if scan else multiply(matrix, residuals)

    rng, gamma, changes, bends = shard.rng(), task.settings.gamma, [], []
    for output, penalty in enumerate(problem.penalties):
        active, block, sigma = listed, matrix, task.sigma[output]
        if selective:
            used, excess = coef[output, listed] != 0, penalty.excess(correlations[output])
            pulled = max(np.count_nonzero((excess > 0) & ~used), 100)
            within = choose(excess, used, min(pulled, _room(columns, used)))
            active, block = listed[within] if "shortlist" in state else within, matrix[within]
        old = coef[output, active].copy()
        if "products" in state:
            products = state["products"][output % len(state["products"])]
            new = minimise(sigma * products, correlations[output], old, penalty)
        else:
            curvature = np.full(residuals.shape[1], sigma * state["curvature"][output])
            new = _solve(task, output, block, old, residuals[output], curvature, rng)
        coef[output, active] = new = new if gamma == 1 else old + gamma * (new - old)
        changes.append(change := combine(block, (step := new - old)[None]))
        if "products" in state:
            bends.append(step @ products @ step)
        else:
            bends.append(measure(rows_of(change), curvature, problem.free_intercept)[2][0] / sigma)
    change = changes[0] if len(changes) == 1 else np.vstack(changes)
    gain = np.inf if problem.has_gap else float(np.abs(np.vecdot(residuals, change)).sum())
    bend, cost = problem.total(np.array(bends)), problem.penalty_value(coef[:, listed])
    return Update(change, bend, cost, gain, feasibility)


def _listed(shard: Shard, columns: Columns) -> Matrix:
    if "shortlist" not in shard.state:  # not kept, or a streaming worker could not drop its block
        return columns.take(np.arange(columns.size))
    if "listed" not in shard.cache:
        shard.cache["listed"] = columns.take(shard.state["shortlist"])
    return shard.cache["listed"]


def _begin(shard: Shard, task: Task, start: Start, columns: Columns) -> None:
    curvature, coef = start.curvature, start.coef[:, columns.span].toarray(order="C")
    shard.state = {"coef": coef, "curvature": curvature}
    narrow = columns.size <= min(_NARROW, task.shape.n_rows / _ROWS_A_COLUMN)
    left_to_us = not (task.settings.local_solver or task.settings.local_steps)
    if narrow and left_to_us and not task.shape.sparse:
        X, centre = _listed(shard, columns).T, task.problem.free_intercept
        distinct = curvature[:1] if (curvature == curvature[0]).all() else curvature
        shard.state["products"] = np.array([_products(X, row, centre) for row in distinct])


def _products(X: Array, weights: Array, centre: bool) -> Array:
    """A slab of rows at a time, as one that is kept by columns must be copied."""
    height, weights = SMALL_ENTRIES // X.shape[1], np.broadcast_to(weights, len(X))
    slabs = (slice(first, first + height) for first in range(0, len(X), height))
    parts = (Moments.of(X[s], np.empty((0, len(X[s]))), weights[s], np.float64) for s in slabs)
    moments = reduce(Moments.merge, parts)
    products = (moments if centre else moments.about_origin()).scatter
    # Along collinear columns, the rounding in a correlation must not look like an endless slope.
    return products + 1e-12 * np.diag(np.diagonal(products))


def _shortlist(shard: Shard, problem: Problem, columns: Columns, correlations: Array) -> None:
    """Choose the columns to work on until the next scan."""
    used = shard.state["coef"].any(axis=0)
    excess = excesses(problem.penalties, correlations)
    shard.state["shortlist"] = choose(excess, used, _room(columns, used))
    shard.cache.pop("listed", None)


def _room(columns: Columns, used: Array) -> int:
    """How many columns may join those in use."""
    wanted = max(columns.size // 100, 500)
    return max(columns.new_ones_allowed(wanted, SMALL_ENTRIES), int(np.count_nonzero(used)))


def _solve(
    task: Task,
    output: int,
    block: Matrix,
    coef: Array,
    residual: Array,
    curvature: Array,
    rng: np.random.Generator,
) -> Array:
    settings, centre = task.settings, task.problem.free_intercept
    penalty, cheap = task.problem.penalties[output], SMALL_ENTRIES // max(block.size, 1)
    passes = _PASSES if penalty.kinked else min(max(cheap, 1), _PASSES)
    steps = settings.local_steps or passes * len(coef)
    if settings.local_solver is None:
        decrease = 0.0 if settings.local_steps else _DECREASE
        return descend(
            block, coef, residual, curvature, penalty,
            centre=centre, steps=steps, decrease=decrease, rng=rng,
        )  # fmt: skip
    block = block.astype(np.float64)
    if centre and not sp.issparse(block):
        block -= np.average(block, axis=1, weights=curvature)[:, None]
    subproblem = Subproblem(block, coef.copy(), -residual, curvature, penalty, steps)
    return solved_by(settings.local_solver, subproblem, rng)
