"""Whether the penalty on the intercept, which SVMs have from LIBLINEAR, has spoilt a fit.

The evidence is a model with a free intercept and a far lower objective. It is sought on the line
from the best constant through a least-squares fit, which costs little beside an SVM's.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import Squared
from daskml_cocoa.linear.partition.sums import sum_over_rows
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.trainer import Solution, Trainer

# A fit is spoilt if it forgoes this share of what the free model gains over a constant, and more
# than `_noise` could account for.
_FORGONE = 0.25
# Unequal classes need an intercept of up to about this. To shrink that, as a small C does along
# with everything else, is what was asked for.
_MODEST = 10.0
_STRETCHES = np.append(0, 2.0 ** np.arange(-10, 6))  # of the least-squares coefficients


def better_intercept(
    trainer: Trainer, problem: Problem, fit: Solution, solve: Callable[[Problem], Array]
) -> float | None:
    """The largest intercept of a far better model, if one is found. `solve` gives coefficients."""
    remoteness = _remoteness(trainer)
    if problem.classes is not None and remoteness < _MODEST / 2:
        return None  # margins that vary by 2 need no more than a modest intercept
    shards, n_features, zero = trainer.shards, trainer.shape.n_features, np.zeros_like(fit.coef)
    cost, total, at_zero = sum_over_rows(shards, _totals, problem, zero)
    mean = (total / cost)[:, None]
    centre = problem.loss.best_constant(mean)
    null, squares = sum_over_rows(shards, partial(_about, centre, mean), problem, zero)
    spread = np.sqrt(squares / cost) if problem.classes is None else np.ones(len(cost))
    if (spread <= 1e-12 * np.abs(mean[:, 0])).all():  # a constant target leaves nothing to explain
        null = at_zero
    if fit.history["primal"][-1] <= _FORGONE * null.sum():  # too little is left to gain
        return None
    least = _noise(trainer.shape.n_rows, n_features) * null.sum()

    # Freedom gains at most the penalty on the intercept that is needed, which makes up for the mean
    # of y, and for those of features that each move the margin by about its spread.
    needed = zero.copy()
    needed[:, -1] = (np.abs(centre[:, 0]) + spread * remoteness) / problem.bias
    if min(problem.penalty_value(needed).sum(), _by_slope(problem, fit, needed)) <= least:
        return None

    features = problem.take(slice(0, n_features))
    line = solve(replace(features, loss=Squared(), bias=1.0, penalise_intercept=False))
    negative = problem.loss.negative or 0.0  # least squares has targets of 0 and 1 for classes
    line[:, -1:] = (line[:, -1:] - (mean - negative) / (1 - negative)) / problem.bias
    objectives = sum_over_rows(shards, partial(_stretched, centre), problem, line)
    objectives += [features.penalty_value(each * line[:, :-1]) for each in _STRETCHES]
    best = objectives.min(axis=0).sum()
    own = sum_over_rows(shards, Problem.loss_value, problem, fit.coef)
    own += features.penalty_value(fit.coef[:, :-1])
    if not own.sum() - fit.gap - best > max(_FORGONE * (null.sum() - best), least):
        return None
    stretch = _STRETCHES[objectives.argmin(axis=0)]
    largest = float(np.abs(centre[:, 0] + stretch * problem.bias * line[:, -1]).max())
    return largest if problem.classes is None or largest > _MODEST else None


def _by_slope(problem: Problem, fit: Solution, needed: Array) -> float:
    """Another limit on that gain. The rest of the objective is convex in the intercept, and at the
    optimum its slope is the penalty's. The gap limits how far from the fit that optimum is."""
    own = [penalty.take(np.array([-1])) for penalty in problem.penalties]
    if not all(penalty.strongly_convex for penalty in own):
        return np.inf
    slopes = [
        penalty.slope(np.abs(coef[-1:]) + np.sqrt(2 * max(fit.gap, 0) / penalty.l2))
        for penalty, coef in zip(own, fit.coef, strict=True)
    ]
    return float(np.ravel(slopes) @ needed[:, -1])


def _noise(n_rows: int, n_features: int) -> float:
    """A share of the null loss too small to matter: 2%, and what features explain by chance."""
    return min(0.02 + 2 * (n_features + 5) / n_rows, 0.5)


def _remoteness(trainer: Trainer) -> float:
    """The distance from the origin to the rows' mean, in standard deviations."""
    mean, deviation = trainer.audit.scales.of(np.arange(trainer.shape.n_features))
    return float(np.linalg.norm(mean[deviation > 0] / deviation[deviation > 0]))


def _totals(problem: Problem, rows: Rows, margins: Array) -> Array:
    sums = rows.cost.sum(axis=1), problem.weigh(rows, rows.y), problem.loss_value(rows, margins)
    return np.array(sums)


def _about(centre: Array, mean: Array, problem: Problem, rows: Rows, margins: Array) -> Array:
    null = problem.loss_value(rows, margins + centre)
    return np.array([null, problem.weigh(rows, (rows.y - mean) ** 2)])


def _stretched(centre: Array, problem: Problem, rows: Rows, margins: Array) -> Array:
    return np.array([problem.loss_value(rows, centre + each * margins) for each in _STRETCHES])
