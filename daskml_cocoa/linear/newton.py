"""Newton's method on narrow data: a round for the Hessian, and another for the step's length.

Gradients are always exact. Hessians may be rough (from a sample of rows, in float32, or without
the blocks that couple many classes), and get more exact whenever a step shows the need.

A loss with a kink is smoothed by the augmented Lagrangian method: each row's dual is one
`dual_step` from an anchor, and the anchors move up, with less smoothing, once Newton's method has
caught up with them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from ..runtime import Blocks, Dataset, Shard, Shards
from .by_rows import Frame, Repair, enter_frame, repair
from .certify import keep_best
from .gram import blocks_for_products, product_type, too_wide
from .hessian import Effort, couples_outputs, directions, hessians
from .problem import Problem, Rows
from .solver import Round, Run, Shape, Solver

_LENGTHS = np.array([0, 1 / 64, 1 / 16, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 4])
_REFINEMENTS = 6
_SHARPEN = 2.5
_LEAST_CURVATURE = 1e-3  # as a share of the greatest
_FAR = 0.01  # of the objective, gained in one step
_SAMPLE_PRODUCTS = 1e10  # a Hessian of this many costs about as much as a round's other work


class Newton(Solver):
    """A handful of steps, whatever the scale of the features."""

    name = "newton"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not problem.loss.smooth and not problem.has_gap:
            return "it needs a smooth loss or a penalty"
        return too_wide(shape.n_features + 1, problem.n_outputs)

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return blocks_for_products(data)

    def iterate(self, run: Run, shards: Shards) -> Iterator[Round]:
        problem, state = run.problem, run.state
        frame = enter_frame(run, shards)
        if "sample" not in state:
            p = run.shape.n_features
            state.update(sample=max(_SAMPLE_PRODUCTS / p**2, 16.0 * p), idle=0)
            if not problem.loss.smooth:
                loss, cost = shards.map_reduce(start_anchors, frame, state["coef"])
                state["smoothing"] = state["first_smoothing"] = np.maximum(loss / cost, 1e-100)
                state["advance"] = np.zeros(problem.n_outputs, bool)
        while state["idle"] < 4:
            yield _step(run, shards, frame)


class _Smoothing(NamedTuple):
    stiffness: Array  # one an output, as a column
    advance: Array  # the outputs whose anchors move up first


class _Evaluation(NamedTuple):
    loss: Array
    correlations: Array
    hessians: Array
    kink_gap: Array  # the part of the gap that is due to smoothing


def _step(run: Run, shards: Shards, frame: Frame) -> Round:
    problem, state, coef = run.problem, run.state, run.state["coef"]
    share = float(state["sample"]) / run.shape.n_rows
    effort = Effort(share, product_type(run.shape) if share < 4 else np.float64)
    smoothing = None
    if not problem.loss.smooth:
        state["smoothing"] = state["smoothing"] / np.where(state["advance"], _SHARPEN, 1)
        smoothing = _Smoothing(state["smoothing"][:, None], state["advance"])

    found = shards.map_reduce(newton_terms, frame, coef, smoothing, effort)
    rough = share < 1 or (problem.loss.coupled and not couples_outputs(problem, coef))
    direction = directions(problem, coef, found.correlations, found.hessians, state, rough)
    fix = repair(run, frame, found.correlations)
    probe = partial(shards.map_reduce, newton_slopes, frame, coef, direction, smoothing, fix)
    lengths, gain, dual_loss = _search(problem, coef, direction, probe)
    state["coef"] = coef + lengths[:, None] * direction

    primal = found.loss + problem.penalty_value(coef[:, problem.penalised])
    if gain.sum() > _FAR * primal.sum():
        state.pop("points", None)  # curvature that was seen this far off would mislead
    moving = gain > 1e-15 * primal
    if (moving & (lengths < 0.6)).any() and smoothing is None:
        state["sample"] = 2 * state["sample"]
    if smoothing is not None:
        caught_up = gain <= 0.5 * found.kink_gap
        sharp = (found.kink_gap <= 0.3 * run.tol * primal) | (
            state["smoothing"] < 1e-9 * state["first_smoothing"]
        )
        state["advance"] = caught_up & ~sharp
        moving |= state["advance"]
    state["idle"] = 0 if moving.any() else state["idle"] + 1
    if state["idle"]:
        state["sample"] = 4 * state["sample"]
    dual = problem.dual_objective(dual_loss, fix.feasibility)
    keep_best(state, primal, coef)  # a step on the smoothed loss can raise the true one
    best = partial(frame.moved, state["best"], -1)
    return Round(state["best_primal"], dual, best, float(gain.sum()))


def _search(
    problem: Problem, coef: Array, direction: Array, probe: Callable[[Array], tuple[Array, Array]]
) -> tuple[Array, Array, Array]:
    """For each objective: the length where its slope is zero, and about what a step gains.

    Slopes, unlike values, stay well above rounding error until the very end.
    """
    part = problem.penalised
    # Past a whole step, a coefficient that it sets to zero would change sign.
    grid = _LENGTHS[_LENGTHS <= 1] if problem.kinked else _LENGTHS
    grid = np.tile(grid[:, None], (1, len(problem.total(coef[:, 0]))))
    each, first = np.arange(grid.shape[1]), np.zeros(grid.shape[1])
    for refinement in range(_REFINEMENTS):
        slopes, dual_loss = probe(grid)
        inside = np.clip(grid, 1e-12, 1 - 1e-9) if problem.kinked else grid
        for slope, lengths in zip(slopes, inside, strict=True):
            trial = (coef + lengths[:, None] * direction)[:, part]
            penalties = np.array(
                [g.slope(w) for g, w in zip(problem.penalties, trial, strict=True)]
            )
            slope += problem.total(np.vecdot(penalties, direction[:, part]))
        first = first if refinement else slopes[0]
        upper = np.clip((slopes < 0).sum(axis=0), 1, len(grid) - 1)
        low, high = grid[upper - 1, each], grid[upper, each]
        falling, rising = slopes[upper - 1, each], slopes[upper, each]
        found = (np.minimum(-falling, rising) <= -0.25 * first) | (first >= 0)
        if found.all():
            break
        if refinement + 1 < _REFINEMENTS:
            grid = np.linspace(low, np.minimum(high + (high - low) / 8, grid[-1]), len(grid))
    share = np.divide(falling, falling - rising, out=np.ones(len(each)), where=rising > falling)
    lengths = np.where(first < 0, low + np.clip(share, 0, 1) * (high - low), 0.0)
    # A slope that is still steep on both sides has a kink between them. The zero is just past it,
    # and only a step that gets there brings the row at the kink into the next Hessian.
    after = np.minimum(upper + 1, len(grid) - 1)
    climb = (slopes[after, each] - rising) / np.maximum(grid[after, each] - high, 1e-300)
    back = np.divide(rising, climb, out=np.full(len(each), np.inf), where=~found & (climb > 0))
    lengths = np.maximum(lengths, high - back)
    if problem.kinked:
        lengths[(lengths > 0.8) & (rising < -0.25 * first)] = 1.0
    return lengths, np.maximum(-0.5 * first, 0), dual_loss


def _duals(shard: Shard, frame: Frame, rows: Rows, margins: Array, smoothing: Any) -> Array:
    loss = frame.problem.loss
    if smoothing is None:
        return loss.dual(rows.y, margins)
    return loss.step(shard.state["anchors"], rows.y, margins, smoothing.stiffness)


def start_anchors(shard: Shard, frame: Frame, coef: Array) -> tuple[Array, Array]:
    rows = frame.rows(shard.block)
    shard.state = {"anchors": np.zeros(rows.y.shape)}
    return frame.problem.loss_value(rows, frame.margins(shard.block, coef)), rows.cost.sum(axis=1)


def newton_terms(
    shard: Shard, frame: Frame, coef: Array, smoothing: _Smoothing | None, effort: Effort
) -> _Evaluation:
    problem, loss = frame.problem, frame.problem.loss
    rows, margins = frame.rows(shard.block), frame.margins(shard.block, coef)
    value = problem.loss_value(rows, margins)
    if smoothing is None:
        duals, curvature = loss.dual(rows.y, margins), loss.curvature(rows.y, margins)
        kink_gap = np.zeros_like(value)
        if problem.free_intercept:  # which has no penalty to give it curvature where rows have none
            curvature[~curvature.any(axis=1)] = _LEAST_CURVATURE * loss.smoothness
    else:
        anchors, stiffness = shard.state["anchors"], smoothing.stiffness
        if smoothing.advance.any():
            reached = loss.step(anchors, rows.y, margins, stiffness * _SHARPEN)
            anchors[smoothing.advance] = reached[smoothing.advance]
        duals = _duals(shard, frame, rows, margins, smoothing)
        nudged = _duals(shard, frame, rows, margins + 1e-6 * stiffness, smoothing)
        curvature = (nudged != duals) / stiffness
        kink_gap = value - problem.weigh(rows, loss.dual_value(rows.y, duals) - duals * margins)
    correlations = frame.correlations(shard.block, rows.cost * duals)
    second = hessians(shard, frame, coef, rows, duals, curvature, effort)
    shard.cache["margins"] = margins
    return _Evaluation(value, correlations, second, kink_gap)


def newton_slopes(
    shard: Shard,
    frame: Frame,
    coef: Array,
    direction: Array,
    smoothing: _Smoothing | None,
    fix: Repair,
    grid: Array,
) -> tuple[Array, Array]:
    """The loss's slope at each length along the direction, and the dual loss at the start."""
    problem, rows = frame.problem, frame.rows(shard.block)
    if (margins := shard.cache.get("margins")) is None:  # as after a loss
        margins = frame.margins(shard.block, coef)
    change = frame.margins(shard.block, direction)
    pull = rows.cost * change
    slopes = [
        -np.vecdot(pull, _duals(shard, frame, rows, margins + lengths[:, None] * change, smoothing))
        for lengths in grid
    ]
    duals = _duals(shard, frame, rows, margins, smoothing)
    return problem.total(np.array(slopes)), fix.dual_loss(problem, rows, duals)
