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
    curvature: Array  # the loss's greatest, for each output and row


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
    coef, listed = state["coef"], state["shortlist"]
    if len(listed) == columns.size:
        matrix = columns.take(listed)
    elif (matrix := shard.cache.get("shortlist")) is None:
        matrix = shard.cache["shortlist"] = columns.take(listed)
    correlations = correlations[:, listed] if scan else multiply(matrix, residuals)

    rng, gamma, change = shard.rng(), task.settings.gamma, np.empty(residuals.shape)
    for output, penalty in enumerate(problem.penalties):
        active, block = listed, matrix
        if selective:
            used, excess = coef[output, listed] != 0, penalty.excess(correlations[output])
            pulled = max(np.count_nonzero((excess > 0) & ~used), 100)
            within = choose(excess, used, min(pulled, _room(columns, used)))
            active, block = listed[within], matrix[within]
        old, sigma = coef[output, active], task.sigma[output]
        if "products" in state:
            hessian = sigma * state["products"][output % len(state["products"])]
            new = minimise(hessian, correlations[output], old, penalty)
        else:
            curvature = sigma * state["curvature"][output]
            new = _solve(task, output, block, old, residuals[output], curvature, rng)
        coef[output, active] = new = new if gamma == 1 else old + gamma * (new - old)
        (change[output],) = combine(block, (new - old)[None])
    bend = problem.total(_bends(change, state["curvature"], problem.free_intercept))
    gain = float(np.abs(np.vecdot(residuals, change)).sum())
    return Update(change, bend, problem.penalty_value(coef[:, listed]), gain, feasibility)


def _begin(shard: Shard, task: Task, start: Start, columns: Columns) -> None:
    everything, curvature = np.arange(columns.size), start.curvature
    coef = start.coef[:, columns.span].toarray(order="C")
    shard.state = {"coef": coef, "curvature": curvature, "shortlist": everything}
    narrow = columns.size <= min(_NARROW, task.shape.n_rows / _ROWS_A_COLUMN)
    left_to_us = not (task.settings.local_solver or task.settings.local_steps)
    if narrow and left_to_us and not task.shape.sparse:
        X, centre = columns.take(everything).T, task.problem.free_intercept
        distinct = curvature[:1] if (curvature == curvature[0]).all() else curvature
        shard.state["products"] = np.array([_products(X, row, centre) for row in distinct])


def _products(X: Array, weights: Array, centre: bool) -> Array:
    """A slab of rows at a time, as one that is kept by columns must be copied."""
    height = SMALL_ENTRIES // X.shape[1]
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
    shard.cache.pop("shortlist", None)


def _room(columns: Columns, used: Array) -> int:
    """How many columns may join those in use."""
    wanted = max(columns.size // 100, 500)
    return max(columns.new_ones_allowed(wanted, SMALL_ENTRIES), int(np.count_nonzero(used)))


def _bends(change: Array, curvature: Array, centre: bool) -> Array:
    pairs = zip(change, curvature, strict=True)
    return np.array([measure(rows_of(row[None]), weights, centre)[2][0] for row, weights in pairs])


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
