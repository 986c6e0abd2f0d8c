"""The loss to second order, in the coefficients of some columns."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import combine, multiply
from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.numerics.hessians import softmax_hessian
from daskml_cocoa.linear.problem import Problem, Rows

_SLAB_ENTRIES = 1 << 21


def stacked_root(upper: Array, rows: Array) -> Array:
    """The triangular factor of the two, one above the other."""
    return np.asarray(np.linalg.qr(np.vstack([upper, rows]), mode="r"))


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

    def root(self, objective: int, places: Array) -> Array:
        """A triangular factor of a Hessian in those places, by QR, which keeps twice the digits.

        Coupled outputs take turns within each place.
        """
        loss, (y, cost) = self.problem.loss, self.rows
        _, duals, curvature = loss.expansion(y, self.margins)
        weights = cost[0] if loss.coupled else cost[objective] * curvature[objective]
        each = np.eye(len(y) if loss.coupled else 1)
        width, curved = len(places) * len(each), np.flatnonzero(weights)
        upper, height = np.empty((0, width)), max(_SLAB_ENTRIES // width, width) // len(each)
        for first in range(0, len(curved), height):
            rows = curved[first : first + height]
            slab = self.columns[rows].toarray() if sp.issparse(self.columns) else self.columns[rows]
            slab = slab if self.origin is None else slab - self.origin
            slab = np.hstack([slab, self.extra[:, rows].T])[:, places]
            slab = slab * np.sqrt(weights[rows, None])
            if loss.coupled:  # diag(p) - p pᵀ is the sum of pₖ (eₖ - p)(eₖ - p)ᵀ
                p = (y[:, rows] - duals[:, rows]).T.clip(0)
                mixes = np.sqrt(p)[:, :, None] * (each - p[:, None])
                slab = np.einsum("ij,ikl->ikjl", slab, mixes).reshape(-1, width)
            upper = stacked_root(upper, slab)
        return upper

    def duals_after(self, step: Array) -> Array:
        """To first order, so they may be out of bounds."""
        loss, y, width = self.problem.loss, self.rows.y, self.columns.shape[1]
        change = multiply(self.columns, step[:, :width], self.origin) + step[:, width:] @ self.extra
        return loss.dual(y, self.margins) - loss.hessian_times(y, self.margins, change)
