"""A block's Hessians, and the Newton direction that their sum gives."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.kernels.quadratic import inverse_of, minimise
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.runtime import Shard, record

MOST_COUPLED = 1200  # unknowns; with more, each class gets a Hessian of its own
_MEMORY = 10
_STALE = 0.2  # the share by which a row's weight in a sampled Hessian may be out of date


@record
class NewtonBlockState:
    multipliers: Array | None = None  # of the augmented Lagrangian, for a loss with a kink
    hessians: Any = None  # the last step's, if they are reused
    weights: Array | None = None  # of the rows in them


class HessianAccuracy(NamedTuple):
    share: float  # of the rows, at most
    dtype: Any
    reuse: bool  # whether to update the last step's, for the rows whose weights have moved


def couples_outputs(problem: Problem, coef: Array) -> bool:
    return problem.loss.coupled and coef.size <= MOST_COUPLED


def hessians(
    shard: Shard,
    centred: CentredProblem,
    coef: Array,
    rows: Rows,
    duals: Array,
    curvature: Array,
    accuracy: HessianAccuracy,
) -> Array:
    """One matrix for each output or one for all, each as its upper triangle, to halve the bytes."""
    X = shard.block.X
    constant = np.full((1, X.shape[0]), float(centred.problem.bias))
    # The same draws at every step, so that the sample changes only as the weights do.
    draws = np.random.default_rng([shard.seed, shard.index]).random(X.shape[0])

    def products(scales: Array, dtype: Any) -> Array:
        return outer_products(X, centred.origin, constant, scales, dtype)

    weights = rows.cost * curvature
    if couples_outputs(centred.problem, coef):
        size = coef.shape[1]
        boost = sample_factors(weights.sum(axis=0), accuracy.share, draws)
        whole = -products(np.sqrt(boost * rows.cost) * (rows.y - duals), np.float64)
        for output, weight in enumerate(weights):
            own = slice(output * size, (output + 1) * size)
            whole[own, own] = products(np.sqrt(boost * weight)[None], np.float64)
        return whole[_upper(len(whole))][None]

    def triangle(weight: Array) -> Array:
        return products(np.sqrt(weight)[None], accuracy.dtype)[_upper(coef.shape[1])]

    sampled = np.array(
        [weight * sample_factors(weight, accuracy.share, draws) for weight in weights]
    )
    if not accuracy.reuse:
        return np.array([triangle(weight) for weight in sampled], accuracy.dtype)
    shard.state = shard.state or NewtonBlockState()
    return _updated(shard.state, sampled, triangle, accuracy.dtype)


def _updated(
    state: NewtonBlockState, weights: Array, triangle: Callable[[Array], Array], dtype: Any
) -> Array:
    """The last step's Hessians, updated for the rows whose weights have moved, if those are few."""
    alike = state.weights is not None and state.weights.shape == weights.shape  # folds may differ
    held: Any = state.weights if alike else np.zeros_like(weights)
    triangles = []
    moved = np.abs(weights - held) > _STALE * np.maximum(weights, held)
    for output, weight in enumerate(weights):
        if 3 * np.count_nonzero(moved[output]) < 2 * np.count_nonzero(weight):
            change = np.where(moved[output], weight - held[output], 0)
            difference = triangle(np.maximum(change, 0)) - triangle(np.maximum(-change, 0))
            triangles.append(state.hessians[output] + difference)
        else:
            triangles.append(triangle(weight))
            moved[output] = True
    state.weights, state.hessians = np.where(moved, weights, held), np.array(triangles, dtype)
    return state.hessians


@lru_cache(2)
def _upper(size: int) -> Array:
    return ~np.tri(size, k=-1, dtype=bool)


def sample_factors(weights: Array, share: float, draws: Array) -> Any:
    """Factors that keep about a share of the rows, the heavy ones by preference, without bias."""
    budget = share * len(weights)
    if np.count_nonzero(weights) <= budget:
        return 1.0
    chance = weights * (budget / weights.sum())
    for _ in range(3):  # what the sure rows cannot use goes to the others
        chance *= budget / np.minimum(chance, 1).sum()
    chance = np.minimum(chance, 1)
    return (draws < chance) / np.maximum(chance, 1e-300)


def directions(
    problem: Problem,
    coef: Array,
    correlations: Array,
    triangles: Array,
    memory: list[Array] | None,
) -> Array:
    """The step to the optimum of the quadratic model. Inexact Hessians need a `memory`."""
    free = np.zeros(coef.shape, bool)
    free[:, -1] = not problem.penalise_intercept
    frees, starts, pulls = (a.reshape(len(triangles), -1) for a in (free, coef, correlations))
    matrices = (_unpack(triangle, starts.shape[1]) for triangle in triangles)
    # A free intercept has no factor, so it borrows a feature's, which `free` then masks.
    columns = np.arange(starts.shape[1]) % coef.shape[1] * ~frees[0]
    models = zip(matrices, pulls, starts, problem.take(columns).penalties, frees, strict=False)
    if problem.kinked:
        # Adding to a feature in all classes changes no loss, so signs take very long to settle.
        solve_one = partial(minimise, rough=couples_outputs(problem, coef))
        solved = [solve_one(_regularised(H), pull, start, g, f) for H, pull, start, g, f in models]
        return np.reshape(solved, coef.shape) - coef

    inverses, downhill = [], []
    for matrix, pull, start, penalty, unpenalised in models:
        _regularised(matrix)[np.diag_indices_from(matrix)] += penalty.l2 * ~unpenalised
        inverses.append(inverse_of(matrix))
        downhill.append(pull - penalty.slope(start) * ~unpenalised)

    def solve(vectors: Array) -> Array:
        parts = vectors.reshape(len(inverses), -1)
        return np.reshape([f(part) for f, part in zip(inverses, parts, strict=True)], coef.shape)

    descent = np.reshape(downhill, coef.shape)
    if memory is None:
        return solve(descent)
    memory[:] = [*memory[-_MEMORY:], np.array((coef, descent))]
    return _with_memory(problem, solve, np.array(memory))


def _unpack(triangle: Array, size: int) -> Array:
    matrix, upper = np.empty((size, size)), _upper(size)
    matrix[upper] = matrix.T[upper] = triangle
    return matrix


def _regularised(matrix: Array) -> Array:
    """In place, make a little costlier the directions that cost nothing, and so have no optimum."""
    matrix[np.diag_indices_from(matrix)] *= 1 + 2e-15
    return matrix


def _with_memory(problem: Problem, solve: Callable[[Array], Array], points: Array) -> Array:
    """Correct an inexact Hessian by how the gradient really changed in the last steps (L-BFGS)."""

    def dot(a: Array, b: Array) -> Array:
        return problem.total(np.vecdot(a, b))[:, None]

    pairs, vector = [], points[-1, 1].copy()
    for step, fall in np.diff(points, axis=0)[::-1]:
        curvature = -dot(step, fall)
        inverse = np.divide(1, curvature, out=np.zeros_like(curvature), where=curvature > 1e-300)
        along = inverse * dot(step, vector)
        vector += along * fall
        pairs.append((step, fall, inverse, along))
    direction = solve(vector)
    for step, fall, inverse, along in reversed(pairs):
        direction += (along + inverse * dot(fall, direction)) * step
    return direction
