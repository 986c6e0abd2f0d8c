"""A problem on a few columns, solved on one machine by proximal Newton steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.descent import descend
from daskml_cocoa.linear.kernels.lines import combine, multiply
from daskml_cocoa.linear.numerics.line_search import Search, penalty_slopes, step_lengths
from daskml_cocoa.linear.partition.columns import best_intercepts, choose, duals_at
from daskml_cocoa.linear.problem import Problem, Rows

from .duals import near_entering, projected_duals


class _Effort(NamedTuple):
    """Of the coordinate descent that solves a step's quadratic model."""

    decrease: float  # the share of the first pass's gain at which it ends
    passes: int


# While columns are kept waiting, a rough solve is enough to choose the next. While the model of the
# loss is soon to change, a brief one is. Only a fine one closes the gap.
_ROUGH, _BRIEF, _FINE = _Effort(0.1, 15), _Effort(0.02, 15), _Effort(1e-3, 100)
# A trial costs one evaluation of the loss, and a whole step is nearly always taken.
_SEARCH = Search(near=0.4, most_probes=30)


@dataclass(frozen=True)
class _Tuning:
    #: Steps before the round ends anyway, so that a hard problem still reports its progress.
    most_steps: int = 40
    #: Fine steps in a round, or as many as cost a scan of all the columns, which may gain more.
    fine_steps: int = 4
    #: The entries that a fine solve may read, in some tens of milliseconds.
    fine_entries: float = 3e7
    #: After a step with this share of all that the steps have gained, other columns may gain more.
    spent: float = 1e-2
    #: After a gain of this share of the tolerance, it is the bound that keeps the gap open.
    near: float = 0.3
    #: Above this relative gap, Newton's model of the loss is soon to change.
    far: float = 0.05
    #: The columns that may enter in a step: at least so many, or so many for each in use if the
    #: loss is not quadratic, as a Newton step has more to pay for.
    entering: int = 100
    growth: int = 4
    #: As a share of the greatest, so that no column looks free to move.
    least_curvature: float = 1e-4
    #: The most that one column's step may move a margin, past which a classifier's curvature is
    #: nothing like what it was.
    reach: float = 2.0


TUNING = _Tuning()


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
    point, loss = Point(coef, combine(columns, coef), offsets.copy()), problem.loss
    entries, objectives = max(columns.size, 1), []
    passes = int(np.clip(TUNING.fine_entries / entries, _BRIEF.passes, _FINE.passes))
    fine = _FINE._replace(passes=passes)
    fine_steps_left = max(TUNING.fine_steps, aim.scan_entries / entries / passes)
    for step in range(TUNING.most_steps):
        # The gap of the problem on these columns, and each objective's share of what is wanted
        now = _Bounds.at(problem, rows, columns, point)
        objectives.append(now.primal.sum())
        still_open = now.gaps > aim.gap * (now.primal / (now.primal.sum() or 1))
        if step == 0 and len(problem.unpenalised):  # the gap is then only an estimate
            still_open[:] = True
        if step and not still_open.any():
            break
        gains = -np.diff(objectives)
        spent = step > 1 and not loss.quadratic and gains[-1] < TUNING.spent * gains.sum()
        if spent or fine_steps_left <= 0:
            if _only_bound_lags(problem, now, gains[-1], aim.tol):
                duals, bound = projected_duals(
                    problem, rows, columns, point.margins + point.offsets, now.correlations, rng
                )
                return point._replace(duals=duals) if bound.sum() > now.dual.sum() else point
            break

        # For each output, d minimises  -g·d + d·H·d / 2 + penalty(w + d)  over its active columns
        far = not loss.quadratic and now.gaps.sum() > TUNING.far * now.primal.sum()
        for output in np.flatnonzero(np.broadcast_to(still_open, problem.n_outputs)).tolist():
            active, waiting = _active(problem, output, coef[output], now.correlations[output])
            if len(active):
                effort = _ROUGH if waiting else _BRIEF if far else fine
                fine_steps_left -= (effort is fine) / problem.n_outputs
                active = rng.permutation(active)  # shuffled as they are copied, and read in order
                _newton_step(problem, rows, columns[active], point, output, active, effort)
        point.offsets[:] = best_intercepts(problem, rows, point.margins, point.offsets)
    return point


class _Bounds(NamedTuple):
    primal: Array
    dual: Array
    gaps: Array
    correlations: Array
    shrunk: bool  # whether only shrinking makes the duals feasible, as with an L1 penalty alone

    @classmethod
    def at(cls, problem: Problem, rows: Rows, columns: Matrix, point: Point) -> "_Bounds":
        coef, margins = point.coef, point.margins + point.offsets
        duals = duals_at(problem, rows, margins)
        correlations = multiply(columns, rows.cost * duals)
        feasibility = problem.feasibility(correlations)
        dual = problem.bound(rows, duals, feasibility)
        primal = problem.loss_value(rows, margins) + problem.penalty_value(coef)
        gaps = primal - dual
        if len(free := problem.unpenalised):  # the bound skips them
            skipped = problem.total(np.abs(correlations[:, free] * coef[:, free]).sum(axis=1))
            gaps = np.abs(gaps) + skipped
        return cls(primal, dual, gaps, correlations, bool(np.isinf(feasibility.conjugate).any()))


def _only_bound_lags(problem: Problem, now: _Bounds, gain: float, tol: float) -> bool:
    """Whether the model is as good as found, and projected duals could show that."""
    small = TUNING.near * tol * now.primal
    lags = gain < small.sum() and (now.gaps > small).any()
    return bool(lags and now.shrunk and not problem.loss.coupled)


def _active(problem: Problem, output: int, coef: Array, correlations: Array) -> tuple[Array, bool]:
    """The columns for an output's next step, and whether any that would enter are kept waiting."""
    penalty, used = problem.penalties[output], coef != 0
    excess, growth = penalty.excess(correlations), 1 if problem.loss.quadratic else TUNING.growth
    active = choose(excess, used, max(growth * int(used.sum()), TUNING.entering))
    # A column that is nowhere near entering would only slow every pass.
    active = active[(used | near_entering(penalty, excess))[active]]
    return active, bool(np.count_nonzero(excess > 0) > np.count_nonzero(excess[active] > 0))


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
    own_rows = Rows(y, rows.cost[involved])
    curvature = problem.step_curvature(own_rows, margins, TUNING.least_curvature)[own]
    new = descend(
        columns, old, residual, curvature, penalty,
        centre=problem.free_intercept, steps=effort.passes * len(old), decrease=effort.decrease,
        reach=np.inf if loss.quadratic or loss.negative is None else TUNING.reach,
    )  # fmt: skip
    (moved,) = combine(columns, (new - old)[None])
    shift = (residual.sum() - curvature @ moved) / curvature.sum() if problem.free_intercept else 0

    step, change = new - old, moved + shift

    def loss_slope(length: float) -> float:
        trial = margins.copy()
        trial[own] += length * change
        return -(cost * loss.dual(y, trial)[own]) @ change

    def slopes_at(trials: Array) -> Array:
        return penalty_slopes(penalty, old, step, trials[0])[None] + loss_slope(trials.item())

    length = 1.0
    if not loss.quadratic:
        ends = penalty_slopes(penalty, old, step, np.array([0.0, 1.0]))
        first, at_one = ends[:1] - residual @ change, ends[None, 1:] + loss_slope(1.0)
        length = step_lengths(slopes_at, first, at_one, 1.0, _SEARCH).item()
    point.coef[output, active] = new if length == 1 else old + length * step
    point.margins[output] += length * moved
    point.offsets[output] += length * shift
