"""What solvers on column blocks share. The leader holds y and the margins, and so the loss."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data import ColumnBlock
from daskml_cocoa.linear.kernels.lines import combine
from daskml_cocoa.linear.numerics.hessians import softmax_hessian
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.problem import Feasibility, Problem, Rows, Targets
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Leader, Shard, ShardCalls, record


class Columns:
    """A block's columns. After the last feature comes the intercept's, if that is penalised."""

    def __init__(self, block: ColumnBlock, problem: Problem, n_features: int) -> None:
        self._X, self._bias = block.X, problem.bias
        self._width = block.X.shape[1]
        is_last = block.start + self._width == n_features
        self.size = self._width + (is_last and problem.penalise_intercept)
        self.span = slice(block.start, block.start + self.size)
        self.problem = problem.take(self.span)

    def correlations(self, weights: Array) -> Array:
        products = combine(self._X, weights)
        if self.size == self._width:
            return products
        return np.hstack([products, self._bias * weights.sum(axis=1, keepdims=True)])

    def take(self, indices: Array) -> Matrix:
        """The columns with these sorted indices, as the rows of a matrix."""
        own = indices[indices < self._width]
        taken = self._X.T if len(own) == self._width else self._X.T[own]
        if len(own) == len(indices):
            return taken
        return stack([taken, np.full((1, self._X.shape[0]), self._bias)])

    def new_ones_allowed(self, wanted: int, budget: float) -> int:
        """`wanted`, or as many average columns as hold about `budget` entries."""
        return max(min(wanted, int(budget * self._width / max(self._X.size, 1))), 1)


def targets_of(first: Leader | Shard) -> Targets | None:
    """From the first block, if the blocks are of columns."""
    if (targets := getattr(first.block, "targets", None)) is None:
        return None
    return Targets(targets[0], targets[1], first.block.extra.get("offset"))


def stack(parts: list[Matrix]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if sp.issparse(parts[0]):
        return sp.vstack([sp.csr_array(part) for part in parts], "csr")
    return np.vstack(parts)


def excesses(penalties: tuple[Penalty, ...], correlations: Array) -> Array:
    """For each column, how hard any output pulls it away from zero."""
    return np.max([g.excess(v) for g, v in zip(penalties, correlations, strict=True)], axis=0)


def choose(excess: Array, used: Array, extra: int) -> Array:
    """The sorted indices of the columns in use, and of so many others with the largest excess."""
    size = np.count_nonzero(used) + extra
    if size >= len(excess):
        return np.arange(len(excess))
    return np.sort(np.argpartition(np.where(used, -np.inf, -excess), size)[:size])


@record
class Margins:
    products: Array  # X times the coefficients
    offsets: Array  # what a free intercept adds to them, as a column

    @classmethod
    def start(cls, run: Run, shards: ShardCalls, coef: Array) -> Self:
        """Those of `coef`, whose free intercepts are set in place to the best ones."""
        problem, rows = run.problem, run.rows()
        products = np.zeros(rows.y.shape)
        if coef[:, problem.penalised].any():
            products = shards.map_reduce(margins_of, problem, UsedColumns.of(coef))
        offsets = best_intercepts(problem, rows, products, problem.bias * coef[:, -1:])
        if problem.free_intercept:
            coef[:, -1:] = offsets / problem.bias
        return cls(products, offsets)

    def total(self) -> Array:
        return self.products + self.offsets

    def add(self, problem: Problem, rows: Rows, change: Array) -> None:
        """Change the products, and fit the intercepts again."""
        self.products = self.products + change
        guess = self.offsets - change.mean(axis=1, keepdims=True)
        self.offsets = best_intercepts(problem, rows, self.products, guess)


class UsedColumns(NamedTuple):
    """A model as it travels to blocks of columns, of which it may use few."""

    indices: Array  # in rising order; the intercept's is `n_features`
    coef: Array
    n_features: int

    @classmethod
    def of(cls, coef: Matrix) -> Self:
        if sp.issparse(coef):
            indices = np.unique(coef.nonzero()[1])
            return cls(indices, coef[:, indices].toarray(), coef.shape[1] - 1)
        indices = np.flatnonzero(coef.any(axis=0))
        return cls(indices, coef[:, indices], coef.shape[1] - 1)

    def dense(self) -> Array:
        coef = np.zeros((len(self.coef), self.n_features + 1))
        coef[:, self.indices] = self.coef
        return coef


def whole_margins(shards: ShardCalls, problem: Problem, model: UsedColumns) -> Array:
    """With the intercept."""
    margins = shards.map_reduce(margins_of, problem, model)
    if problem.free_intercept and model.n_features in model.indices[-1:]:
        return margins + problem.bias * model.coef[:, -1:]
    return margins


def margins_of(shard: Shard, problem: Problem, model: UsedColumns) -> Array:
    """The block's part of the margins."""
    columns = Columns(shard.block, problem, model.n_features)
    own = slice(*np.searchsorted(model.indices, [columns.span.start, columns.span.stop]))
    return combine(columns.take(model.indices[own] - columns.span.start), model.coef[:, own])


def feasibility_of(run: Run, shards: ShardCalls, weights: Array) -> Feasibility:
    """Of the duals that, times the rows' costs, are these `weights`."""
    arguments = run.problem, run.shape.n_features, weights
    return shards.map_reduce(block_feasibility, *arguments, combine=Feasibility.merge)


def block_feasibility(
    shard: Shard, problem: Problem, n_features: int, weights: Array
) -> Feasibility:
    columns = Columns(shard.block, problem, n_features)
    return columns.problem.feasibility(columns.correlations(weights))


def with_intercepts(problem: Problem, parts: list[Matrix], offsets: Array) -> Array:
    """The whole model, from each block's sparse coefficients."""
    coef = sp.hstack(parts).toarray()
    if problem.penalise_intercept:
        return coef
    return np.hstack([coef, offsets / (problem.bias or 1)])


def duals_at(problem: Problem, rows: Rows, margins: Array) -> Array:
    """At margins that include the best intercepts, where they sum to zero but for rounding.

    What is left of the sum is removed, since a large intercept would magnify it in the dual bound.
    """
    return balanced(problem, rows, problem.loss.dual(rows.y, margins))


def balanced(problem: Problem, rows: Rows, duals: Array) -> Array:
    """With a sum of zero, if the intercept is free. `duals` may be overwritten."""
    if not problem.free_intercept:
        return duals
    if problem.loss.quadratic:
        duals -= _mean(rows, duals)[:, None]
        return duals
    y = problem.loss.response(rows.y)
    mean_y, negative = _mean(rows, y)[:, None], problem.loss.negative
    if negative is not None and (one_sided := (mean_y <= negative) | (mean_y >= 1)).any():
        # Such an output's duals all have one sign, so each must be zero. Left to `balance`, a
        # class without weight would undo the other classes' duals too.
        duals = np.where(one_sided, 0.0, duals)
        if problem.loss.coupled:  # its probability goes to the row's own class
            duals -= y * duals.sum(axis=0)
    return problem.loss.balance(_mean(rows, duals)[:, None], mean_y)(y, duals)


def _mean(rows: Rows, values: Array) -> Array:
    return np.vecdot(rows.cost, values) / rows.cost.sum(axis=1)


def best_intercepts(problem: Problem, rows: Rows, margins: Array, guess: Array) -> Array:
    """What a free intercept adds to the margins, as a column. There the duals sum to zero."""
    if not problem.free_intercept:
        return np.zeros((problem.n_outputs, 1))
    if (shift := problem.loss.best_shift(rows.y, rows.cost, margins)) is not None:
        return shift
    loss, offsets, reach = problem.loss, guess.copy(), 4.0
    # A dual is a difference from y. If all are tiny, their sum stops falling at y's rounding error.
    rounding, last = 1e-15 * np.vecdot(rows.cost, np.abs(loss.response(rows.y))).sum(), np.inf
    for _ in range(200):
        duals = loss.dual(rows.y, margins + offsets)
        pull = np.vecdot(rows.cost, duals)
        if (np.abs(pull) <= 1e-14 * np.vecdot(rows.cost, np.abs(duals))).all():
            break
        if last <= np.abs(pull).max() <= rounding:
            break
        last = np.abs(pull).max()
        curvature = loss.curvature(rows.y, margins + offsets)
        if loss.coupled:
            hessian = softmax_hessian(lambda s: s @ s.T, rows.cost, rows.y - duals, curvature)
        else:
            hessian = np.diag(np.vecdot(rows.cost, curvature))
        hessian += 1e-12 * rows.cost[0].sum() * np.eye(len(pull))
        step = np.linalg.solve(hessian, pull)[:, None]
        largest = np.abs(step).max()
        if largest > 0.1:  # far off, Newton's method can overshoot
            step *= min(1, reach / largest)
            before = problem.loss_value(rows, margins + offsets).sum() * (1 + 1e-12)
            while problem.loss_value(rows, margins + offsets + step).sum() > before:
                step /= 2
            reach = 4 * np.abs(step).max()
        offsets += step
        if largest <= 1e-15 * np.abs(offsets).max():
            break
    return offsets
