"""Coordinates in the span of the rows, for a few rows with very many features.

Under a plain L2 penalty the optimum lies in that span, since any other part of a model changes no
margin and only adds to the penalty. With Xᵀ = QR and w = Qv, the margins are Rᵀv and |w| = |v|. So
the rows of Rᵀ pose the same problem, with the same gap, in as many features as there are rows.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from daskml_cocoa._typing import Array
from daskml_cocoa.data import RowBlock
from daskml_cocoa.linear.partition.rows import Means
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Shard

_MOST_ROWS = 1024  # the factorisation costs as many passes over X, and is never shared out


def obstacle(problem: Problem, shape: Shape) -> str | None:
    if problem.kinked or not all(g.uniform and g.strongly_convex for g in problem.penalties):
        return "it needs a plain L2 penalty"
    few = shape.n_rows <= min(_MOST_ROWS, shape.n_features / 2)
    if shape.sparse or not few or shape.nnz > 2 * SIZES.gathered:
        return "it needs small, dense data with few rows"
    return None


def reduced_shape(shape: Shape) -> Shape:
    n = shape.n_rows
    return shape._replace(n_features=n, nnz=n * n, dtype=np.dtype(np.float64))


def reduced_block(shard: Shard) -> RowBlock:
    """With Rᵀ for X."""
    return _factors(shard)[1]


def to_row_space(shard: Shard, coef: Array, means: Means | None) -> tuple[Array, Means | None]:
    basis = _factors(shard)[0]
    if means:
        origin = None if means.origin is None else means.origin @ basis
        means = replace(
            means, x=means.x @ basis, covariance=means.covariance @ basis, origin=origin
        )
    return np.hstack([coef[:, :-1] @ basis, coef[:, -1:]]), means


def to_features(shard: Shard, coef: Array) -> Array:
    return np.hstack([coef[:, :-1] @ _factors(shard)[0].T, coef[:, -1:]])


def _factors(shard: Shard) -> tuple[Array, RowBlock]:
    if "row_space" not in shard.cache:
        basis, upper = linalg.qr(shard.block.X.T.astype(np.float64), mode="economic")
        shard.cache["row_space"] = basis, replace(shard.block, X=np.ascontiguousarray(upper.T))
    return shard.cache["row_space"]
