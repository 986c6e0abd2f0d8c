"""The linear equations of one step, for the changes Δα in the rows' duals and Δw in the model.

    Δα / compliance + X Δw = pull          Xᵀ Δα - ridge · Δw = shortfall

With a coupled loss, each row's α + Δα must also sum to zero over the outputs.
"""

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import rows_of, shift_for, sum_squares, writable
from daskml_cocoa.linear.kernels.quadratic import inverse_of

from .elimination import factorise


class _OutputSystem:
    """One output's equations, scaled so that every column has unit curvature."""

    def __init__(self, X: Matrix, sets: list[Array], compliance: Array, ridge: Array) -> None:
        lines = rows_of(X)
        self.curvature = sum_squares(lines, shift_for(lines, None), writable(compliance))
        total = self.curvature + ridge
        self._rows = np.sqrt(compliance)[:, None]
        self._columns = np.where(total > 0, total, 1)[:, None] ** -0.5
        if sp.issparse(X):
            scales = np.repeat(self._rows, np.diff(X.indptr)) * self._columns.take(X.indices)
            B = sp.csr_array((X.data * scales, X.indices, X.indptr), X.shape)
        else:
            B = X * self._rows * self._columns.T
        self._solve = factorise(B, ridge * self._columns[:, 0] ** 2, sets)

    def solve(self, pull: Array, shortfall: Array) -> tuple[Array, Array]:
        """Each argument and result has a column for each right-hand side."""
        found = self._solve(np.vstack([self._rows * pull, self._columns * shortfall]))
        return self._rows * found[: len(pull)], self._columns * found[len(pull) :]


class System:
    """`row_sums` are those of α over the outputs, or None if the loss does not couple them."""

    def __init__(
        self, X: Matrix, sets: list[Array], compliance: Array, ridge: Array, row_sums: Array | None
    ) -> None:
        self._X, self._compliance, self._ridge, self._row_sums = X, compliance, ridge, row_sums
        self._outputs = [
            _OutputSystem(X, sets, *own) for own in zip(compliance, ridge, strict=True)
        ]
        self.curvature = np.array([output.curvature for output in self._outputs])
        if row_sums is not None:
            n, p = X.shape
            responses = [each.solve(np.eye(n), np.zeros((p, n)))[0] for each in self._outputs]
            self._coupling = inverse_of(np.sum(responses, axis=0))

    def solve(self, pull: Array, shortfall: Array, refinements: int) -> tuple[Array, Array]:
        """The first equation is not refined, since only the others' last digits show in the gap."""
        duals, coef = np.zeros(pull.shape), np.zeros(shortfall.shape)
        for _ in range(1 + refinements):
            left = shortfall - duals @ self._X + self._ridge * coef
            if self._row_sums is not None:
                pull = self._less_multipliers(pull, left, self._row_sums + duals.sum(axis=0))
            more_duals, more_coef = self._solve_apart(pull, left)
            duals, coef, pull = duals + more_duals, coef + more_coef, np.zeros(pull.shape)
        return duals, coef

    def _less_multipliers(self, pull: Array, shortfall: Array, row_sums: Array) -> Array:
        """The pull, less that of the constraints on the rows' sums."""
        total = np.maximum(self._compliance.sum(axis=0), 1e-300)
        pull = pull - (self._compliance * pull).sum(axis=0) / total  # most of it, to save digits
        return pull - self._coupling(row_sums + self._solve_apart(pull, shortfall)[0].sum(axis=0))

    def _solve_apart(self, pull: Array, shortfall: Array) -> tuple[Array, Array]:
        sides = zip(self._outputs, pull[..., None], shortfall[..., None], strict=True)
        duals, coef = zip(*(output.solve(*own) for output, *own in sides), strict=True)
        return np.hstack(duals).T, np.hstack(coef).T
