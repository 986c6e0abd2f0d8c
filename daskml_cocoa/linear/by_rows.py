"""What solvers on row blocks share: implicit centring, and a dual bound with a free intercept."""

from typing import NamedTuple

import numpy as np

from .._typing import Array
from ..objectives import Balance
from ..runtime import RowBlock, Shard, Shards
from .local.lines import combine, multiply, stored_counts
from .problem import Feasibility, Problem, Rows
from .solver import Run


class Frame(NamedTuple):
    """A problem, and the origin that its features are measured from.

    With a free intercept, moving the origin changes nothing but that intercept. Features
    that every row stores are measured from their means, which makes them nearly orthogonal to it
    and saves their digits.
    """

    problem: Problem
    origin: Array | None

    def rows(self, block: RowBlock) -> Rows:
        assert block.y is not None
        return self.problem.rows(block.y, block.weight, block.start)

    def margins(self, block: RowBlock, coef: Array) -> Array:
        products = multiply(block.X, coef[:, :-1], self.origin) if coef[:, :-1].any() else 0.0
        margins = np.empty((len(coef), block.X.shape[0]))
        return np.add(products, self.problem.bias * coef[:, -1:], out=margins)

    def correlations(self, block: RowBlock, weights: Array) -> Array:
        """Σ weights · x, the intercept's column included."""
        last = self.problem.bias * weights.sum(axis=1, keepdims=True)
        return np.hstack([combine(block.X, weights, self.origin), last])

    def moved(self, coef: Array, direction: int) -> Array:
        """Coefficients taken into this frame (+1) or out of it (-1)."""
        coef = coef.copy()
        if self.origin is not None:
            coef[:, -1] += direction * (coef[:, :-1] @ self.origin) / self.problem.bias
        return coef


class Repair(NamedTuple):
    """Turns duals into feasible ones: balanced if the intercept is free, and perhaps shrunk."""

    balance: Balance | None
    feasibility: Feasibility

    def dual_loss(self, problem: Problem, rows: Rows, duals: Array) -> Array:
        duals = self.balance(rows.y, duals) if self.balance else duals
        return problem.dual_loss(rows, duals, self.feasibility)


def enter_frame(run: Run, shards: Shards) -> Frame:
    """The run's frame. The first time, this surveys the data and moves `state["coef"]` into it."""
    problem, state = run.problem, run.state
    if not problem.free_intercept:
        return Frame(problem, None)
    fresh = "total_cost" not in state
    if fresh:
        sums, stored = shards.map_reduce(survey, Frame(problem, None))
        state["total_cost"] = sums[0, -1] / problem.bias
        means = sums / state["total_cost"]
        state["mean_x"], state["mean_y"] = means[0, :-1], means[1:, -1] / problem.bias
        state["covariance"] = means[1:, :-1] - state["mean_y"][:, None] * state["mean_x"]
        state["origin"] = state["mean_x"] * (stored == run.shape.n_rows)
    frame = Frame(problem, state["origin"] if state["origin"].any() else None)
    if fresh:
        if not (coef := state["coef"])[:, -1].any():
            constant = problem.loss.best_constant(state["mean_y"])
            coef[:, -1] = (constant - coef[:, :-1] @ state["mean_x"]) / problem.bias
        state["coef"] = frame.moved(state["coef"], +1)
    return frame


def survey(shard: Shard, frame: Frame) -> tuple[Array, Array]:
    rows = frame.rows(shard.block)
    sums = frame.correlations(shard.block, np.vstack([rows.cost[:1], rows.cost * rows.y]))
    return sums, stored_counts(shard.block.X)


def repair(run: Run, frame: Frame, correlations: Array) -> Repair:
    """From Σ cost · dual · x, without a look at the duals themselves."""
    problem, state = run.problem, run.state
    if not problem.free_intercept:
        return Repair(None, problem.feasibility(correlations[:, problem.penalised]))
    total = state["total_cost"]
    mean_dual = correlations[:, -1:] / (problem.bias * total)
    balance = problem.loss.balance(mean_dual, state["mean_y"][:, None])
    mean_x = state["mean_x"] if frame.origin is None else state["mean_x"] - frame.origin
    centred = correlations[:, :-1] - total * mean_dual * mean_x
    balanced = balance.keep * centred + (balance.share * total) * state["covariance"]
    return Repair(balance, problem.feasibility(balanced))
