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

from .compensated import EPS
from .lines import writable

_MAX_ROUNDS = 500
# The passes of a sweep. On a small matrix, they go on while they cost less than a Newton step.
_PASSES, _CHEAP_PRODUCTS = (10, 100), 50_000
_MOST_DROPPED = 0.05  # as a share of the support: past it, to factorise again is the quicker way


def inverse_of(matrix: Array) -> Callable[[Array], Array]:
    """Solves with a positive semidefinite matrix, whose diagonal is raised until it factorises."""
    return partial(_solve, *factorise(matrix))


def factorise(matrix: Array) -> tuple[Array, Array]:
    """The lower Cholesky factor of the matrix scaled to a unit diagonal, and that scale."""
    diagonal = np.diagonal(matrix)
    scale = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(matrix)), where=diagonal > 0)
    for ridge in 4 * EPS * 100.0 ** np.arange(10):
        scaled = matrix * scale * scale[:, None]
        np.fill_diagonal(scaled, 1 + ridge)
        # The transpose is the same matrix, in the order that LAPACK needs no copy for.
        factor, failed = linalg.lapack.dpotrf(scaled.T, lower=True, overwrite_a=True, clean=False)
        if not failed:
            return factor, scale
    raise ValueError("The sums of squares overflowed. Scale X and y down.")


def _solve(factor: Array, scale: Array, vector: Array) -> Array:
    if not len(factor):  # which LAPACK refuses
        return scale * vector
    return scale * linalg.lapack.dpotrs(factor, scale * vector, lower=True)[0]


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
    passes = min(max(_CHEAP_PRODUCTS // max(hessian.size, 1), _PASSES[0]), _PASSES[1])
    for _ in range(1 if rough else _MAX_ROUNDS):
        gain, still = _sweep(hessian, free, prox, parameters, passes, coef, correlation)
        if still:
            break
        if signs is not None and np.array_equal(np.sign(coef), signs):
            break  # a whole Newton step was taken, and no coefficient has entered since
        newton_gain, whole = _steps_on_support(hessian, free, penalty, coef, correlation)
        gain += newton_gain
        signs = np.sign(coef) if whole else None
        gained += gain
        if gain <= EPS**2 * gained:
            break
    return coef


def _steps_on_support(
    hessian: Array, free: Array, penalty: Penalty, coef: Array, correlation: Array
) -> tuple[float, bool]:
    """Newton steps in place, until one is whole. Returns their gain, and whether one was.

    A step is cut where signs would change. That drops coefficients, which a sweep would only bring
    back, so the next step goes on without them.
    """
    gained = 0.0
    while len(support := np.flatnonzero((coef != 0) | free)):
        penalised, now, own = ~free[support], coef[support], penalty.take(support)
        lines = hessian[support]
        system = lines.take(support, axis=1)
        system[np.diag_indices_from(system)] += own.l2 * penalised
        downhill = correlation[support] - penalised * own.slope(now)
        factor, scale = factorise(system)
        while True:
            direction = _solve(factor, scale, downhill)
            crossing = penalised & (now * direction < 0) & own.kinks
            change, pull, gain, whole = _cut(system, downhill, now, direction, crossing)
            now, downhill, gained = now + change, downhill - pull, gained + gain
            dropped = np.flatnonzero(crossing & (now == 0))
            if whole or not gain or len(dropped) > _MOST_DROPPED * len(support):
                break
            scale[dropped] = 0
            _drop(factor.T, dropped)
        correlation -= (now - coef[support]) @ lines
        coef[support] = now
        if whole or not gain:
            return gained, whole
    return gained, True


def _cut(
    system: Array, downhill: Array, coef: Array, direction: Array, crossing: Array
) -> tuple[Array, Array, float, bool]:
    """A step that stops each `crossing` coefficient at zero, its product with the system, its
    gain, and whether it is the whole direction."""
    reach = np.divide(-coef, direction, out=np.full(len(coef), np.inf), where=crossing)
    first = min(reach.min(), 1.0)
    for length in sorted({1.0, first**0.25, first**0.5, first}, reverse=True):
        change = np.where(reach <= length, -coef, length * direction)
        pull = system @ change
        if (gain := change @ (downhill - 0.5 * pull)) > 0:
            return change, pull, float(gain), first == 1.0
    return np.zeros(len(coef)), np.zeros(len(coef)), 0.0, first == 1.0


@kernel(fastmath=REORDER)
def _drop(upper: Array, dropped: Array) -> None:
    """Make a Cholesky factor that of the other variables, by Givens rotations."""
    size = len(upper)
    spare = np.empty(size)
    for j in dropped:
        for i in range(size):
            spare[i] = upper[j, i]
            upper[i, j] = upper[j, i] = 0.0
        upper[j, j] = 1.0
        for k in range(j + 1, size):
            line = upper[k]
            norm = np.hypot(line[k], spare[k])
            cosine, sine = line[k] / norm, spare[k] / norm
            for i in range(np.uint32(k), np.uint32(size)):
                line[i], spare[i] = (
                    cosine * line[i] + sine * spare[i],
                    cosine * spare[i] - sine * line[i],
                )


@kernel(fastmath=REORDER)
def _sweep(
    hessian: Array,
    free: Array,
    prox: int,
    parameters: Array,
    passes: int,
    coef: Array,
    correlation: Array,
) -> tuple[float, bool]:
    """Returns the gain, and whether a pass has moved no coefficient by more than rounding."""
    gain = 0.0
    for _ in range(passes):
        still = True
        for i in range(len(coef)):
            norm, new = hessian[i, i], coef[i] if free[i] else 0.0
            if norm > 0.0:
                new = coef[i] + correlation[i] / norm
                if not free[i]:
                    new = prox_at(prox, parameters, i, new, 1.0 / norm)
            if new != coef[i]:
                change = new - coef[i]
                coef[i], still = new, still and abs(change) <= 4 * EPS * abs(new)
                gain += 0.5 * norm * change**2
                for j in range(len(coef)):
                    correlation[j] -= change * hessian[i, j]
        if still:
            return gain, True
    return gain, False
