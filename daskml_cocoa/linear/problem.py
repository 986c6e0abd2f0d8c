"""The objective that every linear solver minimises, and the dual that bounds it from below.

    P(w, b) = Σ_i cost_i · loss(y_i, x_i·w + bias·b) + penalty(w)
    D(a)    = Σ_i cost_i · loss.dual_value(y_i, a_i) - penalty*(Σ_i cost_i · a_i · x_i)

Arrays have one row per *output*: a target, or a class against the rest. Coefficients have one more
column than X, for the intercept. Objectives have one entry for each output, or a single entry if
the loss couples the outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array

from .objectives import Loss, Penalty, PenaltyFactors

# As a share of the greatest, so that a column whose rows are all far from the boundary cannot leap.
LEAST_CURVATURE = 1e-3


class Targets(NamedTuple):
    """What the user gave for each row."""

    y: Array
    weight: Array | None
    offset: Array | None


class Rows(NamedTuple):
    y: Array  # (outputs, rows)
    cost: Array  # the same shape


class Feasibility(NamedTuple):
    """Two ways to make duals feasible, for each output: pay the penalty's conjugate, or shrink."""

    conjugate: Array
    shrinkage: Array

    def merge(self, other: "Feasibility") -> "Feasibility":
        """For the union of two sets of columns."""
        shrinkage = np.minimum(self.shrinkage, other.shrinkage)
        return Feasibility(self.conjugate + other.conjugate, shrinkage)


@dataclass(frozen=True, eq=False)
class Problem:
    loss: Loss
    penalties: tuple[Penalty, ...]  # one per output
    scale: float  # a row's cost is this times its weight
    bias: float = 1.0  # the value in the intercept's column; 0 for a model without one
    penalise_intercept: bool = False
    classes: tuple[int, ...] | None = None  # the class that each output stands for
    class_weight: Array | None = None
    weigh_rest: bool = True  # if not, class weights apply only where a row's class is the output's
    # (start, stop) -> how often each row counts. With a line for each of several folds, the
    # outputs are repeated for each fold.
    fold: Callable[[int, int], Array] | None = None

    @property
    def n_outputs(self) -> int:
        return len(self.penalties)

    @property
    def free_intercept(self) -> bool:
        return bool(self.bias) and not self.penalise_intercept

    @property
    def penalised(self) -> slice:
        """The columns of the coefficients that the penalty applies to."""
        return slice(None) if self.penalise_intercept else slice(-1)

    @property
    def kinked(self) -> bool:
        return any(penalty.kinked for penalty in self.penalties)

    @property
    def has_gap(self) -> bool:
        return self.loss.convex and all(penalty.bounding for penalty in self.penalties)

    @property
    def unpenalised(self) -> Array:
        """The features whose factor is zero. With any, only `Projection` gives a true bound."""
        first = self.penalties[0]
        return np.empty(0, int) if first.uniform else np.flatnonzero(~first.growing)

    def times(self, factors: PenaltyFactors | None) -> Self:
        """With a factor on the penalty of each of the `penalised` columns."""
        return self._with_each(lambda penalty: penalty.times(factors))

    def take(self, indices: Array | slice) -> Self:
        """The problem on some of the `penalised` columns."""
        return self._with_each(lambda penalty: penalty.take(indices))

    def rows(
        self, y: Array, weight: Array | None, offset: Array | None = None, start: int = 0
    ) -> Rows:
        """An offset to the margins is absorbed by the targets and costs, so no solver sees it."""
        cost = np.full(len(y), self.scale) if weight is None else self.scale * weight
        if self.classes is None:
            targets = np.array(y.reshape(len(y), -1).T, order="C")
        else:
            own = y == np.array(self.classes)[:, None]
            targets = own.astype(float)  # `np.where` would mispredict a branch in every other row
            if negative := self.loss.negative:
                targets += negative * (1 - targets)
            if self.class_weight is not None:
                factor = self.class_weight[y]
                cost = cost * (factor if self.weigh_rest else np.where(own, factor, 1))
        if offset is not None:
            targets, cost = self.loss.absorb(targets, cost, offset.reshape(len(y), -1).T)
        if self.fold is not None:
            counts = np.atleast_2d(self.fold(start, start + len(y)))
            if len(counts) > 1:
                cost = counts[:, None] * np.broadcast_to(cost, targets.shape)
                return Rows(np.tile(targets, (len(counts), 1)), np.concatenate(cost))
            cost = cost * counts
        return Rows(targets, np.broadcast_to(cost, targets.shape))

    def total(self, by_output: Array) -> Array:
        """Sum the last axis if the outputs are coupled."""
        return by_output.sum(axis=-1, keepdims=True) if self.loss.coupled else by_output

    def weigh(self, rows: Rows, values: Array) -> Array:
        """Σ cost · values over the rows."""
        return self.total(np.vecdot(rows.cost, values))

    def loss_value(self, rows: Rows, margins: Array) -> Array:
        return self.weigh(rows, self.loss.value(rows.y, margins))

    def step_curvature(self, rows: Rows, margins: Array, least: float = LEAST_CURVATURE) -> Array:
        """What scales a coordinate's step when no line search follows."""
        curvature, greatest = self.loss.curvature(rows.y, margins), self.loss.smoothness
        if np.isinf(greatest):  # the mean stands in
            greatest = np.vdot(rows.cost, curvature) / (rows.cost.sum() or 1)
        return rows.cost * np.maximum(curvature, least * greatest)

    def penalty_value(self, penalised: Array | Sequence[Array]) -> Array:
        return self.total(np.array([g.value(w) for g, w in self._paired(penalised)]))

    def feasibility(self, correlations: Array | Sequence[Array]) -> Feasibility:
        """From Σ cost · dual · x, for any of the penalised columns."""
        pairs = [(g.conjugate(v), g.shrinkage(v)) for g, v in self._paired(correlations)]
        return Feasibility(*np.transpose(pairs))

    def dual_loss(self, rows: Rows, duals: Array, feasibility: Feasibility) -> Array:
        """These rows' part of the dual objective, for each of the two ways to be feasible."""
        conjugate, shrinkage = feasibility
        shrinkage = shrinkage.min(keepdims=True) if self.loss.coupled else shrinkage
        parts = np.zeros((2, len(shrinkage)))
        if not self.loss.convex or self._unbalanced(rows, duals):
            return parts - np.inf
        if np.isfinite(conjugate).any():
            parts[0] = self.weigh(rows, self.loss.dual_value(rows.y, duals))
        if shrinkage.any():
            parts[1] = self.weigh(rows, self.loss.dual_value(rows.y, shrinkage[:, None] * duals))
        return parts

    def dual_objective(self, dual_loss: Array, feasibility: Feasibility) -> Array:
        """A lower bound on the optimum. With a free intercept, Σ cost · dual must be zero."""
        return np.maximum(dual_loss[0] - self.total(feasibility.conjugate), dual_loss[1])

    def bound(self, rows: Rows, duals: Array, feasibility: Feasibility) -> Array:
        """`dual_objective`, for one who has all the rows."""
        return self.dual_objective(self.dual_loss(rows, duals, feasibility), feasibility)

    def _unbalanced(self, rows: Rows, duals: Array) -> bool:
        """Whether `Loss.balance` has pushed a dual past a bound that depends on a real target."""
        if not self.free_intercept or self.loss.quadratic or self.loss.negative is not None:
            return False
        lower, upper = self.loss.dual_bounds(rows.y)
        rounding = 1e-14 * np.abs(duals)
        return bool(((duals + rounding < lower) | (duals - rounding > upper)).any())

    def _with_each(self, change: Callable[[Penalty], Penalty]) -> Self:
        """Outputs that share a penalty still do, so that its arrays are held and sent once."""
        changed = {penalty: change(penalty) for penalty in dict.fromkeys(self.penalties)}
        return replace(self, penalties=tuple(changed[penalty] for penalty in self.penalties))

    def _paired(self, by_output: Array | Sequence[Array]) -> "zip[tuple[Penalty, Array]]":
        return zip(self.penalties, by_output, strict=True)
