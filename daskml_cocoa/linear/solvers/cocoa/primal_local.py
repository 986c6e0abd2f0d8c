"""What a block of features does in a round of CoCoA's primal form."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix, Sparse
from daskml_cocoa.linear.kernels.descent import Centring, descend, measure
from daskml_cocoa.linear.kernels.lines import combine, multiply, rows_of
from daskml_cocoa.linear.kernels.quadratic import minimise
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.partition.columns import Columns, choose, excesses
from daskml_cocoa.linear.problem import Feasibility, Problem
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Shard, add, record

from . import common_mean
from .settings import CoCoASettings
from .subproblem import Subproblem, solved_by
from .tuning import TUNING


@record
class PrimalBlockState:
    coef: Array  # the paper's α
    best: Array  # each output's best coefficients before the latest
    curvature: Array | None = None  # as in `PrimalTask`, for a block that takes coordinate steps
    products: Array | None = None  # of its columns, for a block that solves exactly
    shortlist: Array | None = None


class PrimalTask(NamedTuple):
    shape: Shape
    n_blocks: int
    problem: Problem
    settings: CoCoASettings
    sigma: Array | float  # the paper's σ′: one, or one for each output
    round: int
    start: Sparse | None  # the coefficients, in the first round
    improved: Array  # a column: the outputs whose coefficients are their best so far
    # For each output and row, or one column if all are alike. None: as in the last round.
    curvature: Array | None
    undo: bool = False  # whether the other outputs go back to their best
    mean_share: Array | None = None  # for each output, the ρ of `common_mean` if that applies

    @property
    def scan_every(self) -> int:
        """Rounds. In between, a large block looks only at a shortlist of its columns."""
        return min(1 + self.shape.nnz // (4 * SIZES.block * self.n_blocks), TUNING.rounds_per_scan)

    def sigma_for(self, output: int) -> float:
        return np.broadcast_to(self.sigma, self.problem.n_outputs)[output]


class PrimalUpdate(NamedTuple):
    margins: Array  # the change in them
    curvature: Array  # Σ curvature · change², for each block's change by itself
    penalty: Array
    gain: float
    steps: int  # the most that were allowed, for the output with the most
    push: Array | float  # on the margins' mean
    feasibility: Feasibility | None

    def merge(self, other: "PrimalUpdate") -> "PrimalUpdate":
        both = self.feasibility and other.feasibility and self.feasibility.merge(other.feasibility)
        margins, curvature, penalty, gain, steps, push = add(self[:-1], other[:-1])
        return PrimalUpdate(margins, curvature, penalty, gain, steps, push, both)


class _OutputUpdate(NamedTuple):
    """One output's share of a `PrimalUpdate`."""

    margins: Array
    curvature: float
    steps: int = 0


def cocoa_primal(shard: Shard, task: PrimalTask, residuals: Array) -> PrimalUpdate:
    """The local solve. `residuals` is minus the loss's gradient in the margins."""
    columns = Columns(shard.block, task.problem, task.shape.n_features)
    problem = columns.problem
    if task.start is not None:
        coef = task.start[:, columns.span].toarray(order="C")
        shard.state = PrimalBlockState(coef, coef.copy())
    if task.curvature is not None:
        _set_curvature(shard, task, task.curvature, columns)
    np.copyto(shard.state.best, shard.state.coef, where=task.improved)
    if task.undo:
        np.copyto(shard.state.coef, shard.state.best)
    exact = shard.state.products is not None
    shortlists = task.scan_every > 1 and _selective(task) and not exact
    if shortlists and task.round % task.scan_every:
        correlations, feasibility = multiply(_listed(shard, columns)[1], residuals), None
    else:
        correlations = columns.correlations(residuals)
        feasibility = problem.feasibility(correlations)
        if shortlists:
            correlations = correlations[:, _shortlist(shard, problem, columns, correlations)]

    if exact:
        updates = list(_exact_steps(shard, task, columns, correlations))
    else:
        updates = list(_descent_steps(shard, task, columns, correlations, residuals))
    margins, curvature, steps = (np.array(field) for field in zip(*updates, strict=True))
    gain = np.inf if task.problem.has_gap else float(np.abs(np.vecdot(residuals, margins)).sum())
    penalty = problem.penalty_value(shard.state.coef)
    push = 0.0 if task.mean_share is None else common_mean.push(shard)
    return PrimalUpdate(
        margins, problem.total(curvature), penalty, gain, int(steps.max()), push, feasibility
    )


def _set_curvature(shard: Shard, task: PrimalTask, curvature: Array, columns: Columns) -> None:
    problem, settings = task.problem, task.settings
    narrow = columns.size <= min(TUNING.narrow, task.shape.n_rows / TUNING.rows_per_column)
    unspecified = not (settings.local_solver or settings.local_steps)
    # With no penalty, an exact solve would chase the rounding between collinear columns.
    if narrow and unspecified and problem.has_gap and not task.shape.sparse:
        X = _listed(shard, columns)[1].T
        distinct = curvature[:1] if (curvature == curvature[0]).all() else curvature
        products = [_products(X, weights, problem.free_intercept) for weights in distinct]
        shard.state.products = np.array(products)
    else:
        shard.state.curvature = curvature


def _products(X: Array, weights: Array, centre: bool) -> Array:
    """A slab of rows at a time, as one that is kept by columns must be copied."""
    height, weights = SIZES.scratch // X.shape[1], np.broadcast_to(weights, len(X))
    slabs = (slice(first, first + height) for first in range(0, len(X), height))
    parts = (Moments.of(X[s], np.empty((0, len(X[s]))), weights[s], np.float64) for s in slabs)
    moments = reduce(Moments.merge, parts)
    products = (moments if centre else moments.about_origin()).scatter
    # Along collinear columns, the rounding in a correlation must not look like an endless slope.
    return products + 1e-12 * np.diag(np.diagonal(products))


def _exact_steps(
    shard: Shard, task: PrimalTask, columns: Columns, correlations: Array
) -> Iterator[_OutputUpdate]:
    _, matrix = _listed(shard, columns)
    for output, penalty in enumerate(columns.problem.penalties):
        coef = shard.state.coef[output]
        products = shard.state.products[output % len(shard.state.products)]
        new = minimise(task.sigma_for(output) * products, correlations[output], coef, penalty)
        change = _move(coef, slice(None), new, task.settings.gamma)
        yield _OutputUpdate(combine(matrix, change[None])[0], change @ products @ change)


def _descent_steps(
    shard: Shard, task: PrimalTask, columns: Columns, correlations: Array, residuals: Array
) -> Iterator[_OutputUpdate]:
    (listed, matrix), rng = _listed(shard, columns), shard.rng()
    for output, penalty in enumerate(columns.problem.penalties):
        coef, active, block = shard.state.coef[output], listed, matrix
        if _selective(task):
            used, excess = coef[listed] != 0, penalty.take(listed).excess(correlations[output])
            pulled = max(int(np.count_nonzero((excess > 0) & ~used)), 100)
            within = choose(excess, used, min(pulled, _room(columns, used)))
            active, block = listed[within], matrix[within]
        sigma = task.sigma_for(output)
        curvature = np.full(task.shape.n_rows, sigma * shard.state.curvature[output])
        penalty, residual = penalty.take(active), residuals[output]
        steps = task.settings.local_steps or _passes(penalty, block) * len(active)
        subproblem = Subproblem(
            block, coef[active], -residual, curvature, penalty, steps, shard.index, task.round
        )
        centre = task.problem.free_intercept
        if task.mean_share is not None and task.mean_share[output] < 1:
            subproblem, centre = common_mean.loosened(subproblem, task.mean_share[output]), True
        new = _solve(task.settings, subproblem, penalty, centre, rng)
        margins = combine(subproblem.block, _move(coef, active, new, task.settings.gamma)[None])
        centring = Centring(*measure(rows_of(margins), subproblem.curvature, centre))
        yield _OutputUpdate(margins[0, : task.shape.n_rows], centring.norms[0] / sigma, steps)


def _move(coef: Array, active: Array | slice, new: Array, gamma: float) -> Array:
    """Take the share `gamma` of the way to `new`, in place. Returns the change."""
    change = gamma * (new - coef[active])
    coef[active] = new if gamma == 1 else coef[active] + change
    return change


def _selective(task: PrimalTask) -> bool:
    """Whether most coefficients stay zero, so that a round need not visit them."""
    return task.problem.kinked and not task.settings.local_solver


def _shortlist(shard: Shard, problem: Problem, columns: Columns, correlations: Array) -> Array:
    """Choose the columns to work on until the next scan."""
    used = np.count_nonzero(shard.state.coef, axis=0) > 0
    used[problem.unpenalised] = True
    excess = excesses(problem.penalties, correlations)
    listed = shard.state.shortlist = choose(excess, used, _room(columns, used))
    shard.cache.pop("listed", None)
    return listed


def _listed(shard: Shard, columns: Columns) -> tuple[Array, Matrix]:
    """The shortlist, or without one every column, and those columns as rows."""
    listed = np.arange(columns.size) if shard.state.shortlist is None else shard.state.shortlist
    if len(listed) == columns.size or shard.block.on_disk:  # a view, or with no room for a copy
        return listed, columns.take(listed)
    if "listed" not in shard.cache:
        shard.cache["listed"] = columns.take(listed)
    return listed, shard.cache["listed"]


def _room(columns: Columns, used: Array) -> int:
    """How many columns may join those in use."""
    wanted = max(columns.size // 100, 500)
    return max(columns.new_ones_allowed(wanted, SIZES.scratch), int(np.count_nonzero(used)), 10)


def _passes(penalty: Penalty, block: Matrix) -> int:
    cheap = SIZES.cheap // max(block.size, 1)
    return TUNING.passes if penalty.kinked else min(max(cheap, 1), TUNING.passes)


def _solve(
    settings: CoCoASettings,
    sub: Subproblem,
    penalty: Penalty,
    centre: bool,
    rng: np.random.Generator,
) -> Array:
    if settings.local_solver is None:
        decrease = 0.0 if settings.local_steps else TUNING.decrease
        return descend(
            sub.block, sub.variables, -sub.linear, sub.curvature, penalty,
            centre=centre, steps=sub.local_steps, decrease=decrease, rng=rng,
        )  # fmt: skip
    block = sub.block.astype(np.float64)
    if centre and not sp.issparse(block):
        block -= np.average(block, axis=1, weights=sub.curvature)[:, None]
    return solved_by(settings.local_solver, replace(sub, block=block), rng)
