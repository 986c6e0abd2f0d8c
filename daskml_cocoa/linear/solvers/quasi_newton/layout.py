"""Which columns the solver keeps, in what order, and which block holds each slice of them."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.lines import column_moments, rows_of, writable
from daskml_cocoa.linear.numerics.origin import first_row, origin_at
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Shard, record

from .tuning import TUNING


class Survey(NamedTuple):
    """Sums over the rows, weighted by cost but for `stored`. `y` and `cost` are by output."""

    stored: Array
    x: Array
    squares: Array
    y: Array
    cost: Array
    first_row: Array


def survey(shard: Shard, problem: Problem) -> Survey:
    block = shard.block
    rows = CentredProblem(problem).rows(block)
    cost = rows.cost.mean(axis=0)
    stored, x, squares = column_moments(rows_of(block.X), writable(cost)).T
    y, first = np.vecdot(rows.cost, problem.loss.response(rows.y)), first_row(block.X, shard.index)
    return Survey(stored, x, squares, y, rows.cost.sum(axis=1), first)


def head_share(sums: Survey) -> float:
    """The share of Σ x² that the heaviest columns hold."""
    rest = max(len(sums.squares) - TUNING.head, 0)
    return float(np.partition(sums.squares, rest)[rest:].sum() / (sums.squares.sum() or 1))


@record
class VectorLayout:
    """A vector of the solver has the intercept, then the heaviest columns, then the others in use.

    The preconditioner has the Hessian's entries between the first `head` places and the first
    `reach`, and its diagonal elsewhere.
    """

    columns: Array  # the feature at each place, with `n_features` for the intercept
    n_features: int
    head: int
    reach: int
    share: float  # of the rows, that a Hessian is taken from
    cuts: list[int]  # block k holds the places from cuts[k] to cuts[k + 1], if there are so many
    origin: Array | None  # as in `CentredProblem`

    @classmethod
    def of(cls, problem: Problem, shape: Shape, sums: Survey, n_blocks: int) -> Self:
        origin = _origin(problem, shape, sums)
        used = np.flatnonzero(sums.stored)
        head, reach = hessian_shape(problem, shape, len(used) + 1)
        weight = sums.squares if origin is None else sums.squares - sums.x * origin
        columns = np.append(shape.n_features, _heaviest_first(used, weight[used], reach - 1))

        per_row = 1 + np.cumsum(np.append(0, sums.stored[columns[1:reach]])) / shape.n_rows
        products = per_row[head - 1] * per_row[-1] / (1 if shape.sparse else TUNING.blas_speed)
        rows = max(TUNING.hessian_passes * shape.nnz / products, TUNING.rows_per_column * head)
        if shape.sparse:
            rows = min(rows, TUNING.most_sparse_rows)

        cuts = [0, len(columns)]
        if problem.n_outputs * (len(columns) - reach) >= TUNING.sliced:
            even = np.linspace(0, len(columns), n_blocks + 1).astype(int)
            cuts = [0, *np.unique(np.maximum(even[1:], reach)).tolist()]
        return cls(columns, shape.n_features, head, reach, rows / shape.n_rows, cuts, origin)

    @property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.cuts)]

    def places(self) -> Array:
        """Where each feature in use is."""
        places = np.zeros(self.n_features + 1, np.uint32)
        places[self.columns] = np.arange(len(self.columns), dtype=np.uint32)
        return places

    def expanded(self, vector: Array) -> Array:
        """With a column for every feature, and the intercept last."""
        full = np.zeros((len(vector), self.n_features + 1))
        for row, values in zip(full, vector, strict=True):
            row[self.columns] = values
        return full


def _origin(problem: Problem, shape: Shape, sums: Survey) -> Array | None:
    if not problem.free_intercept:
        return None
    mean, shifted = sums.x / sums.cost.mean(), sums.stored == shape.n_rows
    if shape.sparse:
        shifted &= mean**2 > TUNING.far**2 * (sums.squares / sums.cost.mean() - mean**2)
    return origin_at(mean, sums.first_row, shifted)


def hessian_shape(problem: Problem, shape: Shape, size: int) -> tuple[int, int]:
    entries = TUNING.hessian_entries // problem.n_outputs
    fits = size <= TUNING.all_head and problem.n_outputs * size**2 <= TUNING.all_head_entries
    if fits and not (shape.sparse or problem.kinked):
        return size, size
    head = min(TUNING.head, size, max(int(entries**0.5) // 2, 1))
    if problem.kinked:  # the head is factorised again whenever the support changes
        return head, head
    if shape.sparse:  # each block sends them, so they should be few beside its entries
        entries = min(entries, min(shape.nnz, SIZES.block) // 8)
    return head, min(max(entries // head, head), size)


def _heaviest_first(columns: Array, weight: Array, count: int) -> Array:
    """The `count` heaviest in order, and then the others as they were."""
    if count < len(columns):
        heavy = np.argpartition(-weight, count)[:count]
        first = _heaviest_first(columns[heavy], weight[heavy], count)
        return np.append(first, np.delete(columns, heavy))
    return columns[np.argsort(-weight, kind="stable")]
