"""Solves with  [[I, B], [Bᵀ, -diag(ridge)]],  which has an unknown for each row and column of B.

Unknowns that share no entry are eliminated together, since their block is diagonal. That leaves a
small, dense core. The levels of a category are such a set, and so are the rows.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy import linalg

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Matrix, Sparse
from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.numerics.hessians import too_wide

from .tuning import TUNING

Solve = Callable[[Array], Array]  # for a matrix of right-hand sides

# So that collinear columns have a step. Without products of columns, rounding allows its square.
_LEAST_RIDGE = 1e-14


def plan(X: Sparse, most_work: float) -> list[Array] | None:
    """The sets to eliminate from a sparse X, as masks, or None if the operations are too many."""
    n, p = X.shape
    pattern = sp.csr_array((np.ones(X.nnz, bool), X.indices, X.indptr), X.shape)
    sets: list[Array] = []
    pairs = np.sum(np.diff(X.indptr) ** 2.0)
    work = TUNING.sparse_product * pairs
    if n >= p and work <= most_work / 2 and min(pairs, p**2) <= TUNING.most_pairs:
        sets, graph = [np.arange(n + p) < n], sp.csr_array(pattern.T @ pattern)
    else:
        work, graph = 0.0, _augmented(pattern, np.ones(p)).astype(bool)
    while True:
        side, degrees = graph.shape[0], np.diff(graph.indptr)
        chosen = _large_set(graph, degrees)
        pairs, left = np.sum(degrees[chosen] ** 2.0), side - int(chosen.sum())
        cost = TUNING.sparse_product * (pairs + 4 * graph.nnz)
        if chosen.mean() < TUNING.least_share or not left or cost >= side**3 - left**3:
            break
        sets.append(chosen)
        work, side = work + cost, left
        if pairs >= min(left**2, TUNING.most_pairs) or work > most_work:
            break  # what is left will be kept as a dense matrix
        kept = graph[~chosen]
        graph = kept[:, ~chosen] + kept[:, chosen] @ kept[:, chosen].T
    return sets if work + side**3 <= most_work and not too_wide(side) else None


def _large_set(graph: Sparse, degrees: Array) -> Array:
    """Greedily: from the fewest neighbours up, or along the columns, as a category's levels lie.

    Eliminating an unknown joins all its neighbours, so only those with few are worth it.
    """
    few = np.flatnonzero(degrees <= len(degrees) / np.sqrt(TUNING.sparse_product))
    orders = few[np.argsort(degrees[few], kind="stable")], few, few[::-1].copy()
    return max((_independent(graph.indptr, graph.indices, order) for order in orders), key=np.sum)


def dense_work(n_rows: int, n_columns: int) -> float:
    few = min(n_rows, n_columns)
    return 2.0 * few * n_rows * n_columns + (few if few == n_columns else 2 * few) ** 3


def factorise(B: Matrix, ridge: Array, sets: list[Array]) -> Solve:
    """The columns of B have norms of at most 1."""
    if sp.issparse(B):
        n, ridge = B.shape[0], np.maximum(ridge, _LEAST_RIDGE)
        if not (sets and sets[0][:n].all() and sets[0].sum() == n):
            return _factorise_sparse(_augmented(B, -ridge), sets)
        rest = sp.diags_array(-ridge, format="csr") - B.T.tocsr() @ B
        return partial(_solve_outer, sets[0], np.ones(n), B.T, _factorise_sparse(rest, sets[1:]))
    (n, p), ridge = B.shape, np.where(ridge > 0, ridge, _LEAST_RIDGE**2)
    if n >= p:
        core = -(B.T @ B) - np.diag(np.maximum(ridge, _LEAST_RIDGE))
        return partial(_solve_outer, np.arange(n + p) < n, np.ones(n), B.T, _factorise_core(core))
    # The columns with the least ridge would swamp the others if they were eliminated.
    light = np.ones(p, bool)
    light[np.argpartition(ridge, n - 1)[:n]] = False
    coupling, heavy = B.compress(light, axis=1), B[:, ~light]
    scaled = coupling / np.sqrt(ridge[light])
    core = np.block([[np.eye(n) + scaled @ scaled.T, heavy], [heavy.T, -np.diag(ridge[~light])]])
    chosen = np.append(np.zeros(n, bool), light)
    return partial(_solve_outer, chosen, -ridge[light], coupling, _factorise_core(core))


def _augmented(B: Matrix, diagonal: Array) -> Sparse:
    identity = sp.eye_array(B.shape[0])
    return sp.block_array([[identity, B], [B.T, sp.diags_array(diagonal)]], format="csr")


def _factorise_sparse(matrix: Sparse, sets: list[Array]) -> Solve:
    if not sets:
        return _factorise_core(matrix.toarray())
    chosen, kept = sets[0], matrix[~sets[0]]
    pivots, coupling = matrix.diagonal()[chosen], kept[:, chosen]
    if len(sets) > 1:
        rest = kept[:, ~chosen] - coupling @ (sp.diags_array(1 / pivots) @ coupling.T)
        return partial(_solve_outer, chosen, pivots, coupling, _factorise_sparse(rest, sets[1:]))
    core, lines = kept[:, ~chosen].toarray(), coupling.T.tocsr()
    for sign in np.unique(np.sign(pivots)):
        scales = np.sqrt(np.maximum(sign / pivots, 0))[None]
        products = outer_products(lines, None, np.empty((0, len(pivots))), scales, np.float64)
        (np.subtract if sign > 0 else np.add)(core, products, out=core)
    return partial(_solve_outer, chosen, pivots, coupling, _factorise_core(core))


def _factorise_core(core: Array) -> Solve:
    """Cholesky's method is twice as fast, but fails if rows are left, or by rounding."""
    factor, failed = linalg.lapack.dpotrf(-core.T, lower=True, overwrite_a=True, clean=False)
    if not failed:
        return lambda sides: -linalg.lapack.dpotrs(factor, sides, lower=True)[0]
    factors, pivots, _ = linalg.lapack.dgetrf(core.T, overwrite_a=True)
    return partial(linalg.lu_solve, (factors, pivots), check_finite=False)


def _solve_outer(
    chosen: Array, pivots: Array, coupling: Matrix, solve_rest: Solve, sides: Array
) -> Array:
    """`coupling` ties the `chosen` unknowns to the first so many of the rest."""
    tied, solution = coupling.shape[0], np.empty(sides.shape)
    own, rest = sides.compress(chosen, axis=0), sides.compress(~chosen, axis=0)
    rest[:tied] -= coupling @ (own / pivots[:, None])
    solution[~chosen] = rest = solve_rest(rest)
    solution[chosen] = (own - coupling.T @ rest[:tied]) / pivots[:, None]
    return solution


@kernel
def _independent(starts: Array, neighbours: Array, order: Array) -> Array:
    """Greedily, vertices of which no two are neighbours."""
    chosen, barred = np.zeros(len(starts) - 1, np.bool_), np.zeros(len(starts) - 1, np.bool_)
    for vertex in order:
        if not barred[vertex]:
            chosen[vertex] = True
            for k in range(starts[vertex], starts[vertex + 1]):
                barred[neighbours[k]] = True
    return chosen
