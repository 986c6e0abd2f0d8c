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

from .tuning import TUNING

Solve = Callable[[Array], Array]  # for a matrix of right-hand sides

# So that collinear columns have a step. Without products of columns, rounding allows its square.
_LEAST_RIDGE = 1e-14


def plan(X: Sparse, most_work: float) -> list[Array] | None:
    """The sets to eliminate from a sparse X, as masks, or None if the operations are too many."""
    graph = _augmented(X, np.ones(X.shape[1])).astype(bool)
    sets: list[Array] = []
    work = 0.0
    while True:
        degrees = np.diff(graph.indptr)
        # Eliminating an unknown joins all its neighbours, so only those with few are worth it.
        limit = min(2 * np.median(degrees), len(degrees) / np.sqrt(TUNING.sparse_product))
        order = np.argsort(degrees, kind="stable")[: np.count_nonzero(degrees <= limit)]
        chosen = _independent(graph.indptr, graph.indices, order)
        if chosen.mean() < TUNING.least_share or chosen.all():
            return sets if work + len(degrees) ** 3 <= most_work else None
        work += TUNING.sparse_product * (np.sum(degrees[chosen] ** 2.0) + 4 * graph.nnz)
        if work > most_work:
            return None
        kept = graph[~chosen]
        graph = kept[:, ~chosen] + kept[:, chosen] @ kept[:, chosen].T
        sets.append(chosen)


def dense_work(n_rows: int, n_columns: int) -> float:
    few = min(n_rows, n_columns)
    return 2.0 * few * n_rows * n_columns + (few if few == n_columns else 2 * few) ** 3


def factorise(B: Matrix, ridge: Array, sets: list[Array]) -> Solve:
    """The columns of B have norms of at most 1."""
    if sp.issparse(B):
        return _factorise_sparse(_augmented(B, -np.maximum(ridge, _LEAST_RIDGE)), sets)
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
    rest = kept[:, ~chosen] - coupling @ (sp.diags_array(1 / pivots) @ coupling.T)
    return partial(_solve_outer, chosen, pivots, coupling, _factorise_sparse(rest, sets[1:]))


def _factorise_core(core: Array) -> Solve:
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
