"""The variances of a fitted model's coefficients, or the reason that they have none."""

from typing import Literal, NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives.tweedie import Poisson
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Leader, Shard

from .covariance import curvature_at, ridge_of, sandwich
from .separation import runaway

FAR = 0.5  # standard errors from the optimum, at which a 95% interval covers only 92%
_ALIKE = 1.1  # the ratio of standard errors that costs an interval about as much

WeightType = Literal["frequency", "precision"]


class Estimates(NamedTuple):
    """With the intercept last. They hold only if nothing is `singular` or a `runaway`."""

    singular: Array
    runaway: Array | None
    variances: Array = np.empty(0)  # NaN if the fit leaves no residuals
    far: bool = False  # whether the optimum for these rows is elsewhere
    undecided: bool = False  # whether the variances depend on a `weight_type` that was not given


def estimate(
    leader: Leader,
    problem: Problem,
    coef: Array,
    robust: bool,
    dispersed: bool,
    weight_type: WeightType | None,
) -> Estimates:
    at = curvature_at(leader, problem, coef)
    if (away := runaway(leader, problem, coef, at)) is not None or len(at.singular):
        return Estimates(at.singular, away)
    n_rows, total, fractions = leader.map_reduce(count_weights, isinstance(problem.loss, Poisson))

    def variances_if(repeats: bool) -> tuple[Array, Array]:
        """Those that were asked for, and the model's."""
        spare = (total if repeats else n_rows) - at.parameters
        dispersion = at.pearson / spare if spare > 1e-6 else np.nan
        by_model = at.variances() * (dispersion if dispersed or robust else 1.0)
        if robust and not np.isnan(dispersion):
            return sandwich(leader, problem, coef, at, dispersion, repeats), by_model
        return by_model, by_model

    variances, by_model = variances_if(weight_type == "frequency" if weight_type else not fractions)
    if not (weight_type or fractions or total == n_rows):
        other, _ = variances_if(repeats=False)
        if not np.allclose(variances, other, rtol=1 - _ALIKE**-2, atol=0, equal_nan=True):
            return Estimates(at.singular, None, undecided=True)
    step = at.step(at.gradient - ridge_of(problem, len(coef) - 1) * coef)
    allowed = FAR * np.sqrt(np.maximum(variances, by_model)) + 1e-7 * np.abs(coef).max()
    return Estimates(
        at.singular, None, np.maximum(variances, 0), bool((np.abs(step) > allowed).any())
    )


def count_weights(shard: Shard, counts: bool) -> Array:
    """The rows that have weight, their total, and how many show that it is no number of rows."""
    y, weight = shard.block.y, shard.block.weight
    weight = np.ones(len(y)) if weight is None else weight
    fractions = (weight % 1 != 0) | (counts & (weight > 0) & (y % 1 != 0))
    return np.array([np.count_nonzero(weight), weight.sum(), np.count_nonzero(fractions)])
