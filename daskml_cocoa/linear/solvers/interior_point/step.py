"""Mehrotra's predictor-corrector step, on the conditions for an optimum:

the slope of each row's dual value  =  its margin,  unless its dual α is at a bound
Xᵀα  =  l2 · w + z,  where the L1 term's subgradient z is at a bound unless w = 0
"""

from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.runtime import record

from .barrier import Box, BoxStep
from .system import System
from .tuning import TUNING

_ROUNDING = 1e-16  # of a sum, relative to its terms


class Whole(NamedTuple):
    """A problem in one place. The last column of X is the intercept's."""

    problem: Problem
    X: Matrix
    rows: Rows
    sets: list[Array]  # for `elimination.factorise`
    origin: Array | None  # from which X is measured

    def by_column(self, penalised: list[Array | float]) -> Array:
        """From what each output's penalty gives, with zero for a free intercept."""
        values = np.zeros((len(penalised), self.X.shape[1]))
        for output, own in enumerate(penalised):
            values[output, self.problem.penalised] = own
        return values

    def rounding(self, duals: Array) -> Array:
        """About the error in Xᵀα."""
        return _ROUNDING * abs(duals) @ abs(self.X)


def per_cost(rows: Rows, values: Array | float) -> Array:
    return values / np.where(rows.cost > 0, rows.cost, 1)


class _Direction(NamedTuple):
    coef: Array
    duals: BoxStep
    subgradients: BoxStep


@record
class Iterate:
    coef: Array
    duals: Box  # times their rows' costs
    subgradients: Box
    vanishing: Array  # the coefficients that seem bound for zero

    @classmethod
    def start(cls, whole: Whole) -> Self:
        problem, (y, cost), zero = whole.problem, whole.rows, np.zeros(whole.rows.y.shape)
        mu = float(problem.loss_value(whole.rows, zero).sum()) / y.size or 1.0
        pieces = [np.broadcast_arrays(*ends, y)[:2] for ends in problem.loss.dual_pieces(y)]
        lower, upper = np.where(cost > 0, np.swapaxes(pieces, 0, 1), 0) * cost
        duals = Box.around(cost * problem.loss.dual(y, zero), lower, upper, mu)

        correlations = duals.values.sum(axis=0) @ whole.X
        zeros = np.zeros(whole.X.shape[1])[problem.penalised]
        upper = whole.by_column([-g.excess(zeros) for g in problem.penalties])
        positive = whole.by_column([g.bounds[0] == 0 for g in problem.penalties]) > 0
        lower = np.where(positive, -np.inf, -upper)
        subgradients = Box.around(positive * correlations, lower[None], upper[None], mu)
        return cls(np.zeros(upper.shape), duals, subgradients, np.zeros(upper.shape, bool))

    def complementarity(self, direction: _Direction | None = None, length: float = 0.0) -> float:
        _, duals, subgradients = direction or (None,) * 3
        own = self.duals.complementarity(duals, length)
        return own + self.subgradients.complementarity(subgradients, length)

    def reach(self, direction: _Direction) -> float:
        own = self.duals.reach(direction.duals)
        return min(own, self.subgradients.reach(direction.subgradients))


class _Linearisation:
    """The conditions near an iterate, with the barrier's multipliers and z eliminated."""

    def __init__(self, whole: Whole, at: Iterate) -> None:
        problem, X, duals = whole.problem, whole.X, at.duals.values
        slope, curvature = problem.loss.dual_derivatives(whole.rows.y, per_cost(whole.rows, duals))
        self._at, self._slope = at, slope - at.coef @ X.T
        least = TUNING.least_curvature * abs(self._slope).mean() / (abs(duals).mean() or 1)
        self._by_piece = at.duals.compliance(per_cost(whole.rows, curvature) + least)
        (self.by_column,) = at.subgradients.compliance(0.0)
        by_row, l2 = self._by_piece.sum(axis=0), whole.by_column([g.l2 for g in problem.penalties])
        self._shares = self._by_piece / np.maximum(by_row, 1e-300)

        ridge, row_sums = l2 + self.by_column, None
        if problem.loss.coupled:
            row_sums = duals.sum(axis=(0, 1))
            ridge[0, -1] += by_row.sum()  # adding to all intercepts changes nothing, so hold one
        self.system = System(X, whole.sets, by_row, ridge, row_sums)

        # A huge column aims inside its bounds by the rounding error of Xᵀα, or the dual would be
        # infeasible. Its coefficient is tiny, so that costs next to nothing.
        (z,), error = at.subgradients.values, whole.rounding(abs(duals).sum(axis=0))
        aim = z - np.clip(z / 2, -error, error)
        self._shortfall = l2 * at.coef + aim - duals.sum(axis=0) @ X

    def direction(self, mu: float, predicted: _Direction | None, trust: float) -> _Direction:
        """Towards the central path at μ, allowing for the curve that a `predicted` one shows."""
        at, (_, duals, subgradients) = self._at, predicted or (None,) * 3
        of_rows = at.duals.targets(mu, duals, trust)
        of_columns = at.subgradients.targets(mu, subgradients, trust)
        piece_pulls = self._slope + of_rows[0] - of_rows[1]
        row_pull = (self._shares * piece_pulls).sum(axis=0)
        column_pull = at.coef + of_columns[0] - of_columns[1]
        shortfall = self._shortfall + self.by_column * column_pull[0]
        refinements = TUNING.refinements if predicted else 0
        change, coef = self.system.solve(row_pull, shortfall, refinements)
        by_piece = self._shares * change + self._by_piece * (piece_pulls - row_pull)
        return _Direction(
            coef,
            at.duals.change(by_piece, of_rows),
            at.subgradients.change(self.by_column * (coef + column_pull), of_columns),
        )


def step(whole: Whole, at: Iterate, enough: float) -> Iterate:
    model, now = _Linearisation(whole, at), at.complementarity()
    # Predict: Newton's step for μ = 0, and the share of complementarity that it would leave.
    predicted = model.direction(0.0, None, 0.0)
    length = min(at.reach(predicted), 1)
    share = min(at.complementarity(predicted, length) / (now or 1), 1)

    # Centre: the less it would leave, the lower the aim, by Mehrotra's cube. Below `enough` the aim
    # falls only to a third in a step, since a smaller μ makes the equations harder.
    mu = max(share**3 * now, min(enough, now / 3))
    mu /= max(at.duals.n_bounds + at.subgradients.n_bounds, 1)

    # Correct: the same equations for that μ, with the second-order term that the prediction shows.
    direction = model.direction(mu, predicted, length)
    length = min(TUNING.to_boundary * at.reach(direction), 1)
    coef = at.coef + length * direction.coef
    subgradients = at.subgradients.moved(direction.subgradients, length)
    # As μ falls, the barrier holds a coefficient that should be zero ever more tightly. It does
    # so with that of a huge column too, but such a one does not shrink.
    held = subgradients.compliance(0.0)[0] > model.by_column
    fading = (abs(coef) < TUNING.shrinking * abs(at.coef)) | (model.system.curvature * coef**2 < mu)
    return Iterate(coef, at.duals.moved(direction.duals, length), subgradients, held & fading)
