"""A well-conditioned basis for the span of some columns.

XᵀX squares the condition number, so it cannot tell a column that the others explain to eight digits
from one that they explain exactly. Such a column is replaced by a *relation*: what is left of it
once its fit on the others is subtracted. That remainder is computed from the rows with twice the
digits, and orthogonalised again until it stands clear of the rest or vanishes. This is Gram-Schmidt
with reorthogonalisation, on the few columns that need it, so a sparse matrix stays sparse.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import linalg

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.compensated import EPS, multiply_exactly
from daskml_cocoa.linear.kernels.lines import combine, stored_counts
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Shard, ShardCalls, record

#: The share of a column's squares that the others must leave, for XᵀX to give it seven digits.
CLEAR = 1e-9
_CLEAR_RELATION = 1e-6  # higher, as its products have been through the columns' factor
_SETTLED = 16 * EPS  # of a relation's terms: what the rounding of its own weights leaves
_MOST_PASSES = 8  # each gains three digits or more
_SLAB_ENTRIES = 1 << 21
_INVOLVED = 0.01  # of the largest term of a relation, for a column to be named


def faint_share(precisions: Array) -> Array:
    """Of its terms, a remainder that a few operations, or text of 15 digits, could have left."""
    return np.maximum(1e-14, 4 * precisions)


@record
class Basis:
    """Of the columns and, in a model with an intercept, the constant.

    A relation is a row of weights for the columns, and then a constant to add. Those that are not
    `exact` complete the basis, and come first, with the `real` ones foremost.
    """

    clear: Array  # the columns that stand for themselves
    replaced: Array  # the column that each relation stands for
    relations: Array
    remainders: Array  # the norm of each that is not exact, as a share of its terms'
    norms: Array  # of the columns, about zero
    precisions: Array  # of the columns

    @property
    def inexact(self) -> Array:
        return self.relations[: len(self.remainders)]

    @property
    def real(self) -> Array:
        """Which inexact relations are more than the rounding of their own columns could make."""
        return self.remainders > faint_share(self._relation_precisions())

    @property
    def visible(self) -> Array:
        """Which are more than one rounding could, which moves an entry by half its last place."""
        return self.remainders > self._relation_precisions() / 2

    def _relation_precisions(self) -> Array:
        terms = np.abs(self.inexact[:, :-1]) * self.norms
        return terms @ self.precisions / terms.sum(axis=1)

    def reordered(self, order: Array) -> "Basis":
        """With the inexact relations in that order."""
        every = np.append(order, np.arange(len(order), len(self.relations)))
        relations = self.replaced[every], self.relations[every], self.remainders[order]
        return Basis(self.clear, *relations, self.norms, self.precisions)

    def clearest_first(self) -> "Basis":
        return self.reordered(np.lexsort((-self.remainders, ~self.visible, ~self.real)))

    def values(self, X: Matrix) -> Array:
        """A line for each relation that is not exact."""
        if not len(self.remainders):
            return np.empty((0, X.shape[0]))
        return multiply_exactly(X, self.inexact[:, :-1], self.inexact[:, -1])

    def shortest(self, coef: Array, kept: int = 0) -> Array:
        """Of the models that differ only along the relations from `kept` on, the shortest.

        `coef` has a row for each output, with the constant last, which is left out of the length.
        """
        if not len(free := self.relations[kept:]):
            return coef
        along, upper = linalg.qr(free[:, :-1].T, mode="economic")
        return coef - linalg.solve_triangular(upper, (coef[:, :-1] @ along).T).T @ free

    def joined(self, other: "Basis", columns: Array, first: int) -> "Basis":
        """With the relations of a basis of those `columns`, from its `first` on."""
        relations = np.zeros((len(other.relations) - first, len(self.norms) + 1))
        relations[:, np.append(columns, -1)] = other.relations[first:]
        remainders = np.zeros(len(self.relations) + len(relations))
        remainders[: len(self.remainders)] = self.remainders
        remainders[len(self.relations) :][: len(other.remainders) - first] = other.remainders[
            first:
        ]
        order, norms = np.argsort(-remainders, kind="stable"), self.norms.copy()
        norms[columns] = other.norms
        return Basis(
            self.clear,
            np.append(self.replaced, columns[other.replaced[first:]])[order],
            np.vstack([self.relations, relations])[order],
            remainders[order][: np.count_nonzero(remainders)],
            norms,
            self.precisions,
        ).clearest_first()

    def involved(self) -> Array:
        """The columns that are nearly, but not exactly, collinear."""
        terms = np.abs(self.inexact[:, :-1]) * self.norms
        return np.flatnonzero(
            (terms > _INVOLVED * terms.max(axis=1, keepdims=True, initial=0)).any(axis=0)
        )


class Products(NamedTuple):
    """Of some relations' values, weighted by cost."""

    sums: Array
    with_columns: Array  # about their means
    with_relations: Array


def pivots(scatter: Array, scales: Array, least: float) -> tuple[Array, Array]:
    """The columns that keep over `least` of their `scales` squared, and their Cholesky factor."""
    scales = np.where(scales > 0, scales, np.inf)
    scaled = scatter / scales / scales[:, None]
    if not (np.diagonal(scaled) > least).any():  # LAPACK takes its first pivot untested
        return np.empty(0, int), np.empty((0, 0))
    factor, order, rank, _ = linalg.lapack.dpstrf(scaled.T, least, lower=True, overwrite_a=True)
    chosen = order[:rank].astype(int) - 1
    return chosen, np.tril(factor[:rank, :rank]) * scales[chosen, None]


def clear_columns(moments: Moments, precisions: Array) -> tuple[Array, Array]:
    """`pivots`, of which none may be so small that the rounding of the entries could make it."""
    spreads = np.sqrt(np.maximum(np.diagonal(moments.scatter), 0))
    faint = 2 * faint_share(precisions) * _norms(moments)
    return pivots(moments.scatter, np.maximum(spreads, faint / np.sqrt(CLEAR)), CLEAR)


def _norms(moments: Moments) -> Array:
    return np.sqrt(np.abs(np.diagonal(moments.scatter)) + moments.weight * moments.mean**2)


def find_basis(
    moments: Moments,
    products: Callable[[Array, Array], Products],
    n_rows: int,
    precisions: Array,
    intercept: bool,
) -> Basis:
    """From the columns' moments, about zero if there is no `intercept`, and `relation_products`."""
    (clear, factor), norms = clear_columns(moments, precisions), _norms(moments)
    replaced = np.setdiff1d(np.flatnonzero(norms), clear)
    relations = np.zeros((len(replaced), len(norms) + 1))
    relations[range(len(replaced)), replaced] = 1
    if not len(replaced):
        return Basis(clear, replaced, relations, np.empty(0), norms, precisions)

    def subtract_fit(which: Array, sums: Array, whitened: Array) -> None:
        fit = linalg.solve_triangular(factor, whitened, lower=True, trans="T").T
        relations[np.ix_(which, clear)] -= fit
        relations[which, -1] -= intercept * (sums / moments.weight - fit @ moments.mean[clear])

    whiten = partial(linalg.solve_triangular, factor, lower=True)
    live = np.arange(len(replaced))
    cross = moments.scatter[np.ix_(clear, replaced)]
    subtract_fit(live, moments.weight * moments.mean[replaced], whiten(cross))
    if len(clear) + intercept >= n_rows:  # they span every column that so few rows can have
        return Basis(clear, replaced, relations, np.empty(0), norms, precisions)
    for _ in range(_MOST_PASSES):
        sums, cross, squares = products(moments.mean, relations[live])
        whitened, lengths = whiten(cross[:, clear].T), np.sqrt(np.diagonal(squares))
        left = squares - whitened.T @ whitened - intercept * np.outer(sums, sums) / moments.weight
        terms = np.abs(relations[live]) @ np.append(norms, np.sqrt(moments.weight))
        # A relation that is exact but for its weights' rounding must not pass for a faint one.
        kept, inner = pivots(left, np.maximum(lengths, EPS * terms), _CLEAR_RELATION)
        found, remainders = live[kept], np.diagonal(inner) / terms[kept]
        unsettled = np.setdiff1d(np.flatnonzero(lengths > _SETTLED * terms), kept)
        if not len(unsettled):
            break
        shares = linalg.cho_solve((inner, True), left[np.ix_(kept, unsettled)]).T
        relations[live[unsettled]] -= shares @ relations[found]
        own = whitened[:, unsettled] - whitened[:, kept] @ shares.T
        subtract_fit(live[unsettled], sums[unsettled] - shares @ sums[kept], own)
        live = live[np.append(kept, unsettled)]
    else:
        raise ValueError("X is too ill-conditioned to factorise. Centre and scale its columns.")
    order = np.append(found, np.setdiff1d(np.arange(len(replaced)), found))
    basis = Basis(clear, replaced[order], relations[order], remainders, norms, precisions)
    return basis.clearest_first()


def relation_products(X: Matrix, cost: Array, mean: Array, relations: Array) -> Products:
    """For a dense or CSR matrix, a few rows at a time, since relations may be many."""
    count, height = len(relations), max(_SLAB_ENTRIES // len(relations), 1)
    shift = mean * (stored_counts(X) == X.shape[0])
    sums, cross, squares = np.zeros(count), np.zeros((count, len(mean))), np.zeros((count, count))
    for first in range(0, X.shape[0], height):
        slab = X[first : first + height]
        values = multiply_exactly(slab, relations[:, :-1], relations[:, -1])
        weighted = cost[first : first + height] * values
        sums += weighted.sum(axis=1)
        cross += combine(slab, weighted, shift)
        squares += weighted @ values.T
    return Products(sums, cross - np.outer(sums, mean - shift), squares)


def basis_of(X: Matrix, cost: Array, intercept: bool) -> Basis:
    """For one who has all the rows."""
    moments = Moments.of(X, np.empty((0, len(cost))), cost, np.float64)
    moments = moments if intercept else moments.about_origin()
    products, eps = partial(relation_products, X, cost), np.finfo(X.dtype).eps
    return find_basis(moments, products, len(cost), np.full(X.shape[1], eps, float), intercept)


class RowColumns(NamedTuple):
    """Some columns of blocks of rows, or with None all, under the mean of the outputs' costs."""

    problem: Problem
    chosen: Array | None = None

    def of(self, shard: Shard) -> Matrix:
        X = shard.block.X
        if self.chosen is None:
            return X
        return X[:, self.chosen] if sp.issparse(X) else X.take(self.chosen, axis=1)

    def cost(self, shard: Shard) -> Array:
        return CentredProblem(self.problem).rows(shard.block).cost.mean(axis=0)

    def moments(self, shards: ShardCalls, share: float = 1.0) -> Moments:
        """Of that share of the rows."""
        return Moments.pooled(*shards.map_reduce(column_moments, self, share))

    def basis(
        self, shards: ShardCalls, shape: Shape, intercept: bool, moments: Moments | None = None
    ) -> Basis:
        moments = moments or self.moments(shards)
        moments = moments if intercept else moments.about_origin()

        def products(mean: Array, relations: Array) -> Products:
            return shards.map_reduce(block_relation_products, self, mean, relations)

        return find_basis(moments, products, shape.n_rows, shape.precisions(self.chosen), intercept)


def column_moments(
    shard: Shard, columns: RowColumns, share: float
) -> tuple[Array, list[tuple[float, Array]]]:
    cost = columns.cost(shard)
    if share < 1:
        cost = cost * (np.random.default_rng(shard.index).random(len(cost)) < share)
    moments = Moments.of(columns.of(shard), np.empty((0, len(cost))), cost, np.float64)
    return moments.scatter, [(moments.weight, moments.mean)]


def block_relation_products(
    shard: Shard, columns: RowColumns, mean: Array, relations: Array
) -> Products:
    return relation_products(columns.of(shard), columns.cost(shard), mean, relations)
