"""The loss to second order, in the coefficients of some columns."""

from functools import partial
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import combine, multiply
from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.numerics.hessians import softmax_hessian
from daskml_cocoa.linear.problem import Problem, Rows


class Terms(NamedTuple):
    """Sums over rows, with a line for each output, or one for all if they are coupled."""

    gradient: Array
    hessian: Array
    loss: Array


class Expansion(NamedTuple):
    """On some rows of `columns - origin`, which are followed by the lines of `extra`."""

    problem: Problem
    rows: Rows
    margins: Array
    columns: Matrix
    origin: Array | None
    extra: Array

    def correlations(self, duals: Array) -> Array:
        weights = self.rows.cost * duals
        return np.hstack([combine(self.columns, weights, self.origin), weights @ self.extra.T])

    def terms(self) -> Terms:
        problem, (y, cost), margins = self.problem, self.rows, self.margins
        values, duals, curvature = problem.loss.expansion(y, margins)
        products = partial(outer_products, self.columns, self.origin, self.extra, dtype=np.float64)
        if problem.loss.coupled:
            hessian = softmax_hessian(products, cost, y - duals, curvature)[None]
        else:
            hessian = np.array([products(np.sqrt(weight)[None]) for weight in cost * curvature])
        gradient = self.correlations(duals).reshape(len(hessian), -1)
        return Terms(gradient, hessian, problem.weigh(self.rows, values))

    def duals_after(self, step: Array) -> Array:
        """To first order, so they may be out of bounds."""
        loss, y, width = self.problem.loss, self.rows.y, self.columns.shape[1]
        change = multiply(self.columns, step[:, :width], self.origin) + step[:, width:] @ self.extra
        return loss.dual(y, self.margins) - loss.hessian_times(y, self.margins, change)
