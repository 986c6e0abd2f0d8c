"""A loss with a kink, such as the hinge, made smooth by the augmented Lagrangian method.

A row's loss is the greatest value of  dual_value(a) - a · margin  over its duals a. Holding a near
a *multiplier* λ rounds off the kink:

    smoothed loss  =  max over a of  dual_value(a) - a · margin - stiffness / 2 · (a - λ)²

The best a is one `Loss.step` from λ. It is minus the smoothed loss's slope, and it is always a
feasible dual, so the gap stays true. The curvature is 1 / stiffness where a is between its bounds,
and zero elsewhere. Once a solver has nearly minimised the smoothed objective, the multipliers
*advance* to those duals. That is a proximal step on the dual problem, which converges at any
stiffness, and sooner at a lower one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import record


@dataclass(frozen=True)
class _Tuning:
    #: Divides the stiffness. The last minimum must stay a good start for the next.
    sharpening: float = 2.5
    #: The limits on the first stiffness, in a row's losses. At 1, all rows would start on an edge
    #: of the rounded part. Under a weak penalty, long steps pass over a narrow one without a sign.
    widening: tuple[float, float] = 2.0, 1e4
    #: The least stiffness, in a row's losses. It divides a margin's rounding error in the duals.
    sharpest: float = 1e-9
    #: The share of the tolerance that smoothing may take. The rest is left for the solver.
    share_of_tol: float = 0.3


TUNING = _Tuning()
_NUDGE = 1e-13  # relative to the terms of a dual step: a few hundred times their rounding error


@record
class Smoothing:
    """What the leader knows of it. Arrays have an entry for each output."""

    stiffness: Array
    row_loss: Array  # in the null model, which gives the margins their scale
    advance: Array  # the outputs whose multipliers advance before the next step

    @classmethod
    def start(cls, run: Run, null_loss: Array, cost: Array) -> Self:
        """As wide as a row's loss in the null model, and wider under a weak penalty.

        A warm start's own loss will not do: it may be zero, with the multipliers still to find.
        """
        row_loss = np.maximum(null_loss / cost, 1e-100)
        l2 = np.array([np.mean(penalty.l2) or np.inf for penalty in run.problem.penalties])
        weakness = np.clip(cost / run.shape.n_rows / l2, *TUNING.widening)
        return cls(row_loss * weakness, row_loss, np.zeros(len(cost), bool))

    def decide(self, caught_up: Array, kink_gap: Array, primal: Array, tol: float) -> None:
        """Of the outputs that have `caught_up`, those advance whose smoothing holds up the gap."""
        spent = self.stiffness < TUNING.sharpest * self.row_loss
        self.advance = caught_up & ~(spent | (kink_gap <= TUNING.share_of_tol * tol * primal))

    def sharpened(self) -> Self:
        """With less smoothing for the outputs that advance."""
        lessened = self.stiffness / np.where(self.advance, TUNING.sharpening, 1)
        return replace(self, stiffness=lessened)


class SmoothLoss(NamedTuple):
    """The loss of a block's rows as a solver sees it: smoothed, or itself if it has no kink."""

    problem: Problem
    rows: Rows
    multipliers: Array | None
    smoothing: Smoothing | None

    def duals(self, margins: Array) -> Array:
        loss, y = self.problem.loss, self.rows.y
        if self.smoothing is None or self.multipliers is None:
            return loss.dual(y, margins)
        return loss.step(self.multipliers, y, margins, self.smoothing.stiffness[:, None])

    def curvature(self, margins: Array, duals: Array | None = None) -> Array:
        """A smoothed row has some if its dual answers a nudge. Known `duals` save a step."""
        if self.smoothing is None:
            return self.problem.loss.curvature(self.rows.y, margins)
        duals = self.duals(margins) if duals is None else duals
        stiffness = self.smoothing.stiffness[:, None]
        size = np.abs(margins) + np.abs(self.rows.y) + stiffness * np.abs(duals)
        return (self.duals(margins + (_NUDGE * size + 1e-200)) != duals) / stiffness

    def kink_gap(self, margins: Array, duals: Array, value: Array) -> Array:
        """The part of the duality gap that is due to smoothing, given the true loss's `value`."""
        if self.smoothing is None:
            return np.zeros_like(value)
        below = self.problem.loss.dual_value(self.rows.y, duals) - duals * margins
        return value - self.problem.weigh(self.rows, below)

    def advance(self, margins: Array) -> None:
        """Move the multipliers, in place, of the outputs that are due."""
        if self.smoothing and self.multipliers is not None and self.smoothing.advance.any():
            due = self.smoothing.advance
            self.multipliers[due] = self.duals(margins)[due]
