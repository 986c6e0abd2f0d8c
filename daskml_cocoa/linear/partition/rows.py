"""What solvers on row blocks share: implicit centring, and a dual bound with a free intercept."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import RowBlock
from daskml_cocoa.linear.kernels.lines import combine, multiply, stored_counts
from daskml_cocoa.linear.numerics.origin import first_row, origin_at
from daskml_cocoa.linear.objectives import Balance
from daskml_cocoa.linear.problem import Feasibility, Problem, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Shard, ShardCalls, record


@record
class Means:
    """Of the rows, weighted by cost. A model with a free intercept needs them.

    `total_cost` and `x` have a row for each output, or one for all if their costs are alike.
    """

    total_cost: Array
    x: Array
    y: Array
    covariance: Array  # of each output's target with each feature
    origin: Array | None


class CentredProblem(NamedTuple):
    """A problem, and the origin that its features are measured from."""

    problem: Problem
    origin: Array | None = None

    @classmethod
    def of(cls, problem: Problem, means: Means | None) -> "CentredProblem":
        return cls(problem, None if means is None else means.origin)

    def rows(self, block: RowBlock) -> Rows:
        assert block.y is not None
        return self.problem.rows(block.y, block.weight, block.extra.get("offset"), block.start)

    def margins(self, block: RowBlock, coef: Array) -> Array:
        products = multiply(block.X, coef[:, :-1], self.origin) if coef[:, :-1].any() else 0.0
        margins = np.empty((len(coef), block.X.shape[0]))
        return np.add(products, self.problem.bias * coef[:, -1:], out=margins)

    def correlations(self, block: RowBlock, weights: Array) -> Array:
        """Σ weights · x, the intercept's column included."""
        last = self.problem.bias * weights.sum(axis=1, keepdims=True)
        return np.hstack([combine(block.X, weights, self.origin), last])

    def centred(self, coef: Array) -> Array:
        """The same model, for the features as they are measured here."""
        coef = coef.copy()
        if self.origin is not None:
            coef[:, -1] += (coef[:, :-1] @ self.origin) / self.problem.bias
        return coef

    def uncentred(self, coef: Array) -> Array:
        """The same model, for the features as they were given."""
        coef = coef.copy()
        if self.origin is not None:
            coef[:, -1] -= (coef[:, :-1] @ self.origin) / self.problem.bias
        return coef


def centre(run: Run, shards: ShardCalls, coef: Array) -> Means | None:
    """Find the means, and turn the starting `coef` in place into those of the centred problem."""
    problem = run.problem
    if not problem.free_intercept:
        return None
    sums, stored, first = shards.map_reduce(column_sums, CentredProblem(problem))
    x_sums, y_sums = np.split(sums, [-problem.n_outputs])
    total_cost = x_sums[:, -1:] / problem.bias
    mean_x, mean_xy = x_sums[:, :-1] / total_cost, y_sums / total_cost
    mean_y = mean_xy[:, -1] / problem.bias
    origin = origin_at(mean_x[0], first, stored == run.shape.n_rows)
    if not coef[:, -1].any():
        mean_margin = np.vecdot(coef[:, :-1], mean_x)
        coef[:, -1] = (problem.loss.best_constant(mean_y) - mean_margin) / problem.bias
    coef[:] = CentredProblem(problem, origin).centred(coef)
    covariance = mean_xy[:, :-1] - mean_y[:, None] * mean_x
    return Means(total_cost, mean_x, mean_y, covariance, origin)


def column_sums(shard: Shard, centred: CentredProblem) -> tuple[Array, Array, Array]:
    rows = centred.rows(shard.block)
    costs = rows.cost if centred.problem.fold else rows.cost[:1]
    targets = rows.cost * centred.problem.loss.response(rows.y)
    sums = centred.correlations(shard.block, np.vstack([costs, targets]))
    return sums, stored_counts(shard.block.X), first_row(shard.block.X, shard.index)


class DualCorrection(NamedTuple):
    """Turns duals into feasible ones: balanced if the intercept is free, and perhaps shrunk."""

    balance: Balance | None
    feasibility: Feasibility

    @classmethod
    def of(cls, problem: Problem, means: Means | None, correlations: Array) -> "DualCorrection":
        """From Σ cost · dual · x, without a look at the duals themselves."""
        if means is None:
            return cls(None, problem.feasibility(correlations[:, problem.penalised]))
        total = means.total_cost
        mean_dual = correlations[:, -1:] / (problem.bias * total)
        balance = problem.loss.balance(mean_dual, means.y[:, None])
        mean_x = means.x if means.origin is None else means.x - means.origin
        centred = correlations[:, :-1] - total * mean_dual * mean_x
        balanced = balance.keep * centred + (balance.share * total) * means.covariance
        return cls(balance, problem.feasibility(balanced))

    def dual_loss(self, problem: Problem, rows: Rows, duals: Array) -> Array:
        duals = self.balance(problem.loss.response(rows.y), duals) if self.balance else duals
        return problem.dual_loss(rows, duals, self.feasibility)
