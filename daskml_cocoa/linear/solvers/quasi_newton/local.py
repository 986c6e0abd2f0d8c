"""What the workers do in each part of a step. A block keeps its rows' margins, and one slice."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.numerics.hessians import product_type, row_draws, sample_factors
from daskml_cocoa.linear.numerics.smoothing import Smoothing, SmoothLoss
from daskml_cocoa.linear.partition.rows import CentredProblem, DualCorrection, Means
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Shard, Team, add, record

from .exchange import add_present, gathered, total, total_by_slice
from .layout import VectorLayout
from .preconditioner import Preconditioner
from .products import Design
from .slices import ModelSlice, SlicePenalty, SliceSums
from .tuning import TUNING

_nothing = partial(np.empty, 0)


@record
class QuasiNewtonBlockState:
    margins: Array
    multipliers: Array | None  # of the augmented Lagrangian, for a loss with a kink
    model: ModelSlice | None


@dataclass
class Workspace:
    """What follows from the problem, and what one part of a round leaves for the next."""

    problem: Problem
    layout: VectorLayout
    design: Design
    rows: Rows
    penalty: SlicePenalty  # on the block's slice, which may be empty
    direction: Array = field(default_factory=_nothing)  # in that slice
    change: Array = field(default_factory=_nothing)  # in the margins, along the direction
    duals: Array = field(default_factory=_nothing)
    lengths: Array = field(default_factory=_nothing)  # along the direction, where those duals are


class Move(NamedTuple):
    lengths: Array
    improved: Array  # a column: the outputs that it takes from their best point so far
    remembered: bool


class PointSums(NamedTuple):
    loss: Array
    kink_gap: Array  # the part of the gap that is due to smoothing


_Sums: TypeAlias = tuple[PointSums, SliceSums | None]
_Slopes: TypeAlias = tuple[Array, Array | None]


def attach(shard: Shard, problem: Problem, layout: VectorLayout, design: Design) -> None:
    span = layout.slices[shard.index] if shard.index < len(layout.slices) else slice(0)
    penalty = SlicePenalty.of(problem, layout.columns[span], first=shard.index == 0)
    rows = CentredProblem(problem).rows(shard.block)
    shard.cache["quasi_newton"] = Workspace(problem, layout, design, rows, penalty)


def is_attached(shard: Shard) -> bool:
    return "quasi_newton" in shard.cache


def _own(shard: Shard) -> Workspace:
    return shard.cache["quasi_newton"]


def _model(shard: Shard) -> ModelSlice | None:
    return shard.state.model


def begin(team: Team, coef: Array, slots: int, cost: Array, mean_y: Array) -> None:
    """`coef` may be the intercepts alone."""
    first = _own(team.shards[0])
    problem, layout, design = first.problem, first.layout, first.design
    warm = coef.shape[1] > 1
    vector = design.arranged([coef]) if warm else None

    def sum_of(weights: Callable[[Rows], Array]) -> Callable[[int], Array]:
        def sums(shard: Shard) -> Array:
            return design.correlations(shard.block.X, weights(_own(shard).rows))

        return total_by_slice(team, sums, layout.slices)

    if problem.free_intercept:
        distinct = slice(None if problem.fold else 1)
        x_sums = sum_of(lambda rows: rows.cost[distinct])
        xy_sums = sum_of(lambda rows: rows.cost * problem.loss.response(rows.y))

    def start(shard: Shard) -> None:
        own, model = _own(shard), None
        margins = np.full(own.rows.y.shape, problem.bias * coef[:, :1])
        if vector is not None:
            margins = design.margins(shard.block.X, vector)
        if shard.index < len(layout.slices):
            span, means = layout.slices[shard.index], None
            values = np.zeros((len(coef), span.stop - span.start))
            values[:, : coef[:, span].shape[1]] = coef[:, span]
            if problem.free_intercept:
                costs, part = cost[distinct, None], own.penalty.part
                x = x_sums(shard.index)[:, part] / costs
                covariance = xy_sums(shard.index)[:, part] / costs - mean_y[:, None] * x
                means = Means(costs, x, mean_y, np.ascontiguousarray(covariance), None)
            model = ModelSlice.at(values, slots, len(coef) * len(layout.columns), means)
        multipliers = None if problem.loss.smooth else np.zeros(margins.shape)
        shard.state = QuasiNewtonBlockState(margins, multipliers, model)

    team.map(start)


def _loss(shard: Shard, smoothing: Smoothing | None) -> SmoothLoss:
    own = _own(shard)
    return SmoothLoss(own.problem, own.rows, shard.state.multipliers, smoothing)


def null_loss(shard: Shard) -> Array:
    own = _own(shard)
    return own.problem.loss_value(own.rows, np.zeros(own.rows.y.shape))


def advance_multipliers(shard: Shard, smoothing: Smoothing) -> None:
    _loss(shard, smoothing).advance(shard.state.margins)


def arrive(
    team: Team, move: Move | None, smoothing: Smoothing | None, slot: int, filled: int
) -> tuple[PointSums, SliceSums]:
    """Make the move, and find the objective and its gradient: one pass over X."""
    sums: dict[int, PointSums] = {}

    def correlations(shard: Shard) -> Array:
        own, state, loss = _own(shard), shard.state, _loss(shard, smoothing)
        problem, rows = own.problem, own.rows
        if move:
            state.margins += np.multiply(move.lengths[:, None], own.change, out=own.change)
        if not (move and np.array_equal(move.lengths, own.lengths)):
            own.duals = loss.duals(state.margins)
        own.change = own.lengths = _nothing()
        value = problem.loss_value(rows, state.margins)
        sums[shard.index] = PointSums(value, loss.kink_gap(state.margins, own.duals, value))
        return own.design.correlations(shard.block.X, rows.cost * own.duals)

    summed = total_by_slice(team, correlations, _own(team.shards[0]).layout.slices)

    def update(shard: Shard) -> _Sums:
        own, model, step = _own(shard), _model(shard), None
        if model is None:
            return sums[shard.index], None
        if move:
            step = np.multiply(move.lengths[:, None], own.direction, out=own.direction)
            own.direction = _nothing()
            model.move(step, move.improved)
        step = step if move and move.remembered else None
        mine = np.ascontiguousarray(summed(shard.index))
        return sums[shard.index], model.arrive(own.penalty, mine, step, slot, filled)

    return cast(
        tuple[PointSums, SliceSums], total(team, update, _merge_sums)
    )  # block 0 has a slice


def _merge_sums(left: _Sums, right: _Sums) -> _Sums:
    """Only the first blocks have slices."""
    return add(left[0], right[0]), left[1].merge(right[1]) if left[1] and right[1] else left[1]


def _add_slopes(left: _Slopes, right: _Slopes) -> _Slopes:
    return left[0] + right[0], add_present(left[1], right[1])


def refresh(team: Team, shape: Shape, smoothing: Smoothing | None, share: float) -> None:
    """Make the preconditioner anew, for the curvature at the present margins."""
    first, weights = _own(team.shards[0]), {}
    problem = first.problem

    def diagonal(shard: Shard) -> Array:
        loss = _loss(shard, smoothing)
        cost, curvature = loss.rows.cost, loss.curvature(shard.state.margins)
        mean = curvature.mean(axis=1, keepdims=True)
        mean[mean == 0] = problem.loss.typical_curvature
        weight = weights[shard.index] = cost * (curvature + TUNING.added_curvature * mean)
        # A row past a hinge has no curvature, but gets all of it back in the smallest step.
        if (problem.kinked and not problem.loss.quadratic) or not curvature.all():
            weight = cost * (curvature + TUNING.added_without_l2 * mean)
        return first.design.squares(shard.block.X, weight)

    def head(shard: Shard) -> tuple[Array, Array]:
        sampled = weights.pop(shard.index)
        if share < 1:
            draws = row_draws(shard)
            # Sparse outputs share their pass, and so their rows.
            guides = [sampled.sum(axis=0)] * len(sampled) if shape.sparse else sampled
            for weight, guide in zip(sampled, guides, strict=True):
                weight *= sample_factors(guide, share, draws)
        dtype = product_type(shape, share)
        return first.design.head_products(shard.block.X, sampled, dtype)

    diagonals = total_by_slice(team, diagonal, first.layout.slices)
    products = total(team, head)

    def factorise(shard: Shard) -> None:
        if model := _model(shard):
            mine = np.ascontiguousarray(diagonals(shard.index))
            sampled = None if shard.index else products
            model.preconditioner = Preconditioner.of(
                mine, _own(shard).penalty.l2, sampled, not shape.sparse
            )

    team.map(factorise)


def fall_norm(shard: Shard, slot: int) -> Array | None:
    model = _model(shard)
    return model.fall_norm(_own(shard).penalty, slot) if model else None


def precondition(shard: Shard, fall_weights: Array, scale: Array) -> Array | None:
    if (model := _model(shard)) is None:
        return None
    own = _own(shard)
    own.direction, products = model.precondition(own.penalty, fall_weights, scale)
    return products


def aim(
    team: Team, mix: tuple[Array, Array] | None, smoothing: Smoothing | None
) -> tuple[Array, Array]:
    """Find the direction and its margins: one pass over X. Without a `mix`, only the head moves.

    Returns `slope` at a whole step, and `ModelSlice.slopes`.
    """
    first = _own(team.shards[0])

    def direction(shard: Shard) -> Array | None:
        own, model = _own(shard), _model(shard)
        if model and mix:
            own.direction = model.direction(own.penalty, own.direction, *mix)
        elif model:
            own.direction = model.head_direction(own.penalty)
        return own.direction if model else None

    vector = first.design.arranged(gathered(team, team.map(direction), len(first.layout.slices)))

    def slopes(shard: Shard) -> _Slopes:
        own, model = _own(shard), _model(shard)
        own.change = own.design.margins(shard.block.X, vector)
        whole = np.ones(1 if own.problem.loss.coupled else own.problem.n_outputs)
        of_slice = model.slopes(own.penalty, own.direction) if model else None
        return slope(shard, whole, smoothing), of_slice

    return cast(tuple[Array, Array], total(team, slopes, _add_slopes))  # block 0 has a slice


def slope(shard: Shard, lengths: Array, smoothing: Smoothing | None) -> Array:
    """Of the loss and the L1 term, at these lengths along the direction."""
    own, model = _own(shard), _model(shard)
    with np.errstate(over="ignore", invalid="ignore"):
        margins = shard.state.margins + lengths[:, None] * own.change
        own.duals = _loss(shard, smoothing).duals(margins)
        own.lengths, found = lengths, -own.problem.weigh(own.rows, own.duals * own.change)
    if model and own.problem.kinked:
        found += own.problem.total(model.l1_slope(own.penalty, own.direction, lengths))
    return found


def correction(shard: Shard, intercept_correlation: Array) -> DualCorrection | None:
    model = _model(shard)
    return model.correction(_own(shard).penalty, intercept_correlation) if model else None


def merge_corrections(
    left: DualCorrection | None, right: DualCorrection | None
) -> DualCorrection | None:
    if left is None or right is None:
        return left or right
    return left._replace(feasibility=left.feasibility.merge(right.feasibility))


def dual_loss(shard: Shard, correction: DualCorrection) -> Array:
    own = _own(shard)
    return correction.dual_loss(own.problem, own.rows, own.duals)


def best_slice(shard: Shard, improved: Array) -> Array | None:
    model = _model(shard)
    return model.best_so_far(improved) if model else None


def keep_only_best(shard: Shard, improved: Array) -> None:
    best, shard.cache = best_slice(shard, improved), {}
    model = None if best is None else ModelSlice.at(best, 0, 0, None)
    shard.state = QuasiNewtonBlockState(_nothing(), None, model)
