"""A problem on a few columns, solved on one machine by proximal Newton steps."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.descent import descend
from daskml_cocoa.linear.kernels.lines import combine, multiply
from daskml_cocoa.linear.numerics.line_search import Search, penalty_slopes, step_lengths
from daskml_cocoa.linear.partition.columns import best_intercepts, choose, duals_at
from daskml_cocoa.linear.problem import Problem, Rows

from .duals import near_entering, projected_duals

_MAX_STEPS, _FINE_STEPS = 40, 4
_SPENT = 1e-3  # of all that the steps have gained: after a smaller one, other columns may gain more
_NEAR = 0.3  # of the tolerance: after a smaller gain, it is the bound that keeps the gap open
_FAR = 0.05  # a relative gap above which Newton's model of the loss is soon to change
_LEAST_CURVATURE = 1e-4  # as a share of the greatest, so that no column looks free to move
_SEARCH = Search(near=0.4, most_probes=30)
_REACH = 2.0  # about the most that a Newton step on one column may move a margin


class _Effort(NamedTuple):
    decrease: float  # the share of the first pass's gain at which a solve ends
    passes: int


_ROUGH, _BRIEF, _FINE = _Effort(0.1, 15), _Effort(0.02, 15), _Effort(1e-3, 100)
_FINE_ENTRIES = 3e7  # that a fine solve may read, unless a brief one reads more


class Point(NamedTuple):
    coef: Array
    margins: Array
    offsets: Array  # what a free intercept adds to the margins
    duals: Array | None = None  # if they give a better bound than the margins' own


class Aim(NamedTuple):
    gap: float
    tol: float
    scan_entries: int  # what it costs to choose the columns again


def solve_restricted(
    problem: Problem,
    rows: Rows,
    columns: Matrix,
    coef: Array,
    offsets: Array,
    aim: Aim,
    rng: np.random.Generator,
) -> Point:
    """Improve `coef`, with one entry for each row of `columns`, until its gap is as wanted."""
    point = Point(coef, combine(columns, coef), offsets.copy())
    growth = 1 if problem.loss.quadratic else 4  # a Newton step has more to pay for
    objectives: list[float] = []
    fine = _FINE._replace(
        passes=int(np.clip(_FINE_ENTRIES / max(columns.size, 1), _BRIEF.passes, _FINE.passes))
    )
    fine_steps_left = max(_FINE_STEPS, aim.scan_entries / max(columns.size, 1) / fine.passes)
    for step in range(_MAX_STEPS):
        margins = point.margins + point.offsets
        duals = duals_at(problem, rows, margins)
        correlations = multiply(columns, rows.cost * duals)
        feasibility = problem.feasibility(correlations)
        dual = problem.bound(rows, duals, feasibility)
        primal = problem.loss_value(rows, margins) + problem.penalty_value(coef)
        gaps, objectives = primal - dual, [*objectives, primal.sum()]
        gains = -np.diff(objectives)
        if len(free := problem.unpenalised):  # the bound skips them, so it is only an estimate
            skipped = problem.total(np.abs(correlations[:, free] * coef[:, free]).sum(axis=1))
            gaps = np.abs(gaps) + skipped + (0 if step else np.inf)
        if step and gaps.sum() <= aim.gap:
            break
        spent = step > 1 and not problem.loss.quadratic and gains[-1] < _SPENT * gains.sum()
        if spent or fine_steps_left <= 0:
            near = gains[-1] < _NEAR * aim.tol * primal.sum() < gaps.sum()
            if near and np.isinf(feasibility.conjugate).any() and not problem.loss.coupled:
                duals, bound = projected_duals(problem, rows, columns, margins, correlations, rng)
                return point._replace(duals=duals) if bound.sum() > dual.sum() else point
            break
        far = not problem.loss.quadratic and gaps.sum() > _FAR * primal.sum()
        for output, penalty in enumerate(problem.penalties):
            if not problem.loss.coupled and gaps[output] <= aim.gap / len(gaps):
                continue
            used = coef[output] != 0
            excess = penalty.excess(correlations[output])
            active = choose(excess, used, max(growth * int(used.sum()), 100))
            # A column that is nowhere near entering would only slow every pass.
            active = active[(used | near_entering(penalty, excess))[active]]
            # While columns are still kept waiting, a rough solve is enough to choose the next.
            waiting = np.count_nonzero(excess > 0) > np.count_nonzero(excess[active] > 0)
            if len(active):
                effort = _ROUGH if waiting else _BRIEF if far else fine
                fine_steps_left -= (effort is fine) / problem.n_outputs
                active = rng.permutation(active)  # shuffled as they are copied, and read in order
                _newton_step(problem, rows, columns[active], point, output, active, effort)
        point.offsets[:] = best_intercepts(problem, rows, point.margins, point.offsets)
    return point


def _newton_step(
    problem: Problem,
    rows: Rows,
    columns: Matrix,
    point: Point,
    output: int,
    active: Array,
    effort: _Effort,
) -> None:
    """Improve one output's active coefficients, in place."""
    loss, old = problem.loss, point.coef[output, active]
    penalty = problem.penalties[output].take(active)
    involved, own = (slice(None), output) if loss.coupled else (slice(output, output + 1), 0)
    y, cost = rows.y[involved], rows.cost[output]
    margins = point.margins[involved] + point.offsets[involved]
    residual = cost * loss.dual(y, margins)[own]
    curvature = problem.step_curvature(Rows(y, rows.cost[involved]), margins, _LEAST_CURVATURE)[own]
    new = descend(
        columns, old, residual, curvature, penalty,
        centre=problem.free_intercept, steps=effort.passes * len(old), decrease=effort.decrease,
        reach=np.inf if loss.quadratic or loss.negative is None else _REACH,
    )  # fmt: skip
    (moved,) = combine(columns, (new - old)[None])
    shift = (residual.sum() - curvature @ moved) / curvature.sum() if problem.free_intercept else 0

    step, change = new - old, moved + shift

    def slopes_at(trials: Array) -> Array:
        trial = margins.copy()
        trial[own] += trials.item() * change
        falling = cost * loss.dual(y, trial)[own] @ change
        return penalty_slopes(penalty, old, step, trials[0])[None] - falling

    length = 1.0
    if not loss.quadratic:
        first = penalty_slopes(penalty, old, step, np.zeros(1)) - residual @ change
        length = step_lengths(slopes_at, first, slopes_at(np.ones((1, 1))), 1.0, _SEARCH).item()
    point.coef[output, active] = new if length == 1 else old + length * step
    point.margins[output] += length * moved
    point.offsets[output] += length * shift
