"""What a block of rows adds to a Newton step."""

from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import Loss
from daskml_cocoa.linear.partition.rows import CentredProblem, DualCorrection
from daskml_cocoa.linear.problem import LEAST_CURVATURE, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Shard, record

from .hessian import HessianAccuracy, NewtonBlockState, hessians

SHARPEN = 2.5


@record
class Smoothing:
    """Of a loss with a kink, for each output."""

    stiffness: Array
    first_stiffness: Array  # but for the widening under a weak penalty
    advance: Array  # the outputs whose multipliers move up before the next step

    @classmethod
    def start(cls, run: Run, loss: Array, cost: Array) -> Self:
        """As wide as a row's `loss` in the null model, and wider under a weak penalty.

        A warm start's own loss will not do: it may be zero, with the multipliers still to find.
        """
        width = np.maximum(loss / cost, 1e-100)
        l2 = np.array([np.mean(penalty.l2) or np.inf for penalty in run.problem.penalties])
        weakness = np.clip(cost / run.shape.n_rows / l2, 2, 1e4)  # at 1, all rows start on an edge
        return cls(width * weakness, width, np.zeros(len(loss), bool))

    def could_advance(self, kink_gap: Array, primal: Array, tol: float) -> Array:
        """The outputs whose smoothing still holds up the gap, and can still be lessened."""
        least = self.stiffness < 1e-9 * self.first_stiffness
        return ~(least | (kink_gap <= 0.3 * tol * primal))


class NewtonTerms(NamedTuple):
    loss: Array
    correlations: Array
    hessians: Array
    kink_gap: Array  # the part of the gap that is due to smoothing


def _duals(
    shard: Shard, centred: CentredProblem, rows: Rows, margins: Array, smoothing: Smoothing | None
) -> Array:
    loss = centred.problem.loss
    if smoothing is None:
        return loss.dual(rows.y, margins)
    return loss.step(shard.state.multipliers, rows.y, margins, smoothing.stiffness[:, None])


def smoothed_curvature(
    loss: Loss, multipliers: Array, y: Array, margins: Array, stiffness: Array, duals: Array
) -> Array:
    """That of the rows whose duals answer a nudge, which is as small as rounding allows."""
    nudge = 1e-13 * (np.abs(margins) + np.abs(y) + stiffness * np.abs(duals)) + 1e-200
    return (loss.step(multipliers, y, margins + nudge, stiffness) != duals) / stiffness


def start_multipliers(shard: Shard, centred: CentredProblem) -> tuple[Array, Array]:
    """Returns the null model's loss, and the cost of the rows."""
    rows = centred.rows(shard.block)
    shard.state = NewtonBlockState(multipliers=np.zeros(rows.y.shape))
    return centred.problem.loss_value(rows, np.zeros(rows.y.shape)), rows.cost.sum(axis=1)


def newton_terms(
    shard: Shard,
    centred: CentredProblem,
    coef: Array,
    smoothing: Smoothing | None,
    accuracy: HessianAccuracy,
    damping: Array,
) -> NewtonTerms:
    problem, loss = centred.problem, centred.problem.loss
    rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef)
    if smoothing is None:
        values, duals, curvature = loss.expansion(rows.y, margins)
        value = problem.weigh(rows, values)
        kink_gap = np.zeros_like(value)
        if damping.any():
            curvature = np.where(curvature > 0, curvature, damping[:, None])
        # A free intercept has no penalty to give it curvature where rows have none.
        if problem.free_intercept and np.isfinite(loss.smoothness):
            curvature[~curvature.any(axis=1)] = LEAST_CURVATURE * loss.smoothness
    else:
        value = problem.loss_value(rows, margins)
        multipliers, stiffness = shard.state.multipliers, smoothing.stiffness[:, None]
        if smoothing.advance.any():
            reached = loss.step(multipliers, rows.y, margins, stiffness * SHARPEN)
            multipliers[smoothing.advance] = reached[smoothing.advance]
        duals = _duals(shard, centred, rows, margins, smoothing)
        curvature = smoothed_curvature(loss, multipliers, rows.y, margins, stiffness, duals)
        kink_gap = value - problem.weigh(rows, loss.dual_value(rows.y, duals) - duals * margins)
    correlations = centred.correlations(shard.block, rows.cost * duals)
    second = hessians(shard, centred, coef, rows, duals, curvature, accuracy)
    shard.cache["newton_point"] = rows, margins, duals
    return NewtonTerms(value, correlations, second, kink_gap)


def newton_slopes(
    shard: Shard,
    centred: CentredProblem,
    coef: Array,
    direction: Array,
    smoothing: Smoothing | None,
    correction: DualCorrection,
    grid: Array,
) -> tuple[Array, Array]:
    """The loss's slope at each length along the direction, and the dual loss at the start."""
    if "newton_point" in shard.cache:
        rows, margins, duals = shard.cache["newton_point"]
    else:  # as after a loss
        rows, margins = centred.rows(shard.block), centred.margins(shard.block, coef)
        duals = _duals(shard, centred, rows, margins, smoothing)
    problem, change = centred.problem, centred.margins(shard.block, direction)
    pull = rows.cost * change

    def duals_after(lengths: Array) -> Array:
        moved = margins + lengths[:, None] * change
        return _duals(shard, centred, rows, moved, smoothing)

    slopes = [-np.vecdot(pull, duals_after(each) if each.any() else duals) for each in grid]
    return problem.total(np.array(slopes)), correction.dual_loss(problem, rows, duals)
