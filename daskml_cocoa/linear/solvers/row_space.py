"""Newton's method for a few rows with very many features.

Under a plain L2 penalty the optimum lies in the span of the rows. With Xᵀ = QR, the rows of Rᵀ
then pose the same problem, with the same gap, in only as many features as there are rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import SMALL_ENTRIES, Run, Shape, Solver
from daskml_cocoa.runtime import Blocks, Shard, ShardCalls, record

from .newton.solver import Newton, NewtonState

_MOST_ROWS = 1024


@record
class RowSpaceState:
    inner: NewtonState

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        (coef,) = shards.peek(in_features, self.inner.coefficients(run, shards))
        return coef


class RowSpace(Solver):
    name = "newton"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if problem.kinked or not all(g.uniform and g.strongly_convex for g in problem.penalties):
            return "it needs a plain L2 penalty"
        few = shape.n_rows <= min(_MOST_ROWS, shape.n_features / 2)
        if shape.sparse or not few or shape.nnz > 2 * SMALL_ENTRIES:
            return "it needs small, dense data with few rows"
        return Newton().obstacle(problem, shape._replace(n_features=shape.n_rows))

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return data.row_blocks(1)

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> RowSpaceState:
        (coef,) = shards.peek(in_basis, coef)
        return RowSpaceState(Newton().start(*_reduced(run, shards), coef))

    def iterate(self, run: Run, shards: ShardCalls, state: RowSpaceState) -> Iterator[Round]:
        return Newton().iterate(*_reduced(run, shards), state.inner)


class _ReducedCalls:
    """Calls that see Rᵀ in place of X. Newton's method makes only this kind."""

    def __init__(self, shards: ShardCalls) -> None:
        self._shards = shards

    def map_reduce(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._shards.map_reduce(on_reduced, function, *args)


def _reduced(run: Run, shards: ShardCalls) -> tuple[Run, Any]:
    n = run.shape.n_rows
    shape = run.shape._replace(n_features=n, nnz=n * n, dtype=np.dtype(np.float64))
    return run._replace(shape=shape), _ReducedCalls(shards)


def _factors(shard: Shard) -> tuple[Array, Any]:
    """Q, and the block with Rᵀ for X."""
    if "row_space" not in shard.cache:
        basis, upper = linalg.qr(shard.block.X.T.astype(np.float64), mode="economic")
        shard.cache["row_space"] = basis, replace(shard.block, X=np.ascontiguousarray(upper.T))
    return shard.cache["row_space"]


def on_reduced(shard: Shard, function: Callable[..., Any], *args: Any) -> Any:
    reduced = replace(shard, block=_factors(shard)[1])
    result = function(reduced, *args)
    shard.state = reduced.state
    return result


def in_basis(shard: Shard, coef: Array) -> Array:
    return np.hstack([coef[:, :-1] @ _factors(shard)[0], coef[:, -1:]])


def in_features(shard: Shard, coef: Array) -> Array:
    return np.hstack([coef[:, :-1] @ _factors(shard)[0].T, coef[:, -1:]])
