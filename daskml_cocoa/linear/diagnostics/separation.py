"""Separation: a direction in which the likelihood rises for ever, so that no estimate exists.

It takes rows whose loss has no minimum: any row of a classifier, or a zero under a log link. Their
losses decay exponentially, so each Newton step moves the separated ones outwards by about 1. If
no such row moves that far, the step's linearised residuals keep their signs and are orthogonal to
the features, which by Stiemke's lemma proves that there is no such direction.
"""

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives.tweedie import Tweedie
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Leader, Shard

from .covariance import Curvature, curvature_at, ridge_of

_OUTWARDS = 0.5  # between the 1 of a separated row and the 0 of a converged one
_STEPS = 3  # in which Newton's method would settle, if it were only short of an optimum
_FAINT = 1e-3  # a penalty of C=1000, which stands for none: it holds back only a runaway estimate


def runaway(leader: Leader, problem: Problem, coef: Array, at: Curvature) -> Array | None:
    """The direction in which the coefficients would go on, or None if they have an optimum."""
    if problem.classes is None and not isinstance(problem.loss, Tweedie):
        return None
    if len(at.singular):  # the separated rows' information may have vanished altogether
        collinear = len(curvature_at(leader, problem, 0 * coef).singular)
        return None if collinear else np.isin(np.arange(len(coef)), at.singular).astype(float)
    ridge = ridge_of(problem, len(coef) - 1)
    ridge[ridge <= _FAINT] = 0
    for taken in range(1, _STEPS + 1):
        step = at.step(at.gradient - ridge * coef)
        if not leader.map_reduce(count_outwards, problem, step):
            return None
        coef = coef + step
        if taken == _STEPS or len((at := curvature_at(leader, problem, coef)).singular):
            break
    return step


def count_outwards(shard: Shard, problem: Problem, step: Array) -> int:
    centred = CentredProblem(problem)
    rows, change = centred.rows(shard.block), centred.margins(shard.block, step[None])
    outwards = -change * (rows.y <= 0) + change * (rows.y > 0) * (problem.classes is not None)
    return int(np.count_nonzero((outwards > _OUTWARDS) & (rows.cost > 0)))
