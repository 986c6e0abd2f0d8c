"""A tighter bound for an L1 penalty, from duals that are projected and not only shrunk."""

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.descent import descend
from daskml_cocoa.linear.kernels.lines import combine, multiply
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.partition.columns import balanced, duals_at
from daskml_cocoa.linear.problem import Problem, Rows

# What the projection leaves is removed by shrinking, which is costly, so it is nearly exact.
_PASSES, _DECREASE = 50, 1e-7
_NEAR = 0.8  # of the L1 term: a column with less correlation seldom enters in the next steps


def projected_duals(
    problem: Problem,
    rows: Rows,
    columns: Matrix,
    margins: Array,
    correlations: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The nearest duals that break no column's bound (Hildreth's method), and their objective.

    Shrinking them all would charge the whole model for the worst column. The projection is the
    dual of a Newton step from zero, so the same kernel finds it.
    """
    duals, centre = duals_at(problem, rows, margins), problem.free_intercept
    curvatures = problem.step_curvature(rows, margins, 0.0)
    for output, penalty in enumerate(problem.penalties):
        tight = np.flatnonzero(near_entering(penalty, penalty.excess(correlations[output])))
        cost, curvature = rows.cost[output], curvatures[output]
        if len(tight) and curvature.any():
            tight = rng.permutation(tight)
            block = columns[tight]
            pushes = descend(
                block, np.zeros(len(tight)), cost * duals[output], curvature, penalty.take(tight),
                centre=centre, steps=_PASSES * len(tight), decrease=_DECREASE,
            )  # fmt: skip
            (moved,) = combine(block, pushes[None])
            moved -= centre * np.average(moved, weights=curvature)
            duals[output] -= moved * curvature / np.where(cost > 0, cost, 1)
    duals = balanced(problem, rows, np.clip(duals, *problem.loss.dual_bounds(rows.y)))
    feasibility = problem.feasibility(multiply(columns, rows.cost * duals))
    return duals, problem.bound(rows, duals, feasibility)


def near_entering(penalty: Penalty, excess: Array) -> Array:
    """Whether each correlation is near the L1 term, which is what would move a zero."""
    return excess > (1 - _NEAR) * penalty.excess(np.zeros(1))
