"""What a block of rows adds to a Newton step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import RowBlock
from daskml_cocoa.linear.numerics.smoothing import Smoothing, SmoothLoss
from daskml_cocoa.linear.partition.rows import CentredProblem, DualCorrection
from daskml_cocoa.linear.problem import LEAST_CURVATURE, Problem
from daskml_cocoa.runtime import Shard

from .hessian import HessianAccuracy, NewtonBlockState, hessians
from .row_space import reduced_block


class Point(NamedTuple):
    """Where a step starts."""

    centred: CentredProblem
    coef: Array
    smoothing: Smoothing | None
    row_space: bool

    def block(self, shard: Shard) -> RowBlock:
        return reduced_block(shard) if self.row_space else shard.block

    def loss(self, shard: Shard) -> SmoothLoss:
        multipliers = shard.state.multipliers if self.smoothing else None
        rows = self.centred.rows(shard.block)
        return SmoothLoss(self.centred.problem, rows, multipliers, self.smoothing)


class NewtonTerms(NamedTuple):
    loss: Array
    correlations: Array
    hessians: Array
    kink_gap: Array


@dataclass
class _Line:
    """What a block keeps from one call of a step to the next."""

    loss: SmoothLoss
    margins: Array
    duals: Array
    change: Array | None = None  # in the margins, along the direction


def start_multipliers(shard: Shard, problem: Problem) -> tuple[Array, Array]:
    """Returns the null model's loss, and the cost of the rows."""
    rows = CentredProblem(problem).rows(shard.block)
    shard.state = NewtonBlockState(multipliers=np.zeros(rows.y.shape))
    return problem.loss_value(rows, np.zeros(rows.y.shape)), rows.cost.sum(axis=1)


def newton_terms(shard: Shard, at: Point, accuracy: HessianAccuracy, damping: Array) -> NewtonTerms:
    """The loss and its derivatives, once the multipliers that are due have advanced."""
    shard.cache.pop("newton", None)
    problem, block, loss = at.centred.problem, at.block(shard), at.loss(shard)
    rows, margins = loss.rows, at.centred.margins(block, at.coef)
    if at.smoothing:
        loss.advance(margins)
        loss = loss._replace(smoothing=at.smoothing.sharpened())
        value, duals = problem.loss_value(rows, margins), loss.duals(margins)
        curvature = loss.curvature(margins, duals)
    else:
        values, duals, curvature = problem.loss.expansion(rows.y, margins)
        value, curvature = problem.weigh(rows, values), _damped(problem, curvature, damping)
    shard.cache["newton"] = _Line(loss, margins, duals)
    return NewtonTerms(
        value,
        at.centred.correlations(block, rows.cost * duals),
        hessians(shard, block.X, at.centred, rows, duals, curvature, accuracy),
        loss.kink_gap(margins, duals, value),
    )


def _damped(problem: Problem, curvature: Array, damping: Array) -> Array:
    if damping.any():
        curvature = np.where(curvature > 0, curvature, damping[:, None])
    # A free intercept has no penalty to give it curvature where rows have none.
    if problem.free_intercept and np.isfinite(problem.loss.smoothness):
        curvature[~curvature.any(axis=1)] = LEAST_CURVATURE * problem.loss.smoothness
    return curvature


def newton_slopes(
    shard: Shard, at: Point, direction: Array, trials: Array, correction: DualCorrection | None
) -> tuple[Array, Array | None]:
    """The loss's slope at each trial's lengths, and with a `correction`, the dual loss at 0."""
    problem, block = at.centred.problem, at.block(shard)
    line = _line(shard, at)
    if line.change is None:
        line.change = at.centred.margins(block, direction)
    rows, change = line.loss.rows, line.change
    pull = rows.cost * change

    def slope(lengths: Array) -> Array:
        if not lengths.any():
            return -np.vecdot(pull, line.duals)
        return -np.vecdot(pull, line.loss.duals(line.margins + lengths[:, None] * change))

    slopes = problem.total(np.array([slope(lengths) for lengths in trials]))
    return slopes, newton_dual_loss(shard, at, correction) if correction else None


def newton_dual_loss(shard: Shard, at: Point, correction: DualCorrection) -> Array:
    line = _line(shard, at)
    return correction.dual_loss(at.centred.problem, line.loss.rows, line.duals)


def _line(shard: Shard, at: Point) -> _Line:
    if "newton" not in shard.cache:  # as after the loss of a worker
        loss, margins = at.loss(shard), at.centred.margins(at.block(shard), at.coef)
        smooth = at.centred.problem.loss.expansion
        duals = loss.duals(margins) if at.smoothing else smooth(loss.rows.y, margins)[1]
        shard.cache["newton"] = _Line(loss, margins, duals)
    return shard.cache["newton"]
