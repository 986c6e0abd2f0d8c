"""A partial Cholesky factorisation of each output's Hessian (Gondzio, 2012).

The heaviest columns are eliminated exactly, and what is left of the others counts as diagonal.
That undoes their scales, and the overlap among frequent levels or correlated features. With the
head's Hessian A = L Lᵀ, its entries B with the other columns, and their own block C:

    P = [[L, 0], [Kᵀ, I]] · diag(I, D) · [[Lᵀ, K], [0, I]],   for K = L⁻¹ B, D = diag(C - KᵀK)
"""

from typing import Self

import numpy as np
from scipy import linalg

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import record

_MISSED = 3  # a column's true diagonal over the sample's, past which that is no sampling error
_LEAST_LEFT = 1e-4  # of a diagonal, since float32 products leave a smaller difference in doubt


@record
class Preconditioner:
    """Of one slice of the model. Only the first slice has a head."""

    inverse_diagonal: Array
    hessians: Array  # of the head
    whiten: Array  # the inverses of their Cholesky factors
    coupling: Array  # `whiten` times the entries between the head and what follows

    @classmethod
    def headless(cls, diagonal: Array) -> Self:
        return cls(reciprocal(diagonal), *np.empty((3, len(diagonal), 0, 0)))

    @classmethod
    def of(
        cls, diagonal: Array, l2: Array, sampled: tuple[Array, Array] | None, dense: bool
    ) -> Self:
        """`sampled` is the Hessian's first rows, and its diagonal by the same sample of rows."""
        total = diagonal + l2
        if sampled is None:
            return cls.headless(total)
        products, seen = sampled
        _, head, reach = products.shape
        l2, exact = np.broadcast_to(l2, total.shape)[:, :reach], diagonal[:, :reach]
        # A column whose large entries the sample has missed must not look free to move.
        seen = np.where(exact > _MISSED * seen, exact, seen)
        rounding = 8 * np.finfo(products.dtype).eps * seen
        hessians = np.array(products[:, :, :head], np.float64, order="C")
        hessians[:, range(head), range(head)] = (seen + rounding + l2)[:, :head]
        whiten = np.array([_whitening(hessian) for hessian in hessians])
        coupling = whiten @ products[:, :, head:]
        left = seen[:, head:] - np.einsum("cij,cij->cj", coupling, coupling)
        left = np.maximum(left, _LEAST_LEFT * seen[:, head:])
        if dense:
            # The head tells a shared factor only up to its own noise, and what it misses adds up
            # over all the columns that share the factor.
            left *= 1 + (reach / head - 1) * (1 - left * reciprocal(seen[:, head:]))
        total[:, head:reach] = left + l2[:, head:]
        return cls(reciprocal(total), hessians, whiten, coupling)

    @property
    def head(self) -> int:
        return self.whiten.shape[1]

    def solve(self, vector: Array) -> Array:
        out, head = vector * self.inverse_diagonal, self.head
        coupled = slice(head, head + self.coupling.shape[2])
        white = _times(self.whiten, vector[:, :head])
        out[:, coupled] -= _times(self.coupling.mT, white) * self.inverse_diagonal[:, coupled]
        out[:, :head] = _times(self.whiten.mT, white - _times(self.coupling, out[:, coupled]))
        return out

    def solve_head(self, vector: Array) -> Array:
        """Newton's step if only the head may move."""
        out, head = np.zeros_like(vector), self.head
        out[:, :head] = _times(self.whiten.mT, _times(self.whiten, vector[:, :head]))
        return out


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 1e-200)


def _whitening(matrix: Array) -> Array:
    """L⁻¹, with the least ridge that lets collinear columns factorise."""
    if not len(matrix):
        return matrix
    scale = np.sqrt(reciprocal(np.diagonal(matrix)))
    for ridge in 1e-15 * 100.0 ** np.arange(10):
        scaled = matrix * scale * scale[:, None]
        np.fill_diagonal(scaled, 1 + ridge)
        factor, failed = linalg.lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
        if not failed:
            return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0] * scale
    raise ValueError("The sums of squares overflowed. Scale X and y down.")
