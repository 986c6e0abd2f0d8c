"""The length of a step, from slopes that the blocks work out on a grid."""

from collections.abc import Callable

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.problem import Problem

_LENGTHS = np.array([0, 1 / 64, 1 / 16, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 4])
_REFINEMENTS = 6
# Under an exponential, a whole step is mostly right, but it can be too long by any factor.
_STEEP_LENGTHS, _STEEP_REFINEMENTS = np.array([0, 1, 3.0]), 60


def line_search(
    problem: Problem, coef: Array, direction: Array, probe: Callable[[Array], tuple[Array, Array]]
) -> tuple[Array, Array, Array]:
    """For each objective: the length where its slope is zero, and about what a step gains.

    Slopes, unlike values, stay well above rounding error until the very end.
    """
    part = problem.penalised
    steep = problem.loss.smooth and np.isinf(problem.loss.smoothness)
    grid = _STEEP_LENGTHS if steep else _LENGTHS
    # Past a whole step, a coefficient that it sets to zero would change sign.
    grid = grid[grid <= 1] if problem.kinked else grid
    grid = np.tile(grid[:, None], (1, len(problem.total(coef[:, 0]))))
    each, first = np.arange(grid.shape[1]), np.zeros(grid.shape[1])
    refinements = _STEEP_REFINEMENTS if steep else _REFINEMENTS
    for refinement in range(refinements):
        slopes, dual_loss = probe(grid)
        inside = np.clip(grid, 1e-12, 1 - 1e-9) if problem.kinked else grid
        for slope, lengths in zip(slopes, inside, strict=True):
            trial = (coef + lengths[:, None] * direction)[:, part]
            penalties = np.array(
                [g.slope(w) for g, w in zip(problem.penalties, trial, strict=True)]
            )
            slope += problem.total(np.vecdot(penalties, direction[:, part]))
        first = first if refinement else slopes[0]
        upper = np.clip((slopes < 0).sum(axis=0), 1, len(grid) - 1)
        low, high = grid[upper - 1, each], grid[upper, each]
        falling, rising = slopes[upper - 1, each], slopes[upper, each]
        found = (np.minimum(-falling, rising) <= -0.25 * first) | (first >= 0)
        if found.all():
            break
        if refinement + 1 < refinements:
            grid = np.linspace(
                low, np.minimum(high + (high - low) / 8, grid[-1]), max(len(grid), 5)
            )
    share = np.divide(falling, falling - rising, out=np.ones(len(each)), where=rising > falling)
    lengths = np.where(first < 0, low + np.clip(share, 0, 1) * (high - low), 0.0)
    # A slope that is still steep on both sides has a kink between them. The zero is just past it,
    # and only a step that gets there brings the row at the kink into the next Hessian.
    after = np.minimum(upper + 1, len(grid) - 1)
    climb = (slopes[after, each] - rising) / np.maximum(grid[after, each] - high, 1e-300)
    back = np.divide(rising, climb, out=np.full(len(each), np.inf), where=~found & (climb > 0))
    lengths = lengths if steep else np.maximum(lengths, high - back)
    if problem.kinked:
        lengths[(lengths > 0.8) & (rising < -0.25 * first) & (high == 1 if steep else True)] = 1.0
    return lengths, np.maximum(-0.5 * first, 0), dual_loss
