"""A penalised quadratic in a few thousand variables, solved to machine precision."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.objectives.penalty import prox_at
from daskml_cocoa.linear.objectives.pointer import address

from .lines import writable

_EPS = np.finfo(np.float64).eps
_MAX_ROUNDS = 500


def inverse_of(matrix: Array) -> Callable[[Array], Array]:
    """Solves with a positive semidefinite matrix, whose diagonal is raised until it factorises."""
    diagonal = np.diagonal(matrix)
    scale = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(matrix)), where=diagonal > 0)
    for ridge in 4 * _EPS * 100.0 ** np.arange(10):
        scaled = matrix * scale * scale[:, None]
        np.fill_diagonal(scaled, 1 + ridge)
        # The transpose is the same matrix, in the order that LAPACK needs no copy for.
        factor, failed = linalg.lapack.dpotrf(scaled.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return partial(_solve, factor, scale)
    raise ValueError("The sums of squares overflowed. Scale X and y down.")


def _solve(factor: Array, scale: Array, vector: Array) -> Array:
    return scale * linalg.cho_solve((factor, True), scale * vector, check_finite=False)


def least_norm(matrix: Array, vector: Array) -> Array:
    """The shortest solution of a singular system. Rank is judged with columns on one scale."""
    scale = np.sqrt(np.maximum(np.diagonal(matrix), 0))
    scale[scale == 0] = 1
    values, vectors = linalg.eigh(matrix / scale / scale[:, None])
    kept = values > 8 * len(matrix) * _EPS * max(values[-1], 0)
    solution = vectors[:, kept] @ (vectors[:, kept].T @ (vector / scale) / values[kept]) / scale
    null, _ = np.linalg.qr(vectors[:, ~kept] / scale[:, None])
    return solution - null @ (null.T @ solution)


def minimise(
    hessian: Array,
    correlation: Array,
    start: Array,
    penalty: Penalty,
    free: Array | None = None,
    rough: bool = False,
) -> Array:
    """Minimise `-correlation·d + ½ d·hessian·d + penalty(start + d)`, and return start + d.

    Coordinate descent finds which coefficients are zero, and Newton steps on the others undo its
    slowness on correlated columns. `free` marks coordinates that the penalty leaves out. A
    `rough` solve lets coefficients enter only once.
    """
    free = np.zeros(len(start), bool) if free is None else free
    coef, correlation = start.copy(), correlation.copy()
    hessian = writable(hessian)
    prox, parameters = address(type(penalty).prox_step), penalty.parameters
    gained, signs = 0.0, None
    for _ in range(1 if rough else _MAX_ROUNDS):
        gain = _sweep(hessian, free, prox, parameters, 10, coef, correlation)
        if signs is not None and np.array_equal(np.sign(coef), signs):
            break  # a whole Newton step was taken, and no coefficient has entered since
        # A step that is cut drops coefficients, which a sweep now would only bring back.
        whole, newton_gain = False, np.inf
        while not whole and newton_gain > 0:
            newton_gain, whole = _step_on_support(hessian, free, penalty, coef, correlation)
            gain += newton_gain
        signs = np.sign(coef) if whole else None
        gained += gain
        if gain <= _EPS**2 * gained:
            break
    return coef


def _step_on_support(
    hessian: Array, free: Array, penalty: Penalty, coef: Array, correlation: Array
) -> tuple[float, bool]:
    """A Newton step in place, cut where signs would change. Returns its gain and if it is whole."""
    support = np.flatnonzero((coef != 0) | free)
    if not len(support):
        return 0.0, True
    penalised, old, penalty = ~free[support], coef[support], penalty.take(support)
    system = hessian[np.ix_(support, support)]
    system[np.diag_indices_from(system)] += penalty.l2 * penalised
    downhill = correlation[support] - penalised * penalty.slope(old)
    direction = inverse_of(system)(downhill)
    crossing = penalised & (old * direction < 0) & penalty.kinks
    reach = np.divide(-old, direction, out=np.full(len(old), np.inf), where=crossing)
    first = min(reach.min(), 1.0)
    for length in sorted({1.0, first**0.25, first**0.5, first}, reverse=True):
        change = np.where(reach <= length, -old, length * direction)
        gain = change @ (downhill - 0.5 * (system @ change))
        if gain > 0:
            coef[support] += change
            correlation -= change @ hessian[support]
            return float(gain), first == 1.0
    return 0.0, first == 1.0


@kernel(fastmath=REORDER)
def _sweep(
    hessian: Array,
    free: Array,
    prox: int,
    parameters: Array,
    passes: int,
    coef: Array,
    correlation: Array,
) -> float:
    gain = 0.0
    for _ in range(passes):
        for i in range(len(coef)):
            norm, new = hessian[i, i], coef[i] if free[i] else 0.0
            if norm > 0.0:
                new = coef[i] + correlation[i] / norm
                if not free[i]:
                    new = prox_at(prox, parameters, i, new, 1.0 / norm)
            if new != coef[i]:
                change = new - coef[i]
                coef[i] = new
                gain += 0.5 * norm * change**2
                for j in range(len(coef)):
                    correlation[j] -= change * hessian[i, j]
    return gain
