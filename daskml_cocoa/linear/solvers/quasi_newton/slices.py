"""A slice of the model with its history, and what its block does with it in a step.

With an L1 penalty, each solve with the preconditioner becomes a proximal step in its metric. Once
the signs have settled, that is L-BFGS on the coefficients in use.
"""

from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.quadratic import inverse_of, minimise
from daskml_cocoa.linear.numerics.line_search import JUST_SHORT
from daskml_cocoa.linear.objectives import ElasticNetPenalty
from daskml_cocoa.linear.partition.rows import DualCorrection, Means
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import add, record

from .preconditioner import Preconditioner, reciprocal
from .tuning import TUNING


class SlicePenalty(NamedTuple):
    """The penalty on a slice. Its terms have a row for each output, or one for all."""

    problem: Problem
    part: slice  # the places that are penalised
    l1: Array
    l2: Array

    @classmethod
    def of(cls, problem: Problem, columns: Array, first: bool) -> Self:
        part = slice(int(first and not problem.penalise_intercept), None)
        own = problem.take(columns[part])
        distinct = own.penalties if len(set(own.penalties)) > 1 else own.penalties[:1]
        l1, l2 = np.zeros((2, len(distinct), len(columns)))
        for row, penalty in enumerate(distinct):
            l1[row, part], l2[row, part] = -penalty.excess(l1[row, part]), penalty.l2
        return cls(own, part, l1, l2)

    @property
    def positive(self) -> bool:
        return self.problem.penalties[0].bounds[0] == 0

    def steepest(self, coef: Array, descent: Array) -> Array:
        """The direction of steepest descent, given that of the objective's smooth part."""
        if not self.problem.kinked:
            return descent
        pull = descent - np.clip(descent, -self.l1, self.l1)
        if self.positive:
            pull[:, self.part] = np.maximum(pull[:, self.part], 0)
        return np.where(coef == 0, pull, descent - np.copysign(self.l1, coef))


class SliceSums(NamedTuple):
    """At a new point. Sums over the slices, for each output."""

    penalty: Array
    steps_with_fall: Array
    steps_with_descent: Array
    intercept_correlation: Array
    # What the gradient adds to the duality gap, over the head and over the rest:
    squares: Array  # Σ descent² / 2 l2
    violations: Array  # max |descent| / l1

    def merge(self, other: "SliceSums") -> "SliceSums":
        violations = np.maximum(self.violations, other.violations)
        return SliceSums(*add(tuple(self), tuple(other)))._replace(violations=violations)


@record
class ModelSlice:
    """Vectors have a row for each output."""

    coef: Array
    best: Array  # each output's best coefficients before the latest
    steps: Array  # (outputs, slots, places)
    falls: Array  # in `descent`, over those steps
    means: Means | None
    descent: Array  # minus the gradient, without the L1 term's
    preconditioner: Preconditioner

    @classmethod
    def at(cls, coef: Array, slots: int, whole_size: int, means: Means | None) -> Self:
        shape = len(coef), slots, coef.shape[1]
        dtype = np.float32 if whole_size >= TUNING.single_precision else np.float64
        steps, falls = np.zeros(shape, dtype), np.zeros(shape, dtype)
        unknown = np.empty((len(coef), 0))  # until the first pass
        return cls(coef, coef, steps, falls, means, unknown, Preconditioner.headless(unknown))

    def best_so_far(self, improved: Array) -> Array:
        return self.coef if improved.all() else np.where(improved, self.coef, self.best)

    def move(self, step: Array, improved: Array) -> None:
        self.best, self.coef = self.best_so_far(improved), self.coef + step

    def arrive(
        self, penalty: SlicePenalty, correlations: Array, step: Array | None, slot: int, filled: int
    ) -> SliceSums:
        """Take in the new point's gradient, and keep the `step` that led there, if given."""
        descent = correlations - penalty.l2 * self.coef
        steps = self.steps[:, :filled]
        with_fall = np.zeros(steps.shape[:2])
        if step is not None:
            fall = self.falls[:, slot]
            self.steps[:, slot] = step
            np.subtract(self.descent, descent, out=fall, casting="same_kind")
            with_fall = _dots(steps, fall)
        self.descent, steepest = descent, penalty.steepest(self.coef, descent)

        head = self.preconditioner.head
        squares, violations = np.zeros((2, 2, len(descent)))
        for row, own in enumerate(np.s_[:head, head:]):
            part = steepest[:, own]
            if penalty.problem.penalties[0].strongly_convex:
                squares[row] = 0.5 * np.vecdot(part * reciprocal(penalty.l2[:, own]), part)
            else:
                relative = np.abs(part * reciprocal(penalty.l1[:, own]))
                violations[row] = relative.max(axis=1, initial=0)
        value = penalty.problem.penalty_value(self.coef[:, penalty.part])
        intercept = correlations[:, :1] * penalty.part.start
        return SliceSums(value, with_fall, _dots(steps, steepest), intercept, squares, violations)

    def fall_norm(self, penalty: SlicePenalty, slot: int) -> Array:
        """That fall's product with P⁻¹ times itself, over the coefficients in use."""
        fall, preconditioner = self.falls[:, slot], self.preconditioner
        if not penalty.problem.kinked:
            return np.vecdot(fall, self._solve(penalty, fall))
        used, head = self.coef != 0, preconditioner.head
        fall = fall * used
        norm = np.vecdot(fall[:, head:], (fall * preconditioner.inverse_diagonal)[:, head:])
        for output, own in enumerate(used[:, :head]):
            if own.any():
                part, hessian = fall[output, :head][own], preconditioner.hessians[output]
                norm[output] += part @ inverse_of(hessian[np.ix_(own, own)])(part)
        return norm

    def precondition(
        self, penalty: SlicePenalty, fall_weights: Array, scale: Array
    ) -> tuple[Array, Array]:
        """What `direction` goes on from, and the falls' products with the rest r."""
        falls = self.falls[:, : fall_weights.shape[1]]
        pull = self.descent - _mix(fall_weights, falls)
        if penalty.problem.kinked:
            return pull, _dots(falls, self._proximal(penalty, self.coef, pull, scale) - self.coef)
        pull *= scale
        rest = self._solve(penalty, pull)
        return rest, _dots(falls, rest)

    def direction(self, penalty: SlicePenalty, begun: Array, scale: Array, weights: Array) -> Array:
        remembered = _mix(weights, self.steps[:, : weights.shape[1]])
        if penalty.problem.kinked:
            return self._proximal(penalty, self.coef + remembered, begun, scale) - self.coef
        return np.add(begun, remembered, out=begun)

    def head_direction(self, penalty: SlicePenalty) -> Array:
        """Newton's, if only the head may move."""
        if not penalty.problem.kinked:
            return self.preconditioner.solve_head(self.descent)
        direction = self._proximal(penalty, self.coef, self.descent, np.ones((1, 1))) - self.coef
        direction[:, self.preconditioner.head :] = 0
        return direction

    def slopes(self, penalty: SlicePenalty, direction: Array) -> Array:
        """Along it: the objective's slope at the start, and the L2 term's slope and curvature."""
        curved, first = penalty.l2 * direction, -np.vecdot(self.descent, direction)
        if penalty.problem.kinked:
            signs = np.sign(np.where(self.coef == 0, direction, self.coef))
            first += np.vecdot(penalty.l1 * signs, direction)
        return np.array([first, np.vecdot(curved, self.coef), np.vecdot(curved, direction)])

    def l1_slope(self, penalty: SlicePenalty, direction: Array, lengths: Array) -> Array:
        """Just short of those lengths, where some coefficients may reach zero."""
        signs = np.sign(self.coef + JUST_SHORT * lengths[:, None] * direction)
        return np.vecdot(penalty.l1 * signs, direction)

    def correction(self, penalty: SlicePenalty, intercept_correlation: Array) -> DualCorrection:
        correlations = (self.descent + penalty.l2 * self.coef)[:, penalty.part]
        if self.means is None:
            return DualCorrection(None, penalty.problem.feasibility(correlations))
        with_intercept = np.hstack([correlations, intercept_correlation])
        return DualCorrection.of(penalty.problem, self.means, with_intercept)

    def _solve(self, penalty: SlicePenalty, vector: Array) -> Array:
        solved = self.preconditioner.solve(vector)
        if penalty.problem.loss.coupled:  # no loss is gained by moving all classes alike
            solved -= solved.mean(axis=0)
        return solved

    def _proximal(self, penalty: SlicePenalty, start: Array, pull: Array, scale: Array) -> Array:
        """The w that minimises -pull·d + d·P·d / (2 scale) + l1·|w|, for d = w - start."""
        head, step = self.preconditioner.head, scale * self.preconditioner.inverse_diagonal
        new, threshold = start + step * pull, step * penalty.l1
        new -= np.clip(new, -np.inf if penalty.positive else -threshold, threshold)
        free, scale = np.arange(head) < penalty.part.start, np.broadcast_to(scale, (len(new), 1))
        for output in range(len(new) if head else 0):
            l1 = ElasticNetPenalty(penalty.l1[output % len(penalty.l1), :head], 0, penalty.positive)
            hessian = self.preconditioner.hessians[output] / scale[output]
            now = self.coef[output, :head]
            # It starts from the present coefficients, which are within bounds and nearly right.
            correlation = pull[output, :head] + hessian @ (start[output, :head] - now)
            new[output, :head] = minimise(hessian, correlation, now, l1, free)
        return new


def _dots(history: Array, vector: Array) -> Array:
    return (history @ vector.astype(history.dtype, copy=False)[..., None])[..., 0].astype(float)


def _mix(weights: Array, history: Array) -> Array:
    return (weights.astype(history.dtype)[:, None] @ history)[:, 0]
