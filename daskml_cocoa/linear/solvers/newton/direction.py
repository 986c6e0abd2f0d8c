"""The step to the optimum of the loss's quadratic model, with the penalty as it is."""

from collections.abc import Callable
from functools import partial

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.quadratic import inverse_of, minimise
from daskml_cocoa.linear.problem import Problem

from .hessian import unpack
from .tuning import TUNING

_RIDGE = 2e-15  # relative to the diagonal: ten times its rounding error


def directions(
    problem: Problem,
    coef: Array,
    correlations: Array,
    triangles: Array,
    memory: list[Array] | None,
) -> Array:
    """There is a triangle for each output, or one for all. Inexact ones need a `memory`."""
    free = np.zeros(coef.shape, bool)
    free[:, -1] = not problem.penalise_intercept
    frees, starts, pulls = (a.reshape(len(triangles), -1) for a in (free, coef, correlations))
    matrices = (unpack(triangle, starts.shape[1]) for triangle in triangles)
    # A free intercept has no factor, so it borrows a feature's, which `free` then masks.
    columns = np.arange(starts.shape[1]) % coef.shape[1] * ~frees[0]
    models = zip(matrices, pulls, starts, problem.take(columns).penalties, frees, strict=False)
    if problem.kinked:
        # Adding to a feature in all classes changes no loss, so signs take very long to settle.
        solve_one = partial(minimise, rough=len(triangles) < len(coef))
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
    memory[:] = [*memory[-TUNING.memory :], np.array((coef, descent))]
    return _with_memory(problem, solve, np.array(memory))


def _regularised(matrix: Array) -> Array:
    """In place, make a little costlier the directions that cost nothing, and so have no optimum."""
    matrix[np.diag_indices_from(matrix)] *= 1 + _RIDGE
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
